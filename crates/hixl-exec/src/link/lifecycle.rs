//! How a link starts, notices that its peer has gone, and ends.
//!
//! It ends in two steps. It goes *down*: every request is stopped and no new one starts. Then it
//! is *released*: its tasks finish, and with them go its descriptors and mappings. A link that
//! hangs up waits between the two for its last frames to reach the peer.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Once, OnceLock, Weak};
use std::time::Duration;

use mio::Interest;
use parking_lot::Mutex;
use xlane_core::settings::SHORTEST_PEER_TIMEOUT;
use xlane_core::{Deadline, Error, ErrorKind, Result};

use super::dispatch::peer_hung_up;
use super::lane::Lane;
use super::pipe::{Pipe, peer_gone};
use super::{Link, Neighbour};
use crate::Transport;
use crate::engine::{Core, engine_closed};
use crate::memory::{Key, Word};
use crate::outcome::Outcome;
use crate::pending::{Pending, TimeLimit};
use crate::runtime::{Step, Task, TaskHandle, Timer};
use crate::wakers;
use crate::wire::{Card, Frame, LinkId, far_end};

/// How many heartbeats are sent in the time that the peer allows for silence.
const BEATS_PER_TIMEOUT: u32 = 4;
/// How long the control pipe gets to deliver the peer's last words once a lane has broken.
const LAST_WORDS: Duration = Duration::from_millis(200);
/// How long a link that nobody waits for gets to say goodbye.
pub(crate) const LINGER: Duration = Duration::from_secs(1);

/// A link that has been set up, and is ready to start.
pub(super) struct Wiring {
    pub(super) id: LinkId,
    pub(super) dialled: bool,
    pub(super) peer: Card,
    pub(super) word: Word,
    pub(super) peer_key: Key,
    pub(super) control: Pipe,
    /// Each is an urgent pipe and a bulk one.
    pub(super) lanes: Vec<[Pipe; 2]>,
    pub(super) neighbour: Option<Neighbour>,
}

pub(super) struct Lifecycle {
    word: Word,
    down: OnceLock<Error>,
    quiesced: Once,
    released: AtomicBool,
    /// Set by any byte from the peer, and cleared by each heartbeat.
    heard: AtomicBool,
    /// Whether the peer is known to have started its end.
    established: AtomicBool,
    /// Those who wait for the release, until it has happened.
    mourners: Mutex<Option<Vec<Arc<Outcome<()>>>>>,
    heartbeat: Mutex<Option<Timer>>,
    doom: Mutex<Option<Timer>>,
    keeper: OnceLock<Weak<Keeper>>,
}

impl Lifecycle {
    pub(super) fn hear(&self) {
        self.heard.store(true, Ordering::Relaxed);
        self.established.store(true, Ordering::Relaxed);
    }
}

impl Wiring {
    pub(super) fn start(self, core: &Arc<Core>) -> Result<Arc<Link>> {
        let (control, neighbour) = (Arc::new(self.control), self.neighbour.map(Arc::new));
        let life = Lifecycle {
            word: self.word,
            down: OnceLock::new(),
            quiesced: Once::new(),
            released: AtomicBool::new(false),
            heard: AtomicBool::new(true),
            established: AtomicBool::new(false),
            mourners: Mutex::new(Some(Vec::new())),
            heartbeat: Mutex::default(),
            doom: Mutex::default(),
            keeper: OnceLock::new(),
        };
        let link = Arc::new(Link {
            core: core.clone(),
            id: if self.dialled { self.id } else { far_end(self.id) },
            peer: self.peer,
            transport: match core.card.transport {
                Transport::Auto if neighbour.is_none() => Transport::Tcp,
                Transport::Auto => Transport::Shm,
                only => only,
            },
            peer_key: self.peer_key,
            is_encrypted: control.is_encrypted(),
            counters: Default::default(),
            lender: Default::default(),
            gets: Default::default(),
            control: Arc::downgrade(&control),
            neighbour: neighbour.as_ref().map(Arc::downgrade).unwrap_or_default(),
            control_task: core.runtime.control.reserve(),
            lane_tasks: core.runtime.reserve_lanes(self.lanes.len()),
            outbox: Default::default(),
            inbox: Default::default(),
            muting: Default::default(),
            reins: Default::default(),
            admission: Default::default(),
            windows: Default::default(),
            loans: Default::default(),
            imports: Default::default(),
            next_request: AtomicU64::new(u64::from(!self.dialled)),
            requests: Default::default(),
            urgent_feeds: Default::default(),
            bulk_feeds: Default::default(),
            doubts_told: AtomicU64::new(0),
            life,
        });

        if let Some(process) = neighbour.as_ref().and_then(|it| it.process()) {
            link.control_task.listen(process, Interest::READABLE)?;
        }
        control.signal_to(&link.control_task)?;
        for (pipes, task) in self.lanes.iter().zip(&link.lane_tasks) {
            pipes.iter().try_for_each(|pipe| pipe.signal_to(task))?;
        }
        core.adopt(&link)?;

        link.beat(Duration::ZERO);
        let has_lone_lane = self.lanes.len() == 1 && link.transport == Transport::Tcp;
        for (index, pipes) in self.lanes.into_iter().enumerate() {
            let (lane, task) = (Lane::new(link.clone(), index, pipes), &link.lane_tasks[index]);
            if has_lone_lane { task.spawn(link.reins.share(lane)) } else { task.spawn(lane) }
        }
        let ending = Ending(link.clone());
        link.control_task.spawn(Control { pipe: control, neighbour, ending });
        tracing::debug!(peer = %link.peer.address, transport = %link.transport, "link is up");
        Ok(link)
    }
}

