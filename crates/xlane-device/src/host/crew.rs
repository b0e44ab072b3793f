//! The threads that help a host stream with a kernel's blocks.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use xlane_core::{Error, Result};

use super::brake::Brake;
use super::launch::Grid;

/// A thread that finds less work than this has cost the stream more than it saved.
const WORTH_WAKING: Duration = Duration::from_micros(10);
/// How long such a thread cannot be woken, so that a run of tiny launches makes few system calls.
const NAP: Duration = Duration::from_micros(100);

/// Its threads start when a launch first needs them, and leave with the stream.
pub(super) struct Crew {
    shared: Arc<Shared>,
    size: usize,
}

struct Shared {
    brake: Arc<Brake>,
    state: Mutex<State>,
    called: Condvar,
    returned: Condvar,
}

#[derive(Default)]
struct State {
    /// A reference for each thread that may still join the launch.
    seats: Vec<Arc<Grid>>,
    working: usize,
    is_dismissed: bool,
}

impl Crew {
    pub(super) fn new(brake: Arc<Brake>) -> Self {
        let (state, called, returned) = Default::default();
        Self { shared: Arc::new(Shared { brake, state, called, returned }), size: 0 }
    }

    /// Runs `grid` on this thread and up to `helpers` others, which have let go of it on return.
    /// One that wakes after the last block was taken is not waited for.
    pub(super) fn run(&mut self, grid: &Arc<Grid>, helpers: usize) -> Result<()> {
        self.grow_to(helpers)?;
        let Shared { brake, state, called, returned } = &*self.shared;
        state.lock().seats.resize(helpers, grid.clone());
        for _ in 0..helpers {
            called.notify_one();
        }
        grid.run_blocks(brake);

        let mut state = state.lock();
        state.seats.clear();
        if state.working > 0 {
            brake.resting(|| returned.wait_while(&mut state, |state| state.working > 0));
        }
        Ok(())
    }

    fn grow_to(&mut self, size: usize) -> Result<()> {
        while self.size < size {
            let (shared, thread) = (self.shared.clone(), thread::Builder::new());
            let started = thread.name("xlane-block".into()).spawn(move || shared.serve());
            started.map_err(|cause| Error::io("cannot start a thread for a kernel", cause))?;
            self.size += 1;
        }
        Ok(())
    }
}

impl Shared {
    fn serve(&self) {
        let mut state = self.state.lock();
        while !state.is_dismissed {
            if state.seats.is_empty() {
                self.called.wait(&mut state);
            }
            let woken = Instant::now();
            if let Some(grid) = state.seats.pop() {
                state.working += 1;
                let brake = &*self.brake;
                MutexGuard::unlocked(&mut state, move || brake.moving(|| grid.run_blocks(brake)));
                state.working -= 1;
                self.returned.notify_one();
            }
            if woken.elapsed() < WORTH_WAKING {
                MutexGuard::unlocked(&mut state, || thread::sleep(NAP));
            }
        }
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.shared.state.lock().is_dismissed = true;
        self.shared.called.notify_all();
    }
}
