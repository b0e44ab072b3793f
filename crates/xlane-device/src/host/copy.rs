//! The copy loops: ordinary stores, or streaming ones that bypass the cache.

use std::hint::black_box;

use xlane_core::CopyRange;

pub(super) use self::arch::prefetch_to_write;
use super::{View, ViewMut};

const LINE: usize = 64;
/// How many pieces ahead to prefetch. The hardware cannot guess where the next piece starts.
const PIECES_AHEAD: usize = 4;
/// How much of a piece to prefetch; from there on, the hardware follows by itself.
const BYTES_AHEAD: usize = 640;
/// Shorter pieces are mostly ragged ends, which cannot be streamed.
const MIN_STREAMED: usize = 256;
/// The longest copy that glibc always makes with vector instructions.
const BELOW_REP_MOVSB: usize = 2048;

/// How a copy writes its destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stores {
    /// Through the cache: best when the bytes fit in it.
    Cached,
    /// Past the cache, which saves reading each line first. Where the processor has no such
    /// stores, this is the same as `Cached`.
    Streaming,
}

impl Stores {
    /// The better choice for a job of `bytes` in all.
    pub fn for_size(bytes: u64) -> Self {
        if bytes >= 4 << 20 { Self::Streaming } else { Self::Cached }
    }
}

/// The instructions that [`Stores::Streaming`] uses on this processor, or `portable` for none.
pub fn copy_instructions() -> &'static str {
    arch::streamer().map_or("portable", |streamer| streamer.name)
}

/// Copies each of `ranges` from `src` to `dst`.
///
/// # Panics
/// If a range is out of bounds.
pub fn copy_ranges(
    src: View<'_>,
    dst: ViewMut<'_>,
    ranges: impl Iterator<Item = CopyRange> + Clone,
    stores: Stores,
) {
    copy_pairs(ranges.map(|at| (src.slice(at.src, at.len), dst.slice(at.dst, at.len))), stores);
}

/// Copies `src` to two places in one pass, so that the stores to one drain while the other is written.
///
/// # Panics
/// If a destination is shorter than `src`.
pub fn copy_twice(src: View<'_>, places: [(ViewMut<'_>, Stores); 2]) {
    match arch::streamer() {
        Some(streamer) => streamer.copy_twice(src, places),
        None => places.iter().for_each(|(dst, _)| dst.slice(0, src.len()).copy_from(src)),
    }
    arch::finish_streaming();
}

/// Fills `dst` from `parts`, starting `skip` bytes into them. Returns the bytes copied.
pub fn gather(parts: &[View<'_>], skip: u64, dst: ViewMut<'_>) -> u64 {
    let cuts = cut(parts.iter().copied(), |part| part.len(), skip, dst.view().len());
    let pairs = cuts.map(|(part, from, at, len)| (part.slice(from, len), dst.slice(at, len)));
    copy_pairs(pairs, Stores::Cached)
}

/// Spreads `src` over `parts`, starting `skip` bytes into them. Returns the bytes copied.
pub fn scatter(src: View<'_>, parts: &[ViewMut<'_>], skip: u64, stores: Stores) -> u64 {
    let cuts = cut(parts.iter().copied(), |part| part.view().len(), skip, src.len());
    let pairs = cuts.map(|(part, from, at, len)| (src.slice(at, len), part.slice(from, len)));
    copy_pairs(pairs, stores)
}

/// Lays `parts` end to end and keeps `room` bytes from `skip` on. Yields each part with the
/// offset in it, the offset in the run, and the length.
fn cut<P: Copy>(
    parts: impl Iterator<Item = P> + Clone,
    len_of: impl Fn(P) -> u64 + Clone,
    skip: u64,
    room: u64,
) -> impl Iterator<Item = (P, u64, u64, u64)> + Clone {
    parts.scan((skip, 0), move |(skip, at), part| {
        let from = len_of(part).min(*skip);
        let len = (len_of(part) - from).min(room - *at);
        let item = (*at < room).then_some((part, from, *at, len));
        *skip -= from;
        *at += len;
        item
    })
}

fn copy_pairs<'a>(
    pairs: impl Iterator<Item = (View<'a>, ViewMut<'a>)> + Clone,
    stores: Stores,
) -> u64 {
    let streamer = if stores == Stores::Streaming { arch::streamer() } else { None };
    let mut ahead = pairs.clone().skip(PIECES_AHEAD);
    let mut copied = 0;
    for (src, dst) in pairs {
        if let Some((src, dst)) = ahead.next() {
            prefetch(src, dst.view(), streamer.is_some());
        }
        match streamer {
            Some(streamer) if src.len() >= MIN_STREAMED as u64 => streamer.copy(src, dst),
            _ => dst.copy_from(src),
        }
        copied += src.len();
    }
    if streamer.is_some() {
        arch::finish_streaming();
    }
    copied
}

