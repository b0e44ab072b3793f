//! Puts and gets: copies to and from another rank, in which that rank takes no part.

use std::sync::atomic::{Ordering, fence};

use xlane_core::{CopyRange, Error, ErrorKind, Rank, Result};
use xlane_device::host::{Stores, View, ViewMut, copy_ranges};

use crate::atomic::{Update, copy_whole_words};
use crate::buffer::Buffer;
use crate::device::Place;
use crate::symmetric::{Extent, Segment};
use crate::{Element, Heap, Slice, Source, Target, invalid};

/// On AMD's processors, glibc copies a few percent slower once one call outgrows the L2 cache.
const PIECE: u64 = 256 << 10;

/// What to do to a signal word, once the data that it announces has arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Signal {
    /// Store this.
    Set(u64),
    /// Add this.
    Add(u64),
}

impl From<Signal> for Update<u64> {
    #[inline]
    fn from(signal: Signal) -> Self {
        match signal {
            Signal::Set(value) => Self::Store(value),
            Signal::Add(value) => Self::Add(value),
        }
    }
}

/// Which elements a strided copy moves: `count` of them, from the first on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Strides {
    /// How many elements apart they lie in the destination. 1 is side by side.
    pub dst: usize,
    /// How many elements apart they lie in the source.
    pub src: usize,
    /// How many there are.
    pub count: usize,
}

impl Strides {
    /// One range for each element, if they fit in `src_bytes` and `dst_bytes`.
    fn ranges<T>(
        self,
        src_bytes: u64,
        dst_bytes: u64,
    ) -> Result<impl Iterator<Item = CopyRange> + Clone> {
        let (Self { dst, src, count }, len) = (self, size_of::<T>() as u64);
        if dst == 0 && count > 1 {
            return Err(invalid("a stride of 0 would write every element to one place"));
        }
        for (side, stride, has) in [("source", src, src_bytes), ("destination", dst, dst_bytes)] {
            let (last, has) = (count.saturating_sub(1).saturating_mul(stride) as u64, has / len);
            if count > 0 && last >= has {
                let message =
                    format_args!("{count} elements, {stride} apart, pass the {side}'s {has}");
                return Err(Error::new(ErrorKind::OutOfBounds, message));
            }
        }
        let at = move |index: usize, stride: usize| (index * stride) as u64 * len;
        Ok((0..count).map(move |index| CopyRange { src: at(index, src), dst: at(index, dst), len }))
    }
}

/// One end of a copy, resolved.
pub(crate) enum End<V> {
    Host(V),
    Device(Place),
}

impl Heap {
    /// Copies `src` to `dst` on `rank`. They must be equally long. On return `src` may be reused.
    #[inline]
    pub fn put<'a, 'b, T: Element>(
        &self,
        dst: impl Into<Slice<'a, T>>,
        src: impl Into<Source<'b, T>>,
        rank: Rank,
    ) -> Result<()> {
        let (dst, src) = (dst.into(), src.into());
        if let Some(remote) = self.instance.remote(rank, self.timeout) {
            return remote.put(dst.extent, self.outgoing(dst, src)?, None);
        }
        self.copy_all(src, self.rank(), dst.into(), rank)?;
        self.instance.control.desk(rank).data_bell.0.ring();
        Ok(())
    }

    /// Copies `src` on `rank` to `dst`. They must be equally long.
    #[inline]
    pub fn get<'a, 'b, T: Element>(
        &self,
        dst: impl Into<Target<'a, T>>,
        src: impl Into<Slice<'b, T>>,
        rank: Rank,
    ) -> Result<()> {
        let (dst, src) = (dst.into(), src.into());
        match self.instance.remote(rank, self.timeout) {
            Some(remote) => remote.get(self.incoming(dst, src)?, src.extent),
            None => self.copy_all(src.into(), rank, dst, self.rank()),
        }
    }

