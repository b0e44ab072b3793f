//! Starting nodes.

use std::process::{self, Command};
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use super::*;

/// The command for a node, run through `wrapper` if that has any words. It cannot reach the
/// user's own secret.
pub(crate) fn node_command(wrapper: &[&str]) -> Command {
    let words = [wrapper, &[env!("CARGO_BIN_EXE_xlane-test-node")]].concat();
    let mut command = Command::new(words[0]);
    command.args(&words[1..]).env("HOME", "/dev/null");
    command.env_remove("XDG_CONFIG_HOME").env_remove("XLANE_SECRET");
    // The C library otherwise keeps dead threads' stacks and heaps, which would pass for leaks.
    command.env("GLIBC_TUNABLES", "glibc.pthread.stack_cache_size=0:glibc.malloc.arena_max=1");
    command
}

/// Settings that make an engine take `path`, and that never give a frozen peer up.
pub(crate) fn settings(path: Path) -> Settings {
    Settings {
        listen: Some(format!("{}:0", unused_loopback())),
        secret: Some("conformance".into()),
        transport: if path == Path::Tcp { Transport::Tcp } else { Transport::Auto },
        caller_path: Some(path),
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

/// The memory that makes a source take `path`.
pub(crate) fn backing(path: Path) -> Backing {
    if path == Path::Pooled { Backing::Pool } else { Backing::Buffer }
}

/// Like [`backing`], for a large region that is all going to be written.
pub(crate) fn large_backing(path: Path) -> Backing {
    if path == Path::Pooled { Backing::Pool } else { Backing::HugePages }
}

/// A node with no region.
pub(crate) fn bare_node(settings: &Settings) -> Node {
    Node::spawn(node_command(&[]), settings).unwrap()
}

/// A node that takes `path`, with `SIZE` blank bytes in [`KV`].
pub(crate) fn node(path: Path) -> Node {
    node_with(path, &settings(path))
}

pub(crate) fn node_with(path: Path, settings: &Settings) -> Node {
    stocked(bare_node(settings), backing(path), SIZE)
}

/// `node`, with `size` blank bytes in [`KV`].
pub(crate) fn stocked(node: Node, backing: Backing, size: u64) -> Node {
    node.provide(KV, backing, size, Access::READ_WRITE).unwrap();
    node
}

/// Kills `old`, and puts a new life at its address, with a region of the same name and size.
pub(crate) fn restart(old: &mut Node, path: Path) {
    old.kill();
    *old = node_with(path, &Settings { listen: Some(old.address().into()), ..settings(path) });
}

/// Whether the kernel allows `path`. If not, the calling test is reported as skipped.
pub(crate) fn is_available(path: Path) -> bool {
    static CROSS_MEMORY: OnceLock<Result<(), String>> = OnceLock::new();
    let probe = || {
        let [reader, owner] = [(); 2].map(|()| bare_node(&settings(path)));
        reader.may_read(owner.pid())
    };
    let report = |why: &&String| skip(format_args!("process_vm_readv is forbidden: {why}"));
    path != Path::CrossMemory
        || CROSS_MEMORY.get_or_init(probe).as_ref().inspect_err(report).is_ok()
}

/// Held by each test that takes hundreds of megabytes, so that they do not add up.
pub(crate) fn turn_with_memory() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}
