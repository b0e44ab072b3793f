//! Many ranges go in batches where the driver has those, and arrive either way.

use std::sync::Arc;
use std::time::Duration;

use xlane_device::host::HostMemory;
use xlane_device::{Capabilities, Command, CopyRange, Memory, MemoryKind, Result};

use crate::support::*;

/// Two full batches and a single range.
const RANGES: u64 = 2 * 1024 + 1;
const LEN: u64 = 24;

/// Reverses the pieces in each of four copies: up, across, down to registered memory, and up again.
fn reverse_four_times() -> Result<()> {
    let (device, size) = (open()?, RANGES * LEN);
    let ranges = |n| CopyRange { src: n * LEN, dst: size - (n + 1) * LEN, len: LEN };
    let on_device = || device.alloc(MemoryKind::Device, size);
    let stops: [Arc<dyn Memory>; 5] = [
        device.alloc(MemoryKind::Pinned, size)?,
        on_device()?,
        on_device()?,
        device.pin(Arc::new(HostMemory::private(size)?))?,
        on_device()?,
    ];
    let mut bytes = Vec::from_iter((0..size as u32 / 4).flat_map(u32::to_le_bytes));
    write(&*device, &stops[0], &bytes)?;
    for [src, dst] in stops.array_windows() {
        run(&*device, Command::copy(src.clone(), dst.clone(), (0..RANGES).map(ranges).collect())?)?;
        bytes = bytes.rchunks(LEN as usize).flatten().copied().collect();
        assert!(read(&*device, dst)? == bytes, "the wrong bytes are in {dst:?}");
    }
    Ok(())
}

#[test]
fn ranges_go_in_batches() {
    on_any_gpu(|| {
        reverse_four_times().unwrap();
        if real_gpu().is_none() {
            assert_eq!(CUDA.report().calls_to("cuMemcpyBatchAsync"), 4 * 2);
        }
    });
}

#[test]
fn an_older_driver_takes_them_one_by_one() {
    let Some(session) = stand_in() else { return };
    session.with_variable("STAND_IN_FOR_CUDA", "12000").isolated(|| {
        assert!(!open().unwrap().capabilities().contains(Capabilities::BATCHED_DEVICE_COPIES));
        reverse_four_times().unwrap();
        assert_eq!(CUDA.report().calls_to("cuMemcpyBatchAsync"), 0);
    });
}

#[test]
fn each_call_fails_in_turn_and_nothing_leaks() {
    for nth in 1.. {
        let Some(session) = stand_in() else { return };
        let session = session.with(Control::FailCall(nth)).with(Control::MaxDelay(Duration::ZERO));
        let outcome = session.observe(|| {
            // A query may fail just as its command ends, which then has succeeded.
            if let Err(error) = reverse_four_times() {
                assert!(error.to_string().contains("code 999, CUDA_ERROR_UNKNOWN"), "{error}");
            }
        });
        let Some(outcome) = outcome else { continue };
        assert!(outcome.returned(), "call {nth}: {outcome:#?}");
        outcome.report.assert_clean();
        if outcome.report.injected == 0 {
            return assert!(nth > 40, "only {nth} calls were made");
        }
    }
}
