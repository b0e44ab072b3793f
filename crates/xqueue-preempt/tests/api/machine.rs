//! The machine's scheduler, with its server and its callers in one process. The tests of
//! `xlane sched` have processes that are killed and frozen.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use tempfile::TempDir;
use xqueue_preempt::machine::{Console, Secret, Server, Socket};
use xqueue_preempt::{Builtin, ErrorKind, Hints, QueueId, Scheduler, XQueue};

use crate::support::*;

fn socket(folder: &TempDir, secret: &str) -> Socket {
    Socket::new(folder.path().join("own/sched.sock"), Secret::new(secret).unwrap())
}

#[test]
fn queues_are_scheduled_whenever_a_server_is_there() {
    let folder = TempDir::new().unwrap();
    let socket = socket(&folder, "ours");
    let queue = |priority| {
        let builder = XQueue::builder().scheduler(&Scheduler::machine(socket.clone()).unwrap());
        builder.hints(Hints::new().priority(priority)).wrap(host_stream()).unwrap()
    };
    let (low, high) = (queue(0), queue(1));
    let spinners = [&low, &high].map(|queue| Spinner::start(queue).0);

    let server = Server::start(&socket, Builtin::HighestPriority).unwrap();
    eventually(|| low.is_suspended());
    Console::connect(&socket).unwrap().set_hints(low.id(), Hints::new().priority(2)).unwrap();
    eventually(|| high.is_suspended() && !low.is_suspended() && low.hints().priority == 2);
    drop(server);
    eventually(|| !high.is_suspended());
    assert!(!socket.path().exists());

    let _server = Server::start(&socket, Builtin::HighestPriority).unwrap();
    eventually(|| high.is_suspended());
    spinners.iter().for_each(Spinner::release);
    [low, high].into_iter().for_each(|queue| queue.close(patiently()).unwrap());
    let mut console = Console::connect(&socket).unwrap();
    eventually(|| console.overview().unwrap().queues.is_empty());
}

#[test]
fn the_socket_is_its_users_alone_and_has_one_server() {
    let folder = TempDir::new().unwrap();
    let (ours, theirs) = (socket(&folder, "ours"), socket(&folder, "theirs"));
    assert_error(Console::connect(&ours), ErrorKind::Unreachable, "no scheduler answers at");
    let server = Server::start(&ours, Builtin::Laxity).unwrap();
    let mode = |path: &std::path::Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!([ours.path(), ours.path().parent().unwrap()].map(mode), [0o600, 0o700]);
    assert_error(Scheduler::machine(theirs), ErrorKind::Unauthenticated, "secrets");
    assert_error(
        Server::start(&ours, Builtin::Laxity),
        ErrorKind::AlreadyExists,
        "already running",
    );

    let mut console = Console::connect(&ours).unwrap();
    assert_error(
        console.set_hints(QueueId::default(), Hints::new()),
        ErrorKind::NotFound,
        "no queue 0.0",
    );
    console.set_policy(Builtin::EarliestDeadline(2)).unwrap();
    assert_eq!(console.overview().unwrap().policy, Builtin::EarliestDeadline(2));

    drop(server);
    fs::write(ours.path(), "precious").unwrap();
    assert_error(Server::start(&ours, Builtin::Laxity), ErrorKind::AlreadyExists, "not a socket");
    assert_eq!(fs::read(ours.path()).unwrap(), b"precious");
}
