//! Streaming stores on x86-64.

use std::arch::asm;
use std::arch::x86_64::*;

use super::{LINE, Lines, Stores, Streamer};

/// The widest streaming stores that this processor has.
pub(super) fn streamer() -> Option<Streamer> {
    supported().next()
}

fn supported() -> impl Iterator<Item = Streamer> {
    [is_x86_feature_detected!("avx2").then_some(AVX2), Some(SSE2)].into_iter().flatten()
}

/// Streaming stores are weakly ordered: this puts them before whatever announces them.
pub(super) fn finish_streaming() {
    // SAFETY: every x86-64 processor has SSE.
    unsafe { _mm_sfence() }
}

#[inline]
pub(super) fn prefetch(at: *const u8) {
    // SAFETY: every x86-64 processor has SSE, and a prefetch never faults.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(at.cast()) }
}

#[inline]
pub(in crate::host) fn prefetch_to_write(at: *const u8) {
    // SAFETY: a prefetch never faults, and an x86-64 processor that lacks this one ignores it. The
    // intrinsic would need a target feature, without which it only reads.
    unsafe { asm!("prefetchw [{}]", in(reg) at, options(nostack, preserves_flags, readonly)) }
}

macro_rules! streamer {
    ($feature:literal, $vector:ty, $load:ident, $store:ident, $stream:ident) => {{
        const PER_LINE: usize = LINE / size_of::<$vector>();

        /// # Safety
        /// The processor must have the feature, and both pointers must be valid for `count`
        /// lines, with `dst` on a line's boundary.
        #[target_feature(enable = $feature)]
        unsafe fn lines(src: *const u8, dst: *mut u8, count: usize) {
            let (src, dst) = (src.cast::<$vector>(), dst.cast::<$vector>());
            for at in 0..count * PER_LINE {
                // SAFETY: `at` is inside both ranges, and a line's alignment covers a vector's.
                unsafe { $stream(dst.add(at), $load(src.add(at))) }
            }
        }

        /// # Safety
        /// As for `lines`, with each of the copies.
        #[target_feature(enable = $feature)]
        unsafe fn lines_twice(copies: [Lines; 2], count: usize) {
            for line in 0..count {
                for (src, dst, stores) in copies {
                    let (src, dst) = (src.cast::<$vector>(), dst.cast::<$vector>());
                    for at in line * PER_LINE..(line + 1) * PER_LINE {
                        // SAFETY: as in `lines`.
                        unsafe {
                            match stores {
                                Stores::Cached => $store(dst.add(at), $load(src.add(at))),
                                Stores::Streaming => $stream(dst.add(at), $load(src.add(at))),
                            }
                        }
                    }
                }
            }
        }

        Streamer { name: $feature, lines, lines_twice }
    }};
}

const AVX2: Streamer =
    streamer!("avx2", __m256i, _mm256_loadu_si256, _mm256_store_si256, _mm256_stream_si256);
const SSE2: Streamer =
    streamer!("sse2", __m128i, _mm_loadu_si128, _mm_store_si128, _mm_stream_si128);

#[cfg(test)]
mod tests {
    use std::iter::repeat;

    use super::*;
    use crate::host::{View, ViewMut};

    #[test]
    fn every_streamer_copies_at_every_alignment() {
        let src: Vec<u8> = (0..40_000u32).map(|n| (n % 251) as u8 + 1).collect();
        for streamer in supported() {
            for (at, len) in (0..LINE).flat_map(|at| [0, 1, 64, 584, 39_000].map(|len| (at, len))) {
                let mut dst = vec![0; src.len()];
                streamer.copy(View::from(&src[3..][..len]), ViewMut::from(&mut dst[at..][..len]));
                finish_streaming();
                assert_eq!(dst[at..][..len], src[3..][..len], "{}", streamer.name);
                assert_eq!(dst.iter().filter(|&&byte| byte != 0).count(), len);
            }
        }
    }

    #[test]
    fn every_streamer_copies_twice_at_every_alignment() {
        let src: Vec<u8> = (0..1000u32).map(|n| (n % 251) as u8 + 1).collect();
        let both = [Stores::Cached, Stores::Streaming];
        let pairs = both.map(|first| both.map(|second| [first, second])).concat();
        let cases = (0..LINE).flat_map(|at| [0, 1, 64, 127, 128, 997].map(|len| (at, len)));
        for (streamer, (at, len)) in supported().flat_map(|it| repeat(it).zip(cases.clone())) {
            for stores in &pairs {
                let (src, places) = (&src[3..][..len], [at, at * 7 % LINE]);
                let mut dsts = [vec![0; len + 2 * LINE], vec![0; len + 2 * LINE]];
                let [one, other] = &mut dsts;
                let [one, other] = [&mut one[places[0]..], &mut other[places[1]..]];
                streamer
                    .copy_twice(src.into(), [(one.into(), stores[0]), (other.into(), stores[1])]);
                finish_streaming();
                let due = places.map(|at| [&vec![0; at], src, &vec![0; 2 * LINE - at]].concat());
                assert!(dsts == due, "{}: {len} bytes at {places:?}, {stores:?}", streamer.name);
            }
        }
    }
}
