//! A UCX worker. Nothing moves through one unless a thread drives it.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{ptr, slice};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use xlane_core::Result;

use super::context::Context;
use super::sys::*;
use crate::fabric::Bell;
use crate::runtime::{Pacer, SPIN};

/// How often a worker is polled that will not sleep, though it has done nothing for this long. One
/// that has filled a frozen peer's shared queue is never told of room in it.
const STALLED: Duration = Duration::from_millis(1);
/// UCX 1.13 can let a worker sleep that still has something to send, and never wake it. So a nap
/// lasts only as long as the worker has been idle, and no longer than this.
const LONGEST_NAP: Duration = Duration::from_millis(250);

pub(super) struct Worker {
    context: Arc<Context>,
    pub(super) raw: *mut ucp_worker,
    events: i32,
    last_worked: Instant,
}

// SAFETY: it is made for one thread at a time, and is not `Sync`.
unsafe impl Send for Worker {}

impl Worker {
    pub(super) fn new(context: &Arc<Context>) -> Result<Self> {
        let params = ucp_worker_params_t {
            field_mask: UCP_WORKER_PARAM_FIELD_THREAD_MODE,
            thread_mode: UCS_THREAD_MODE_SERIALIZED,
            ..Default::default()
        };
        let (api, mut raw) = (context.api, ptr::null_mut());
        // SAFETY: the field that the mask names is set.
        let made = unsafe { (api.ucp_worker_create)(context.raw, &params, &mut raw) };
        api.check("make a worker", made)?;
        let mut it =
            Self { context: context.clone(), raw, events: -1, last_worked: Instant::now() };
        // SAFETY: the worker is live, and its context has the wake-up feature.
        api.check("wait for events", unsafe { (api.ucp_worker_get_efd)(raw, &mut it.events) })?;
        Ok(it)
    }

    pub(super) fn api(&self) -> &'static Api {
        self.context.api
    }

    pub(super) fn address(&self) -> Result<Vec<u8>> {
        let (api, mut address, mut len) = (self.api(), ptr::null_mut(), 0);
        // SAFETY: the worker is live, and the `len` bytes are copied before their release.
        unsafe {
            let found = (api.ucp_worker_get_address)(self.raw, &mut address, &mut len);
            api.check("give its address", found)?;
            let bytes = slice::from_raw_parts(address.cast::<u8>(), len).to_vec();
            (api.ucp_worker_release_address)(self.raw, address);
            Ok(bytes)
        }
    }

    /// Works until `stop` rings, and calls `tidy` between steps.
    pub(super) fn serve(&mut self, stop: &Bell, tidy: impl Fn()) -> Result<()> {
        let is_done = || {
            tidy();
            stop.has_rung()
        };
        self.drive(None, Some(stop.as_fd()), is_done).map(drop)
    }

    /// Works until `is_done`, or for about `patience`. Says whether it is done.
    pub(super) fn wait(
        &mut self,
        patience: Duration,
        is_done: impl FnMut() -> bool,
    ) -> Result<bool> {
        self.last_worked = Instant::now();
        self.drive(Some(self.last_worked + patience), None, is_done)
    }

    fn drive(
        &mut self,
        until: Option<Instant>,
        bell: Option<BorrowedFd<'_>>,
        mut is_done: impl FnMut() -> bool,
    ) -> Result<bool> {
        let mut pacer = Pacer::new(self.last_worked);
        while !is_done() {
            // SAFETY: the worker is live, and this thread has it to itself.
            let worked = unsafe { (self.api().ucp_worker_progress)(self.raw) } > 0;
            let now = Instant::now();
            if until.is_some_and(|until| now >= until) {
                return Ok(is_done());
            } else if worked {
                self.last_worked = now;
            } else if (now > self.last_worked + SPIN || !pacer.idle(now)) && !is_done() {
                let nap = (now - self.last_worked).clamp(STALLED, LONGEST_NAP);
                self.sleep(now, until.map_or(nap, |until| nap.min(until - now)), bell)?;
            }
        }
        Ok(true)
    }

    fn sleep(&self, now: Instant, most: Duration, bell: Option<BorrowedFd>) -> Result<()> {
        // SAFETY: as in `drive`.
        match unsafe { (self.api().ucp_worker_arm)(self.raw) } {
            UCS_ERR_BUSY if now > self.last_worked + STALLED => std::thread::sleep(STALLED / 10),
            UCS_ERR_BUSY => std::thread::yield_now(),
            armed => {
                self.api().check("wait for events", armed)?;
                // SAFETY: the descriptor is open for as long as the worker lives.
                let events = unsafe { BorrowedFd::borrow_raw(self.events) };
                let both = [events, bell.unwrap_or(events)];
                let mut both = both.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN));
                // The only failure is an interruption.
                let _ = poll(&mut both, Timespec::try_from(most).ok().as_ref());
            }
        }
        Ok(())
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // SAFETY: nothing else has the worker. Its endpoints go with it.
        unsafe { (self.api().ucp_worker_destroy)(self.raw) };
    }
}
