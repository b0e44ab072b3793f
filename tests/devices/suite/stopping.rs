//! Streams that are aborted, or that fail.

use crate::support::*;

#[apply(on_every_device!)]
fn an_abort_is_stuck_until_the_running_command_ends(rig: &Rig) {
    let (memory, stream, flag) = (rig.upload(&[0; 64]), rig.stream(), Flag::default());
    stream.run(fill(&memory, 1)).unwrap();
    let held = stream.hold();
    stream.push(flag.raise());
    let last = stream.push(fill(&memory, 2));
    fails(stream.abort(briefly()), ErrorKind::Stuck, "still running");
    let waited = stream.wait(last, briefly()).unwrap_err();
    assert!(matches!(waited.kind(), ErrorKind::Stuck | ErrorKind::Timeout), "{waited}");
    assert_eq!(Arc::strong_count(&memory), 2);

    drop(held);
    stream.abort(patiently()).unwrap();
    assert_eq!((Arc::strong_count(&memory), flag.is_raised()), (1, false));
    stream.wait(Sequence(1), briefly()).unwrap();
    fails(stream.wait(last, briefly()), ErrorKind::Cancelled, "aborted");
    fails(stream.submit(fill(&memory, 3), patiently()), ErrorKind::Cancelled, "aborted");

    rig.stream().run(fill(&memory, 4)).unwrap();
    assert_eq!(rig.read(&memory), [4; 64]);
}

#[apply(on_every_device!)]
fn an_idle_stream_aborts_at_once(rig: &Rig) {
    let stream = rig.stream();
    stream.abort(Deadline::after(Duration::ZERO)).unwrap();
    fails(stream.run(Flag::default().raise()), ErrorKind::Cancelled, "aborted");
}

/// The abort lands at a different moment each round: in a submission, a copy or a wait.
#[apply(on_every_device!)]
fn no_byte_lands_after_a_stream_has_let_go(rig: &Rig) {
    const SIZE: u64 = 256 * KIB;
    let src = &rig.upload(&[1; SIZE as usize]);
    let mut reused = Vec::new();
    for round in 0..20 {
        let (dst, stream) = (rig.alloc(MemoryKind::Pinned, SIZE).unwrap(), rig.stream());
        let scatter = || Command::copy(src.clone(), dst.clone(), reversed(64, SIZE / 64)).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| {
                thread::sleep(Duration::from_micros(100 * round));
                stream.abort(patiently()).unwrap();
            });
            let mut last = Sequence(0);
            while let Ok(accepted) = stream.submit(scatter(), patiently()) {
                last = accepted;
            }
            let ended = stream.wait(last, patiently()).map_err(|error| error.kind());
            assert!(matches!(ended, Ok(()) | Err(ErrorKind::Cancelled)), "{ended:?}");
            assert_eq!(Arc::strong_count(&dst), 1);
            HostMemory::of(&*dst).unwrap().view_mut().unwrap().fill(9);
        });
        reused.push((dst, stream));
    }
    assert!(reused.iter().all(|(dst, _)| host_bytes(dst) == [9; SIZE as usize]));
}

#[apply(on_every_device!)]
fn a_failure_ends_its_stream_and_no_other(rig: &Rig) {
    let (memory, flag) = (rig.upload(&[0; 64]), Flag::default());
    let (stream, bystander) = (rig.stream(), rig.stream());
    let held = stream.hold();
    let failed = stream.push(Command::host_function(|| panic!("on purpose")));
    stream.push(flag.raise());
    let last = stream.push(fill(&memory, 1));
    drop(held);
    for sequence in [failed, last] {
        fails(stream.wait(sequence, patiently()), ErrorKind::Device, "panicked");
    }
    assert_eq!((stream.completed(), flag.is_raised()), (Sequence(1), false));
    assert_eq!(Arc::strong_count(&memory), 1);
    if rig.has(Capabilities::ABORT) {
        assert_eq!(rig.read(&memory), [0; 64]);
    }
    fails(stream.submit(fill(&memory, 2), patiently()), ErrorKind::Device, "panicked");

    for (stream, byte) in [(bystander, 3), (rig.stream(), 4)] {
        stream.run(fill(&memory, byte)).unwrap();
        assert_eq!(rig.read(&memory), [byte; 64]);
    }
}

#[apply(on_every_device!)]
fn a_host_function_ends_its_stream_with_its_error(rig: &Rig) {
    // From a wait, a timeout would mean that the function is still pending.
    for (returned, seen) in [
        (ErrorKind::Disconnected, ErrorKind::Disconnected),
        (ErrorKind::Timeout, ErrorKind::Device),
    ] {
        let (stream, flag) = (rig.stream(), Flag::default());
        let held = stream.hold();
        stream.push(Command::try_host_function(move |_| Err(Error::new(returned, "rank 3"))));
        let last = stream.push(flag.raise());
        drop(held);
        fails(stream.wait(last, patiently()), seen, "rank 3");
        assert!(!flag.is_raised());
    }
}

#[apply(on_every_device!)]
fn a_host_function_learns_of_an_abort(rig: &Rig) {
    let (stream, (enter, entered)) = (rig.stream(), std::sync::mpsc::channel());
    let waiting = stream.push(Command::try_host_function(move |yield_point| {
        enter.send(()).unwrap();
        loop {
            yield_point.pass()?;
            thread::yield_now();
        }
    }));
    entered.recv().unwrap();
    stream.abort(patiently()).unwrap();
    fails(stream.wait(waiting, patiently()), ErrorKind::Cancelled, "aborted");
}

#[apply(on_every_device!)]
fn a_stream_parks_only_at_level_three(rig: &Rig) {
    let stream = rig.stream();
    let expected =
        if stream.level() == Level::Three { Ok(()) } else { Err(ErrorKind::Unsupported) };
    assert_eq!(stream.park(patiently()).map_err(|error| error.kind()), expected);
    stream.unpark();
    stream.run(Flag::default().raise()).unwrap();
}
