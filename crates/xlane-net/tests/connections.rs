//! Servers and connections over real sockets on loopback.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use xlane_core::{Deadline, ErrorKind};
use xlane_net::{Address, Connection, Listener, Secret, Server, descriptors};

const HELLO: &[u8] = b"xlane\r\n\0\x02\0\0\0\0";

fn soon() -> Deadline {
    Deadline::after(Duration::from_secs(20))
}

fn secret() -> Secret {
    Secret::new("open sesame").unwrap()
}

fn serve(listener: Listener) -> (Server, Receiver<Connection>) {
    let (admit, admitted) = mpsc::channel();
    let server = Server::start(vec![listener], secret(), move |caller| drop(admit.send(caller)));
    (server.unwrap(), admitted)
}

fn serve_tcp() -> (Address, Server, Receiver<Connection>) {
    let listener = Listener::tcp(&"127.0.0.1:0".parse().unwrap()).unwrap();
    let address = listener.bound().unwrap().into();
    let (server, admitted) = serve(listener);
    (address, server, admitted)
}

/// What dialling gives when the other end answers with `reply`, whatever it is asked.
fn dial_impostor(reply: Vec<u8>) -> xlane_core::Error {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().into();
    let impostor = thread::spawn(move || {
        let (mut caller, _) = listener.accept().unwrap();
        caller.write_all(&reply).unwrap();
        caller
    });
    let error = Connection::dial(&address, &secret(), soon()).unwrap_err();
    impostor.join().unwrap();
    error
}

#[test]
fn frames_cross_a_connection_made_by_host_name() {
    let (address, _server, admitted) = serve_tcp();
    let by_name = format!("localhost:{}", address.port()).parse().unwrap();
    let mut ours = Connection::dial(&by_name, &secret(), soon()).unwrap();
    ours.send(&("layers", 61u32), soon()).unwrap();
    let received: (String, u32) = admitted.recv().unwrap().receive(soon()).unwrap();
    assert_eq!(received, ("layers".into(), 61));
    assert_eq!(ours.receive::<u8>(soon()).unwrap_err().kind(), ErrorKind::Disconnected);
}

#[test]
fn a_local_connection_passes_descriptors_and_knows_its_peer() {
    let name = format!("xlane-test-{:x?}", xlane_net::random::<8>().unwrap());
    let (_server, admitted) = serve(Listener::local(&name).unwrap());
    let ours = Connection::dial_local(&name, &secret(), soon()).unwrap();
    assert_eq!(ours.peer_pid(), Some(std::process::id()));

    let (mut kept, sent) = UnixStream::pair().unwrap();
    descriptors::send(ours.as_fd(), 7, sent.as_fd(), soon()).unwrap();
    let (label, received) = descriptors::receive(admitted.recv().unwrap().as_fd(), soon()).unwrap();
    UnixStream::from(received).write_all(b"!").unwrap();
    let mut byte = [0];
    kept.read_exact(&mut byte).unwrap();
    assert_eq!((label, &byte), (7, b"!"));
}

#[test]
fn a_caller_with_another_secret_is_turned_away() {
    let (address, server, admitted) = serve_tcp();
    let error = Connection::dial(&address, &Secret::new("guess").unwrap(), soon()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unauthenticated);
    drop(server);
    assert!(admitted.recv().is_err());
}

#[test]
fn a_server_must_prove_the_secret_too() {
    assert_eq!(dial_impostor([HELLO, &[7; 64]].concat()).kind(), ErrorKind::Unauthenticated);
    assert_eq!(dial_impostor(b"HTTP/1.1 400 Bad Request".into()).kind(), ErrorKind::Protocol);
}

#[test]
fn a_version_mismatch_names_both() {
    let error = dial_impostor(b"xlane\r\n\0\x09\0\0\0".into());
    assert_eq!(error.kind(), ErrorKind::VersionMismatch);
    assert!(error.to_string().contains("version 9") && error.to_string().contains("version 2"));
}

#[test]
fn silent_callers_do_not_lock_others_out() {
    let (address, _server, _admitted) = serve_tcp();
    let _silent: Vec<_> = (0..100).map(|_| TcpStream::connect(address.to_string())).collect();
    // Shorter than the time that a caller has for its proof.
    Connection::dial(&address, &secret(), Deadline::after(Duration::from_secs(8))).unwrap();
}

