//! A runtime or a device that fails, stalls or hangs.

use super::*;

#[apply(on_the_stand_in!)]
fn an_error_has_the_call_the_code_its_name_and_the_runtimes_words() {
    let rig = Rig::open(npu(0));
    set(Control::DeviceMemory(1 << 20));
    let start = "cannot allocate 4194304 bytes for ascend:0: aclrtMalloc failed with 207001 \
                 (ACL_ERROR_RT_MEMORY_ALLOCATION): ";
    let allocate = || fails(rig.alloc(MemoryKind::Device, 4 << 20), ErrorKind::OutOfMemory, start);
    let error = allocate();
    assert_eq!(error.driver_code(), Some(207_001));
    assert!(error.to_string().len() > start.len(), "{error}");
    // The runtime keeps its words until they are read, so a second error could repeat the first's.
    assert_eq!(allocate(), error);
}

#[apply(on_the_stand_in!)]
fn nothing_runs_after_a_failed_task_and_the_device_lives_on() {
    let rig = Rig::open(npu(0));
    let (memory, stream, bystander) = (rig.upload(&[0; 64]), rig.stream(), rig.stream());
    let (follower, event) = (rig.stream(), rig.create_event().unwrap());
    set(Control::Stall(Stall::Abortable));
    set(Control::FailTask(2));
    let [first, failed, later] = [1, 2, 3].map(|byte| stream.push(fill(&memory, byte)));
    stream.push(Command::record(event.clone()));
    follower.push(Command::wait_for(event));
    let followed = follower.push(fill(&memory, 4));
    set(Control::Stall(Stall::Off));

    for (stream, sequence) in [(&follower, followed), (&stream, later), (&stream, failed)] {
        let error = fails(stream.wait(sequence, patiently()), ErrorKind::Device, "_RT_SYS_DMA");
        assert_eq!(error.driver_code(), Some(acl_sys::ACL_ERROR_RT_SYS_DMA));
    }
    assert_eq!((stream.completed(), Arc::strong_count(&memory)), (first, 1));
    assert_eq!(rig.read(&memory), [1; 64]);
    bystander.run(fill(&memory, 5)).unwrap();
    rig.stream().run(fill(&memory, 6)).unwrap();
}

#[apply(on_the_stand_in!)]
fn an_abort_discards_the_waiting_work_and_frees_its_followers() {
    let rig = Rig::open(npu(0));
    let (memory, stream, follower) = (rig.upload(&[0; 64]), rig.stream(), rig.stream());
    let event = rig.create_event().unwrap();
    set(Control::Stall(Stall::Abortable));
    stream.push(fill(&memory, 1));
    stream.push(Command::record(event.clone()));
    follower.push(Command::wait_for(event));
    let followed = follower.push(fill(&memory, 2));
    stream.abort(patiently()).unwrap();
    fails(follower.wait(followed, patiently()), ErrorKind::Cancelled, "aborted");
    set(Control::Stall(Stall::Off));
    assert_eq!((Arc::strong_count(&memory), rig.read(&memory)), (1, vec![0; 64]));
}

#[apply(on_the_stand_in!)]
fn a_hung_device_is_stuck_and_keeps_the_memory_until_it_wakes() {
    let rig = Rig::open(npu(0));
    let (memory, stream) = (rig.upload(&[0; 64]), rig.stream());
    set(Control::Stall(Stall::Hung));
    let (filled, watched) = (stream.push(fill(&memory, 1)), Arc::downgrade(&memory));
    drop(memory);
    fails(stream.abort(briefly()), ErrorKind::Stuck, "");
    fails(stream.wait(filled, briefly()), ErrorKind::Stuck, "has not let go of command 1");
    drop((stream, rig));
    assert_eq!(watched.strong_count(), 1);
    set(Control::Stall(Stall::Off));
    eventually("the memory was released", || watched.strong_count() == 0);
}

