//! Listeners default to loopback, and every connection proves a shared secret in both directions.

use std::fs::{self, Permissions};
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::thread;

use hixl_exec::Result;
use tempfile::{TempDir, tempdir};

use crate::support::*;

/// How a handshake starts: the magic, the version, no TLS, and a nonce. A 32-byte proof follows.
const HELLO: &[u8; 45] = b"xlane\r\n\0\x02\0\0\0\0a nonce that is of 32 bytes only";
const SECRET_FILE: &str = ".config/xlane/secret";

#[apply(on_every_path_and_tls)]
fn a_wrong_secret_is_refused_whichever_end_dials(route: Route) {
    let pair = Pair::new(route, Op::Read);
    let stranger = bare_node(&Settings { secret: Some("another".into()), ..settings(route) });
    for (caller, called) in [(&stranger, &pair.source), (&pair.source, &stranger)] {
        let dialled = caller.connect(called.address(), PATIENCE);
        dialled.fails_with(ErrorKind::Unauthenticated).naming("XLANE_SECRET");
    }
    assert_eq!((stranger.peers().len(), pair.source.peers().len()), (0, 1));
    pair.assert_works();
}

#[apply(on_every_path)]
fn a_listener_that_admits_anyone_must_still_prove_the_secret(route: Route) {
    // This impostor speaks no TLS. One that does is among the tests of `xlane-net`.
    let caller = node_with(route, &Settings { tls: Some(false), ..settings(route) });
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let impostor = thread::spawn(move || {
        let (mut stream, _) = listener.accept()?;
        stream.write_all(HELLO)?;
        let mut heard = [0; HELLO.len() + 32];
        stream.read_exact(&mut heard)?;
        // The caller's own proof is the best that it has to offer.
        stream.write_all(&heard[HELLO.len()..])?;
        io::copy(&mut stream, &mut io::sink())
    });
    caller.connect(&address, PATIENCE).fails_with(ErrorKind::Unauthenticated);
    assert_eq!(impostor.join().unwrap().unwrap(), 0, "the caller went on talking");
}

#[apply(on_every_path)]
fn stray_bytes_on_the_port_are_turned_away(route: Route) {
    let strays = [
        b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n".to_vec(),
        vec![0; 64],
        vec![0xff; MIB as usize],
        [&HELLO[..8], &[0xff; 100]].concat(),
        [&HELLO[..], &[0; 32]].concat(),
        [&HELLO[..], &[0xff; 4096]].concat(),
    ];
    let pair = Pair::new(route, Op::Write);
    for stray in strays {
        let mut stream = TcpStream::connect(pair.target().address()).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        // The engine may hang up before it has read everything, which resets the connection.
        let _ = stream.write_all(&stray);
        let mut reply = Vec::new();
        if let Err(cause) = stream.read_to_end(&mut reply) {
            assert_eq!(cause.kind(), io::ErrorKind::ConnectionReset);
        }
        assert!(reply.len() <= HELLO.len() + 32, "a stranger was told {reply:?}");
    }
    assert_eq!(pair.target().peers().len(), 1);
    pair.assert_works();
}

#[apply(on_every_path)]
fn silent_connections_keep_no_peer_out(route: Route) {
    let mut pair = Pair::new(route, Op::Write);
    let fall_silent = |said: usize| {
        let mut stream = TcpStream::connect(pair.target().address()).unwrap();
        stream.write_all(&HELLO[..said % (HELLO.len() + 1)]).unwrap();
        stream
    };
    // More than the engine greets at once.
    let _silent: Vec<_> = (0..100).map(fall_silent).collect();
    pair.assert_works();
    pair.relink();
    pair.assert_works();
    assert_eq!(pair.target().peers().len(), 2);
}

#[apply(on_every_path)]
fn the_default_listener_is_on_loopback_alone(route: Route) {
    let node = bare_node(&Settings { listen: None, ..settings(route) });
    let address: SocketAddr = node.address().parse().unwrap();
    assert_eq!(address.ip().to_string(), "127.0.0.1");
    // A listener on every interface would hold the port on this address too.
    TcpListener::bind(("127.0.0.2", address.port())).unwrap();
}

/// A node that finds its secret as a user's program does.
fn user(route: Route, home: &TempDir, variable: Option<&str>) -> Result<Node> {
    let mut command = node_command(&[]);
    command.env("HOME", home.path()).envs(variable.map(|secret| ("XLANE_SECRET", secret)));
    let node = Node::spawn(command, &Settings { secret: None, ..settings(route) })?;
    Ok(stocked(node, backing(route), SIZE))
}

#[apply(on_every_path)]
fn each_user_gets_a_private_secret_on_first_use(route: Route) {
    let (home, other_home) = (tempdir().unwrap(), tempdir().unwrap());
    let [first, second, stranger] = [&home, &home, &other_home].map(|it| user(route, it, None));
    let file = home.path().join(SECRET_FILE);
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);

    let pair = Pair::of(route, Op::Read, first.unwrap(), second.unwrap());
    pair.assert_works();
    let dialled = stranger.unwrap().connect(pair.source.address(), PATIENCE);
    dialled.fails_with(ErrorKind::Unauthenticated);

    fs::set_permissions(&file, Permissions::from_mode(0o644)).unwrap();
    user(route, &home, None).fails_with(ErrorKind::PermissionDenied).naming("chmod 600");
}

#[apply(on_every_path)]
fn the_variable_comes_before_the_file(route: Route) {
    let (home, other_home) = (tempdir().unwrap(), tempdir().unwrap());
    let by_file = user(route, &home, None).unwrap();
    let by_variable = user(route, &home, Some("another")).unwrap();
    by_variable.connect(by_file.address(), PATIENCE).fails_with(ErrorKind::Unauthenticated);

    let secret = fs::read_to_string(home.path().join(SECRET_FILE)).unwrap();
    let elsewhere = user(route, &other_home, Some(&secret)).unwrap();
    Pair::of(route, Op::Read, by_file, elsewhere).assert_works();
    assert_eq!(fs::read_dir(&other_home).unwrap().count(), 0);
}
