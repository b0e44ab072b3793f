//! Nodes in namespaces of their own, as in containers. These vanish with the nodes.

use std::process::Command;

use super::*;

const UNSHARE: [&str; 3] = ["unshare", "--user", "--map-root-user"];
const OWN_PIDS: [&str; 3] = ["--pid", "--fork", "--kill-child"];

/// The addresses of the two ends of a [`network`].
pub(crate) const HOSTS: [&str; 2] = ["192.0.2.1", "192.0.2.2"];

/// A node that sees no other process. It gives `None`, and reports a skip, if that is forbidden.
pub(crate) fn apart(settings: &Settings) -> Option<Node> {
    spawn_under(&[UNSHARE, OWN_PIDS].concat(), settings)
}

/// Two nodes, each in its own network namespace, with only a veth pair between them. It gives
/// `None`, and reports a skip, if that is forbidden.
pub(crate) fn network([first, second]: [Settings; 2]) -> Option<[Node; 2]> {
    let first = spawn_under(&[&UNSHARE[..], &["--net"]].concat(), &first)?;
    let first_pid = first.pid().to_string();
    let second = spawn_under(&[&inside(&first_pid)[..], &["unshare", "--net"]].concat(), &second)?;

    let ip = |node: &Node, arguments: &str| {
        let pid = node.pid().to_string();
        let words = inside(&pid).into_iter().chain(["ip"]).chain(arguments.split(' '));
        attempt(&words.collect::<Vec<_>>())
    };
    ip(&first, &format!("link add wire type veth peer name wire netns {}", second.pid()))?;
    for (node, host) in [&first, &second].into_iter().zip(HOSTS) {
        ip(node, &format!("address add {host}/24 dev wire"))?;
        ip(node, "link set wire up")?;
    }
    Some([first, second])
}

fn inside(pid: &str) -> [&str; 6] {
    ["nsenter", "--target", pid, "--user", "--net", "--preserve-credentials"]
}

fn spawn_under(wrapper: &[&str], settings: &Settings) -> Option<Node> {
    attempt(&[wrapper, &["true"]].concat())?;
    Some(Node::spawn(node_command(wrapper), settings).unwrap())
}

fn attempt(words: &[&str]) -> Option<()> {
    let why = match Command::new(words[0]).args(&words[1..]).output() {
        Ok(output) if output.status.success() => return Some(()),
        Ok(output) => String::from_utf8_lossy(&output.stderr).trim().to_owned(),
        Err(cause) => cause.to_string(),
    };
    skip(format_args!("`{}` failed: {why}", words.join(" ")));
    None
}
