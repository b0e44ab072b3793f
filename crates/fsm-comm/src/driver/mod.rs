//! Runs the [`Machine`] on an engine and a clock. It decides nothing.
//!
//! One lock guards both. A user's thread takes it to make a call, and starts the actions that
//! follow; the cluster's own thread takes it for all that comes from the engine or the clock.
//! Nothing waits for a peer while holding it.

mod bell;
mod connections;
mod progress;
mod reads;
mod waiters;

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use hixl_exec::{Access, Channel, Engine, Grant, Region};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use xlane_core::meter::Sheet;

use self::bell::{Bell, Token};
use self::connections::Connections;
pub(crate) use self::progress::Progress;
use self::reads::Reads;
pub(crate) use self::waiters::Waiters;
use crate::machine::{self, Action, LinkId};
use crate::wire::{Card, Ticket};
use crate::{RequestId, Result};

/// The first of the channels that the engine keeps for xlane's own crates.
const CHANNEL_TAG: u8 = 128;

/// How many messages are taken before users' calls get a turn at the lock.
const MESSAGES_PER_TURN: usize = 64;

pub(crate) type Memory = Arc<Region>;
pub(crate) type Machine = machine::Machine<Memory>;

pub(crate) struct Driver {
    state: Mutex<State>,
    bell: Arc<Bell>,
}

struct State {
    machine: Machine,
    waiters: Waiters,
    channel: Channel,
    connections: Connections,
    grants: FxHashMap<RequestId, Vec<Grant>>,
    reads: Reads,
    /// Links that are closed once their reads have stopped. Any sooner, that would wait for them.
    leaving: Vec<LinkId>,
    /// When the cluster's thread will wake by itself.
    alarm: Option<Instant>,
}

impl Driver {
    pub(crate) fn new(engine: &Engine, card: Card, grace: Duration) -> Self {
        let (bell, channel) = (Arc::<Bell>::default(), engine.channel(CHANNEL_TAG));
        let state = State {
            machine: Machine::new(card, grace, Instant::now()),
            waiters: Waiters::default(),
            connections: Connections::new(engine.clone(), channel.clone(), bell.clone()),
            channel,
            grants: FxHashMap::default(),
            reads: Reads::new(bell.clone()),
            leaving: Vec::new(),
            alarm: None,
        };
        Self { state: Mutex::new(state), bell }
    }

    /// Makes a user's call, and starts what follows from it.
    pub(crate) fn call<T>(&self, call: impl FnOnce(&mut Machine, &mut Waiters) -> T) -> T {
        self.turn(|state| {
            let result = call(&mut state.machine, &mut state.waiters);
            state.perform();
            let deadline = state.next_deadline();
            if deadline.is_some_and(|due| state.alarm.is_none_or(|alarm| due < alarm)) {
                state.alarm = deadline;
                self.bell.ring(Token::Clock);
            }
            result
        })
    }

    pub(crate) fn report(&self, sheet: &mut Sheet) {
        let state = self.state.lock();
        state.machine.report(state.waiters.unread_events(), sheet);
    }

    /// Closes the machine. [`run`](Self::run) returns once its requests have stopped.
    pub(crate) fn close(&self) {
        self.call(|machine, _| machine.close());
        self.bell.ring(Token::Clock);
    }

    /// Serves the engine and the clock until the machine has ended.
    pub(crate) fn run(&self) {
        self.bell.listen();
        self.bell.ring(Token::Mail);
        loop {
            let token = self.bell.next();
            let (has_ended, alarm) = self.turn(|state| {
                state.handle(token.unwrap_or(Token::Clock), &self.bell);
                state.connections.retry_sends(&mut state.machine);
                state.perform();
                state.alarm = state.next_deadline();
                (state.machine.has_ended(), state.alarm)
            });
            if has_ended {
                return;
            }
            self.bell.wait(alarm);
        }
    }