/// The task that drives the control pipe when no caller does.
struct Control {
    pipe: Arc<Pipe>,
    neighbour: Option<Arc<Neighbour>>,
    /// Last, so that it is dropped after the descriptors.
    ending: Ending,
}

impl Task for Control {
    fn step(&mut self) -> Step {
        let link = &self.ending.0;
        match !link.muting.defer() && link.progress(&self.pipe) {
            _ if link.is_released() => Step::Finished,
            true => Step::Worked,
            false => Step::Idle,
        }
    }

    fn signalled(&mut self) {
        self.pipe.signalled();
        if self.neighbour.as_ref().is_some_and(|it| it.has_exited()) {
            self.ending.0.abandon_soon(peer_gone());
        }
    }

    fn attend(&mut self, polled: bool) {
        self.pipe.attend(polled);
    }
}

/// Tidies up after the control task, however that ends.
struct Ending(Arc<Link>);

impl Drop for Ending {
    fn drop(&mut self) {
        let link = &self.0;
        link.abandon(engine_closed());
        link.core.forget(link);
        let _timers = (link.life.heartbeat.lock().take(), link.life.doom.lock().take());
        *link.outbox.lock() = Default::default();
        *link.inbox.lock() = Default::default();
        let mourners = link.life.mourners.lock().take();
        mourners.into_iter().flatten().for_each(|outcome| outcome.finish(Ok(())));
    }
}

/// Shared by the handles on a link that this engine dialled. When the last goes, it hangs up.
pub(crate) struct Keeper(Arc<Link>);

impl Drop for Keeper {
    fn drop(&mut self) {
        // This may be the control thread, which must not wait for a device.
        if self.0.check().is_ok() {
            self.0.say_goodbye(hung_up(), TimeLimit::start(LINGER)).detach();
        }
    }
}

pub(crate) fn hung_up() -> Error {
    Error::new(ErrorKind::Disconnected, "this end has disconnected")
}

