//! Events, between streams and for the host.

use crate::support::*;

#[apply(on_every_device!)]
fn an_event_is_complete_only_after_the_work_before_its_record(rig: &Rig) {
    let (memory, stream, event) = (rig.upload(&[0; 64]), rig.stream(), rig.create_event().unwrap());
    assert_eq!((event.device(), event.is_complete()), (rig.id(), Ok(false)));
    fails(event.wait(briefly()), ErrorKind::Timeout, "");

    let held = stream.hold();
    stream.push(fill(&memory, 1));
    stream.push(Command::record(event.clone()));
    fails(event.wait(briefly()), ErrorKind::Timeout, "");
    assert_eq!(event.is_complete(), Ok(false));

    drop(held);
    event.wait(patiently()).unwrap();
    assert_eq!((event.is_complete(), rig.read(&memory)), (Ok(true), vec![1; 64]));
    fails(stream.run(Command::record(event)), ErrorKind::InvalidArgument, "already recorded");
}

#[apply(on_every_device!)]
fn a_stream_waits_for_an_event_of_another(rig: &Rig) {
    let (src, dst) = (rig.upload(&[0; 64]), rig.upload(&[0; 64]));
    let (producer, consumer, event) = (rig.stream(), rig.stream(), rig.create_event().unwrap());
    fails(consumer.submit(Command::wait_for(event.clone()), briefly()), ErrorKind::Timeout, "");

    let held = producer.hold();
    producer.push(fill(&src, 1));
    producer.push(Command::record(event.clone()));
    consumer.push(Command::wait_for(event.clone()));
    let copied = consumer.push(copy(&src, &dst));
    fails(consumer.wait(copied, briefly()), ErrorKind::Timeout, "pending");

    drop(held);
    consumer.wait(copied, patiently()).unwrap();
    assert_eq!(rig.read(&dst), [1; 64]);
    drop(producer);
    consumer.run(Command::wait_for(event)).unwrap();
}

#[apply(on_every_device!)]
fn two_streams_take_turns_with_one_buffer(rig: &Rig) {
    let (buffer, log) = (rig.upload(&[0]), rig.upload(&[0; 200]));
    let (producer, consumer) = (rig.stream(), rig.stream());
    let hand_over = |from: &Arc<dyn Stream>, to: &Arc<dyn Stream>| {
        let event = rig.create_event().unwrap();
        from.push(Command::record(event.clone()));
        to.push(Command::wait_for(event))
    };
    let mut last = Sequence(0);
    for turn in 0..200 {
        producer.push(fill(&buffer, turn));
        hand_over(&producer, &consumer);
        let entry = vec![CopyRange { src: 0, dst: turn.into(), len: 1 }];
        consumer.push(Command::copy(buffer.clone(), log.clone(), entry).unwrap());
        last = hand_over(&consumer, &producer);
    }
    producer.wait(last, patiently()).unwrap();
    assert_eq!(rig.read(&log), Vec::from_iter(0..200));
}

#[apply(on_every_device!)]
fn an_event_fails_with_its_stream_and_so_do_its_waiters(rig: &Rig) {
    let (producer, consumer, event) = (rig.stream(), rig.stream(), rig.create_event().unwrap());
    let (held, flag) = (producer.hold(), Flag::default());
    producer.push(Command::host_function(|| panic!("on purpose")));
    producer.push(Command::record(event.clone()));
    consumer.push(Command::wait_for(event.clone()));
    let last = consumer.push(flag.raise());

    drop(held);
    fails(consumer.wait(last, patiently()), ErrorKind::Device, "panicked");
    fails(event.wait(patiently()), ErrorKind::Device, "panicked");
    fails(event.is_complete(), ErrorKind::Device, "panicked");
    fails(rig.stream().run(Command::wait_for(event)), ErrorKind::Device, "panicked");
    assert!(!flag.is_raised());
}

#[apply(on_every_device!)]
fn aborting_a_waiter_leaves_the_event_alone(rig: &Rig) {
    let (producer, consumer, event) = (rig.stream(), rig.stream(), rig.create_event().unwrap());
    let held = producer.hold();
    producer.push(Command::record(event.clone()));
    consumer.push(Command::wait_for(event.clone()));
    if rig.has(Capabilities::ABORT) {
        consumer.abort(patiently()).unwrap();
    } else {
        fails(consumer.abort(briefly()), ErrorKind::Stuck, "");
    }
    drop(held);
    event.wait(patiently()).unwrap();
    consumer.abort(patiently()).unwrap();
}
