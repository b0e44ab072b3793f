//! The source's side of a link: the memory that the peer may be getting, and the server for it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use rustc_hash::FxHashMap;
use xlane_core::{Error, ErrorKind, Result};

use super::enrolment::closed;
use super::{Bell, Registration};
use crate::link::Link;
use crate::transfer::Job;
use crate::wire::{Epoch, Frame, RequestId};

/// How long a server gets to stop. Tries are counted, not time, in case this process is paused.
const STOP_SECONDS: u32 = 10;

#[derive(Default)]
pub(crate) struct Lender {
    state: Mutex<State>,
    server_ended: Condvar,
}

#[derive(Default)]
struct State {
    /// Each lasts until the peer has said that it is not getting, however the request has ended.
    loans: FxHashMap<RequestId, Arc<dyn Registration>>,
    /// Stops the server of the `latest` epoch, unless that has been retired.
    bell: Option<Arc<Bell>>,
    latest: Epoch,
    /// The servers whose threads are still in the fabric.
    running: BTreeSet<Epoch>,
}

impl State {
    fn is_current(&self, epoch: Epoch) -> bool {
        self.bell.is_some() && self.latest == epoch
    }
}

impl Lender {
    /// Waits for the servers that have been told to stop.
    pub(super) fn await_retired(&self) -> Result<()> {
        let mut state = self.state.lock();
        let retired = ..=state.latest - u64::from(state.bell.is_some());
        let lingers = |state: &mut State| state.running.range(retired).next().is_some();
        let mut ends = |_| {
            let second = Duration::from_secs(1);
            !self.server_ended.wait_while_for(&mut state, lingers, second).timed_out()
        };
        (0..STOP_SECONDS).any(&mut ends).then_some(()).ok_or_else(|| {
            Error::new(ErrorKind::Stuck, "the fabric is still reading; do not free the memory")
        })
    }
}

impl Link {
    /// Lets the peer get the source of `job`. A job that has ended has told the peer so itself.
    pub(crate) fn expose(self: &Arc<Self>, job: &Job) {
        let Ok(held) = job.hold() else { return };
        let Some(enrolment) = &held.node().enrolment else { return };
        let Ok(registration) = enrolment.registration() else { return };
        enrolment.lend_on(self);
        let mut state = self.lender.state.lock();
        if self.check().is_ok() {
            let (id, address) = (job.id, held.node().place.address);
            self.send(&Frame::Expose { id, address, key: &registration.key() });
            state.loans.insert(id, registration);
            self.serve_loans(&mut state);
        }
    }

    /// The peer has the last byte of `job`, which is good if the source is still live now.
    pub(crate) fn vouch(&self, job: &Arc<Job>) {
        if job.hold().is_ok() {
            self.send(&Frame::Vouch { id: job.id, verdict: Ok(()) });
            job.moved(job.plan.bytes(), self.stream_path());
        }
    }

    /// The peer is no longer getting for request `id`.
    pub(crate) fn end_loan(&self, id: RequestId) {
        if self.carrier().is_some() {
            self.lender.state.lock().loans.remove(&id);
        }
    }

    /// The peer has closed a client in mid-get, and its server may have gets left to answer.
    pub(crate) fn replace_server(self: &Arc<Self>, epoch: Epoch) {
        let mut state = self.lender.state.lock();
        if state.is_current(epoch) {
            self.retire_server(&mut state);
            self.serve_loans(&mut state);
        }
    }

    /// Ends the loans of a region that has closed, and with them the server.
    pub(super) fn withdraw(self: &Arc<Self>, registration: &Arc<dyn Registration>) {
        let mut state = self.lender.state.lock();
        let void = state.loans.extract_if(|_, lent| Arc::ptr_eq(lent, registration));
        // The peer hears of these before it hears of the next server.
        if self.refuse_loans(void.map(|(id, _)| id), &closed().context("the source")) > 0 {
            self.retire_server(&mut state);
            self.serve_loans(&mut state);
        }
    }

    /// The link is down.
    pub(crate) fn stop_lending(&self) {
        let mut state = self.lender.state.lock();
        self.retire_server(&mut state);
        state.loans.clear();
    }

    fn refuse_loans(&self, ids: impl Iterator<Item = RequestId>, why: &Error) -> usize {
        ids.map(|id| self.send(&Frame::Vouch { id, verdict: Err(why.clone()) })).count()
    }

    fn retire_server(&self, state: &mut State) {
        if let Some(bell) = state.bell.take() {
            self.send(&Frame::Serving { epoch: state.latest, server: None });
            bell.ring();
        }
    }

    /// Starts a server if one is needed.
    fn serve_loans(self: &Arc<Self>, state: &mut State) {
        let is_needed = state.bell.is_none() && !state.loans.is_empty();
        let Some(carrier) = self.carrier().filter(|_| is_needed) else { return };
        let epoch = state.latest + 1;
        let started = Bell::new().map(Arc::new).and_then(|bell| {
            let (link, stop) = (self.clone(), bell.clone());
            carrier.threads.spawn("xlane-server", move || link.serve(epoch, &stop)).map(|()| bell)
        });
        match started {
            Ok(bell) => {
                (state.bell, state.latest) = (Some(bell), epoch);
                state.running.insert(epoch);
            }
            Err(why) => drop(self.refuse_loans(state.loans.drain().map(|(id, _)| id), &why)),
        }
    }

    fn serve(&self, epoch: Epoch, stop: &Bell) {
        let ready = |server: &[u8]| {
            let state = self.lender.state.lock();
            if state.is_current(epoch) {
                self.send(&Frame::Serving { epoch, server: Some(server) });
            }
        };
        let served = self.carrier().map_or(Ok(()), |it| it.fabric.serve(&ready, stop));
        let mut state = self.lender.state.lock();
        state.running.remove(&epoch);
        self.lender.server_ended.notify_all();
        if let (Err(why), true) = (served, state.is_current(epoch)) {
            self.retire_server(&mut state);
            self.refuse_loans(state.loans.drain().map(|(id, _)| id), &why.context("the source"));
        }
    }
}
