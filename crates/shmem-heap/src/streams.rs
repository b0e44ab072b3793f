//! Puts and gets that return before they have run: non-blocking, or in order on a stream.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use xlane_core::{Command, CopyRange, Deadline, Error, ErrorKind, Rank, Result, Sequence, Stream};

use crate::atomic::Update;
use crate::buffer::Buffer;
use crate::network::Remote;
use crate::rma::{End, check_lengths};
use crate::symmetric::Extent;
use crate::windows::Windows;
use crate::{Element, Heap, Signal, Slice, Source, Space};

/// The last command that each of the caller's streams was given through the heap.
#[derive(Debug, Default)]
pub(crate) struct Submitted(Mutex<Vec<(Arc<dyn Stream>, Sequence)>>);

impl Submitted {
    fn note(&self, stream: &Arc<dyn Stream>, sequence: Sequence) {
        let mut all = self.0.lock();
        all.retain(|(other, last)| {
            let is_superseded = Arc::ptr_eq(other, stream) && *last <= sequence;
            !is_superseded && other.completed() < *last
        });
        all.push((stream.clone(), sequence));
    }

    /// Waits until no such command touches the heap. Whether they failed is for their streams to say.
    pub(crate) fn drain(&self, timeout: Duration) -> Result<()> {
        let (pending, deadline) = (self.0.lock().clone(), Deadline::after(timeout));
        for (stream, last) in pending {
            match stream.wait(last, deadline) {
                Err(error) if error.kind() == ErrorKind::Stuck => return Err(error),
                // Before the deadline, that is the error with which the stream ended.
                Err(error) if error.kind() == ErrorKind::Timeout && deadline.has_passed() => {
                    return Err(error.context("a stream still uses the heap"));
                }
                _ => self.0.lock().retain(|it| !(Arc::ptr_eq(&it.0, &stream) && it.1 == last)),
            }
        }
        Ok(())
    }
}

impl Heap {
    /// Starts to copy this rank's `src` to `dst` on `rank`. Leave `dst`, and a symmetric `src`,
    /// alone until [`quiet`](Self::quiet); an ordinary one has been read on return. Only a copy
    /// within the device heap, or to another host, gains from this.
    ///
    /// A failure on the way is the error of that call, or of a later non-blocking one.
    #[inline]
    pub fn put_nbi<'a, 'b, T: Element>(
        &self,
        dst: impl Into<Slice<'a, T>>,
        src: impl Into<Source<'b, T>>,
        rank: Rank,
    ) -> Result<()> {
        let (dst, src) = (dst.into(), src.into());
        if let Some(remote) = self.instance.remote(rank, self.timeout) {
            let stays = matches!(src.0, Buffer::Symmetric(_));
            return remote.start_put(dst.extent, self.outgoing(dst, src)?, stays);
        }
        match src.0 {
            Buffer::Symmetric(src)
                if self.start_on_device(Slice::new(src), self.rank(), dst, rank)? =>
            {
                Ok(())
            }
            _ => self.put(dst, src, rank),
        }
    }

