//! Running a test on the stand-in or on a GPU.

use std::io::{Write, stderr};
use std::sync::Arc;
use std::time::Duration;
use std::{env, thread};

use xlane_device::host::HostMemory;
use xlane_device::{Command, CopyRange, Deadline, Device, DeviceId, Memory, Priority, Result};
pub(crate) use xlane_tests::stand_in::{CUDA, Control, Session};

pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// The GPU that the tests were asked to use.
pub(crate) fn real_gpu() -> Option<DeviceId> {
    let name = env::var("XLANE_TEST_DEVICE").ok().filter(|name| name.starts_with("cuda"))?;
    Some(name.parse().unwrap())
}

pub(crate) fn open() -> Result<Arc<dyn Device>> {
    xlane_device::open(real_gpu().unwrap_or(DeviceId::new("cuda", 0)))
}

pub(crate) fn on_any_gpu(body: impl FnOnce()) {
    real_gpu().map_or_else(|| Session::on(&CUDA), |_| Session::on_hardware()).isolated(body);
}

/// A session on the stand-in. If the tests are for a GPU, the calling one is reported as skipped.
pub(crate) fn stand_in() -> Option<Session> {
    if real_gpu().is_none() {
        return Some(Session::on(&CUDA));
    }
    let line = format!("\nSKIPPED {}: it is for the stand-in\n", thread::current().name().unwrap());
    stderr().write_all(line.as_bytes()).unwrap();
    None
}

/// Runs `command` to its end, on a new stream.
pub(crate) fn run(device: &dyn Device, command: Command) -> Result<()> {
    let (stream, deadline) = (device.create_stream(Priority::Bulk)?, Deadline::after(PATIENCE));
    stream.wait(stream.submit(command, deadline)?, deadline)
}

pub(crate) fn write(device: &dyn Device, memory: &Arc<dyn Memory>, bytes: &[u8]) -> Result<()> {
    let host: Arc<dyn Memory> = Arc::new(HostMemory::from_buffer(bytes.to_vec()));
    device.copy(&host, memory, &[CopyRange { src: 0, dst: 0, len: host.size() }])
}

pub(crate) fn read(device: &dyn Device, memory: &Arc<dyn Memory>) -> Result<Vec<u8>> {
    let host: Arc<dyn Memory> = Arc::new(HostMemory::private(memory.size())?);
    device.copy(memory, &host, &[CopyRange { src: 0, dst: 0, len: memory.size() }])?;
    Ok(HostMemory::of(&*host)?.view().to_vec())
}
