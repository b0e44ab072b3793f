//! One machine against a peer that the test plays by hand, and that may say anything.

pub(crate) mod busy;
#[cfg(test)]
mod leases;
#[cfg(test)]
mod links;
#[cfg(test)]
mod messages;
#[cfg(test)]
mod mutations;

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Action, CallId, LeaseKind, LinkId, Machine, Order, StoreId};
use crate::layout::{Layout, Route, Selection, Span, Window};
use crate::wire::{self, Body, Card, Exchange, Message, Request, Source, Target, Terms};
use crate::{
    Access, CacheId, CacheSpec, ClusterId, DType, Error, Event, Key, LeaseReport, LinkState,
    Operation, Priority, Report, RequestId, Result, Role, Tensor,
};

const PEER: ClusterId = ClusterId(2);
const ADDRESS: &str = "peer:1";
const CACHE: CacheId = CacheId(0);
const GRACE: Duration = Duration::from_secs(5);
const MINUTE: Duration = Duration::from_secs(60);
const TERMS: Terms = Terms {
    timeout: MINUTE,
    priority: Priority::Bulk,
    reshard: false,
    by_layer: false,
    keep_lease: false,
};

/// Exchanges are named as the peer sees them: `Ours` are those that the test has asked.
struct Script {
    machine: Machine<()>,
    store: StoreId,
    now: Instant,
    /// The connection that the peer speaks on.
    link: LinkId,
    seen: Seen,
}

/// What the machine has done. Loans and stops succeed at once, and fetches are left to the test.
#[derive(Default)]
struct Seen {
    dialled: Vec<LinkId>,
    sent: Vec<(LinkId, Message)>,
    fetches: Vec<(RequestId, Range<u32>, Box<Route>)>,
    replies: Vec<(CallId, Result<ClusterId>)>,
    states: Vec<LinkState>,
    reports: Vec<Report>,
    leases: Vec<LeaseReport>,
}

impl Script {
    fn unlinked() -> Self {
        let now = Instant::now();
        let card = Card { id: ClusterId(1), address: "here:1".into(), ..peers_card(1) };
        let mut machine = Machine::new(card, GRACE, now);
        let store = machine.add_cache(CACHE, layout().0, Arc::new([()])).unwrap();
        machine.allow(store, Access::READ | Access::WRITE);
        Self { machine, store, now, link: LinkId(0), seen: Seen::default() }
    }

    fn linked() -> Self {
        let mut script = Self::unlinked();
        script.dial_in(peers_card(1));
        script.seen = Seen::default();
        script
    }

    /// The peer makes a connection, and speaks on it from now on.
    fn dial_in(&mut self, card: Card) -> LinkId {
        self.link = self.machine.accept(card.address.clone());
        self.say(Exchange::LINK, Body::Hello(card), &[]);
        self.link
    }

    /// Gives the machine an input, and carries out what follows.
    fn call<T>(&mut self, input: impl FnOnce(&mut Machine<()>) -> T) -> T {
        let Self { machine, seen, .. } = self;
        let result = input(machine);
        while let Some(action) = machine.next_action() {
            match action {
                Action::Connect(link, ..) => seen.dialled.push(link),
                Action::Send(link, bytes) => seen.sent.push((link, wire::decode(&bytes).unwrap())),
                Action::Lend(id, _, regions) => machine.lent(id, vec![vec![1]; regions.len()]),
                Action::Fetch(id, layers, route) => seen.fetches.push((id, layers, route)),
                Action::Stop(id) => machine.stopped(id, None),
                Action::Reply(call, result) => seen.replies.push((call, result)),
                Action::Emit(Event::Link(info)) => seen.states.push(info.state),
                Action::Emit(Event::Finished(report)) => seen.reports.push(report),
                Action::LeaseEnded(_, report) => seen.leases.push(report),
                _ => {}
            }
        }
        result
    }

    fn wait(&mut self, time: Duration) {
        self.now += time;
        let now = self.now;
        self.call(|machine| machine.at(now));
    }

    fn say(&mut self, exchange: Exchange, body: Body, blocks: &[u32]) {
        self.say_bytes(&wire::encode(exchange, &body, blocks));
    }

    fn say_bytes(&mut self, bytes: &[u8]) {
        let link = self.link;
        self.call(|machine| machine.received(link, bytes));
    }

    /// The machine's last message, which must belong to this `exchange`. All are then forgotten.
    #[track_caller]
    fn heard(&mut self, exchange: Exchange) -> Body {
        let (_, last) = std::mem::take(&mut self.seen.sent).pop().expect("a message");
        assert_eq!(last.exchange, exchange, "{last:?}");
        last.body
    }

    #[track_caller]
    fn refusal(&mut self, exchange: Exchange) -> Error {
        match self.heard(exchange) {
            Body::End(Err(error)) => error,
            body => panic!("{body:?} is no refusal"),
        }
    }

    /// The machine's user starts a request between its `blocks` and the peer's first two.
    fn start(&mut self, operation: Operation, blocks: [u32; 2], layered: bool) -> Exchange {
        let order = Order {
            operation,
            store: self.store,
            local: Selection::blocks(blocks),
            peer: PEER,
            target: BY_ID,
            remote: Selection::blocks([0, 1]),
            terms: TERMS,
            layered,
        };
        Exchange::Theirs(self.call(|machine| machine.start(order)).unwrap().0)
    }

    fn lease(&mut self, key: &Key, blocks: [u32; 2], kind: LeaseKind, duration: Duration) {
        let (store, blocks) = (self.store, Selection::blocks(blocks));
        self.call(|machine| machine.lease(key.clone(), store, &blocks, kind, duration)).unwrap();
    }

    fn state(&self) -> LinkState {
        self.machine.link_info(PEER).unwrap().state
    }

    #[track_caller]
    fn outcome(&mut self) -> Result<()> {
        assert_eq!(self.seen.reports.len(), 1, "{:?}", self.seen.reports);
        self.seen.reports.remove(0).outcome.map(drop)
    }

    /// Nothing is left of what went before, and the link serves a pull.
    #[track_caller]
    fn assert_usable(&mut self) {
        assert_eq!((self.state(), self.machine.leftovers()), (LinkState::Idle, vec![]));
        self.seen.reports.clear();
        let exchange = Exchange::Ours(1000);
        self.say(exchange, Body::Request(request(Operation::Pull, BY_ID)), &[0, 1]);
        assert!(matches!(self.heard(exchange), Body::Source(_)));
        self.say(exchange, Body::End(Ok(None)), &[]);
        assert_eq!(self.outcome(), Ok(()));
    }
}

const BY_ID: Target = Target::Cache { id: CACHE, paged: true };

fn peers_card(life: u64) -> Card {
    Card { id: PEER, role: Role::Mix, life, address: ADDRESS.into() }
}

/// The cache at each end, and its size.
fn layout() -> (Layout, u64) {
    Layout::packed(CacheSpec::paged(2, [Tensor::new(DType::F16, 2, 4); 2], 16, 4)).unwrap()
}

/// The peer's first two blocks.
fn span() -> Span {
    Selection::blocks([0, 1]).of(&layout().0).unwrap()
}

fn request(operation: Operation, target: Target) -> Request {
    Request { operation, target, window: Window::default(), terms: TERMS, extent: span().extent }
}

fn source(ready: bool) -> Source {
    let Span { extent, places, .. } = span();
    Source { extent, places, tickets: vec![vec![1]], ready }
}
