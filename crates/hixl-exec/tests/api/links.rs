use std::time::Duration;

use hixl_exec::{Access, ErrorKind, Options, Path, Transport};

use crate::fixture::{LONG, Pair, contents, eventually, kind, pattern, piece, settings};

#[test]
fn the_transport_is_the_fastest_that_both_ends_allow() {
    use Transport::{Auto, Shm, Tcp};
    let link = |dialler, listener| {
        let [ours, theirs] =
            [dialler, listener].map(|it| settings().transport(it).build().unwrap());
        let peer = ours.connect(theirs.address(), LONG);
        peer.map(|peer| peer.transport()).map_err(|error| error.kind())
    };
    assert_eq!([link(Auto, Auto), link(Auto, Shm), link(Shm, Auto)], [Ok(Shm); 3]);
    assert_eq!([link(Auto, Tcp), link(Tcp, Auto)], [Ok(Tcp); 2]);
    assert_eq!([link(Shm, Tcp), link(Tcp, Shm)], [Err(ErrorKind::Unsupported); 2]);
}

#[test]
fn bad_settings_are_refused() {
    assert_eq!(kind(settings().threads(0).build()), ErrorKind::InvalidArgument);
    assert_eq!(kind(settings().tcp_streams(17).build()), ErrorKind::LimitExceeded);
    assert_eq!(kind(settings().peer_timeout(Duration::ZERO).build()), ErrorKind::InvalidArgument);
    assert_eq!(kind(settings().listen("7000").build()), ErrorKind::InvalidArgument);
}

#[test]
fn an_engine_can_dial_itself() {
    let engine = settings().build().unwrap();
    let region = engine.register("kv", [1u8, 0], Access::READ_WRITE).unwrap();
    let peer = engine.connect(engine.address(), LONG).unwrap();
    peer.write(&region, &peer.region("kv", LONG).unwrap(), &[piece(0, 1, 1)], LONG).unwrap();
    assert_eq!(region.close().unwrap(), [1, 1]);
}

#[test]
fn links_are_independent_and_handles_follow_the_life() {
    let Pair { peer, local, remote, ours, theirs, .. } = &Pair::new(Path::Pooled, 100);
    let second = ours.start_connect(theirs.address(), LONG).unwrap().wait().unwrap();
    peer.disconnect(LONG).unwrap();
    peer.disconnect(LONG).unwrap();
    let all = [piece(0, 0, 100)];
    assert_eq!(kind(peer.read(local, remote, &all, LONG)), ErrorKind::Disconnected);
    second.read(local, remote, &all, LONG).unwrap();
    assert_eq!(contents(local), pattern(100));
    assert_eq!(ours.peers(), [second]);
    eventually(|| theirs.peers().is_empty());
}

#[test]
fn channels_keep_their_order_and_keep_apart() {
    for path in [Path::Ring, Path::Tcp] {
        let Pair { peer, ours, theirs, .. } = &Pair::new(path, 1);
        for n in 0..3000u32 {
            ours.channel(1 + (n % 2) as u8).send(peer, &n.to_le_bytes().repeat(200), LONG).unwrap();
        }
        peer.notify(b"last", LONG).unwrap();
        assert_eq!(theirs.notifications(LONG).pop().unwrap().peer.address(), ours.address());
        for n in (1..3000u32).step_by(2) {
            assert_eq!(theirs.channel(2).recv(LONG).unwrap().payload, n.to_le_bytes().repeat(200));
        }
        assert!(theirs.channel(2).recv(Duration::ZERO).is_none());

        let question = theirs.channel(1).recv(LONG).unwrap();
        theirs.channel(9).send(&question.peer, b"reply", LONG).unwrap();
        assert_eq!(&ours.channel(9).recv(LONG).unwrap().peer, peer);
    }
}

#[test]
fn a_full_channel_holds_up_no_other() {
    let Pair { peer, ours, theirs, .. } = &Pair::new(Path::Ring, 1);
    let large = vec![7; 1 << 20];
    let send = |tag, timeout| ours.channel(tag).send(peer, &large, timeout);
    assert_eq!((0..9).take_while(|_| send(0, Duration::ZERO).is_ok()).count(), 3);
    assert_eq!(kind(send(0, Duration::ZERO)), ErrorKind::Timeout);
    send(1, Duration::ZERO).unwrap();
    assert!(theirs.channel(0).recv(LONG).unwrap().payload == large);
    send(0, LONG).unwrap();
}

#[test]
fn messages_sent_before_a_disconnect_arrive() {
    for path in [Path::Ring, Path::Tcp] {
        let Pair { peer, ours, theirs, .. } = &Pair::new(path, 1);
        for tag in 0..8 {
            ours.channel(tag).send(peer, &vec![tag; 1 << 20], LONG).unwrap();
        }
        peer.disconnect(LONG).unwrap();
        for tag in 0..8 {
            assert!(
                theirs.channel(tag).recv(Duration::ZERO).unwrap().payload == vec![tag; 1 << 20]
            );
        }
    }
}

#[test]
fn closing_an_engine_ends_every_wait() {
    let Pair { peer, theirs, .. } = &Pair::new(Path::Tcp, 1);
    std::thread::scope(|scope| {
        let waiter = scope.spawn(|| theirs.notifications(Duration::MAX));
        theirs.close();
        assert!(waiter.join().unwrap().is_empty());
    });
    eventually(|| peer.check().is_err());
    assert_eq!(kind(peer.notify(b"", LONG)), ErrorKind::Disconnected);
}

#[test]
fn a_blocking_write_that_waits_for_room_hears_of_it() {
    let Pair { peer, local, remote, theirs, .. } = &Pair::new(Path::Pooled, 1);
    let write = || peer.write(local, remote, &[], Options::new(LONG).notify(vec![0; 1 << 20]));
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| (0..4).try_for_each(|_| write().map(drop)));
        eventually(|| theirs.stats().notifications == 3);
        std::thread::sleep(Duration::from_millis(50));
        assert_eq!(theirs.notifications(LONG).len(), 3);
        writer.join().unwrap().unwrap();
    });
}
