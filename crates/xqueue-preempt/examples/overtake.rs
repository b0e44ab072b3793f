//! An urgent copy overtakes a long one on the same execution unit, which then carries on.

use std::sync::Arc;
use std::time::{Duration, Instant};

use xlane_device::CopyRange;
use xlane_device::host::{HostMemory, Unit};
use xqueue_preempt::{Builtin, Command, Deadline, Hints, Result, Scheduler, Stream, XQueue};

/// A command that copies `len` bytes of `byte`, `times` over, and where they go.
fn copy(byte: u8, len: u64, times: usize) -> Result<(Command, Arc<HostMemory>)> {
    let src = Arc::new(HostMemory::from_buffer(vec![byte; len as usize]));
    let dst = Arc::new(HostMemory::private(len)?);
    Ok((Command::copy(src, dst.clone(), vec![CopyRange { src: 0, dst: 0, len }; times])?, dst))
}

fn main() -> Result<()> {
    let (unit, scheduler) = (Unit::new(), Scheduler::new(Builtin::HighestPriority)?);
    let queue = |priority| {
        let builder = XQueue::builder().scheduler(&scheduler);
        builder.hints(Hints::new().priority(priority)).wrap(unit.create_stream()?)
    };
    let (bulk, urgent) = (queue(0)?, queue(1)?);
    let ((long, far), (short, near)) = (copy(1, 32 << 20, 32)?, copy(2, 4096, 1)?);

    let (start, deadline) = (Instant::now(), Deadline::after(Duration::from_secs(60)));
    let first = bulk.submit(long, deadline)?;
    std::thread::sleep(Duration::from_millis(5));
    urgent.wait(urgent.submit(short, deadline)?, deadline)?;
    println!(
        "{:>9.1?}: the urgent copy is done, and the long one is {:?}",
        start.elapsed(),
        bulk.status(first)?
    );
    bulk.close(deadline)?;
    println!("{:>9.1?}: the long one is done too", start.elapsed());

    assert!(far.view().to_vec() == vec![1; 32 << 20] && near.view().to_vec() == [2; 4096]);
    Ok(())
}
