use bytemuck::Pod;
use half::{bf16, f16};
use xlane_core::DType;

/// What symmetric memory can hold: plain data, for which any bytes are a valid value.
///
/// For a type of your own, derive bytemuck's [`Pod`] and write `impl Element for Yours {}`.
// The rest of xlane uses zerocopy, which is below 1.0 and so must stay out of users' code.
pub trait Element: Pod + Send + Sync {
    /// What the element is to a reduction, if it is a number.
    const DTYPE: Option<DType> = None;
}

macro_rules! numbers {
    ($($number:ty => $dtype:ident),*) => {$(
        impl Element for $number {
            const DTYPE: Option<DType> = Some(DType::$dtype);
        }
    )*};
}

numbers!(
    u8 => U8, i8 => I8, u16 => U16, i16 => I16, u32 => U32, i32 => I32, u64 => U64, i64 => I64,
    usize => U64, isize => I64, f16 => F16, bf16 => BF16, f32 => F32, f64 => F64
);

impl<T: Element, const N: usize> Element for [T; N] {}
