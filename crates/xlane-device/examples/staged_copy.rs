//! Moves bytes into a device and out again on a stream, never dereferencing the device's memory.

use std::sync::Arc;
use std::time::Duration;

use xlane_device::host::{Host, HostMemory};
use xlane_device::{Command, CopyRange, Deadline, Device, MemoryKind, Priority, Result};

fn main() -> Result<()> {
    let device = Host::new();
    device.bind_thread()?;
    let stream = device.create_stream(Priority::Bulk)?;
    let deadline = Deadline::after(Duration::from_secs(5));

    let input = Arc::new(HostMemory::from_buffer(*b"keys and values"));
    let opaque = device.alloc(MemoryKind::Device, 15)?;
    let output = Arc::new(HostMemory::private(15)?);

    let all = vec![CopyRange { src: 0, dst: 0, len: 15 }];
    stream.submit(Command::copy(input, opaque.clone(), all.clone())?, deadline)?;
    let last = stream.submit(Command::copy(opaque, output.clone(), all)?, deadline)?;
    stream.wait(last, deadline)?;

    println!("back from {}: {}", device.id(), output.view().to_vec().escape_ascii());
    Ok(())
}
