//! Starting nodes.

use std::env;
use std::path::PathBuf;
use std::process::{self, Command};
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use super::*;

/// Beside the suite if `cargo xtask gpu-test` has packed the two, and else where Cargo built it.
fn node_program() -> PathBuf {
    let packed = env::current_exe().unwrap().with_file_name("xlane-test-node");
    if packed.exists() { packed } else { env!("CARGO_BIN_EXE_xlane-test-node").into() }
}

/// The command for a node, run through `wrapper` if that has any words. It cannot reach the
/// user's own secret.
pub(crate) fn node_command(wrapper: &[&str]) -> Command {
    let mut words = wrapper.iter().map(PathBuf::from).chain([node_program()]);
    let mut command = Command::new(words.next().unwrap());
    command.args(words).env("HOME", "/dev/null");
    command.env_remove("XDG_CONFIG_HOME").env_remove("XLANE_SECRET");
    // The C library otherwise keeps dead threads' stacks and heaps, which would pass for leaks.
    command.env("GLIBC_TUNABLES", "glibc.pthread.stack_cache_size=0:glibc.malloc.arena_max=1");
    command
}

/// Settings that make an engine take `route`, and that never give a frozen peer up.
pub(crate) fn settings(route: Route) -> Settings {
    Settings {
        listen: Some(format!("{}:0", unused_loopback())),
        secret: Some("conformance".into()),
        transport: route.transport(),
        tls: (route == Route::Tls).then_some(true),
        ucx_layers: route.ucx_layers().map(Into::into),
        caller_path: Some(route.path()),
        device_path: Some(route.path()),
        device: route.is_on_device().then(TestDevice::chosen),
        threads: Some(2),
        peer_timeout: Some(10 * PATIENCE),
        ..Settings::default()
    }
}

/// With an IP address to itself, a dead node's port cannot pass to another test.
fn unused_loopback() -> String {
    static NEXT: AtomicU16 = AtomicU16::new(1);
    let [high, low] = NEXT.fetch_add(1, Ordering::Relaxed).to_be_bytes();
    format!("127.{}.{high}.{low}", 1 + process::id() % 250)
}

/// The memory that makes a source take `route`.
pub(crate) fn backing(route: Route) -> Backing {
    match route {
        Route::Pooled => Backing::Pool,
        _ if route.is_on_device() => Backing::Device(Unit::First),
        _ => Backing::Buffer,
    }
}

/// Like [`backing`], for a large region that is all going to be written.
pub(crate) fn large_backing(route: Route) -> Backing {
    if backing(route) == Backing::Buffer { Backing::HugePages } else { backing(route) }
}

/// A node with no region.
pub(crate) fn bare_node(settings: &Settings) -> Node {
    Node::spawn(node_command(&[]), settings).unwrap()
}

/// A node that takes `route`, with `SIZE` blank bytes in [`KV`].
pub(crate) fn node(route: Route) -> Node {
    node_with(route, &settings(route))
}

pub(crate) fn node_with(route: Route, settings: &Settings) -> Node {
    stocked(bare_node(settings), backing(route), SIZE)
}

/// `node`, with `size` blank bytes in [`KV`].
pub(crate) fn stocked(node: Node, backing: Backing, size: u64) -> Node {
    node.provide(KV, backing, size, Access::READ_WRITE).unwrap();
    node
}

/// Kills `old`, and puts a new life at its address, with a region of the same name and size.
pub(crate) fn restart(old: &mut Node, route: Route) {
    old.kill();
    *old = node_with(route, &Settings { listen: Some(old.address().into()), ..settings(route) });
}

/// Whether this host allows `route`. If not, the calling test is reported as skipped.
pub(crate) fn is_available(route: Route) -> bool {
    static CROSS_MEMORY: OnceLock<Result<(), String>> = OnceLock::new();
    static HIXL: OnceLock<Result<(), String>> = OnceLock::new();
    static UCX: OnceLock<Result<(), String>> = OnceLock::new();
    let read_a_stranger = || {
        let [reader, owner] = [(); 2].map(|()| bare_node(&settings(route)));
        reader.may_read(owner.pid()).map_err(|why| format!("process_vm_readv is forbidden: {why}"))
    };
    let open_fabric = || match Node::spawn(node_command(&[]), &settings(route)) {
        Err(why) if why.kind() == ErrorKind::Unsupported => Err(why.to_string()),
        _ => Ok(()),
    };
    let allowed = match route.path() {
        Path::CrossMemory => CROSS_MEMORY.get_or_init(read_a_stranger),
        Path::Hixl => match TestDevice::chosen() {
            TestDevice::StandIn => return true,
            TestDevice::Real(id) if id.starts_with("ascend") => HIXL.get_or_init(open_fabric),
            TestDevice::Real(id) => &Err(format!("HIXL is for Ascend, and not for {id}")),
        },
        Path::Ucx if !is_due_on_ucx(route) => &Err("it needs XLANE_TEST_UCX=all".into()),
        Path::Ucx => UCX.get_or_init(open_fabric),
        _ => return true,
    };
    allowed.as_ref().map_err(skip).is_ok()
}

/// By default TCP has all but the largest and the most repetitive tests, and the other layers those
/// that cut a transfer short. That is as many as CI has time for.
fn is_due_on_ucx(route: Route) -> bool {
    let test = std::thread::current();
    let is_among = |parts: &[&str]| parts.iter().any(|it| test.name().unwrap_or("").contains(it));
    match route {
        _ if env::var_os("XLANE_TEST_UCX").is_some_and(|it| it == "all") => true,
        Route::UcxTcp => !is_among(&[
            "scale::",
            "a_whole_cache",
            "a_lease_that_ends_in",
            "pending_transfers",
            "peers_that_are_killed",
        ]),
        _ => is_among(&["every_byte_is", "a_read_that_is_ended", "a_source_that_is_closed"]),
    }
}

/// Whether the device is the stand-in. If not, the calling test is reported as skipped.
pub(crate) fn has_stand_in() -> bool {
    let TestDevice::Real(id) = TestDevice::chosen() else { return true };
    skip(format_args!("it steers the stand-in, and {id} is a real device"));
    false
}

/// Held by each test that takes hundreds of megabytes, so that they do not add up.
pub(crate) fn turn_with_memory() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}
