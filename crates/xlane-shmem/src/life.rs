//! The library's life in a process: loaded, started, forked, finalised.

use std::ffi::{c_int, c_void};
use std::io::Write;
use std::os::fd::BorrowedFd;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::time::Duration;

use parking_lot::Mutex;
use shmem_heap::{Error, Heap, Job, Result};

use crate::ending::{self, Watcher};
use crate::globals::{self, Fork};
use crate::invalid;
use crate::pe::Pe;
use crate::settings::Settings;
use crate::shortcuts::Shortcuts;
use crate::teams::Teams;

/// A leaked box from `shmem_init` until `shmem_finalize`, and otherwise null.
static RUNNING: AtomicPtr<Pe> = AtomicPtr::new(ptr::null_mut());
/// Set when `shmem_init` is first called, and kept for good.
static JOB: OnceLock<Job> = OnceLock::new();
static IS_CHILD_OF_A_PE: AtomicBool = AtomicBool::new(false);
/// Locked for all of `shmem_init`, and of `shmem_finalize`.
static WATCHER: Mutex<Option<Watcher>> = Mutex::new(None);

#[inline(always)]
pub(crate) fn current<'a>() -> Option<&'a Pe> {
    // SAFETY: only `shmem_finalize` frees it, which the specification makes the last call of any
    // thread, and which first takes it from the watcher.
    unsafe { RUNNING.load(Acquire).as_ref() }
}

#[inline(always)]
pub(crate) fn running<'a>() -> Result<&'a Pe> {
    current().ok_or_else(not_running)
}

pub(crate) fn job() -> Result<&'static Job> {
    JOB.get().ok_or_else(not_running)
}

#[cold]
fn not_running() -> Error {
    invalid(match JOB.get() {
        None => "the library has not started; call shmem_init first",
        Some(_) if IS_CHILD_OF_A_PE.load(Relaxed) => "the forked child of a PE is not itself a PE",
        Some(_) => "this call comes after shmem_finalize",
    })
}

unsafe extern "C" {
    /// Like `atexit`, and tells the handler the status.
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// Being registered first, these handlers run after the program's on the way into `exit` and
/// `fork`, and ahead of them in a child.
///
/// # Safety
///
/// The process has no other thread that writes to the executable's variables.
pub(crate) unsafe fn load() {
    // SAFETY: the handlers have the right types, and the library is never unloaded.
    unsafe {
        on_exit(at_exit, ptr::null_mut());
        libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child));
    }
    // SAFETY: passed on to the caller. If this fails, `init` tries again and reports why.
    drop(unsafe { globals::share() });
}

/// After a failure, waiting for the other PEs would only hide it.
extern "C" fn at_exit(status: c_int, _: *mut c_void) {
    if status == 0 && running().is_ok() {
        finalize().unwrap_or_else(|error| ending::fail(error.context("finalising at exit")));
    }
}

extern "C" fn before_fork() {
    Fork::prepare();
}

extern "C" fn in_parent() {
    drop(Fork::take());
}

extern "C" fn in_child() {
    IS_CHILD_OF_A_PE.store(JOB.get().is_some(), Relaxed);
    RUNNING.store(ptr::null_mut(), Relaxed);
    // SAFETY: this is the child's first handler.
    if let Some(Err(error)) = Fork::take().map(|fork| unsafe { fork.part() }) {
        ending::fail(error.context("fork"));
    }
}

/// Starts the library, unless it is running.
pub(crate) fn init() -> Result<()> {
    let mut watcher = WATCHER.lock();
    if JOB.get().is_some() {
        return running().map(drop);
    }
    let job = Job::from_env()?;
    let job = JOB.get_or_init(|| job);
    let settings = Settings::from_env()?;
    if job.rank().0 == 0 {
        let _ = std::io::stdout().write_all(settings.greeting().as_bytes());
    }
    RUNNING.store(Box::into_raw(Box::new(start(job, &settings)?)), Release);
    *watcher = Some(Watcher::start()?);
    Ok(())
}

fn start(job: &Job, settings: &Settings) -> Result<Pe> {
    let mut builder = Heap::builder().job(job.clone()).host_bytes(settings.symmetric_size);
    let own = |file: BorrowedFd<'_>| {
        file.try_clone_to_owned().map_err(|cause| Error::io("cannot share memory", cause))
    };
    let mut globals = Vec::new();
    // SAFETY: `load` has moved them already, except in a forked child that now becomes a PE. The
    // manual tells such a one to do so before it starts threads.
    for segment in unsafe { globals::share() }?.iter() {
        globals.push(segment.addresses());
        builder = builder.adopt(own(segment.memfd())?);
    }
    let mut heap = builder.adopt(own(ending::create_board()?)?).build()?;
    heap.set_timeout(settings.timeout.unwrap_or(Duration::MAX));
    let shortcuts = Shortcuts::new(&heap, &globals)?;
    Ok(Pe {
        // SAFETY: they point into the heap's mappings, which do not move with it, and outlive them.
        shortcuts: unsafe { std::mem::transmute::<Shortcuts<'_>, Shortcuts<'static>>(shortcuts) },
        teams: Teams::new(&heap)?,
        heap,
        globals: globals.into(),
        blocks: Mutex::default(),
        active_sets: Default::default(),
        debug: settings.debug,
    })
}

/// Finalises the library, unless that is done, or the job is ending anyway.
pub(crate) fn finalize() -> Result<()> {
    job()?;
    if IS_CHILD_OF_A_PE.load(Relaxed) || ending::is_exiting() {
        return Ok(());
    }
    let mut slot = WATCHER.lock();
    let Some(watcher) = slot.take() else { return Ok(()) };
    watcher.stop_checking_ranks();
    // SAFETY: there is a watcher only while this holds the box, which nobody uses any more.
    let pe = unsafe { Box::from_raw(RUNNING.swap(ptr::null_mut(), AcqRel)) };
    drop(pe.shortcuts);
    // The teams go last: a PE that is still in one of their calls must not find it closed.
    pe.heap.finalize().map(|()| watcher.stop())
}
