//! Loading and launching on the host.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::{Duration, Instant};

use ErrorKind::*;
use aiv_launch::{Bundle, Kernel, LaunchConfig, Object, Registry};
use xlane_device::host::{Host, HostMemory};
use xlane_device::{Command, Deadline, Device as _, Memory, Priority};

use crate::support::*;

fn patiently() -> Deadline {
    Deadline::after(Duration::from_secs(60))
}

fn load(registry: &Registry, object: &Object, name: &str) -> Result<Kernel> {
    // SAFETY: the object is ours.
    unsafe { registry.kernel(&Host::new(), &Bundle::from(object.clone()), name) }
}

fn words() -> Arc<HostMemory> {
    Arc::new(HostMemory::private(16).unwrap())
}

fn launch_on(kernel: &Kernel, config: &LaunchConfig, words: &Arc<HostMemory>) -> Command {
    // SAFETY: the kernels that this is used for take the address of at most two words.
    unsafe { kernel.launch(config, &words.address().to_le_bytes(), vec![words.clone()]) }.unwrap()
}

fn launch_with(kernel: &Kernel, blocks: u32, arguments: &[u8]) -> Result<Command> {
    // SAFETY: the kernels that this is used for take numbers.
    unsafe { kernel.launch(&LaunchConfig::new(blocks), arguments, Vec::new()) }
}

fn run(command: Command) -> Result<()> {
    let stream = Host::new().create_stream(Priority::Bulk)?;
    stream.wait(stream.submit(command, patiently())?, patiently())
}

/// How often the copy of the object that `kernel` belongs to has been called, with this call.
fn calls(kernel: &Kernel) -> u64 {
    let words = words();
    run(launch_on(kernel, &LaunchConfig::new(1), &words)).unwrap();
    words.load(0).unwrap()
}

#[test]
fn threads_that_ask_at_once_share_one_load() {
    let (registry, start) = (Registry::new(), Barrier::new(8));
    let ask = || {
        start.wait();
        calls(&load(&registry, &HOST, "calls").unwrap())
    };
    let mut seen =
        thread::scope(|scope| [(); 8].map(|()| scope.spawn(ask)).map(|it| it.join().unwrap()));
    seen.sort_unstable();
    assert_eq!((seen, registry.loaded()), ([1, 2, 3, 4, 5, 6, 7, 8], 1));
}

#[test]
fn each_registry_has_its_own_copy_which_its_kernels_keep() {
    let kernels = [(); 5].map(|()| load(&Registry::new(), &HOST, "calls").unwrap());
    assert_eq!(kernels.each_ref().map(calls), [1; 5]);
}

#[test]
fn an_object_is_unloaded_with_its_registry() {
    let (registry, words) = (Registry::new(), words());
    run(launch_on(&load(&registry, &HOST, "calls").unwrap(), &LaunchConfig::new(1), &words))
        .unwrap();
    // The line names the file, so another test's object at the same address is told apart.
    let mapping = || {
        let holds_the_object = |line: &&str| {
            let mut bounds = line.split(['-', ' ']).map(|it| u64::from_str_radix(it, 16).ok());
            (bounds.next().flatten()..bounds.next().flatten()).contains(&words.load(8))
        };
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        maps.lines().find(holds_the_object).map(str::to_owned)
    };
    let loaded = mapping();
    assert!(loaded.as_ref().is_some_and(|line| line.contains("xlane-kernels")), "{loaded:?}");
    drop(registry);
    assert_ne!(mapping(), loaded);
}

#[test]
fn a_load_that_fails_leaves_nothing() {
    let mut bytes = HOST.bytes().to_vec();
    let needed = bytes.windows(9).position(|name| name == b"libc.so.6").unwrap();
    bytes[needed + 3] = b'?';
    let registry = Registry::new();
    fails(load(&registry, &Object::parse(&bytes).unwrap(), "calls"), Device, "lib?.so.6");
    assert_eq!(registry.loaded(), 0);
}

#[test]
fn a_mistake_is_found_before_anything_is_loaded() {
    let (registry, cuda) = (Registry::new(), Object::parse(&ptx([("a", 0)])).unwrap());
    fails(load(&registry, &HOST, "cal"), NotFound, "only calls, count, fail");
    fails(load(&registry, &cuda, "a"), Unsupported, "built for cuda, and not for host-");
    fails(registry.built_in(&Host::new(), "nop"), NotFound, "only add_u32, busy, noop");
    assert_eq!(registry.loaded(), 0);
    let fail = load(&registry, &HOST, "fail").unwrap();
    fails(launch_with(&fail, 1, &[0; 4]), InvalidArgument, "takes 2 bytes of arguments, not 4");
}

#[test]
fn a_kernel_that_fails_or_panics_ends_its_stream() {
    let fail = load(&Registry::new(), &HOST, "fail").unwrap();
    let with = |code: u16| run(launch_with(&fail, 5, &code.to_le_bytes()).unwrap());
    fails(with(42), Device, "block 4 of kernel \"fail\" failed with code 42");
    fails(with(0), Device, "block 4 of kernel \"fail\" panicked");
}

#[test]
fn a_yield_point_honours_a_park_an_abort_and_a_timeout() {
    let (count, mut config) =
        (load(&Registry::new(), &HOST, "count").unwrap(), LaunchConfig::new(2));
    for is_aborted in [false, true] {
        let (words, stream) = (words(), Host::new().create_stream(Priority::Bulk).unwrap());
        let launch = stream.submit(launch_on(&count, &config, &words), patiently()).unwrap();
        while words.load(0) == Some(0) {
            thread::yield_now();
        }
        stream.park(patiently()).unwrap();
        let steps = words.load(0);
        thread::sleep(Duration::from_millis(5));
        assert_eq!(words.load(0), steps);
        if is_aborted {
            stream.abort(patiently()).unwrap();
            fails(stream.wait(launch, patiently()), Cancelled, "aborted");
        } else {
            words.atomic(8).unwrap().store(1, SeqCst);
            stream.unpark();
            stream.wait(launch, patiently()).unwrap();
        }
        assert_eq!(Arc::strong_count(&words), 1);
    }
    config.timeout = Some(Duration::from_millis(2));
    fails(run(launch_on(&count, &config, &words())), Device, "past its timeout of 2ms");
}

#[test]
fn the_built_in_add_u32_wraps_and_keeps_to_its_words() {
    const COUNT: u32 = 20_001;
    let (add, addend) = (Registry::new().built_in(&Host::new(), "add_u32").unwrap(), u32::MAX - 9);
    let bytes = |added: u32| {
        let words = (0..COUNT).map(|word| word.wrapping_add(added)).chain([7]);
        Vec::from_iter(words.flat_map(u32::to_le_bytes))
    };
    let memory = Arc::new(HostMemory::private(bytes(0).len() as u64).unwrap());
    memory.view_mut().unwrap().copy_from(bytes(0)[..].into());
    let arguments = [memory.address(), COUNT.into(), addend.into()].map(u64::to_le_bytes).concat();
    // SAFETY: the memory starts on a page, and has that many words.
    run(unsafe { add.launch(&LaunchConfig::new(3), &arguments, vec![memory.clone()]) }.unwrap())
        .unwrap();
    assert!(memory.view().to_vec() == bytes(addend));
}

#[test]
fn the_built_in_busy_takes_its_time() {
    let (busy, start) = (Registry::new().built_in(&Host::new(), "busy").unwrap(), Instant::now());
    run(launch_with(&busy, 1, &3000_u64.to_le_bytes()).unwrap()).unwrap();
    assert!(start.elapsed() >= Duration::from_millis(3));
}