    /// A copy of `src` on `rank`.
    pub fn to_vec<'a, T: Element>(
        &self,
        src: impl Into<Slice<'a, T>>,
        rank: Rank,
    ) -> Result<Vec<T>> {
        let src = src.into();
        let mut copy = vec![T::zeroed(); src.len()];
        self.get(&mut copy, src, rank).map(|()| copy)
    }

    /// Like [`put`](Self::put), for elements that lie apart.
    pub fn put_strided<'a, 'b, T: Element>(
        &self,
        dst: impl Into<Slice<'a, T>>,
        src: impl Into<Source<'b, T>>,
        strides: Strides,
        rank: Rank,
    ) -> Result<()> {
        let (dst, src) = (dst.into(), src.into());
        if let Some(remote) = self.instance.remote(rank, self.timeout) {
            let ranges = strides.ranges::<T>(src.bytes(), dst.extent.bytes)?;
            self.end(dst.extent, self.rank())?;
            return remote.put_ranges(dst.extent, self.source(src, self.rank())?, ranges);
        }
        self.copy_strided(src, self.rank(), dst.into(), rank, strides)?;
        self.instance.control.desk(rank).data_bell.0.ring();
        Ok(())
    }

    /// Like [`get`](Self::get), for elements that lie apart.
    pub fn get_strided<'a, 'b, T: Element>(
        &self,
        dst: impl Into<Target<'a, T>>,
        src: impl Into<Slice<'b, T>>,
        strides: Strides,
        rank: Rank,
    ) -> Result<()> {
        let (dst, src) = (dst.into(), src.into());
        if let Some(remote) = self.instance.remote(rank, self.timeout) {
            let ranges = strides.ranges::<T>(src.extent.bytes, dst.bytes())?;
            self.end(src.extent, self.rank())?;
            return remote.get_ranges(self.target(dst, self.rank())?, src.extent, ranges);
        }
        self.copy_strided(src.into(), rank, dst, self.rank(), strides)
    }

    /// A [`put`](Self::put), and then `signal` on `word` of the same rank. Whoever sees the word
    /// change sees the data. The word is on the host, wherever the data is.
    #[inline]
    pub fn put_signal<'a, 'b, T: Element>(
        &'a self,
        dst: impl Into<Slice<'a, T>>,
        src: impl Into<Source<'b, T>>,
        word: impl Into<Slice<'a, u64>>,
        signal: Signal,
        rank: Rank,
    ) -> Result<()> {
        let (dst, src, word) = (dst.into(), src.into(), word.into());
        let atomic = self.atomic(word, rank)?;
        if let Some(remote) = self.instance.remote(rank, self.timeout) {
            return remote.put(dst.extent, self.outgoing(dst, src)?, Some((word.extent, signal)));
        }
        self.copy_all(src, self.rank(), dst.into(), rank)?;
        atomic.apply(signal.into()).map(drop)
    }

    /// Puts that this thread made before arrive ahead of those that it makes after.
    #[inline]
    pub fn fence(&self) -> Result<()> {
        self.device.iter().try_for_each(|device| device.drain(self.timeout))?;
        self.instance.network.iter().try_for_each(|network| network.complete())?;
        fence(Ordering::Release);
        Ok(())
    }

    /// Waits until this thread's puts, and its non-blocking gets, have all arrived.
    #[inline]
    pub fn quiet(&self) -> Result<()> {
        self.fence()?;
        fence(Ordering::SeqCst);
        Ok(())
    }

    /// This rank's end of a put to another host, once both ends are checked.
    #[inline(never)]
    pub(crate) fn outgoing<'a, T>(
        &'a self,
        dst: Slice<'_, T>,
        src: Source<'a, T>,
    ) -> Result<End<View<'a>>> {
        check_lengths::<T>(src.bytes(), dst.extent.bytes)?;
        self.end(dst.extent, self.rank()).and_then(|_| self.source(src, self.rank()))
    }

    /// The same for a get.
    #[inline(never)]
    pub(crate) fn incoming<'a, T: Element>(
        &'a self,
        dst: Target<'a, T>,
        src: Slice<'_, T>,
    ) -> Result<End<ViewMut<'a>>> {
        check_lengths::<T>(src.extent.bytes, dst.bytes())?;
        self.end(src.extent, self.rank()).and_then(|_| self.target(dst, self.rank()))
    }

    #[inline(always)]
    fn copy_all<T: Element>(
        &self,
        src: Source<'_, T>,
        from: Rank,
        dst: Target<'_, T>,
        to: Rank,
    ) -> Result<()> {
        let len = src.bytes();
        check_lengths::<T>(len, dst.bytes())?;
        match (self.source(src, from)?, self.target(dst, to)?) {
            (End::Host(src), End::Host(dst)) => {
                copy(src, dst);
                Ok(())
            }
            (src, dst) => self.copy_on_device(src, dst, &[CopyRange { src: 0, dst: 0, len }]),
        }
    }

    fn copy_strided<T: Element>(
        &self,
        src: Source<'_, T>,
        from: Rank,
        dst: Target<'_, T>,
        to: Rank,
        strides: Strides,
    ) -> Result<()> {
        let ranges = strides.ranges::<T>(src.bytes(), dst.bytes())?;
        match (self.source(src, from)?, self.target(dst, to)?) {
            (End::Host(src), End::Host(dst)) => {
                for CopyRange { src: from, dst: to, len } in ranges {
                    copy_whole_words(src.slice(from, len), dst.slice(to, len));
                }
                Ok(())
            }
            (src, dst) => self.copy_on_device(src, dst, &Vec::from_iter(ranges)),
        }
    }

    #[inline(never)]
    fn copy_on_device(
        &self,
        src: End<View<'_>>,
        dst: End<ViewMut<'_>>,
        ranges: &[CopyRange],
    ) -> Result<()> {
        self.device_heap()?.copy(src, dst, ranges, self.timeout)
    }

    #[inline(always)]
    fn source<'a, T>(&'a self, src: Source<'a, T>, rank: Rank) -> Result<End<View<'a>>> {
        Ok(match src.0 {
            Buffer::Ordinary(view) => End::Host(view),
            Buffer::Symmetric(extent) => match self.end(extent, rank)? {
                End::Host(view) => End::Host(view.view()),
                End::Device(place) => End::Device(place),
            },
        })
    }

    #[inline(always)]
    fn target<'a, T>(&'a self, dst: Target<'a, T>, rank: Rank) -> Result<End<ViewMut<'a>>> {
        match dst.0 {
            Buffer::Ordinary(view) => Ok(End::Host(view)),
            Buffer::Symmetric(extent) => self.end(extent, rank),
        }
    }

    #[inline(always)]
    pub(crate) fn end(&self, extent: Extent, rank: Rank) -> Result<End<ViewMut<'_>>> {
        if extent.segment != Segment::DEVICE {
            return self.windows.view(extent, rank).map(End::Host);
        }
        self.device_heap_of(extent, rank)?;
        Ok(End::Device(Place { rank, offset: extent.offset }))
    }
}

/// Copies `src` to `dst`, which is as long and may overlap it.
#[inline]
fn copy(src: View<'_>, dst: ViewMut<'_>) {
    let (len, apart) = (src.len(), src.as_ptr().addr().abs_diff(dst.as_mut_ptr().addr()) as u64);
    if len <= PIECE || apart < len {
        return copy_whole_words(src, dst);
    }
    let piece = |at| CopyRange { src: at, dst: at, len: PIECE.min(len - at) };
    copy_ranges(src, dst, (0..len).step_by(PIECE as usize).map(piece), Stores::for_size(len));
}

#[inline]
pub(crate) fn check_lengths<T>(src_bytes: u64, dst_bytes: u64) -> Result<()> {
    if src_bytes == dst_bytes {
        return Ok(());
    }
    let [src, dst] = [src_bytes, dst_bytes].map(|bytes| bytes / size_of::<T>() as u64);
    Err(invalid(format_args!("the source has {src} elements, and the destination {dst}")))
}
