//! Host kernels that the tests compile.

use std::num::NonZeroU16;
use std::sync::atomic::{AtomicU64, Ordering};

use aiv_launch::export_kernel;
use aiv_launch::host::{Block, Stop};

/// Sets the words to how often this copy of the object has been called, and to where it is.
unsafe fn calls(_: &Block, words: *const [AtomicU64; 2]) -> Result<(), Stop> {
    static CALLS: AtomicU64 = AtomicU64::new(1);
    let [count, place] = unsafe { &*words };
    count.store(CALLS.fetch_add(1, Ordering::SeqCst), Ordering::SeqCst);
    place.store(CALLS.as_ptr().addr() as u64, Ordering::SeqCst);
    Ok(())
}

/// Counts in the first word until the second is set.
unsafe fn count(block: &Block, words: *const [AtomicU64; 2]) -> Result<(), Stop> {
    let [steps, done] = unsafe { &*words };
    while done.load(Ordering::SeqCst) == 0 {
        steps.fetch_add(1, Ordering::SeqCst);
        std::thread::yield_now();
        block.yield_point()?;
    }
    Ok(())
}

/// Fails its last block with `code`, and panics if that is 0.
fn fail(block: &Block, code: u16) -> Result<(), Stop> {
    if block.index() + 1 < block.count() {
        return Ok(());
    }
    Err(Stop::failed(NonZeroU16::new(code).expect("on purpose")))
}

export_kernel!(calls, *const [AtomicU64; 2]);
export_kernel!(count, *const [AtomicU64; 2]);
export_kernel!(fail, u16);
