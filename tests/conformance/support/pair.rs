//! Two linked nodes, told apart by where the bytes go, so that one test covers reads and writes.

use std::ops::Range;
use std::slice;

use hixl_exec::Result;

use super::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    Source,
    Destination,
}

impl Side {
    pub(crate) const BOTH: [Self; 2] = [Self::Source, Self::Destination];

    pub(crate) fn other(self) -> Self {
        if self == Self::Source { Self::Destination } else { Self::Source }
    }

    /// The side that makes transfers of this kind.
    pub(crate) fn making(op: Op) -> Self {
        if op == Op::Write { Self::Source } else { Self::Destination }
    }
}

/// The source starts full of [`Sent`]. The *initiator* is the one of the two that makes the
/// transfers, and the *target* is the other.
pub(crate) struct Pair {
    pub(crate) route: Route,
    /// What its receipts should say. At first, that is the route's.
    pub(crate) path: Path,
    pub(crate) op: Op,
    pub(crate) source: Node,
    pub(crate) destination: Node,
    /// The initiator's link.
    pub(crate) peer: PeerId,
    /// The initiator's handle on the target's [`KV`].
    pub(crate) remote: RemoteId,
}

impl Pair {
    pub(crate) fn new(route: Route, op: Op) -> Self {
        Self::of(route, op, node(route), node(route))
    }

    /// A pair that reads, and then one that writes.
    pub(crate) fn both_ways(route: Route) -> impl Iterator<Item = Self> {
        [Op::Read, Op::Write].into_iter().map(move |op| Self::new(route, op))
    }

    pub(crate) fn of(route: Route, op: Op, source: Node, destination: Node) -> Self {
        source.fill(Sent);
        Self::unfilled(route, op, source, destination)
    }

    pub(crate) fn unfilled(route: Route, op: Op, source: Node, destination: Node) -> Self {
        println!("{op:?}: bytes go from {} to {}", source.address(), destination.address());
        let (peer, remote) = match Side::making(op) {
            Side::Source => link(&source, &destination),
            Side::Destination => link(&destination, &source),
        };
        Self { route, path: route.path(), op, source, destination, peer, remote }
    }

    /// The same nodes and bytes, with the other one as the initiator.
    pub(crate) fn turned(self) -> Self {
        let op = if self.op == Op::Read { Op::Write } else { Op::Read };
        Self { path: self.path, ..Self::unfilled(self.route, op, self.source, self.destination) }
    }

    /// Makes a new link for later transfers, and leaves the old one as it is.
    pub(crate) fn relink(&mut self) {
        (self.peer, self.remote) = link(self.initiator(), self.target());
    }

    pub(crate) fn initiating_side(&self) -> Side {
        Side::making(self.op)
    }

    pub(crate) fn node(&self, side: Side) -> &Node {
        if side == Side::Source { &self.source } else { &self.destination }
    }

    pub(crate) fn node_mut(&mut self, side: Side) -> &mut Node {
        if side == Side::Source { &mut self.source } else { &mut self.destination }
    }

    pub(crate) fn initiator(&self) -> &Node {
        self.node(self.initiating_side())
    }

    pub(crate) fn target(&self) -> &Node {
        self.node(self.initiating_side().other())
    }

    pub(crate) fn target_mut(&mut self) -> &mut Node {
        self.node_mut(self.initiating_side().other())
    }

    /// The initiator's handle on another region of the target.
    pub(crate) fn look_up(&self, name: &str) -> RemoteId {
        self.initiator().look_up(self.peer, name, PATIENCE).unwrap()
    }

    /// The initiator's handle on a new grant of the target's.
    pub(crate) fn grant(&self, ranges: &[Range<u64>], access: Access) -> RemoteId {
        let ticket = self.target().grant(ranges.to_vec(), access).unwrap();
        self.initiator().redeem(self.peer, &ticket, PATIENCE).unwrap()
    }

    /// The initiator's handle on a new grant of everything.
    pub(crate) fn grant_all(&self) -> RemoteId {
        self.grant(slice::from_ref(&(0..SIZE)), Access::READ_WRITE)
    }

    /// A patient bulk transfer with no notification.
    pub(crate) fn transfer(&self, runs: &[Run]) -> Transfer {
        let Self { op, peer, remote, .. } = *self;
        let (local, runs, priority) = (KV.into(), runs.to_vec(), Priority::Bulk);
        Transfer { op, peer, local, remote, runs, timeout: PATIENCE, priority, notification: None }
    }

    /// Like [`transfer`](Self::transfer), with a notification.
    pub(crate) fn announced(&self, runs: &[Run]) -> Transfer {
        Transfer { notification: Some(b"done".into()), ..self.transfer(runs) }
    }

    pub(crate) fn run(&self, transfer: Transfer) -> Result<Receipt> {
        self.initiator().run(transfer)
    }

    pub(crate) fn start(&self, transfer: Transfer) -> PendingId {
        self.initiator().start(transfer).unwrap()
    }

    /// Starts `transfer`, and returns once its first bytes have landed.
    pub(crate) fn launch(&self, transfer: Transfer) -> PendingId {
        self.destination.fill(Blank);
        let pending = self.start(transfer);
        eventually("the first bytes land", || self.destination.contains(Sent));
        pending
    }

    pub(crate) fn wait(&self, pending: PendingId) -> Result<Receipt> {
        self.initiator().wait(pending)
    }

    /// How a transfer fails that the initiator ends for `cause` with no word from the target.
    pub(crate) fn unanswered(&self, cause: ErrorKind) -> ErrorKind {
        if self.op == Op::Write { ErrorKind::Unconfirmed } else { cause }
    }

    /// Waits until whatever the two had on the way to each other has been dealt with.
    pub(crate) fn settle(&self) {
        // Any answer will do, and a link that is down has nothing on the way.
        let _ = self.initiator().look_up(self.peer, KV, PATIENCE);
        linger();
    }

    /// Asserts that `runs` are done, by this pair's path, and have brought `pattern`.
    #[track_caller]
    pub(crate) fn assert_done(&self, result: Result<Receipt>, pattern: Pattern, runs: &[Run]) {
        let receipt = result.unwrap();
        assert_eq!(receipt.bytes, runs.iter().map(|run| run.len).sum());
        assert_eq!(receipt.path, self.path);
        self.destination.assert_has(pattern, runs);
    }

    /// Asserts that the link carries small and large transfers. It leaves the destination blank.
    #[track_caller]
    pub(crate) fn assert_works(&self) {
        self.source.fill(Sent);
        self.destination.fill(Blank);
        for runs in layout::small_and_large() {
            self.assert_done(self.run(self.transfer(&runs)), Sent, &runs);
            self.destination.fill(Blank);
        }
    }
}

fn link(initiator: &Node, target: &Node) -> (PeerId, RemoteId) {
    let peer = initiator.connect(target.address(), PATIENCE).unwrap();
    (peer, initiator.look_up(peer, KV, PATIENCE).unwrap())
}
