//! Kernels from PTX.

use std::sync::Arc;
use std::time::Duration;

use xlane_device::accelerator::LaunchConfig;
use xlane_device::{Accelerator, Command, Device, ErrorKind, Memory, MemoryKind, Result};

use crate::support::*;

/// A launch of one of the kernels in `kernels.ptx`.
fn launch(
    device: &dyn Device,
    name: &str,
    config: &LaunchConfig,
    memory: &Arc<dyn Memory>,
    words: &[u64],
) -> Result<Command> {
    let module = Accelerator::of(device)?.load_module(include_str!("kernels.ptx"))?;
    let arguments = Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
    // SAFETY: each test gives the words that its kernel takes, which name only `memory`.
    unsafe { module.function(name)?.launch(config, &arguments, vec![memory.clone()]) }
}

fn device_with(size: u64) -> (Arc<dyn Device>, Arc<dyn Memory>) {
    let device = open().unwrap();
    let memory = device.alloc(MemoryKind::Device, size).unwrap();
    (device, memory)
}

#[test]
fn a_kernel_gets_its_arguments_and_its_shape() {
    on_any_gpu(|| {
        let (device, memory) = device_with(4000);
        let numbers = |from: u32| Vec::from_iter((from..from + 1000).flat_map(u32::to_le_bytes));
        for all_cores_at_once in [false, true] {
            let mut config = LaunchConfig::new(3);
            (config.threads_per_block, config.dynamic_buffer) = (64, 1024);
            config.all_cores_at_once = all_cores_at_once;
            let call = |name, words: &[u64]| {
                run(&*device, launch(&*device, name, &config, &memory, words).unwrap()).unwrap();
                read(&*device, &memory).unwrap()
            };
            write(&*device, &memory, &numbers(0)).unwrap();
            assert_eq!(call("noop", &[]), numbers(0));
            assert_eq!(call("add_u32", &[memory.address(), 1000, 5]), numbers(5));
            assert_eq!(call("count_blocks", &[memory.address()])[..8], 3_u64.to_le_bytes());
        }
    });
}

#[test]
fn what_cannot_run_is_refused() {
    on_any_gpu(|| {
        let (device, memory) = device_with(8);
        let accelerator = Accelerator::of(&*device).unwrap();
        let error = accelerator.load_module("this is not a kernel").unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidArgument, "{error}");

        let refusal = |name, change: fn(&mut LaunchConfig)| {
            let mut config = LaunchConfig::new(1);
            change(&mut config);
            launch(&*device, name, &config, &memory, &[]).unwrap_err().kind()
        };
        assert_eq!(refusal("absent", |_| {}), ErrorKind::NotFound);
        let timed = refusal("noop", |it| it.timeout = Some(Duration::from_secs(1)));
        assert_eq!(timed, ErrorKind::Unsupported);
        assert_eq!(refusal("noop", |it| it.threads_per_block = 1025), ErrorKind::LimitExceeded);
        assert_eq!(refusal("noop", |it| it.blocks = u32::MAX), ErrorKind::LimitExceeded);
    });
}

#[test]
fn a_fault_ends_the_context_and_lets_go_of_the_memory() {
    on_any_gpu(|| {
        let (device, memory) = device_with(8);
        let trap = launch(&*device, "trap", &LaunchConfig::new(1), &memory, &[]).unwrap();
        for error in [run(&*device, trap).unwrap_err(), read(&*device, &memory).unwrap_err()] {
            assert_eq!(error.kind(), ErrorKind::Device, "{error}");
            assert!(error.to_string().ends_with("cannot use the GPU again"), "{error}");
        }
        assert_eq!(Arc::strong_count(&memory), 1);
    });
}
