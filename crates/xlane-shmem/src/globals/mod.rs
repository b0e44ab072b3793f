//! Symmetric global and static variables: the executable's data, moved onto shared memory.

mod remap;
mod segments;

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use rustix::io::Errno;
use shmem_heap::{Error, Result};

pub(crate) use self::remap::Shared;
use self::remap::Snapshot;
use self::segments::Segments;

static SEGMENTS: LazyLock<Segments> = LazyLock::new(Segments::of_executable);

/// The first of the segments, or all of them. Not a `parking_lot` lock, which a child could not
/// release safely.
static SHARED: Mutex<Vec<Shared>> = Mutex::new(Vec::new());

type Guard = MutexGuard<'static, Vec<Shared>>;

/// Moves the segments that are still private, and returns all.
///
/// # Safety
///
/// If any is still private, no other thread writes to a global variable meanwhile.
pub(crate) unsafe fn share() -> Result<Guard> {
    let mut shared = lock();
    for segment in &SEGMENTS.variables[shared.len()..] {
        // SAFETY: passed on to the caller.
        let moved = unsafe { Shared::new(segment) };
        shared.push(moved.map_err(|cause| Error::io("cannot share the global variables", cause))?);
    }
    Ok(shared)
}

/// Whether the `bytes` at `address` are constants of the executable, which every PE has the same.
pub(crate) fn is_constant(address: usize, bytes: usize) -> bool {
    SEGMENTS.constants.iter().any(|all| all.contains(&address) && bytes <= all.end - address)
}

fn lock() -> Guard {
    SHARED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A `fork` under way. The copy is made before it, since the parent runs on while the child starts.
pub(crate) struct Fork {
    shared: Guard,
    snapshots: Result<Vec<Snapshot>, Errno>,
}

thread_local! {
    // Without a destructor, so that it also serves a `fork` in an exit handler.
    static FORK: Cell<Option<ManuallyDrop<Fork>>> = const { Cell::new(None) };
}

impl Fork {
    pub(crate) fn prepare() {
        let shared = lock();
        let snapshots = shared.iter().map(Shared::snapshot).collect();
        FORK.set(Some(ManuallyDrop::new(Self { shared, snapshots })));
    }

    pub(crate) fn take() -> Option<Self> {
        FORK.take().map(ManuallyDrop::into_inner)
    }

    /// Gives the child variables of its own.
    ///
    /// # Safety
    ///
    /// This is the child, and it has run none of the program's code yet.
    pub(crate) unsafe fn part(mut self) -> Result<()> {
        self.shared.clear();
        // SAFETY: only the program writes to its variables.
        let restore = |snapshot: Snapshot| unsafe { snapshot.restore() };
        let restored = self.snapshots.and_then(|all| all.into_iter().try_for_each(restore));
        restored.map_err(|cause| Error::io("cannot give the child its own global variables", cause))
    }
}
