//! The destination's side of a link: what is to be got, and from which server.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use parking_lot::{Condvar, Mutex};
use xlane_core::{Priority, Result};

use super::getter::Getter;
use crate::link::Link;
use crate::outcome::Stop;
use crate::plan::Chunk;
use crate::runtime::{Backlog, Turns};
use crate::transfer::Job;
use crate::wire::{Epoch, Frame};

/// A round stops growing at this many pieces, or at the fabric's own count of bytes.
const ROUND_PIECES: usize = 1024;

/// A fetch whose source the peer has exposed.
pub(super) struct Fetch {
    pub(super) job: Arc<Job>,
    pub(super) address: u64,
    pub(super) key: Box<[u8]>,
    pub(super) got: AtomicU64,
}

impl AsRef<Job> for Fetch {
    fn as_ref(&self) -> &Job {
        &self.job
    }
}

/// The chunks that one client gets together.
pub(super) type Round = Vec<(Arc<Fetch>, Chunk)>;

pub(super) struct Server {
    epoch: Epoch,
    pub(super) address: Box<[u8]>,
}

#[derive(Default)]
pub(crate) struct Queue {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    urgent: Backlog<Fetch>,
    bulk: Backlog<Fetch>,
    turns: Turns,
    server: Option<Arc<Server>>,
    getters: usize,
    idle_getters: usize,
    is_closed: bool,
}

impl State {
    fn is_current(&self, server: &Server) -> bool {
        self.server.as_ref().is_some_and(|it| it.epoch == server.epoch)
    }

    fn has_work(&self) -> bool {
        !self.urgent.is_empty() || !self.bulk.is_empty()
    }

    /// A round has one priority, so that an urgent one waits for no bulk.
    fn claim(&mut self, round: &mut Round, most_bytes: u64) {
        let Self { urgent, bulk, turns, .. } = self;
        let first = turns.take(|| urgent.claim(|_| most_bytes), || bulk.claim(|_| most_bytes));
        let Some(first) = first else { return };
        let backlog = if first.0.job.priority == Priority::Bulk { bulk } else { urgent };
        let (mut next, mut room, mut pieces) = (Some(first), most_bytes, 0);
        while let Some((fetch, chunk)) = next {
            room -= chunk.len;
            pieces += fetch.job.plan.ranges_of(chunk).count();
            round.push((fetch, chunk));
            next = (room > 0 && pieces < ROUND_PIECES).then(|| backlog.claim(|_| room)).flatten();
        }
    }
}

impl Queue {
    /// Waits until there is a server and something to get from it. `None` once the link is down.
    pub(super) fn await_server(&self, round: &Round) -> Option<Arc<Server>> {
        let mut state = self.state.lock();
        while !state.is_closed && (state.server.is_none() || round.is_empty() && !state.has_work())
        {
            state.idle_getters += 1;
            self.changed.wait(&mut state);
            state.idle_getters -= 1;
        }
        state.server.clone()
    }

    /// Waits until `round` has chunks in it. `false` once `server` is no longer the one to use.
    pub(super) fn fill(&self, round: &mut Round, server: &Server, most_bytes: u64) -> bool {
        round.retain(|(fetch, _)| !fetch.job.has_ended());
        let mut state = self.state.lock();
        while state.is_current(server) {
            if round.is_empty() {
                state.claim(round, most_bytes);
            }
            if !round.is_empty() {
                if state.has_work() {
                    self.changed.notify_one();
                }
                return true;
            }
            state.idle_getters += 1;
            self.changed.wait(&mut state);
            state.idle_getters -= 1;
        }
        false
    }

    pub(super) fn is_current(&self, server: &Server) -> bool {
        self.state.lock().is_current(server)
    }
}

impl Link {
    /// The peer's server has changed.
    pub(crate) fn serving(&self, epoch: Epoch, address: Option<&[u8]>) {
        let mut state = self.gets.state.lock();
        let address = address.filter(|_| !state.is_closed);
        state.server = address.map(|it| Arc::new(Server { epoch, address: it.into() }));
        self.gets.changed.notify_all();
    }

    /// Queues the gets of `job`, whose source is at `address`.
    pub(crate) fn exposed(self: &Arc<Self>, job: Arc<Job>, address: u64, key: &[u8]) {
        let fetch = Fetch { job: job.clone(), address, key: key.into(), got: AtomicU64::new(0) };
        if let Err(why) = self.enqueue(fetch) {
            job.stop_soon(why);
        }
    }

    fn enqueue(self: &Arc<Self>, fetch: Fetch) -> Result<()> {
        let carrier = self.carrier().ok_or_else(|| crate::wire::violation("it has no fabric"))?;
        let mut state = self.gets.state.lock();
        self.check()?;
        // A link that only ever has one round to get keeps to one getter.
        let rounds = fetch.job.plan.bytes().div_ceil(carrier.fabric.round_bytes());
        let rounds = rounds.max(fetch.job.plan.ranges().len().div_ceil(ROUND_PIECES) as u64);
        let wanted = (state.getters - state.idle_getters).saturating_add(rounds as usize);
        while state.getters < wanted.min(carrier.fabric.clients(self.core.tcp_streams.into())) {
            let getter = Getter::new(self.clone(), carrier.clone());
            carrier.threads.spawn("xlane-getter", move || getter.run())?;
            state.getters += 1;
        }
        let is_bulk = fetch.job.priority == Priority::Bulk;
        if is_bulk { &mut state.bulk } else { &mut state.urgent }.push(Arc::new(fetch));
        self.gets.changed.notify_one();
        Ok(())
    }

    /// Asks for a new server, before any of the requests that used this one is reported as over.
    /// Says whether that was news.
    pub(super) fn lose(&self, server: &Server) -> bool {
        let mut state = self.gets.state.lock();
        let is_news = state.is_current(server);
        if is_news {
            self.send(&Frame::Lost { epoch: server.epoch });
            state.server = None;
            self.gets.changed.notify_all();
        }
        is_news
    }

    /// The link is down.
    pub(crate) fn stop_getting(&self) {
        let mut state = self.gets.state.lock();
        (state.is_closed, state.server) = (true, None);
        let _dropped_after_unlocking =
            (std::mem::take(&mut state.urgent), std::mem::take(&mut state.bulk));
        drop(state);
        self.gets.changed.notify_all();
    }
}