    /// Starts to copy `src` on `rank` to this rank's `dst`. See [`put_nbi`](Self::put_nbi).
    pub fn get_nbi<'a, T: Element>(
        &self,
        dst: impl Into<Slice<'a, T>>,
        src: impl Into<Slice<'a, T>>,
        rank: Rank,
    ) -> Result<()> {
        let (dst, src) = (dst.into(), src.into());
        if let Some(remote) = self.instance.remote(rank, self.timeout) {
            remote.start_get(self.incoming(dst.into(), src)?, src.extent)
        } else if self.start_on_device(src, rank, dst, self.rank())? {
            Ok(())
        } else {
            self.get(dst, src, rank)
        }
    }

    /// Has `stream` copy this rank's `src` to `dst` on `rank`, after its earlier commands. With a
    /// rank on another host, both must be in host memory.
    pub fn put_on<'a, T: Element>(
        &self,
        stream: &Arc<dyn Stream>,
        dst: impl Into<Slice<'a, T>>,
        src: impl Into<Slice<'a, T>>,
        rank: Rank,
    ) -> Result<Sequence> {
        let (dst, src, me) = (dst.into(), src.into(), self.rank());
        if !self.instance.hosts.is_far(rank) {
            return self.copy_on(stream, src, me, dst, rank);
        }
        let (dst, src) = self.check_on_host(dst, src)?;
        self.submit_for(stream, rank, move |remote, windows| {
            remote.put(dst, End::Host(windows.view(src, me)?.view()), None)
        })
    }

    /// Has `stream` copy `src` on `rank` to this rank's `dst`. See [`put_on`](Self::put_on).
    pub fn get_on<'a, T: Element>(
        &self,
        stream: &Arc<dyn Stream>,
        dst: impl Into<Slice<'a, T>>,
        src: impl Into<Slice<'a, T>>,
        rank: Rank,
    ) -> Result<Sequence> {
        let (dst, src, me) = (dst.into(), src.into(), self.rank());
        if !self.instance.hosts.is_far(rank) {
            return self.copy_on(stream, src, rank, dst, me);
        }
        let (dst, src) = self.check_on_host(dst, src)?;
        self.submit_for(stream, rank, move |remote, windows| {
            remote.get(End::Host(windows.view(dst, me)?), src)
        })
    }

    /// Has `stream` raise `signal` on `word` of `rank`, if its earlier commands succeed. After a
    /// [`put_on`](Self::put_on), that makes a put with signal.
    pub fn signal_on<'a>(
        &'a self,
        stream: &Arc<dyn Stream>,
        word: impl Into<Slice<'a, u64>>,
        signal: Signal,
        rank: Rank,
    ) -> Result<Sequence> {
        let word = word.into();
        self.atomic(word, rank)?;
        let (word, update) = (word.extent, Update::from(signal));
        if self.instance.hosts.is_far(rank) {
            return self.submit_for(stream, rank, move |it, _| it.update(word, update).map(drop));
        }
        let (windows, control) = (self.windows.clone(), self.instance.control.clone());
        let raise = Command::try_host_function(move |_| {
            update.apply_to(windows.view(word, rank)?, &control.desk(rank).data_bell.0).map(drop)
        });
        self.submit(stream, raise)
    }

    /// Submits a command of your own that uses the heap's [memory](Self::memory). Freeing,
    /// reallocating and removing wait for it, as they do for the heap's own.
    pub fn submit(&self, stream: &Arc<dyn Stream>, command: Command) -> Result<Sequence> {
        let sequence = stream.submit(command, Deadline::after(self.timeout))?;
        self.submitted.note(stream, sequence);
        Ok(sequence)
    }

    /// Submits a host function that does `work` on a `rank` of another host.
    fn submit_for(
        &self,
        stream: &Arc<dyn Stream>,
        rank: Rank,
        work: impl FnOnce(Remote<'_>, &Windows) -> Result<()> + Send + 'static,
    ) -> Result<Sequence> {
        let (instance, windows, timeout) =
            (self.instance.clone(), self.windows.clone(), self.timeout);
        let command = Command::try_host_function(move |_| {
            work(instance.remote(rank, timeout).expect("the rank is on another host"), &windows)
        });
        self.submit(stream, command)
    }

    /// A host function must not wait on a device, as staging its memory would.
    fn check_on_host<T: Element>(
        &self,
        dst: Slice<'_, T>,
        src: Slice<'_, T>,
    ) -> Result<(Extent, Extent)> {
        self.outgoing(dst, src.into())?;
        if [dst.space(), src.space()].contains(&Space::Device) {
            let message =
                "a stream cannot copy device memory between hosts; use put_nbi or get_nbi";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        Ok((dst.extent, src.extent))
    }

    fn copy_on<T: Element>(
        &self,
        stream: &Arc<dyn Stream>,
        src: Slice<'_, T>,
        from: Rank,
        dst: Slice<'_, T>,
        to: Rank,
    ) -> Result<Sequence> {
        let len = src.extent.bytes;
        check_lengths::<T>(len, dst.extent.bytes)?;
        let ((from, src), (to, dst)) = (self.memory(src, from)?, self.memory(dst, to)?);
        self.submit(stream, Command::copy(from, to, vec![CopyRange { src, dst, len }])?)
    }

    /// Starts the copy if both ends are on the device, and says whether they are.
    fn start_on_device<T: Element>(
        &self,
        src: Slice<'_, T>,
        from: Rank,
        dst: Slice<'_, T>,
        to: Rank,
    ) -> Result<bool> {
        let len = src.extent.bytes;
        check_lengths::<T>(len, dst.extent.bytes)?;
        let ends = (self.end(src.extent, from)?, self.end(dst.extent, to)?);
        let (End::Device(src), End::Device(dst)) = ends else { return Ok(false) };
        let ranges = [CopyRange { src: 0, dst: 0, len }];
        self.device_heap()?.start_copy(src, dst, &ranges, self.timeout).map(|()| true)
    }
}
