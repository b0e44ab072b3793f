//! A link: everything between two engines.
//!
//! Its control pipe carries [frames](Frame) both ways, and its lanes carry chunks. Either end may
//! make requests; which one dialled matters only while it is set up.

mod admission;
mod attending;
mod control;
mod dispatch;
mod doubts;
mod imports;
mod lane;
mod lifecycle;
mod loans;
mod neighbour;
mod pipe;
mod ring_pipe;
pub(crate) mod setup;
mod windows;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

pub use attending::Attending;
pub(crate) use doubts::Doubts;
pub(crate) use imports::Import;
pub(crate) use lifecycle::{Keeper, LINGER, hung_up};
pub(crate) use neighbour::{Neighbour, Pool};
use parking_lot::Mutex;
pub(crate) use pipe::peer_gone;
use rustc_hash::FxHashMap;
pub(crate) use windows::Permit;
use xlane_core::{Error, Priority, Result};

use self::admission::Admission;
use self::attending::Muting;
use self::control::{Inbox, Outbox};
use self::imports::Imports;
use self::lane::Reins;
use self::lifecycle::Lifecycle;
use self::loans::Loans;
use self::pipe::Pipe;
use self::windows::Windows;
use crate::calls::Question;
use crate::engine::Core;
use crate::fabric::{self, Carrier, Lender};
use crate::memory::Key;
use crate::outcome::{Outcome, Stop};
use crate::pending::{Pending, TimeLimit};
use crate::runtime::{Backlog, TaskHandle};
use crate::stats::{Counters, Event};
use crate::transfer::{Job, Notice, Push};
use crate::wire::{Card, Frame, LinkId, Offer, RequestId, violation};
use crate::{Path, Transport};

pub(crate) struct Link {
    pub(crate) core: Arc<Core>,
    pub(crate) id: LinkId,
    pub(crate) peer: Card,
    pub(crate) transport: Transport,
    pub(crate) is_encrypted: bool,
    /// The peer's word for this link. Nothing copied after it is revoked can be trusted.
    pub(crate) peer_key: Key,
    pub(crate) counters: Counters,
    /// Its two sides on the fabric, if the engine has one.
    pub(crate) lender: Lender,
    pub(crate) gets: fabric::Queue,

    // The link's tasks own these, so that a handle on a dead link pins no descriptor or mapping.
    control: Weak<Pipe>,
    neighbour: Weak<Neighbour>,
    control_task: TaskHandle,
    lane_tasks: Vec<TaskHandle>,

    outbox: Mutex<Outbox>,
    inbox: Mutex<Inbox>,
    muting: Muting,
    reins: Reins,
    admission: Mutex<Admission>,
    windows: Windows,
    loans: Loans,
    imports: Imports,
    next_request: AtomicU64,
    requests: Mutex<FxHashMap<RequestId, Request>>,
    urgent_feeds: Mutex<Backlog<Job>>,
    bulk_feeds: Mutex<Backlog<Job>>,
    /// The newest of the engine's [`Doubts`] that this link has passed on.
    doubts_told: AtomicU64,
    life: Lifecycle,
}

/// This end's part in a request that is under way, whichever end made it.
#[derive(Clone)]
pub(crate) enum Request {
    /// Bytes are coming here: our read, or the peer's write.
    Fetch(Arc<Job>),
    /// Bytes are leaving for the peer's read.
    Feed(Arc<Job>),
    /// Our write, which the peer will decide.
    Push(Arc<Push>),
    Notice(Arc<Notice>),
    Lookup(Arc<Outcome<Offer>>),
    Call(Arc<Question>),
}

impl Request {
    fn stop(&self, why: Error) {
        match self {
            Self::Fetch(job) | Self::Feed(job) => job.stop(why),
            Self::Push(push) => push.stop(why),
            Self::Notice(notice) => notice.stop(why),
            Self::Lookup(outcome) => outcome.stop(why),
            Self::Call(question) => question.stop(why),
        }
    }

    fn stop_soon(&self, why: Error) {
        match self {
            Self::Fetch(job) | Self::Feed(job) => job.clone().stop_soon(why),
            Self::Push(push) => push.clone().stop_soon(why),
            Self::Notice(_) | Self::Lookup(_) | Self::Call(_) => self.stop(why),
        }
    }
}

impl Link {
    pub(crate) fn next_request(&self) -> RequestId {
        self.next_request.fetch_add(2, Ordering::Relaxed)
    }

    /// Refuses, as the peer's, an id of the kind that this end gives out.
    fn peers_own(&self, id: RequestId) -> Result<RequestId> {
        let ours = id % 2 == self.next_request.load(Ordering::Relaxed) % 2;
        if ours { Err(violation(format_args!("request {id} is not its own"))) } else { Ok(id) }
    }

    /// Lists a request, so that frames reach it. If the link is down, it is stopped instead.
    pub(crate) fn enlist(&self, id: RequestId, request: Request) {
        let mut requests = self.requests.lock();
        match self.check() {
            Ok(()) => {
                let _replaced = requests.insert(id, request);
                drop(requests);
            }
            Err(why) => {
                drop(requests);
                request.stop(why);
            }
        }
    }

    pub(crate) fn delist(&self, id: RequestId) {
        let _dropped_after_unlocking = self.requests.lock().remove(&id);
    }

    fn request(&self, id: RequestId) -> Option<Request> {
        self.requests.lock().get(&id).cloned()
    }

    fn requests(&self) -> Vec<Request> {
        self.requests.lock().values().cloned().collect()
    }

    /// The engine's fabric. If it has one, the link has no lanes.
    pub(crate) fn carrier(&self) -> Option<&Arc<Carrier>> {
        self.core.registry.carrier.as_ref()
    }

    /// Has the lanes send the bytes of `job`, or the peer get them.
    pub(crate) fn feed(self: &Arc<Self>, job: Arc<Job>) {
        if self.carrier().is_some() {
            return self.expose(&job);
        }
        self.feeds(job.priority).lock().push(job);
        if !self.reins.call() {
            self.lane_tasks.iter().for_each(TaskHandle::kick);
        }
    }

    /// Notes that the peer is about to send on the lanes.
    pub(crate) fn expect_chunks(&self) {
        self.reins.call();
    }

    fn feeds(&self, priority: Priority) -> &Mutex<Backlog<Job>> {
        if priority == Priority::Bulk { &self.bulk_feeds } else { &self.urgent_feeds }
    }

    /// The shared-memory side of the link, if it has one and is not closed.
    pub(crate) fn neighbour(&self) -> Option<Arc<Neighbour>> {
        self.neighbour.upgrade()
    }

    /// The path of bytes that go through this link's pipes, or its fabric.
    pub(crate) fn stream_path(&self) -> Path {
        match self.carrier() {
            Some(carrier) => carrier.fabric.path(),
            None if self.transport == Transport::Tcp => Path::Tcp,
            None => Path::Ring,
        }
    }

    pub(crate) fn record(&self, event: Event) {
        self.counters.record(event);
        self.core.counters.record(event);
    }

    /// Asks the peer for an offer, with the frame that `ask` makes.
    pub(crate) fn look_up<'a>(
        self: &Arc<Self>,
        limit: TimeLimit,
        ask: impl FnOnce(RequestId) -> Frame<'a>,
    ) -> Result<Offer> {
        let (id, outcome) = (self.next_request(), Outcome::new());
        self.enlist(id, Request::Lookup(outcome.clone()));
        self.send(&ask(id));
        let offer = Pending::new(outcome, limit, Some(self.clone())).wait();
        self.delist(id);
        offer
    }
}
