//! Passes the machine's news to the handles and the queue that wait for it.

use std::hash::Hash;
use std::sync::{Arc, Weak};
use std::task::Waker;

use crossbeam::channel::{Receiver, Sender};
use rustc_hash::FxHashMap;

use super::Progress;
use crate::machine::{CallId, LeaseId};
use crate::{ClusterId, Event, LeaseReport, Report, RequestId, Result};

/// The waits for one kind of thing.
pub(crate) struct Waits<K, T>(FxHashMap<K, Arc<Progress<T>>>);

impl<K, T> Default for Waits<K, T> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<K: Eq + Hash, T: Clone> Waits<K, T> {
    pub(crate) fn add(&mut self, key: K) -> Arc<Progress<T>> {
        self.0.entry(key).or_default().clone()
    }

    pub(crate) fn get(&self, key: &K) -> Option<&Arc<Progress<T>>> {
        self.0.get(key)
    }

    fn end(&mut self, key: &K, ending: &T) -> Option<Waker> {
        self.0.remove(key)?.end(ending.clone())
    }
}

#[derive(Default)]
pub(crate) struct Waiters {
    pub(crate) calls: Waits<CallId, Result<ClusterId>>,
    pub(crate) requests: Waits<RequestId, Report>,
    pub(crate) leases: Waits<LeaseId, LeaseReport>,
    /// Events are kept only while someone could read them.
    events: Option<(Sender<Event>, Weak<Receiver<Event>>)>,
    woken: Vec<Waker>,
}

impl Waiters {
    pub(crate) fn events(&mut self) -> Arc<Receiver<Event>> {
        self.events.as_ref().and_then(|(_, receiver)| receiver.upgrade()).unwrap_or_else(|| {
            let (sender, receiver) = crossbeam::channel::unbounded();
            let receiver = Arc::new(receiver);
            self.events = Some((sender, Arc::downgrade(&receiver)));
            receiver
        })
    }

    /// Lets readers see that no more events will come.
    pub(crate) fn end_events(&mut self) {
        self.events = None;
    }

    pub(super) fn unread_events(&self) -> usize {
        self.events.as_ref().map_or(0, |(sender, _)| sender.len())
    }

    pub(super) fn reply(&mut self, call: CallId, result: Result<ClusterId>) {
        self.calls.end(&call, &result);
    }

    /// An event is queued before its handle hears, so a user who has waited finds it there.
    pub(super) fn emit(&mut self, event: Event) {
        self.queue(|| event.clone());
        match event {
            Event::Layers { request, layers } => {
                if let Some(progress) = self.requests.get(&request) {
                    progress.arrive(layers);
                }
            }
            Event::Finished(report) => {
                self.woken.extend(self.requests.end(&report.request.id, &report))
            }
            _ => {}
        }
    }

    pub(super) fn layer_filled(&mut self, lease: LeaseId, layer: u32) {
        if let Some(progress) = self.leases.get(&lease) {
            progress.arrive(layer..layer + 1);
        }
    }

    pub(super) fn lease_ended(&mut self, lease: LeaseId, report: LeaseReport) {
        self.queue(|| Event::LeaseEnded(report.clone()));
        self.woken.extend(self.leases.end(&lease, &report));
    }

    pub(super) fn take_woken(&mut self) -> Vec<Waker> {
        std::mem::take(&mut self.woken)
    }

    fn queue(&mut self, event: impl FnOnce() -> Event) {
        self.events.take_if(|(sender, _)| sender.send(event()).is_err());
    }
}