impl Link {
    /// Why the link is down, if it is.
    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        self.life.down.get().cloned().map_or(Ok(()), Err)
    }

    pub(super) fn is_released(&self) -> bool {
        self.life.released.load(Ordering::Relaxed)
    }

    /// Whether the link is up at both ends. Before that, the peer could not fence a write on it.
    pub(crate) fn is_established(&self) -> bool {
        self.life.established.load(Ordering::Relaxed) && self.check().is_ok()
    }

    pub(super) fn keep(self: &Arc<Self>) -> Arc<Keeper> {
        let keeper = Arc::new(Keeper(self.clone()));
        self.life.keeper.get_or_init(|| Arc::downgrade(&keeper));
        keeper
    }

    pub(crate) fn keeper(&self) -> Option<Arc<Keeper>> {
        self.life.keeper.get()?.upgrade()
    }

    /// Says goodbye once every request has let go of its memory, even if the link was already lost.
    pub(crate) fn hang_up(self: &Arc<Self>, why: Error, limit: TimeLimit) -> Pending<()> {
        let why = self.mark_down(why);
        self.requests().iter().for_each(|request| request.stop(why.clone()));
        self.say_goodbye(why.clone(), limit)
    }

    /// Takes the link down now, and releases it once the peer has had the frames already sent.
    fn say_goodbye(self: &Arc<Self>, why: Error, limit: TimeLimit) -> Pending<()> {
        self.take_down(why);
        self.send(&Frame::Goodbye);
        let link = self.clone();
        let outcome = Outcome::observed(move |result| {
            link.release();
            let peer = &link.peer.address;
            result.map_err(|why| why.context(format_args!("closed the link unheard by {peer}")))
        });
        self.mourn(outcome, limit).timed_by(&self.core.runtime.timers)
    }

    /// Finishes `outcome` once the link has been released.
    pub(crate) fn mourn(&self, outcome: Arc<Outcome<()>>, limit: TimeLimit) -> Pending<()> {
        let mut mourners = self.life.mourners.lock();
        let Some(mourners) = &mut *mourners else { return Pending::settled(Ok(())) };
        mourners.retain(|mourner| !mourner.is_finished());
        mourners.push(outcome.clone());
        Pending::new(outcome, limit, None)
    }

    /// Takes the link down and releases it.
    pub(crate) fn abandon(&self, why: Error) {
        self.take_down(why);
        self.release();
    }

    /// Abandons the link in a moment. A peer's last answers may still be in the control pipe.
    pub(super) fn abandon_soon(self: &Arc<Self>, why: Error) {
        let (link, timers) = (Arc::downgrade(self), &self.core.runtime.timers);
        let abandon = move || link.upgrade().iter().for_each(|link| link.abandon(why.clone()));
        self.life
            .doom
            .lock()
            .get_or_insert_with(|| timers.at(Deadline::after(LAST_WORDS), abandon));
    }

    /// Lets no new request start. Gives the first reason that the link had to go down.
    fn mark_down(&self, why: Error) -> &Error {
        let why = self.life.down.get_or_init(|| {
            let was_lost = ![hung_up(), peer_hung_up(), engine_closed()].contains(&why);
            self.core.meters.links_lost.fetch_add(was_lost.into(), Ordering::Relaxed);
            Error::new(ErrorKind::Disconnected, why)
        });
        self.life.word.revoke();
        self.wake_senders();
        why
    }

    /// Returns, to every caller, only once every request on the link has been told to stop. One
    /// that a device is still working on stays listed until it has ended.
    fn take_down(&self, why: Error) {
        let quiesce = || {
            let why = self.mark_down(why);
            tracing::debug!(peer = %self.peer.address, "link is down: {why}");
            self.end_admission();
            self.stop_getting();
            self.stop_lending();
            self.requests().iter().for_each(|request| request.stop_soon(why.clone()));
            for feeds in [&self.urgent_feeds, &self.bulk_feeds] {
                let _dropped_after_unlocking = std::mem::take(&mut *feeds.lock());
            }
            self.end_imports();
            self.end_loans();
        };
        wakers::holding_back(|| self.life.quiesced.call_once(quiesce));
    }

    fn release(&self) {
        if !self.life.released.swap(true, Ordering::Relaxed) {
            self.lane_tasks.iter().chain([&self.control_task]).for_each(TaskHandle::kick);
        }
    }

    /// Silence is counted in beats and not by the clock, so that a process which was itself paused
    /// does not blame its peers.
    fn beat(self: &Arc<Self>, silence: Duration) {
        let timeout = self.core.card.peer_timeout;
        let heard = self.life.heard.swap(false, Ordering::Relaxed);
        let silence = if heard { Duration::ZERO } else { silence };
        if silence >= timeout {
            let message = format!("the peer has been silent for {timeout:?}");
            return self.abandon(Error::new(ErrorKind::Disconnected, message));
        }
        self.send(&Frame::Heartbeat);
        self.trim_buffers();

        let pause =
            self.peer.peer_timeout.clamp(SHORTEST_PEER_TIMEOUT, timeout) / BEATS_PER_TIMEOUT;
        let link = Arc::downgrade(self);
        let again = move || link.upgrade().iter().for_each(|link| link.beat(silence + pause));
        let _fired = self
            .life
            .heartbeat
            .lock()
            .replace(self.core.runtime.timers.at(Deadline::after(pause), again));
    }
}
