//! Puts and gets that return before they have run: non-blocking, or in order on a stream.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use xlane_core::{Command, CopyRange, Deadline, ErrorKind, Rank, Result, Sequence, Stream};

use crate::rma::{End, check_lengths};
use crate::{Atomic, Element, Heap, Signal, Slice};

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
    /// Starts to copy this rank's `src` to `dst` on `rank`. Leave both alone until
    /// [`quiet`](Self::quiet). Only a copy within the device heap gains from this.
    pub fn put_nbi<'a, T: Element>(
        &self,
        dst: impl Into<Slice<'a, T>>,
        src: impl Into<Slice<'a, T>>,
        rank: Rank,
    ) -> Result<()> {
        let (dst, src) = (dst.into(), src.into());
        if self.start_on_device(src, self.rank(), dst, rank)? {
            Ok(())
        } else {
            self.put(dst, src, rank)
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
        if self.start_on_device(src, rank, dst, self.rank())? {
            Ok(())
        } else {
            self.get(dst, src, rank)
        }
    }

    /// Has `stream` copy this rank's `src` to `dst` on `rank`, after its earlier commands.
    pub fn put_on<'a, T: Element>(
        &self,
        stream: &Arc<dyn Stream>,
        dst: impl Into<Slice<'a, T>>,
        src: impl Into<Slice<'a, T>>,
        rank: Rank,
    ) -> Result<Sequence> {
        self.copy_on(stream, src.into(), self.rank(), dst.into(), rank)
    }

    /// Has `stream` copy `src` on `rank` to this rank's `dst`, after its earlier commands.
    pub fn get_on<'a, T: Element>(
        &self,
        stream: &Arc<dyn Stream>,
        dst: impl Into<Slice<'a, T>>,
        src: impl Into<Slice<'a, T>>,
        rank: Rank,
    ) -> Result<Sequence> {
        self.copy_on(stream, src.into(), rank, dst.into(), self.rank())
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
        let (windows, control, extent) =
            (self.windows.clone(), self.instance.control.clone(), word.extent);
        let raise = move || {
            let bell = &control.desk(rank).data_bell.0;
            let word = windows.view(extent, rank).and_then(|view| Atomic::new(view, bell));
            signal.raise(&word.expect("the word was checked before it was submitted"));
        };
        self.submit(stream, Command::host_function(raise))
    }

    /// Submits a command of your own that uses the heap's [memory](Self::memory). Freeing,
    /// reallocating and removing wait for it, as they do for the heap's own.
    pub fn submit(&self, stream: &Arc<dyn Stream>, command: Command) -> Result<Sequence> {
        let sequence = stream.submit(command, Deadline::after(self.timeout))?;
        self.submitted.note(stream, sequence);
        Ok(sequence)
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
