//! What is special about device memory.

mod choices;
mod directions;
mod fabric;
mod faults;
mod local_copies;
mod quarantine;
mod regions;
mod stalls;

use crate::support::*;

const FIRST: Backing = Backing::Device(Unit::First);
const SECOND: Backing = Backing::Device(Unit::Second);

/// A node with a device and no region, which is left to choose how to fetch device memory.
fn free_node(route: Route) -> Node {
    let device = Some(TestDevice::chosen());
    bare_node(&Settings { device, device_path: None, ..settings(route) })
}

/// Whether `node` has two devices. If not, the calling test is reported as skipped.
fn has_second_device(node: &Node) -> bool {
    let report = |why: &_| skip(format_args!("it needs a second device: {why}"));
    node.open_device(Unit::Second).inspect_err(report).is_ok()
}

/// How often `node` has called any of `functions` of its stand-in.
fn calls(node: &Node, functions: &[&str]) -> u64 {
    let report = node.report();
    functions.iter().map(|function| report.calls_to(function)).sum()
}

/// How many calls that copy `node` has made.
fn copy_calls(node: &Node) -> u64 {
    calls(node, &["aclrtMemcpy", "aclrtMemcpyAsync", "aclrtMemcpyBatch", "aclrtMemcpyBatchAsync"])
}

/// Stalls the device at `side`, starts `transfer`, and returns once that device has a copy of it.
fn start_into_stall(pair: &Pair, side: Side, stall: Stall, transfer: Transfer) -> PendingId {
    let node = pair.node(side);
    let copies = || copy_calls(node) + calls(node, &[fabric::GET]);
    let before = copies();
    node.steer(Control::Stall(stall));
    let pending = pair.start(transfer);
    eventually("the device has a copy to make", || copies() > before);
    pending
}