#[apply(on_the_stand_in!)]
fn a_failed_abort_or_query_is_no_proof_that_the_device_has_let_go() {
    let rig = Rig::open(npu(0));
    for function in ["aclrtStreamAbort", "aclrtStreamQuery"] {
        let (memory, stream, before) = (rig.upload(&[0; 64]), rig.stream(), ACL.report().injected);
        set(Control::Stall(Stall::Hung));
        set(Control::FailCallTo(function.into(), 1));
        stream.push(fill(&memory, 1));
        fails(stream.abort(briefly()), ErrorKind::Stuck, "");
        eventually("the call failed", || ACL.report().injected > before);
        fails(stream.abort(briefly()), ErrorKind::Stuck, "");
        set(Control::Stall(Stall::Off));
        stream.abort(patiently()).unwrap();
    }
}

/// Runs the scenario with each of `faults` in turn, until it ends before the fault comes.
fn run_with_each(offers: &scenario::Offers, fault: impl Fn(u64) -> Control) -> u64 {
    for n in 1.. {
        let before = ACL.report().injected;
        set(fault(n));
        let outcome = scenario::run(&|| (), Some(offers));
        eventually(&format!("all was released after {:?}", fault(n)), || {
            ACL.report().live.is_empty()
        });
        set(fault(0));
        let report = ACL.report();
        assert!(report.violations.is_empty(), "{:?}: {:#?}", fault(n), report.violations);
        if report.injected == before {
            outcome.unwrap();
            return n - 1;
        }
        if let Err(error) = outcome {
            assert!(error.driver_code().is_some() || error.kind() == ErrorKind::Device, "{error}");
        }
    }
    unreachable!()
}

fn offers(peer: &Peer) -> scenario::Offers {
    let me = open(npu(0)).unwrap().importer().unwrap();
    let (memory, physical) = (peer.offer(&noise(1, 256), me), peer.offer_physical(1, me));
    scenario::Offers { importer: peer.importer(), memory, physical }
}

/// Polling makes the order of calls vary, so they are counted by function, and none is missed.
#[apply(on_the_stand_in!)]
fn failing_any_call_gives_an_error_or_a_sound_result() {
    let peer = Peer::on(npu(1));
    let offers = offers(&peer);
    set(Control::MaxDelay(Duration::ZERO));
    scenario::run(&|| (), Some(&offers)).unwrap();
    eventually("all was released", || ACL.report().live.is_empty());
    // The one failure that must leak has a test of its own.
    let functions = ACL.report().calls.into_keys().filter(|name| name != "aclrtIpcMemClose");
    let sweep = |name: String| run_with_each(&offers, |n| Control::FailCallTo(name.clone(), n));
    let failed: u64 = functions.map(sweep).sum();
    assert!(failed > 300, "only {failed} calls were failed");
}

#[apply(on_the_stand_in!)]
fn failing_any_task_gives_an_error_or_a_sound_result() {
    let peer = Peer::on(npu(1));
    assert_eq!(run_with_each(&offers(&peer), Control::FailTask), 8);
}

#[test]
fn memory_is_kept_if_its_export_cannot_be_closed() {
    let test = |_| {
        let (peer, rig) = (Peer::on(npu(0)), Rig::open(npu(0)));
        let (memory, me) = (rig.upload(b"kept"), rig.importer().unwrap());
        let imported = rig.import(&peer.offer(b"theirs", me)).unwrap();
        rig.export(&memory, peer.importer()).unwrap();
        for handle in [imported, memory] {
            set(Control::FailCallTo("aclrtIpcMemClose".into(), 1));
            assert_eq!(calls(["aclrtIpcMemClose", "aclrtFree"], || drop(handle)), [1, 0]);
        }
    };
    let Some(report) = ASCEND.observe(|_, _| (), test) else { return };
    assert_eq!((report.injected, report.violations), (2, vec![]));
    let kept = ["context", "device memory", "initialisation", "open device"];
    assert_eq!(report.live, kept.map(|kind| (kind.into(), 1)).into());
}
