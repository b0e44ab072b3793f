//! Every deadline and heartbeat of an engine, in one table behind one timer descriptor.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use mio::Interest;
use parking_lot::Mutex;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};
use xlane_core::{Deadline, Error, Result};

use super::{Step, Task, Worker};

type Entry = (Instant, u64);

pub(crate) struct Timers {
    descriptor: OwnedFd,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    waiting: BTreeMap<Entry, Box<dyn FnOnce() + Send>>,
    added: u64,
    /// When the descriptor signals. Cancelling leaves this alone, so a run of transfers with
    /// equal timeouts makes no system call.
    armed: Option<Instant>,
}

impl Timers {
    pub(super) fn start(worker: &Worker) -> Result<Arc<Self>> {
        let descriptor = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)
            .map_err(|cause| Error::io("cannot create a timer", cause))?;
        let timers = Arc::new(Self { descriptor, table: Mutex::default() });
        let handle = worker.reserve();
        handle.listen(timers.descriptor.as_fd(), Interest::READABLE)?;
        handle.spawn(timers.clone());
        Ok(timers)
    }

    /// Runs `action` on the control thread at `deadline`, unless the result is dropped first.
    pub(crate) fn at(
        self: &Arc<Self>,
        deadline: Deadline,
        action: impl FnOnce() + Send + 'static,
    ) -> Timer {
        let mut table = self.table.lock();
        table.added += 1;
        let entry = (deadline.instant(), table.added);
        table.waiting.insert(entry, Box::new(action));
        if table.armed.is_none_or(|armed| entry.0 < armed) {
            self.arm(&mut table, entry.0);
        }
        Timer { timers: self.clone(), entry }
    }

    pub(super) fn clear(&self) {
        let _dropped_after_unlocking = std::mem::take(&mut self.table.lock().waiting);
    }

    fn arm(&self, table: &mut Table, at: Instant) {
        // A delay of zero would disarm the timer.
        let delay = Deadline::from(at).remaining().max(Duration::from_nanos(1));
        let it_value =
            Timespec { tv_sec: delay.as_secs() as _, tv_nsec: delay.subsec_nanos() as _ };
        let setting = Itimerspec { it_interval: Timespec::default(), it_value };
        timerfd_settime(&self.descriptor, TimerfdTimerFlags::empty(), &setting)
            .expect("a valid timer takes a valid delay");
        table.armed = Some(at);
    }

    fn take_due(&self) -> Option<Box<dyn FnOnce() + Send>> {
        let mut table = self.table.lock();
        match table.waiting.first_key_value() {
            Some((&(at, _), _)) if at <= Instant::now() => {
                return Some(table.waiting.pop_first()?.1);
            }
            Some((&(at, _), _)) => self.arm(&mut table, at),
            None => table.armed = None,
        }
        None
    }
}

impl Task for Arc<Timers> {
    fn signalled(&mut self) {
        while let Some(action) = self.take_due() {
            action();
        }
    }

    fn step(&mut self) -> Step {
        Step::Idle
    }
}

/// Cancels its action when dropped.
#[must_use]
pub(crate) struct Timer {
    timers: Arc<Timers>,
    entry: Entry,
}

impl Drop for Timer {
    fn drop(&mut self) {
        let _dropped_after_unlocking = self.timers.table.lock().waiting.remove(&self.entry);
    }
}
