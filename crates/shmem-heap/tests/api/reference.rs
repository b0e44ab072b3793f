//! What each collective should give, worked out an element at a time.

use shmem_heap::{Collective, DType, Op, bf16, f16};

pub(crate) const INTEGERS: [DType; 8] = {
    use DType::*;
    [U8, I8, U16, I16, U32, I32, U64, I64]
};
pub(crate) const FLOATS: [DType; 4] = [DType::F16, DType::BF16, DType::F32, DType::F64];

/// Any bits for integers; for floats, values whose sums need rounding, and a few that are not finite.
pub(crate) fn random(dtype: DType, count: usize, seed: u64) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut bytes = vec![0; count * dtype.size() as usize];
    if !FLOATS.contains(&dtype) {
        rng.fill(&mut bytes);
        return bytes;
    }
    for element in bytes.chunks_mut(dtype.size() as usize) {
        let value = [f64::NAN, f64::INFINITY].get(rng.usize(..200)).copied();
        write_float(dtype, value.unwrap_or(rng.f64() * 6.0 - 3.0), element);
    }
    bytes
}

fn read_float(dtype: DType, bytes: &[u8]) -> f64 {
    match dtype {
        DType::F16 => f16::from_le_bytes(bytes.try_into().unwrap()).into(),
        DType::BF16 => bf16::from_le_bytes(bytes.try_into().unwrap()).into(),
        DType::F32 => f32::from_le_bytes(bytes.try_into().unwrap()).into(),
        _ => f64::from_le_bytes(bytes.try_into().unwrap()),
    }
}

fn write_float(dtype: DType, value: f64, bytes: &mut [u8]) {
    match dtype {
        DType::F16 => bytes.copy_from_slice(&f16::from_f32(value as f32).to_le_bytes()),
        DType::BF16 => bytes.copy_from_slice(&bf16::from_f32(value as f32).to_le_bytes()),
        DType::F32 => bytes.copy_from_slice(&(value as f32).to_le_bytes()),
        _ => bytes.copy_from_slice(&value.to_le_bytes()),
    }
}

fn read_integer(dtype: DType, bytes: &[u8]) -> i128 {
    let is_signed = matches!(dtype, DType::I8 | DType::I16 | DType::I32 | DType::I64);
    let mut wide = [if is_signed && bytes[bytes.len() - 1] >= 0x80 { 0xff } else { 0 }; 16];
    wide[..bytes.len()].copy_from_slice(bytes);
    i128::from_le_bytes(wide)
}

fn reduce(dtype: DType, op: Op, sources: &[&[u8]]) -> Vec<u8> {
    let (size, members) = (dtype.size() as usize, sources.len());
    let mut result = vec![0; sources[0].len()];
    for (index, out) in result.chunks_mut(size).enumerate() {
        let elements = sources.iter().map(|source| &source[index * size..][..size]);
        if FLOATS.contains(&dtype) {
            // An `f64` is wide enough that rounding twice gives what `f32` arithmetic does.
            let round =
                |value: f64| if dtype == DType::F64 { value } else { (value as f32).into() };
            let total = elements.map(|it| read_float(dtype, it)).reduce(|a, b| match op {
                _ if a.is_nan() || b.is_nan() => f64::NAN,
                Op::Product => round(a * b),
                Op::Min => a.min(b),
                Op::Max => a.max(b),
                _ => round(a + b),
            });
            let share = if op == Op::Average { members as f64 } else { 1.0 };
            write_float(dtype, total.unwrap() / share, out);
        } else {
            let total = elements.map(|it| read_integer(dtype, it)).reduce(|a, b| match op {
                Op::Product => a.wrapping_mul(b),
                Op::Min => a.min(b),
                Op::Max => a.max(b),
                Op::And => a & b,
                Op::Or => a | b,
                Op::Xor => a ^ b,
                _ => a + b,
            });
            let share = if op == Op::Average { members as i128 } else { 1 };
            out.copy_from_slice(&(total.unwrap() / share).to_le_bytes()[..size]);
        }
    }
    result
}

/// What member `me` should end up with, given every member's source.
pub(crate) fn expected(
    collective: Collective,
    dtype: DType,
    sources: &[Vec<u8>],
    me: usize,
) -> Vec<u8> {
    let whole = Vec::from_iter(sources.iter().map(|source| &source[..]));
    let len = sources[0].len() / sources.len();
    let blocks = || Vec::from_iter(whole.iter().map(|source| &source[me * len..][..len]));
    match collective {
        Collective::AllGather | Collective::AllGatherUneven => sources.concat(),
        Collective::Broadcast { root } => sources[root.index()].clone(),
        Collective::AllToAll => blocks().concat(),
        Collective::Reduce { root, .. } if root.index() != me => Vec::new(),
        Collective::AllReduce(op) | Collective::Reduce { op, .. } => reduce(dtype, op, &whole),
        Collective::ReduceScatter(op) => reduce(dtype, op, &blocks()),
        other => panic!("{other:?} has no reference"),
    }
}

/// Equal bits, but for the sign and payload of a NaN, which no standard fixes.
pub(crate) fn is_same(dtype: DType, got: &[u8], expected: &[u8]) -> bool {
    let is_nan = |bytes| FLOATS.contains(&dtype) && read_float(dtype, bytes).is_nan();
    let mut pairs = got.chunks(dtype.size() as usize).zip(expected.chunks(dtype.size() as usize));
    got == expected
        || (got.len() == expected.len() && pairs.all(|(a, b)| a == b || (is_nan(a) && is_nan(b))))
}
