//! The reduction loops. Each is plain code that is compiled once for every processor of its family
//! and, on x86-64, once more for those with AVX2, and is chosen at run time.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use xlane_core::{DType, Error, ErrorKind, Result};
use xlane_device::host::{View, ViewMut};

use super::Op;
use crate::Element;

/// Elements in flight at once: enough to fill the vector registers' pipelines.
const LANES: usize = 32;

type Kernel = fn(&[View<'_>], ViewMut<'_>);

/// A way to reduce elements of type `T`, which are held as `Wide` meanwhile.
trait Fold<T: Element> {
    type Wide: Copy;

    fn widen<const N: usize>(&self, elements: [T; N]) -> [Self::Wide; N];
    fn combine(&self, so_far: Self::Wide, next: Self::Wide) -> Self::Wide;
    fn finish<const N: usize>(&self, totals: [Self::Wide; N], members: usize) -> [T; N];
}

/// Reduces `N` elements at a time from byte `start` on, and gives the byte that it stopped at.
#[inline(always)]
fn fold<T: Element, const N: usize>(
    how: &impl Fold<T>,
    sources: &[View<'_>],
    dst: ViewMut<'_>,
    start: usize,
) -> usize {
    let (len, step) = (dst.view().len(), size_of::<[T; N]>());
    let [first, rest @ ..] = sources else { return start };
    assert!(sources.iter().all(|source| source.len() == len), "sources of different lengths");
    let mut at = start;
    while at + step <= len as usize {
        // SAFETY: every source has `step` readable bytes at `at`, and any bytes are an `Element`.
        let read = |source: &View<'_>| unsafe {
            source.as_ptr().add(at).cast::<[T; N]>().read_unaligned()
        };
        let mut totals = how.widen(read(first));
        for source in rest {
            let next = how.widen(read(source));
            for lane in 0..N {
                totals[lane] = how.combine(totals[lane], next[lane]);
            }
        }
        let totals = how.finish(totals, sources.len());
        // SAFETY: the destination has `step` writable bytes at `at`.
        unsafe { dst.as_mut_ptr().add(at).cast::<[T; N]>().write_unaligned(totals) };
        at += step;
    }
    at
}

#[inline(always)]
fn portable<T: Element>(how: &impl Fold<T>, sources: &[View<'_>], dst: ViewMut<'_>) {
    let tail = fold::<T, LANES>(how, sources, dst, 0);
    fold::<T, 1>(how, sources, dst, tail);
}

fn fastest<T: Element, F: Fold<T> + Default>(sources: &[View<'_>], dst: ViewMut<'_>) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("f16c") {
        #[target_feature(enable = "avx2,f16c")]
        fn avx2<T: Element>(how: &impl Fold<T>, sources: &[View<'_>], dst: ViewMut<'_>) {
            portable(how, sources, dst);
        }
        // SAFETY: the processor was just found to have both features.
        return unsafe { avx2(&F::default(), sources, dst) };
    }
    portable(&F::default(), sources, dst);
}

/// Like `array.map(convert)`, which is not always inlined into the code for AVX2.
#[inline(always)]
fn each<A: Copy, B: Copy, const N: usize>(array: [A; N], convert: impl Fn(A) -> B) -> [B; N] {
    let mut converted = [convert(array[0]); N];
    for lane in 1..N {
        converted[lane] = convert(array[lane]);
    }
    converted
}

/// A float, and the type in which it is summed.
trait Float: Element {
    type Wide: Copy;

    fn widen<const N: usize>(elements: [Self; N]) -> [Self::Wide; N];
    fn narrow<const N: usize>(totals: [Self::Wide; N]) -> [Self; N];
}

macro_rules! floats {
    ($($float:ty as $wide:ty: |$all:ident| $widen:expr, $narrow:expr;)*) => {$(
        impl Float for $float {
            type Wide = $wide;

            #[inline(always)]
            fn widen<const N: usize>($all: [Self; N]) -> [$wide; N] {
                $widen
            }

            #[inline(always)]
            fn narrow<const N: usize>($all: [$wide; N]) -> [Self; N] {
                $narrow
            }
        }
    )*};
}

floats! {
    f32 as f32: |all| all, all;
    f64 as f64: |all| all, all;
    bf16 as f32: |all| each(all, |it| f32::from_bits(u32::from(it.to_bits()) << 16)),
        each(all, bf16::from_f32);
    f16 as f32: |all| {
        let mut wide = [0.0; N];
        all.convert_to_f32_slice(&mut wide);
        wide
    }, {
        let mut narrow = [f16::ZERO; N];
        narrow.convert_from_f32_slice(&all);
        narrow
    };
}

/// The kernel that widens `$element`s to `$wide`, combines them, and narrows them again.
macro_rules! kernel {
    ($element:ty as $wide:ty, $widen:expr, $combine:expr, $finish:expr) => {{
        #[derive(Default)]
        struct How;

        impl Fold<$element> for How {
            type Wide = $wide;

            #[inline(always)]
            fn widen<const N: usize>(&self, elements: [$element; N]) -> [$wide; N] {
                $widen(elements)
            }

            #[inline(always)]
            fn combine(&self, so_far: $wide, next: $wide) -> $wide {
                let combine: fn($wide, $wide) -> $wide = $combine;
                combine(so_far, next)
            }

            #[inline(always)]
            fn finish<const N: usize>(&self, totals: [$wide; N], members: usize) -> [$element; N] {
                $finish(totals, members)
            }
        }
        Some(fastest::<$element, How> as Kernel)
    }};
}

macro_rules! integer_kernels {
    ($op:expr, $int:ty, $sum:ty) => {{
        macro_rules! plain {
            ($combine:expr) => {
                kernel!($int as $int, |all| all, $combine, |all, _| all)
            };
        }
        match $op {
            Op::Sum => plain!(<$int>::wrapping_add),
            Op::Product => plain!(<$int>::wrapping_mul),
            Op::Min => plain!(Ord::min),
            Op::Max => plain!(Ord::max),
            Op::And => plain!(|a, b| a & b),
            Op::Or => plain!(|a, b| a | b),
            Op::Xor => plain!(|a, b| a ^ b),
            Op::Average => kernel!(
                $int as $sum,
                |all| each(all, <$sum>::from),
                |a, b| a + b,
                |all, members| each(all, |sum| (sum / members as $sum) as $int)
            ),
        }
    }};
}

macro_rules! float_kernels {
    ($op:expr, $float:ty, $wide:ty) => {{
        macro_rules! plain {
            ($combine:expr) => {
                kernel!($float as $wide, Float::widen, $combine, |all, _| Float::narrow(all))
            };
        }
        match $op {
            Op::Sum => plain!(|a, b| a + b),
            Op::Product => plain!(|a, b| a * b),
            Op::Min => plain!(|a, b| if b < a || b.is_nan() { b } else { a }),
            Op::Max => plain!(|a, b| if b > a || b.is_nan() { b } else { a }),
            Op::Average => kernel!($float as $wide, Float::widen, |a, b| a + b, |all, members| {
                Float::narrow(each(all, |sum: $wide| sum / members as $wide))
            }),
            Op::And | Op::Or | Op::Xor => None,
        }
    }};
}

/// The loop that reduces `dtype` by `op`.
pub(super) fn kernel(dtype: Option<DType>, op: Op) -> Result<Kernel> {
    let Some(dtype) = dtype else {
        let message = "these elements are not numbers; combine them with `all_reduce_with`";
        return Err(Error::new(ErrorKind::Unsupported, message));
    };
    let kernel = match dtype {
        DType::U8 => integer_kernels!(op, u8, i32),
        DType::I8 => integer_kernels!(op, i8, i32),
        DType::U16 => integer_kernels!(op, u16, i32),
        DType::I16 => integer_kernels!(op, i16, i32),
        DType::U32 => integer_kernels!(op, u32, i64),
        DType::I32 => integer_kernels!(op, i32, i64),
        DType::U64 => integer_kernels!(op, u64, i128),
        DType::I64 => integer_kernels!(op, i64, i128),
        DType::F16 => float_kernels!(op, f16, f32),
        DType::BF16 => float_kernels!(op, bf16, f32),
        DType::F32 => float_kernels!(op, f32, f32),
        DType::F64 => float_kernels!(op, f64, f64),
        _ => None,
    };
    let unsupported = format_args!("{dtype:?} cannot be reduced by {op:?}");
    kernel.ok_or_else(|| Error::new(ErrorKind::Unsupported, unsupported))
}

/// Reduces with the caller's own function.
pub(super) fn with<T: Element>(
    sources: &[View<'_>],
    dst: ViewMut<'_>,
    combine: impl Fn(T, T) -> T,
) {
    struct Custom<F>(F);

    impl<T: Element, F: Fn(T, T) -> T> Fold<T> for Custom<F> {
        type Wide = T;

        fn widen<const N: usize>(&self, elements: [T; N]) -> [T; N] {
            elements
        }

        fn combine(&self, so_far: T, next: T) -> T {
            self.0(so_far, next)
        }

        fn finish<const N: usize>(&self, totals: [T; N], _: usize) -> [T; N] {
            totals
        }
    }

    fold::<T, 1>(&Custom(combine), sources, dst, 0);
}
