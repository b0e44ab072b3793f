//! What the built-in `reduce_*` kernels are meant to do, in Rust. Their PTX is not run, so this
//! tests the launches and their arguments, and says nothing of the kernels themselves.

use device_sim::kernel::Launch;
use device_sim::memory::{Access, space};
use device_sim::stream::{Task, Turn};
use device_sim::{Error, Kind, Result};
use half::{bf16, f16};

const ARGUMENT_BYTES: usize = 536;
const SUM: u64 = 0;
const PRODUCT: u64 = 1;
const MIN: u64 = 2;
const MAX: u64 = 3;
const AVERAGE: u64 = 4;
const AND: u64 = 5;
const OR: u64 = 6;
const XOR: u64 = 7;

/// Gives an element's bits, from the operator and those of each member's element.
type Fold = fn(u64, &[u64]) -> u64;

macro_rules! integers {
    ($int:ty) => {
        (size_of::<$int>(), |op, all| integer(op, all.iter().map(|&it| (it as $int).into())))
    };
}

macro_rules! floats {
    ($float:ty as $wide:ty, $narrow:expr) => {
        (size_of::<$float>(), |op, all| {
            let values = all.iter().map(|&bits| <$wide>::from(<$float>::from_bits(bits as _)));
            let total = values.reduce(|a, b| match op {
                PRODUCT => a * b,
                MIN | MAX if b.is_nan() || (op == MIN && b < a) || (op == MAX && b > a) => b,
                MIN | MAX => a,
                _ => a + b,
            });
            let members = if op == AVERAGE { all.len() } else { 1 };
            $narrow(total.unwrap() / members as $wide).to_bits().into()
        })
    };
}

fn integer(op: u64, values: impl ExactSizeIterator<Item = i128>) -> u64 {
    let members = if op == AVERAGE { values.len() } else { 1 };
    let total = values.reduce(|a, b| match op {
        SUM | AVERAGE => a + b,
        PRODUCT => a.wrapping_mul(b),
        MIN => a.min(b),
        MAX => a.max(b),
        AND => a & b,
        OR => a | b,
        _ => a ^ b,
    });
    (total.unwrap() / members as i128) as u64
}

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte))
}

/// The task of a launch of `reduce_` and then `dtype`.
pub(crate) fn prepare(dtype: &str, launch: &Launch<'_>) -> Result<Task> {
    let mistake =
        |what| Err(Error::mistake(Kind::Invalid, format_args!("{}: {what}", launch.name)));
    let (size, fold): (usize, Fold) = match dtype {
        "u8" => integers!(u8),
        "i8" => integers!(i8),
        "u16" => integers!(u16),
        "i16" => integers!(i16),
        "u32" => integers!(u32),
        "i32" => integers!(i32),
        "u64" => integers!(u64),
        "i64" => integers!(i64),
        "f16" => floats!(f16 as f32, f16::from_f32),
        "bf16" => floats!(bf16 as f32, bf16::from_f32),
        "f32" => floats!(f32 as f32, f32::from),
        "f64" => floats!(f64 as f64, f64::from),
        _ => return mistake("the dtype is unknown"),
    };
    if launch.arguments.len() != ARGUMENT_BYTES {
        return mistake("the arguments have the wrong size");
    }
    let field = |offset: usize, len| number(&launch.arguments[offset..][..len]);
    let (len, op, members) = (field(8, 8) as usize * size, field(16, 4), field(20, 4) as usize);
    if !(1..=64).contains(&members) || op > if dtype.contains('f') { AVERAGE } else { XOR } {
        return mistake("the operator or the number of members is out of range");
    }
    let span = |offset, need| space().span(launch.device, field(offset, 8) as usize, len, need);
    let dst = span(0, Access::Write)?;
    let sources = (0..members).map(|member| span(24 + 8 * member, Access::Read));
    let sources = sources.collect::<Result<Vec<_>>>()?;

    let reduce = move |_: &Turn<'_>| {
        let mut copies = vec![vec![0; len]; members];
        sources.iter().zip(&mut copies).for_each(|(source, copy)| source.read(0, copy));
        let (mut totals, mut elements) = (Vec::with_capacity(len), Vec::new());
        for at in (0..len).step_by(size) {
            elements.clear();
            elements.extend(copies.iter().map(|copy| number(&copy[at..][..size])));
            totals.extend(&fold(op, &elements).to_le_bytes()[..size]);
        }
        dst.write(0, &totals);
        Ok(())
    };
    Ok(Task::new(reduce).failing_as(Kind::KernelFault))
}
