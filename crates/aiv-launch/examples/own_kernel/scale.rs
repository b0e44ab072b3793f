//! A kernel for the host, which multiplies floats by a factor.

use aiv_launch::host::{Block, Stop};

#[repr(C)]
#[derive(Clone, Copy)]
struct Scale {
    values: *mut f32,
    count: u32,
    factor: f32,
}

unsafe fn scale(block: &Block, Scale { values, count, factor }: Scale) -> Result<(), Stop> {
    let share = block.share(count as usize);
    // SAFETY: the launch vouches for `count` floats, and no other block has these.
    let values = unsafe { std::slice::from_raw_parts_mut(values.add(share.start), share.len()) };
    for chunk in values.chunks_mut(4096) {
        block.yield_point()?;
        chunk.iter_mut().for_each(|value| *value *= factor);
    }
    Ok(())
}

aiv_launch::export_kernel!(scale, Scale);
