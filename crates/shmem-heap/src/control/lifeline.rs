//! How ranks learn of a death: from the kernel, with no heartbeat and no rank in the middle.
//!
//! A parked thread of each rank holds a robust mutex, which the kernel marks when that thread ends.
//! Unlike a socket or a file lock, it is not kept alive by a forked child.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::{io, process};

use nix::sys::signal::SigSet;
use xlane_core::{Error, Rank, Result};

use super::Control;

const UNBORN: u32 = 0;
const ALIVE: u32 = 1;
const LEFT: u32 = 2;
const DIED: u32 = 3;

/// Why a rank is no longer in the job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    /// It dropped its instance.
    Left,
    /// Its process ended.
    Died,
}

#[repr(C)]
pub(crate) struct Lifeline {
    state: AtomicU32,
    /// Initialised and held before the state becomes `ALIVE`.
    mutex: UnsafeCell<MaybeUninit<libc::pthread_mutex_t>>,
}

// SAFETY: the cell is reached only through the C library's mutex calls, which are for sharing.
unsafe impl Sync for Lifeline {}

impl Lifeline {
    /// What became of the rank, if it is gone. This makes no system call.
    pub(crate) fn fate(&self) -> Option<Fate> {
        if self.state.load(Acquire) == ALIVE {
            // SAFETY: the state says that the mutex is initialised. If we get it, we give it back
            // at once, on this thread.
            unsafe {
                let outcome = libc::pthread_mutex_trylock(self.mutex());
                if outcome == libc::EOWNERDEAD {
                    self.advance(ALIVE, DIED);
                    libc::pthread_mutex_consistent(self.mutex());
                }
                if matches!(outcome, 0 | libc::EOWNERDEAD) {
                    libc::pthread_mutex_unlock(self.mutex());
                }
            }
        }
        match self.state.load(Acquire) {
            UNBORN | ALIVE => None,
            LEFT => Some(Fate::Left),
            _ => Some(Fate::Died),
        }
    }

    /// Is alive while `live` runs. Only the lifeline's own rank calls this, and once.
    fn hold(&self, live: impl FnOnce()) -> io::Result<()> {
        let check = |code| if code == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(code)) };
        let mut attributes = MaybeUninit::uninit();
        let attributes = attributes.as_mut_ptr();
        // SAFETY: the attributes are initialised first, and nobody touches the mutex of a rank
        // that is unborn.
        unsafe {
            check(libc::pthread_mutexattr_init(attributes))?;
            check(libc::pthread_mutexattr_setpshared(attributes, libc::PTHREAD_PROCESS_SHARED))?;
            check(libc::pthread_mutexattr_setrobust(attributes, libc::PTHREAD_MUTEX_ROBUST))?;
            check(libc::pthread_mutex_init(self.mutex(), attributes))?;
            libc::pthread_mutexattr_destroy(attributes);
            check(libc::pthread_mutex_lock(self.mutex()))?;
        }
        self.advance(UNBORN, ALIVE);
        live();
        self.advance(ALIVE, LEFT);
        // SAFETY: this thread locked it above.
        check(unsafe { libc::pthread_mutex_unlock(self.mutex()) })
    }

    fn advance(&self, from: u32, to: u32) {
        let _ = self.state.compare_exchange(from, to, AcqRel, Acquire);
    }

    fn mutex(&self) -> *mut libc::pthread_mutex_t {
        self.mutex.get().cast()
    }
}

/// The thread that holds this rank's lifeline. Dropping this leaves the job.
#[derive(Debug)]
pub(crate) struct Keeper {
    process: u32,
    running: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl Keeper {
    pub(crate) fn start(control: Arc<Control>, rank: Rank) -> Result<Self> {
        let (report, reported) = mpsc::channel();
        let (leave, asked_to_leave) = mpsc::channel();
        let keep = move || {
            // Every signal is left to the program's own threads, which may be waiting for it.
            let _ = SigSet::all().thread_block();
            let held = control.desk(rank).lifeline.0.hold(|| {
                let _ = report.send(Ok(()));
                let _ = asked_to_leave.recv();
            });
            let _ = report.send(held);
        };
        let thread = thread::Builder::new().name("xlane-lifeline".into()).spawn(keep);
        let held = thread.and_then(|it| reported.recv().map_err(io::Error::other)?.map(|()| it));
        let thread = held.map_err(|cause| Error::io("cannot hold a robust mutex", cause))?;
        Ok(Self { process: process::id(), running: Some((leave, thread)) })
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        match self.running.take() {
            Some((leave, thread)) if self.process == process::id() => {
                drop(leave);
                let _ = thread.join();
            }
            // A forked child has no such thread, and must not speak for its parent.
            inherited => std::mem::forget(inherited),
        }
    }
}
