//! Nodes in namespaces of their own, as in containers. These vanish with the nodes.

use std::process::Command;

use xlane_tests::hosts::Host;

use super::*;

const UNSHARE: [&str; 3] = ["unshare", "--user", "--map-root-user"];
const OWN_PIDS: [&str; 3] = ["--pid", "--fork", "--kill-child"];
/// UCX finds interfaces in `/sys`, which shows those of whoever mounted it.
const OWN_SYSFS: [&str; 6] =
    ["unshare", "--mount", "sh", "-c", "mount -t sysfs sysfs /sys && exec \"$@\"", "sh"];

/// A node that sees no other process. It gives `None`, and reports a skip, if that is forbidden.
pub(crate) fn apart(settings: &Settings) -> Option<Node> {
    spawn_under(&[UNSHARE, OWN_PIDS].concat(), settings)
}

/// A node with no region on `host`.
pub(crate) fn node_on(host: &Host, settings: &Settings) -> Node {
    let (wrapper, more) = (host.wrapper(), settings.ucx_layers.iter().flat_map(|_| OWN_SYSFS));
    let wrapper = Vec::from_iter(wrapper.iter().map(String::as_str).chain(more));
    Node::spawn(node_command(&wrapper), settings).unwrap()
}

/// Whether a node on `host` can take `route`. If not, the calling test is reported as skipped.
pub(crate) fn suits(host: &Host, route: Route) -> bool {
    let wrapper = host.wrapper();
    let words = Vec::from_iter(wrapper.iter().map(String::as_str).chain(OWN_SYSFS).chain(["true"]));
    route.ucx_layers().is_none() || attempt(&words).is_some()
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
