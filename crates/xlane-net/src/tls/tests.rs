//! What a pipe relies on, altered records, and the proof against a relay.

use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Duration;

use xlane_core::{Deadline, ErrorKind};

use super::*;
use crate::Secret;
use crate::handshake::{Handshake, Role};
use crate::socket::Wire;

const HELLO_BYTES: usize = 45;
/// Of one with ten bytes: the header, the text, its type and the tag.
const RECORD_BYTES: usize = inbound::HEADER + 10 + 1 + 16;

fn wire<'a>(socket: &'a UnixStream, tls: Option<&'a TlsSession>) -> Wire<'a> {
    Wire { socket: socket.as_fd(), tls, until: Deadline::after(Duration::from_secs(30)) }
}

fn session(socket: &UnixStream, role: Role) -> TlsSession {
    negotiate(socket.as_fd(), role, wire(socket, None).until).unwrap().0
}

fn pattern(len: usize) -> Vec<u8> {
    // It has runs of zeros, which must not be taken for padding.
    (0..len).map(|n| (n % 251).saturating_sub(20) as u8).collect()
}

fn pair() -> [(UnixStream, TlsSession); 2] {
    let (ours, theirs) = UnixStream::pair().unwrap();
    let (client, server) = thread::scope(|scope| {
        let server = scope.spawn(|| session(&theirs, Role::Server));
        (session(&ours, Role::Client), server.join().unwrap())
    });
    [(ours, client), (theirs, server)]
}

#[test]
fn both_directions_carry_on_across_a_change_of_keys() {
    let (ends, text) = (pair(), pattern(40_000));
    let [ours, theirs] = ends.each_ref().map(|(socket, session)| wire(socket, Some(session)));
    for (_, session) in &ends {
        session.0.lock().tls.refresh_traffic_keys().unwrap();
        for (from, to) in [(ours, theirs), (theirs, ours)] {
            let mut heard = vec![0; text.len()];
            from.write_all(&text).unwrap();
            to.read_exact(&mut heard).unwrap();
            assert!(heard == text);
        }
    }
}

#[test]
fn what_a_full_socket_held_back_is_flushed_and_all_is_received_before_a_zero() {
    let [(ours, sending), (theirs, receiving)] = pair();
    let (text, mut heard) = (pattern(4 << 20), Vec::<u8>::new());
    let mut rest = &text[..];
    let fill = |room: &mut [u8]| rest.read_exact(room).unwrap();
    let sent = sending.send(ours.as_fd(), text.len(), fill).unwrap();
    assert!(sent < text.len() && !sending.flush(ours.as_fd()).unwrap());
    assert_eq!(sending.send(ours.as_fd(), 1, |_| panic!("there is no room")), Ok(0));

    let mut flushed = false;
    while !flushed {
        flushed = sending.flush(ours.as_fd()).unwrap();
        while receiving.receive(theirs.as_fd(), 999, |it| heard.extend(it)).unwrap() > 0 {}
    }
    assert!(heard == text[..sent]);
}

/// Sends two records of ten bytes through `network`. Gives how many bytes came, and the failure.
fn hear(network: impl FnOnce(&mut Vec<u8>)) -> (usize, ErrorKind) {
    let ([(mut ours, sending), (mut theirs, receiving)], text) = (pair(), b"ten bytes,ten others");
    text.chunks(10).for_each(|it| wire(&ours, Some(&sending)).write_all(it).unwrap());
    let (mut stream, mut heard) = (vec![0; 2 * RECORD_BYTES], Vec::<u8>::new());
    theirs.read_exact(&mut stream).unwrap();
    network(&mut stream);
    ours.write_all(&stream).unwrap();
    drop(ours);

    let mut receive = || receiving.receive(theirs.as_fd(), 999, |it| heard.extend(it));
    let failure = std::iter::repeat_with(&mut receive).find_map(Result::err).unwrap();
    assert_eq!(receive(), Err(failure.clone()));
    assert!(text.starts_with(&heard));
    (heard.len(), failure.kind())
}

#[test]
fn a_changed_byte_a_cut_or_a_replay_ends_the_stream_after_the_good_records() {
    assert_eq!(hear(|_| {}), (20, ErrorKind::Disconnected));
    for at in 0..RECORD_BYTES {
        let (heard, _) = hear(|stream| stream[RECORD_BYTES + at] ^= 1 << (at % 8));
        // The outer type and version mean nothing in TLS 1.3, so the true text may still come.
        assert!(heard == 10 || at < 3, "{at}");
    }
    for left in [1, inbound::HEADER, RECORD_BYTES - 1] {
        let cut = hear(|stream| stream.truncate(RECORD_BYTES + left));
        assert_eq!(cut, (10, ErrorKind::Disconnected));
    }
    let replayed = hear(|stream| stream.copy_within(..RECORD_BYTES, RECORD_BYTES));
    assert_eq!(replayed, (10, ErrorKind::Protocol));
}

#[test]
fn a_relay_with_a_session_to_each_end_cannot_pass_the_proof_on() {
    let secret = Secret::new("both ends hold it").unwrap().with_tls(true);
    let end = |socket: &UnixStream, role| {
        let Wire { socket, until: deadline, .. } = wire(socket, None);
        Handshake { socket, secret: &secret, local: false, deadline }.run(role).unwrap_err().kind()
    };
    let (client, front) = UnixStream::pair().unwrap();
    let (back, server) = UnixStream::pair().unwrap();
    thread::scope(|scope| {
        let client = scope.spawn(|| end(&client, Role::Client));
        let server = scope.spawn(|| end(&server, Role::Server));
        for (from, to) in [(&front, &back), (&back, &front)] {
            wire(to, None).write_all(&wire(from, None).read::<HELLO_BYTES>().unwrap()).unwrap();
        }
        let sessions = (session(&front, Role::Server), session(&back, Role::Client));
        let (front, back) = (wire(&front, Some(&sessions.0)), wire(&back, Some(&sessions.1)));
        back.write_all(&front.read::<32>().unwrap()).unwrap();
        let answer = back.read::<32>().unwrap();
        assert_eq!(answer, [0; 32], "the server signed something for a stranger");
        front.write_all(&answer).unwrap();
        assert_eq!([client, server].map(|it| it.join().unwrap()), [ErrorKind::Unauthenticated; 2]);
    });
}
