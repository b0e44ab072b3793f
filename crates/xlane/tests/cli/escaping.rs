//! Names from files and from other processes, on their way to a terminal.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::time::Duration;

use serde_json::json;
use xlane_core::{Deadline, Error, ErrorKind};
use xlane_device::host::Unit;
use xlane_net::{Listener, Secret};
use xqueue_preempt::machine::Socket;
use xqueue_preempt::{Scheduler, XQueue};

use crate::harness::*;

const NAME: &str = "a\"\\\n\x1b[2J\u{9b}\u{202e}z";
const SHOWN: &str = r#"a"\\n\u001b[2J\u009b\u202ez"#;

/// A queue of this process, under the scheduler that `server` is starting at `path`.
pub(crate) fn join(server: &mut Running, path: &Path, name: &str) -> XQueue {
    BufReader::new(server.0.stdout.as_mut().unwrap()).lines().next();
    let scheduler = Scheduler::machine(Socket::new(path, Secret::new(SECRET).unwrap())).unwrap();
    let builder = XQueue::builder().scheduler(&scheduler).name(name).device_name(name);
    builder.wrap(Unit::new().create_stream().unwrap()).unwrap()
}

#[test]
fn a_name_in_a_file() {
    let folder = Folder::new();
    let header = json!({NAME: {"dtype": "U8", "shape": [1], "data_offsets": [1, 2]}});
    xlane("serve").arg(folder.write("kv", safetensors(&header.to_string(), 2))).fails(SHOWN);

    let caches = json!([{"bytes_per_key": 64}]);
    let model =
        json!({"name": NAME, "tokens_per_key": 1, "layer_count": 1, "caches_per_layer": caches});
    let mut bench = xlane("bench kv --runs 1 --ranks 1 --keys 1 --model");
    bench.arg(folder.write("models.json", json!({"models": [model]}).to_string()));
    assert_says(&bench.succeeds(), SHOWN);
}

#[test]
fn another_processs_queue_in_top_and_its_json() {
    let folder = Folder::new();
    let path = folder.path("sched.sock");
    let mut server = Running::start(xlane("sched serve --socket").arg(&path));
    let _queue = join(&mut server, &path, NAME);

    let top =
        |flags| xlane(&format!("sched top --interval 1ms {flags} --socket")).arg(&path).succeeds();
    let line = eventually(|| top("--json").lines().next().map(String::from));
    assert!(line.bytes().all(|byte| byte.is_ascii_graphic()), "{line:?}");
    assert_has(&serde_json::from_str(&line).unwrap(), json!({"name": NAME, "device": NAME}));
    assert_eq!(top("").matches(SHOWN).count(), 2);
}

#[test]
fn a_peers_error() {
    let folder = Folder::new();
    let (path, deadline) = (folder.path("sched.sock"), Deadline::after(Duration::from_secs(60)));
    let (listeners, secret) = (vec![Listener::at_path(&path).unwrap()], Secret::new(SECRET));
    let _scheduler = xlane_net::Server::start(listeners, secret.unwrap(), move |mut caller| {
        const DONE: u32 = 5;
        let version: u64 = caller.receive(deadline).unwrap();
        caller.send(&version, deadline).unwrap();
        caller.send(&(DONE, Err::<(), _>(Error::new(ErrorKind::Io, NAME))), deadline).unwrap();
        // To hang up before the request has come would fail the sending of it.
        caller.wait_readable(deadline);
    });
    xlane("sched hint --policy fair --socket").arg(&path).fails(SHOWN);
}