#[test]
fn a_stopped_server_frees_its_port() {
    let (address, server, _admitted) = serve_tcp();
    assert_eq!(Listener::tcp(&address).unwrap_err().kind(), ErrorKind::AlreadyExists);
    let _open = Connection::dial(&address, &secret(), soon()).unwrap();
    drop(server);
    Listener::tcp(&address).unwrap();
}

#[test]
fn stray_bytes_are_never_admitted_and_never_decode_wrongly() {
    let (address, _server, admitted) = serve_tcp();
    let config = ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(4), ..Default::default() };
    let stray = (any::<bool>(), prop::collection::vec(any::<u8>(), 0..120));
    let outcome = TestRunner::new(config).run(&stray, |(greets, bytes)| {
        let mut stranger = TcpStream::connect(address.to_string())?;
        stranger.write_all(&[if greets { HELLO } else { b"" }, &bytes].concat())?;
        let _ = stranger.shutdown(Shutdown::Write);
        let _ = stranger.read_to_end(&mut Vec::new());
        prop_assert!(admitted.try_recv().is_err());

        let friend = Connection::dial(&address, &secret(), soon())?;
        TcpStream::from(friend.into_parts().0).write_all(&bytes)?;
        prop_assert!(admitted.recv()?.receive::<(String, Address)>(soon()).is_err());
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn an_end_without_tls_refuses_one_that_requires_it_and_names_the_cure() {
    let error = dial_impostor([&HELLO[..12], &[1], &[7; 32]].concat());
    let cause = if cfg!(feature = "tls") { "has it off" } else { "was built without it" };
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().contains(&format!("the peer requires TLS and this end {cause}")));
    assert!(error.to_string().contains("XLANE_TLS=1"));
}

#[test]
fn a_local_connection_is_never_encrypted() {
    let name = format!("xlane-test-{:x?}", xlane_net::random::<8>().unwrap());
    let _server = serve(Listener::local(&name).unwrap());
    let ours = Connection::dial_local(&name, &secret().with_tls(true), soon()).unwrap();
    assert!(!ours.is_encrypted());
}

#[test]
#[cfg(not(feature = "tls"))]
fn a_build_without_tls_neither_dials_nor_listens_when_asked_for_it() {
    let ((address, _server, _), secret) = (serve_tcp(), secret().with_tls(true));
    let listener = Listener::tcp(&"127.0.0.1:0".parse().unwrap()).unwrap();
    let dialled = Connection::dial(&address, &secret, soon()).unwrap_err();
    for error in [dialled, Server::start(vec![listener], secret, drop).unwrap_err()] {
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(error.to_string().contains("rebuild with the `tls` feature"));
    }
}

#[test]
#[cfg(feature = "tls")]
fn an_encrypted_connection_carries_frames_and_leaves_the_next_in_the_socket() {
    let (listener, secret) = (Listener::tcp(&"127.0.0.1:0".parse().unwrap()).unwrap(), secret());
    let (address, secret) = (listener.bound().unwrap().into(), secret.with_tls(true));
    let (long, (sent, all_sent)) = ("long ".repeat(200_000), mpsc::channel());
    let _server = Server::start(vec![listener], secret.clone(), move |mut caller| {
        let heard: String = caller.receive(soon()).unwrap();
        (0..2).for_each(|n| caller.send(&(n, heard.len()), soon()).unwrap());
        sent.send(caller).unwrap();
    });
    let mut ours = Connection::dial(&address, &secret, soon()).unwrap();
    ours.try_clone().unwrap().send(&long, soon()).unwrap();
    let theirs = all_sent.recv().unwrap();
    assert!(ours.is_encrypted() && theirs.is_encrypted());
    for n in 0..2 {
        assert!(ours.wait_readable(soon()));
        assert_eq!(ours.receive(soon()), Ok((n, long.len())));
    }
    let guess = Secret::new("guess").unwrap().with_tls(true);
    let refused = Connection::dial(&address, &guess, soon()).unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Unauthenticated);
}
