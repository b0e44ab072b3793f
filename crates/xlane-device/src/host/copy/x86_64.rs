//! Streaming stores on x86-64.

use std::arch::asm;
use std::arch::x86_64::*;

use super::{LINE, Streamer};

/// The widest streaming stores that this processor has.
pub(super) fn streamer() -> Option<Streamer> {
    supported().next()
}

fn supported() -> impl Iterator<Item = Streamer> {
    [
        is_x86_feature_detected!("avx2").then_some(Streamer { name: "avx2", lines: lines_avx2 }),
        Some(Streamer { name: "sse2", lines: lines_sse2 }),
    ]
    .into_iter()
    .flatten()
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

macro_rules! stream_lines {
    ($name:ident, $feature:literal, $vector:ty, $load:ident, $store:ident) => {
        /// # Safety
        /// The processor must have the feature, and both pointers must be valid for `count`
        /// lines, with `dst` on a line's boundary.
        #[target_feature(enable = $feature)]
        unsafe fn $name(src: *const u8, dst: *mut u8, count: usize) {
            let (src, dst) = (src.cast::<$vector>(), dst.cast::<$vector>());
            for at in 0..count * (LINE / size_of::<$vector>()) {
                // SAFETY: `at` is inside both ranges, and a line's alignment covers a vector's.
                unsafe { $store(dst.add(at), $load(src.add(at))) }
            }
        }
    };
}

stream_lines!(lines_avx2, "avx2", __m256i, _mm256_loadu_si256, _mm256_stream_si256);
stream_lines!(lines_sse2, "sse2", __m128i, _mm_loadu_si128, _mm_stream_si128);

#[cfg(test)]
mod tests {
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
}
