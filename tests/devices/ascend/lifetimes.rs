//! Opening and releasing, in any order and from any thread. The stand-in judges the order of calls.

use std::sync::Mutex;

use super::*;

/// One of everything, with commands still in the streams.
fn everything() -> Vec<Box<dyn Send>> {
    let rig = Rig::open(npu(0));
    let device = rig.accelerator();
    let (memory, pinned) = (rig.upload(&[0; 64]), rig.holding(MemoryKind::Pinned, &[0; 64]));
    let plain: Arc<dyn Memory> = Arc::new(HostMemory::private(64).unwrap());
    let registered = rig.try_pin(&plain).unwrap().unwrap_or_else(|| pinned.clone());
    let unit = device.granularity().unwrap();
    let (space, physical) = (device.reserve(unit).unwrap(), device.alloc_physical(unit).unwrap());
    let mapped = space.map(0, &physical).unwrap();
    let module = load_kernels(device).unwrap();
    let function = module.function("copy").unwrap();
    rig.export(&memory, rig.importer().unwrap()).unwrap();
    physical.export(rig.importer().unwrap()).unwrap();

    let (first, second, event) = (rig.stream(), rig.stream(), rig.create_event().unwrap());
    first.push(copy(&pinned, &memory));
    first.push(launch(&function, &LaunchConfig::new(1), &[&mapped, &memory], &[64]).unwrap());
    first.push(Command::record(event.clone()));
    second.push(Command::wait_for(event.clone()));
    second.push(copy(&memory, &registered));

    macro_rules! boxed {
        ($($value:ident),*) => { vec![$(Box::new($value)),*] };
    }
    boxed![
        rig, memory, pinned, plain, registered, space, physical, mapped, module, function, first,
        second, event
    ]
}

#[apply(on_the_stand_in!)]
fn handles_may_be_dropped_in_any_order_on_any_thread() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        set(Control::Stall(Stall::Abortable));
        let mut handles = everything();
        random.shuffle(&mut handles);
        let wakes_at = random.usize(..=handles.len());
        for (index, handle) in handles.into_iter().enumerate() {
            if index == wakes_at {
                set(Control::Stall(Stall::Off));
            }
            if random.bool() {
                drop(handle)
            } else {
                thread::spawn(|| drop(handle)).join().unwrap()
            }
        }
        set(Control::Stall(Stall::Off));
        eventually("all was released", || ACL.report().live.is_empty());
        assert_eq!(ACL.report().violations, [""; 0], "seed {seed}");
    }
}

#[apply(on_the_stand_in!)]
fn a_device_is_open_exactly_while_something_needs_it() {
    let counts = || ["aclInit", "aclFinalizeReference"].map(|name| ACL.report().calls_to(name));
    let memory = Rig::open(npu(0)).upload(b"kept");
    assert_eq!((Rig::open(npu(0)).read(&memory), counts()), (b"kept".into(), [1, 0]));
    drop(memory);
    assert_eq!(counts(), [1, 1]);
    ACL.report().assert_clean();
}

#[apply(on_the_stand_in!)]
fn many_threads_open_use_and_close_the_same_devices() {
    thread::scope(|scope| {
        for worker in 0..6 {
            scope.spawn(move || {
                for round in 0..30 {
                    let (rig, sent) =
                        (Rig::open(npu((worker + round) % 2)), noise(worker.into(), 64));
                    let dst = rig.alloc(MemoryKind::Pinned, 64).unwrap();
                    rig.stream().run(copy(&rig.upload(&sent), &dst)).unwrap();
                    assert_eq!(host_bytes(&dst), sent);
                }
            });
        }
    });
}

#[apply(on_the_stand_in!)]
fn a_stream_reuses_its_events() {
    let rig = Rig::open(npu(0));
    let (memory, stream) = (rig.upload(&[0; 64]), rig.stream());
    let work = || (0..100).for_each(|byte| stream.run(fill(&memory, byte)).unwrap());
    assert_eq!(calls(["aclrtCreateEventExWithFlag", "aclrtRecordEvent"], work), [1, 100]);
}

#[apply(on_the_stand_in!)]
fn a_host_function_never_reaches_the_runtime() {
    let (rig, last) = (Rig::open(npu(0)), Rig::open(npu(1)));
    let (memory, stream, other) = (rig.upload(&[0; 64]), rig.stream(), rig.stream());
    let misuse = move || {
        let errors = [
            rig.alloc(MemoryKind::Device, 64).err(),
            rig.try_read(&memory).err(),
            rig.create_stream(Priority::Bulk).err(),
            rig.accelerator().reserve(1).err(),
            other.run(fill(&memory, 1)).err(),
            open(npu(2)).err(),
            survey().swap_remove(1).devices.remove(0).err(),
        ];
        for error in errors {
            fails(error.map_or(Ok(()), Err), ErrorKind::InvalidArgument, "a host function cannot");
        }
        drop(last);
    };
    stream.run(Command::host_function(misuse)).unwrap();
}

/// Each call gives its thread back the default context of the device that is being closed.
#[apply(on_the_stand_in!)]
fn a_thread_that_is_bound_to_one_device_may_use_another_while_that_closes() {
    let rig = Rig::open(npu(0));
    let (memory, closing) = (rig.upload(&[0; 64]), Rig::open(npu(1)));
    closing.bind_thread().unwrap();
    // Slow enough for the close to come in the middle of the copy.
    set(Control::CopyRate(256));
    let before = ACL.report().calls_to("aclrtMemcpy");
    thread::scope(|scope| {
        scope.spawn(move || {
            eventually("the copy began", || ACL.report().calls_to("aclrtMemcpy") > before);
            drop(closing);
        });
        assert_eq!(rig.read(&memory), [0; 64]);
    });
}

/// A C program's static destructor does this, and may run after the runtime's own.
#[test]
fn what_an_exit_handler_drops_is_left_to_the_kernel() {
    static KEPT: Mutex<Vec<Box<dyn Send>>> = Mutex::new(Vec::new());
    extern "C" fn drop_all() {
        KEPT.lock().unwrap().clear();
    }
    unsafe extern "C" {
        safe fn atexit(handler: extern "C" fn()) -> i32;
    }
    let report = ASCEND.observe(
        |_, _| (),
        |_| {
            assert_eq!(atexit(drop_all), 0);
            *KEPT.lock().unwrap() = everything();
        },
    );
    report.inspect(|report| assert!(report.violations.is_empty(), "{:?}", report.violations));
}
