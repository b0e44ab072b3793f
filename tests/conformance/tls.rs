//! What the network sees of a link with TLS, and what it can do to one.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use hixl_exec::{Access, Engine, ErrorKind, Options, Peer, Piece, Result, Secret, Transport};

use crate::support::PATIENCE;

const NAME: &str = "a name that is private";
const NOTE: &[u8] = b"a notification that is private";
const DATA: &[u8; 32] = b"thirty-two private bytes of data";
const LEN: u64 = 2 << 20;

/// Stands in front of an engine, and records each direction of each connection.
#[derive(Default)]
struct Relay {
    heard: Mutex<Vec<Vec<u8>>>,
    /// Has it change one bit of the next bytes that come from the engine.
    alter: AtomicBool,
}

impl Relay {
    fn start(engine: &Engine) -> (Arc<Self>, String) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (front, back) = (listener.local_addr().unwrap(), engine.address().to_string());
        let relay = Arc::new(Self::default());
        let theirs = relay.clone();
        thread::spawn(move || {
            for caller in listener.incoming().flatten() {
                let engine = TcpStream::connect(&back).unwrap();
                for (from, to, is_answer) in [(&caller, &engine, false), (&engine, &caller, true)] {
                    let (from, to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                    let relay = theirs.clone();
                    thread::spawn(move || relay.pass(from, to, is_answer));
                }
            }
        });
        (relay, front.to_string())
    }

    fn pass(&self, mut from: TcpStream, mut to: TcpStream, is_answer: bool) {
        let (mut buffer, mut heard) = (vec![0; 1 << 16], self.heard.lock().unwrap());
        let index = heard.len();
        heard.push(Vec::new());
        drop(heard);
        while let Ok(len @ 1..) = from.read(&mut buffer) {
            // A few bytes could be a heartbeat, or a record's length, which would only stall it.
            if is_answer && len > 1000 && self.alter.swap(false, Ordering::Relaxed) {
                buffer[500] ^= 1;
            }
            self.heard.lock().unwrap()[index].extend(&buffer[..len]);
            if to.write_all(&buffer[..len]).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Write);
    }

    fn has_seen(&self, text: &[u8]) -> bool {
        let has = |stream: &Vec<u8>| stream.windows(text.len()).any(|window| window == text);
        self.heard.lock().unwrap().iter().any(has)
    }
}

fn engine(tls: bool) -> Engine {
    let settings = Engine::builder().secret(Secret::new("tls").unwrap());
    settings.transport(Transport::Tcp).threads(1).tls(tls).build().unwrap()
}

/// Reads a region through a relay. Gives the outcome, what landed, the relay and the link.
fn read_through_relay(tls: bool, alter: bool) -> (Result<()>, Vec<u8>, Arc<Relay>, Peer) {
    let (reader, owner) = (engine(tls), engine(tls));
    let source = owner.alloc(NAME, LEN, Access::READ_WRITE).unwrap();
    source.write_at(0, &everything()).unwrap();
    let local = reader.alloc("local", LEN, Access::empty()).unwrap();
    let (relay, address) = Relay::start(&owner);
    let peer = reader.connect(address, PATIENCE).unwrap();
    let remote = peer.region(NAME, PATIENCE).unwrap();
    peer.notify(NOTE, PATIENCE).unwrap();

    relay.alter.store(alter, Ordering::Relaxed);
    let pieces = [Piece { local: 0, remote: 0, len: LEN }];
    let outcome = peer.read(&local, &remote, &pieces, Options::from(PATIENCE)).map(drop);
    let mut landed = vec![0; LEN as usize];
    local.read_at(0, &mut landed).unwrap();
    (outcome, landed, relay, peer)
}

fn everything() -> Vec<u8> {
    DATA.repeat(LEN as usize / DATA.len())
}

#[test]
fn a_relay_sees_data_names_and_notifications_only_without_tls() {
    for tls in [false, true] {
        let (outcome, landed, relay, peer) = read_through_relay(tls, false);
        assert_eq!((outcome, peer.is_encrypted()), (Ok(()), tls));
        assert!(landed == everything());
        assert!(relay.heard.lock().unwrap().concat().len() as u64 > LEN, "it was bypassed");
        assert_eq!([DATA, NAME.as_bytes(), NOTE].map(|text| relay.has_seen(text)), [!tls; 3]);
    }
}

#[test]
fn a_changed_bit_ends_the_link_and_never_lands() {
    let (outcome, landed, ..) = read_through_relay(true, true);
    let error = outcome.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Disconnected);
    assert!(error.to_string().contains("has altered it"), "{error}");
    assert!(landed.iter().zip(everything()).all(|(&got, sent)| got == sent || got == 0));
}

#[test]
fn ends_that_disagree_make_no_link_whichever_dials() {
    let (on, off) = (engine(true), engine(false));
    for (caller, called, cause) in [(&on, &off, "this end"), (&off, &on, "the peer")] {
        let error = caller.connect(called.address(), PATIENCE).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(error.to_string().contains(&format!("{cause} requires TLS")), "{error}");
    }
    assert!(on.peers().is_empty() && off.peers().is_empty());
}
