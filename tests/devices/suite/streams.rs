//! Streams that run their course.

use std::sync::Mutex;

use crate::support::*;

#[apply(on_every_device!)]
fn commands_run_in_order(rig: &Rig) {
    for priority in [Priority::Bulk, Priority::Urgent] {
        let (first, second) = (rig.upload(&[0; 4096]), rig.upload(&[0; 4096]));
        let staging = rig.holding(MemoryKind::Pinned, &[0; 4096]);
        let (stream, seen) = (rig.create_stream(priority).unwrap(), Arc::new(Mutex::new(vec![])));
        assert_eq!((stream.device(), stream.completed()), (rig.id(), Sequence(0)));
        // More commands than an accelerator's stream holds, so that the submitter has to wait.
        for round in 1..=100 {
            stream.push(fill(&first, round));
            stream.push(copy(&first, &second));
            stream.push(copy(&second, &staging));
            let (seen, staging) = (seen.clone(), staging.clone());
            let look = move || seen.lock().unwrap().push(host_bytes(&staging)[4095]);
            assert_eq!(stream.push(Command::host_function(look)), Sequence(4 * u64::from(round)));
        }
        stream.wait(Sequence(400), patiently()).unwrap();
        assert_eq!(stream.completed(), Sequence(400));
        assert_eq!(*seen.lock().unwrap(), Vec::from_iter(1..=100));
    }
}

#[apply(on_every_device!)]
fn a_command_keeps_its_memory_until_it_has_ended(rig: &Rig) {
    let (src, dst) = (rig.upload(&[1; 64]), rig.holding(MemoryKind::Pinned, &[0; 64]));
    let (stream, watched) = (rig.stream(), Arc::downgrade(&src));
    let held = stream.hold();
    let copied = stream.push(copy(&src, &dst));
    drop(src);
    fails(stream.wait(copied, briefly()), ErrorKind::Timeout, "command 2 is still pending");
    assert_eq!((stream.completed(), watched.strong_count()), (Sequence(0), 1));
    assert_eq!(host_bytes(&dst), [0; 64]);

    drop(held);
    stream.wait(copied, patiently()).unwrap();
    assert_eq!((watched.strong_count(), Arc::strong_count(&dst)), (0, 1));
    assert_eq!(host_bytes(&dst), [1; 64]);
}

#[apply(on_every_device!)]
fn the_counter_rises_with_nobody_waiting(rig: &Rig) {
    let (memory, stream) = (rig.upload(&[0; 64]), rig.stream());
    stream.wait(Sequence(0), briefly()).unwrap();
    fails(stream.wait(Sequence(1), patiently()), ErrorKind::InvalidArgument, "not been submitted");
    let last = (1..=20).map(|byte| stream.push(fill(&memory, byte))).max().unwrap();
    eventually("the counter reached the last command", || stream.completed() == last);
    assert_eq!(rig.read(&memory), [20; 64]);
}

#[apply(on_every_device!)]
fn a_full_stream_hands_the_command_back(rig: &Rig) {
    let (memory, stream) = (rig.upload(&[0; 64]), rig.stream());
    let held = stream.hold();
    let mut attempts = (0..10_000).map(|_| stream.submit(fill(&memory, 1), briefly()));
    let Refused { error, value, .. } = attempts.find_map(Result::err).expect("it never filled");
    assert_eq!(error.kind(), ErrorKind::Timeout, "{error}");

    drop(held);
    stream.push(fill(&memory, 2));
    stream.run(value).unwrap();
    assert_eq!(rig.read(&memory), [1; 64]);
}

#[apply(on_every_device!)]
fn a_held_stream_delays_no_other_work(rig: &Rig) {
    let (memory, slow, quick) = (rig.upload(&[0; 64]), rig.stream(), rig.stream());
    let _held = slow.hold();
    quick.run(fill(&memory, 1)).unwrap();
    assert_eq!(rig.read(&memory), [1; 64]);
    assert_eq!(slow.completed(), Sequence(0));
}

#[apply(on_every_device!)]
fn a_dropped_stream_finishes_its_commands(rig: &Rig) {
    let (memory, stream) = (rig.upload(&[0; 64]), rig.stream());
    let held = stream.hold();
    stream.push(fill(&memory, 1));
    drop((stream, held));
    eventually("the command let go", || Arc::strong_count(&memory) == 1);
    assert_eq!(rig.read(&memory), [1; 64]);
}

#[apply(on_every_device!)]
fn a_host_function_may_drop_the_last_reference_to_anything(rig: &Rig) {
    let last = (rig.upload(&[0; 64]), rig.holding(MemoryKind::Pinned, &[0; 64]), rig.stream());
    let watched = Arc::downgrade(&last.0);
    rig.stream().run(Command::host_function(move || drop(last))).unwrap();
    assert_eq!(watched.strong_count(), 0);
}

#[apply(on_every_device!)]
fn threads_share_a_stream_with_or_without_binding(rig: &Rig) {
    let stream = &rig.stream();
    thread::scope(|scope| {
        for worker in 0..4 {
            scope.spawn(move || {
                if worker % 2 == 0 {
                    rig.bind_thread().unwrap();
                }
                let (memory, out) =
                    (rig.upload(&[0; 64]), rig.holding(MemoryKind::Pinned, &[0; 64]));
                for byte in (0..50).map(|round| worker * 50 + round) {
                    stream.push(fill(&memory, byte));
                    stream.run(copy(&memory, &out)).unwrap();
                    assert_eq!(host_bytes(&out), [byte; 64]);
                }
            });
        }
    });
    assert_eq!(stream.completed(), Sequence(400));
}
