//! The protocol, with no socket, thread or clock.
//!
//! Its driver tells it the time, passes on calls, messages and results, and carries out the
//! [`Action`]s that it asks for. `M` is the driver's handle to a region, which the machine only
//! keeps and hands back.
//!
//! Every transfer is a read by its destination. The source *lends* its regions for one request,
//! and takes them back when the request ends.

mod action;
mod asks;
mod coverage;
mod endings;
mod flow;
mod inbox;
mod leases;
mod ledger;
mod links;
mod peers;
#[cfg(any(test, fuzzing))]
#[cfg_attr(not(test), expect(dead_code))]
mod probe;
mod requests;
mod stores;
#[cfg(any(test, fuzzing))]
#[cfg_attr(not(test), expect(dead_code))]
pub(crate) mod tests;
mod timers;
mod unlink;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use xlane_core::ErrorKind;
use xlane_core::meter::Sheet;

pub(crate) use self::action::{Action, CallId, LeaseId, LinkId, Opening};
use self::asks::Asked;
pub(crate) use self::leases::LeaseKind;
use self::leases::Leases;
use self::links::Link;
use self::peers::Peer;
use self::requests::Open;
pub(crate) use self::requests::Order;
use self::stores::Stores;
pub(crate) use self::stores::{Side, StoreId};
use self::timers::{Timer, Timers};
use crate::limits::UNREAD_EVENTS;
use crate::meters::{Census, Meters};
use crate::wire::{self, Body, Card, Exchange};
use crate::{ClusterId, Error, Event, RequestId, Result, Role};

pub(crate) struct Machine<M> {
    card: Card,
    /// How long a transfer that is under way may outlast its lease.
    grace: Duration,
    now: Instant,
    /// Links, calls, requests, leases and stores all take their ids from this.
    last_id: u64,
    closed: bool,
    unread_events: usize,
    timers: Timers,
    actions: VecDeque<Action<M>>,
    links: FxHashMap<LinkId, Link>,
    peers: FxHashMap<ClusterId, Peer>,
    asks: FxHashMap<CallId, Asked>,
    stores: Stores<M>,
    leases: Leases<M>,
    requests: FxHashMap<RequestId, Box<Open<M>>>,
    meters: Meters,
}

impl<M: Clone> Machine<M> {
    pub(crate) fn new(card: Card, grace: Duration, now: Instant) -> Self {
        Self {
            card,
            grace,
            now,
            last_id: 0,
            closed: false,
            unread_events: 0,
            timers: Timers::default(),
            actions: VecDeque::new(),
            links: FxHashMap::default(),
            peers: FxHashMap::default(),
            asks: FxHashMap::default(),
            stores: Stores::default(),
            leases: Leases::default(),
            requests: FxHashMap::default(),
            meters: Meters::default(),
        }
    }

    /// Moves the clock on, and does what has fallen due. Every other input happens at this time.
    pub(crate) fn at(&mut self, now: Instant) {
        self.now = self.now.max(now);
        while let Some(timer) = self.timers.pop_due(self.now) {
            match timer {
                Timer::Handshake(link) => self.handshake_timed_out(link),
                Timer::Unlink(peer) => self.unlink_timed_out(peer),
                Timer::Ask(call) => self.ask_timed_out(call),
                Timer::Request(request) => self.request_timed_out(request),
                Timer::Lease(lease) => self.lease_timed_out(lease),
            }
        }
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.timers.next()
    }

    pub(crate) fn next_action(&mut self) -> Option<Action<M>> {
        self.actions.pop_front()
    }

    pub(crate) fn role(&self) -> Role {
        self.card.role
    }

    /// Requests that are under way go on.
    pub(crate) fn set_role(&mut self, role: Role) {
        self.card.role = role;
        let greeted = self.links.iter().filter(|(_, link)| link.has_greeted());
        for link in greeted.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.send(link, Exchange::LINK, &Body::Role(role), &[]);
        }
    }

    /// Says how far the user is behind, so that new work can be refused.
    pub(crate) fn set_unread_events(&mut self, count: usize) {
        self.unread_events = count;
    }

    /// Ends every link and lease, and refuses new ones.
    pub(crate) fn close(&mut self) {
        self.closed = true;
        self.withdraw_where(|_| true);
        for peer in self.peers.keys().copied().collect::<Vec<_>>() {
            self.part_by_force(peer);
        }
        for link in self.links.keys().copied().collect::<Vec<_>>() {
            self.lost(link, closed());
        }
    }

    /// Whether it is closed, and nothing touches its memory any more.
    pub(crate) fn has_ended(&self) -> bool {
        self.closed && self.requests.is_empty()
    }

    pub(crate) fn report(&self, unread_events: usize, sheet: &mut Sheet) {
        self.meters.report(sheet);
        Census { links: self.links(), leases: self.leases.sizes(), unread_events }.report(sheet);
    }

    fn check_open(&self) -> Result<()> {
        if self.closed { Err(closed()) } else { Ok(()) }
    }

    /// Refuses work that would end in one more event.
    fn check_room(&self) -> Result<()> {
        self.check_open()?;
        Ok(UNREAD_EVENTS.check(self.unread_events as u64)?)
    }

    fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    fn after(&self, wait: Duration) -> Instant {
        /// Keeps `Duration::MAX` from overflowing an `Instant`.
        const FOREVER: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
        self.now + wait.min(FOREVER)
    }

    fn send(&mut self, link: LinkId, exchange: Exchange, body: &Body, blocks: &[u32]) {
        if self.links.contains_key(&link) {
            self.actions.push_back(Action::Send(link, wire::encode(exchange, body, blocks)));
        }
    }

    fn answer(&mut self, link: LinkId, exchange: Exchange, result: Result<()>) {
        self.send(link, exchange, &Body::End(result.map(|()| None)), &[]);
    }

    fn emit(&mut self, event: Event) {
        if let Event::Finished(report) = &event {
            self.meters.count_request(report);
        }
        self.actions.push_back(Action::Emit(event));
    }
}

fn closed() -> Error {
    Error::new(ErrorKind::Disconnected, "this cluster is closed")
}

fn out_of_turn(what: &str) -> Error {
    Error::new(ErrorKind::Protocol, format_args!("the peer sent {what} out of turn"))
}
