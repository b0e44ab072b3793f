//! A kernel of one's own, from source to launch.
//!
//! With no arguments, it compiles `scale.rs` and runs it on the host. For a GPU, pack `scale.cu`
//! with `cargo xtask kernels`, and give the bundle and the device: `own_kernel scale.xlk cuda:0`.

#![expect(unsafe_code)]

use std::sync::Arc;
use std::time::Duration;

use aiv_launch::xlane_device::host::HostMemory;
use aiv_launch::xlane_device::{self, Command, CopyRange, Deadline, MemoryKind, Priority};
use aiv_launch::{Bundle, LaunchConfig, Object, Registry, Result};

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/own_kernel/scale.rs");
const COUNT: u32 = 100_000;

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let bundle = match arguments.next() {
        Some(path) => Bundle::open(path)?,
        None => Object::compile_rust(SOURCE)?.into(),
    };
    let device = xlane_device::open(arguments.next().as_deref().unwrap_or("host").parse()?)?;
    let registry = Registry::new();
    // SAFETY: the bundle is ours.
    let kernel = unsafe { registry.kernel(&*device, &bundle, "scale") }?;

    let times =
        |factor: f32| Vec::from_iter((0..COUNT).flat_map(|n| (n as f32 * factor).to_le_bytes()));
    let size = u64::from(COUNT) * 4;
    let host = Arc::new(HostMemory::from_buffer(times(1.0)));
    let values = device.alloc(MemoryKind::Device, size)?;
    let all = || vec![CopyRange { src: 0, dst: 0, len: size }];
    // The fields of the kernel's `Scale`, which has no padding.
    let scale = [&values.address().to_le_bytes()[..], &COUNT.to_le_bytes(), &2.5_f32.to_le_bytes()]
        .concat();
    // SAFETY: these are the kernel's arguments, and it touches only `values`.
    let launch = unsafe { kernel.launch(&LaunchConfig::new(8), &scale, vec![values.clone()]) }?;

    let stream = device.create_stream(Priority::Bulk)?;
    let deadline = Deadline::after(Duration::from_secs(30));
    stream.submit(Command::copy(host.clone(), values.clone(), all())?, deadline)?;
    stream.submit(launch, deadline)?;
    stream.wait(stream.submit(Command::copy(values, host.clone(), all())?, deadline)?, deadline)?;

    assert!(host.view().to_vec() == times(2.5));
    println!("{} scaled {COUNT} floats", device.id());
    Ok(())
}
