use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use hixl_exec::{Error, ErrorKind, Path};

use crate::fixture::{LONG, Pair, eventually, kind};

const LINKS: [Path; 2] = [Path::Ring, Path::Tcp];

#[test]
fn a_handler_gets_messages_and_calls_in_order_and_answers_the_calls() {
    for Pair { ours, theirs, peer, .. } in LINKS.map(|path| Pair::new(path, 1)) {
        let (channel, seen) = (ours.channel(7), Arc::new(Mutex::new(Vec::new())));
        assert_eq!(kind(channel.call(&peer, b"early", LONG)), ErrorKind::NotFound);
        theirs.channel(7).serve(move |_, payload| {
            let mut seen = seen.lock().unwrap();
            seen.push(*payload.first().ok_or(Error::new(ErrorKind::InvalidArgument, "empty"))?);
            Ok(seen.clone())
        });
        // More than may be unread at once, so the room has to come back.
        (0..9).for_each(|n| channel.send(&peer, &vec![n; 1 << 20], LONG).unwrap());
        assert_eq!(channel.call(&peer, &[9], LONG), Ok(Vec::from_iter(0..10)));
        assert_eq!(kind(channel.call(&peer, &[], LONG)), ErrorKind::InvalidArgument);
        assert!(theirs.channel(7).recv(Duration::ZERO).is_none());

        theirs.channel(7).serve(|_, _| Ok(vec![0; 2 << 20]));
        assert_eq!(kind(channel.call(&peer, &[], LONG)), ErrorKind::LimitExceeded);
        assert_eq!(peer.check(), Ok(()));
    }
}

#[test]
fn a_call_with_no_answer_is_unconfirmed() {
    for Pair { ours, theirs, peer, .. } in LINKS.map(|path| Pair::new(path, 1)) {
        let (open, gate) = mpsc::channel::<()>();
        let gate = Mutex::new(gate);
        theirs.channel(0).serve(move |_, _| Ok(vec![gate.lock().unwrap().recv().is_ok().into()]));
        let late = ours.channel(0).start_call(&peer, &[], Duration::from_millis(20)).unwrap();
        eventually(|| late.is_finished());
        assert_eq!(kind(late.wait()), ErrorKind::Unconfirmed);
        open.send(()).unwrap();
        drop(open);
        assert_eq!(ours.channel(0).call(&peer, &[], LONG), Ok(vec![0]));
    }
}

#[test]
fn what_comes_while_a_caller_attends_is_not_lost_when_it_stops() {
    for Pair { ours, theirs, peer, .. } in LINKS.map(|path| Pair::new(path, 1)) {
        eventually(|| theirs.peers().len() == 1);
        let (back, channel) = (theirs.peers().remove(0), theirs.channel(1));
        for polls in [0, 1, 100] {
            let attending = peer.attend();
            (0..10).for_each(|n| channel.send(&back, &[n], LONG).unwrap());
            (0..polls).for_each(|_| _ = attending.poll());
            drop(attending);
            channel.send(&back, &[10], LONG).unwrap();
            (0..=10).for_each(|n| assert_eq!(ours.channel(1).recv(LONG).unwrap().payload, [n]));
        }
    }
}