#[inline]
fn prefetch(src: View<'_>, dst: View<'_>, streaming: bool) {
    let len = src.len() as usize;
    for at in (0..len.min(BYTES_AHEAD)).step_by(LINE) {
        arch::prefetch(src.as_ptr().wrapping_add(at));
        if !streaming {
            arch::prefetch(dst.as_ptr().wrapping_add(at));
        }
    }
    // A line that the piece only partly fills goes through the cache either way.
    for edge in [dst.as_ptr(), dst.as_ptr().wrapping_add(len)] {
        if !edge.addr().is_multiple_of(LINE) {
            arch::prefetch(edge);
        }
    }
}

/// Copies `len` bytes, which may overlap and which others may be changing.
///
/// # Safety
/// `src` must be readable and `dst` writable for `len` bytes.
#[inline]
pub(super) unsafe fn copy_bytes(src: *const u8, dst: *mut u8, len: usize) {
    // Hidden from the optimiser, which must not assume that these bytes hold still.
    let memmove = black_box(libc::memmove as unsafe extern "C" fn(_, _, _) -> _);
    if len > BELOW_REP_MOVSB && trips_rep_movsb(src, dst, len) {
        for at in (0..len).step_by(BELOW_REP_MOVSB) {
            let len = BELOW_REP_MOVSB.min(len - at);
            // SAFETY: this is part of the ranges that the caller vouches for.
            unsafe { memmove(dst.add(at).cast(), src.add(at).cast(), len) };
        }
        return;
    }
    // SAFETY: the caller vouches for both ranges, and `memmove` allows overlap.
    unsafe { memmove(dst.cast(), src.cast(), len) };
}

/// Whether the destination lies a few bytes further into its page than the source, as anything from
/// `malloc` does beside a mapping. On AMD's Zen 3 and 4, `rep movsb` is then ten times slower, and
/// glibc before 2.39 uses it all the same. Ranges that overlap cannot be cut up, and so do not count.
#[inline]
fn trips_rep_movsb(src: *const u8, dst: *mut u8, len: usize) -> bool {
    let ahead = dst.addr().wrapping_sub(src.addr()) % 4096;
    cfg!(target_arch = "x86_64")
        && (1..32).contains(&ahead)
        && dst.addr().abs_diff(src.addr()) >= len
}

/// A loop of streaming stores that this processor has been found to support.
#[derive(Clone, Copy)]
struct Streamer {
    name: &'static str,
    /// Copies whole lines to a destination that starts on one.
    lines: unsafe fn(src: *const u8, dst: *mut u8, count: usize),
    /// Makes two such copies side by side.
    lines_twice: unsafe fn(copies: [Lines; 2], count: usize),
}

/// Where a copy of whole lines starts, and how it stores them.
type Lines = (*const u8, *mut u8, Stores);

impl Streamer {
    #[inline]
    fn copy(self, src: View<'_>, dst: ViewMut<'_>) {
        let count = (src.len() - head_of(dst).min(src.len())) / LINE as u64;
        let (src, dst) = copy_ends(src, dst, count);
        // SAFETY: both views hold `count` lines, the destination starts on a line unless it is
        // empty, and a `Streamer` exists only for instructions that the processor has.
        unsafe { (self.lines)(src.as_ptr(), dst.as_mut_ptr(), count as usize) }
    }

    fn copy_twice(self, src: View<'_>, places: [(ViewMut<'_>, Stores); 2]) {
        // So many fit, however either place is aligned.
        let count = (src.len() / LINE as u64).saturating_sub(1);
        let copies = places.map(|(dst, stores)| {
            let (src, dst) = copy_ends(src, dst, count);
            (src.as_ptr(), dst.as_mut_ptr(), stores)
        });
        // SAFETY: as in `copy`, for each of the two.
        unsafe { (self.lines_twice)(copies, count as usize) }
    }
}

/// How far it is to the first line that starts in `dst`.
#[inline]
fn head_of(dst: ViewMut<'_>) -> u64 {
    (dst.as_mut_ptr().addr().wrapping_neg() % LINE) as u64
}

/// Copies all but the first `count` whole lines of `dst`, and returns those with their source.
#[inline]
fn copy_ends<'s, 'd>(src: View<'s>, dst: ViewMut<'d>, count: u64) -> (View<'s>, ViewMut<'d>) {
    let (head, body) = (head_of(dst).min(src.len()), count * LINE as u64);
    for (at, len) in [(0, head), (head + body, src.len() - head - body)] {
        if len > 0 {
            dst.slice(at, len).copy_from(src.slice(at, len));
        }
    }
    (src.slice(head, body), dst.slice(head, body))
}

#[cfg(target_arch = "x86_64")]
#[path = "copy/x86_64.rs"]
mod arch;

#[cfg(not(target_arch = "x86_64"))]
mod arch {
    //! The portable path: the C library's `memmove` does everything.

    pub(super) fn streamer() -> Option<super::Streamer> {
        None
    }

    pub(super) fn finish_streaming() {}

    pub(super) fn prefetch(_: *const u8) {}

    pub(in crate::host) fn prefetch_to_write(_: *const u8) {}
}