    fn turn<T>(&self, turn: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let unread = state.waiters.unread_events();
        state.machine.set_unread_events(unread);
        state.machine.at(Instant::now());
        let result = turn(&mut state);
        let woken = state.waiters.take_woken();
        // A task may call the cluster as soon as it is woken.
        drop(state);
        woken.into_iter().for_each(std::task::Waker::wake);
        result
    }
}

impl State {
    fn handle(&mut self, token: Token, bell: &Arc<Bell>) {
        match token {
            Token::Clock => {}
            Token::Mail => {
                if !self.read_mail(bell) {
                    bell.ring(Token::Mail);
                }
            }
            Token::Dialled(link) => self.connections.poll_dial(link, &mut self.machine),
            // The peer's last words say whether it meant to leave.
            Token::Closed(link) if self.read_mail(bell) => {
                self.connections.poll_closed(link, &mut self.machine);
            }
            Token::Closed(_) => bell.ring(token),
            Token::Read(request, read) => self.reads.poll(request, read, &mut self.machine),
        }
    }

    /// Takes a turn's worth of messages, and returns whether that was all of them.
    fn read_mail(&mut self, bell: &Arc<Bell>) -> bool {
        let waker = bell.waker(Token::Mail);
        for _ in 0..MESSAGES_PER_TURN {
            match self.channel.poll_recv(&mut Context::from_waker(&waker)) {
                Poll::Ready(Some(message)) => {
                    let link = self.connections.link_of(&message.peer, &mut self.machine);
                    self.machine.received(link, &message.payload);
                    self.perform();
                }
                Poll::Ready(None) => {
                    self.machine.close();
                    return true;
                }
                Poll::Pending => return true,
            }
        }
        false
    }

    fn perform(&mut self) {
        while let Some(action) = self.machine.next_action() {
            let Self { machine, connections, reads, .. } = self;
            match action {
                Action::Connect(link, address, timeout) => {
                    connections.dial(link, &address, timeout, machine)
                }
                Action::Send(link, message) => connections.send(link, message, machine),
                Action::Disconnect(link) => self.leaving.push(link),
                Action::Lend(request, link, regions) => match self.lend(request, link, &regions) {
                    Ok(tickets) => self.machine.lent(request, tickets),
                    Err(error) => self.machine.abort(request, error),
                },
                Action::Open(request, opening) => {
                    let opened = connections
                        .peer(opening.link)
                        .and_then(|peer| reads.open(request, peer, opening));
                    opened.unwrap_or_else(|error| machine.abort(request, error));
                }
                Action::Fetch(request, layers, route) => {
                    reads.fetch(request, layers, route, machine)
                }
                Action::Stop(request) => {
                    self.grants.remove(&request);
                    self.reads.stop(request, &mut self.machine);
                }
                Action::Reply(call, result) => self.waiters.reply(call, result),
                Action::Emit(event) => self.waiters.emit(event),
                Action::LayerFilled(lease, layer) => self.waiters.layer_filled(lease, layer),
                Action::LeaseEnded(lease, report) => self.waiters.lease_ended(lease, report),
            }
        }
        for link in self.leaving.extract_if(.., |&mut link| !self.reads.is_reading_from(link)) {
            self.connections.close(link);
        }
    }

    /// Grants whole regions: listing a request's ranges would cost as much as listing its pieces,
    /// and it is the revocation, not the bounds, that keeps reused blocks from being delivered.
    fn lend(
        &mut self,
        request: RequestId,
        link: LinkId,
        regions: &[Option<Memory>],
    ) -> Result<Vec<Ticket>> {
        let (peer, grants) =
            (self.connections.peer(link)?, self.grants.entry(request).or_default());
        let ticket = |region: &Option<Memory>| {
            let Some(region) = region else { return Ok(Ticket::new()) };
            let grant = region.grant(std::iter::once(0..region.len()), Access::READ)?;
            Ok(grants.push_mut(grant).ticket_for(peer))
        };
        regions.iter().map(ticket).collect()
    }

    fn next_deadline(&self) -> Option<Instant> {
        [self.machine.next_deadline(), self.connections.next_retry()].into_iter().flatten().min()
    }
}
