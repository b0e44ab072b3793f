//! What the machine asks of its driver.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use xlane_core::Priority;

use crate::layout::Route;
use crate::wire::Ticket;
use crate::{ClusterId, Event, LeaseReport, RequestId, Result};

/// One connection. A peer has two if both ends dialled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct LinkId(pub(super) u64);

/// A user's call that ends in one [`Action::Reply`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct CallId(pub(super) u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct LeaseId(pub(super) u64);

/// To be started in order. Each names the input that reports how it went, if there is one; a
/// request's failure is always reported with `abort`.
#[derive(Debug)]
pub(crate) enum Action<M> {
    /// Dial an address; then `connected` or `lost`.
    Connect(LinkId, Arc<str>, Duration),
    /// Deliver a message after the link's earlier ones; else `lost`.
    Send(LinkId, Vec<u8>),
    /// Close a link after its messages. The machine has forgotten it.
    Disconnect(LinkId),
    /// Let the peer read these regions until the request stops; then `lent`.
    Lend(RequestId, LinkId, Vec<Option<M>>),
    /// Get ready to read for a request.
    Open(RequestId, Opening<M>),
    /// Read the route of these layers; then `fetched`.
    Fetch(RequestId, Range<u32>, Box<Route>),
    /// Take back what a request lent, and stop its reads; then `stopped`, once nothing can touch
    /// its memory.
    Stop(RequestId),
    /// End a user's call, which concerned this peer.
    Reply(CallId, Result<ClusterId>),
    /// Tell the user.
    Emit(Event),
    /// Tell the user that a layer of a reservation is whole.
    LayerFilled(LeaseId, u32),
    /// Tell the user that a lease has ended.
    LeaseEnded(LeaseId, LeaseReport),
}

/// The regions at both ends of a request's reads.
#[derive(Debug)]
pub(crate) struct Opening<M> {
    pub(crate) link: LinkId,
    pub(crate) tickets: Vec<Ticket>,
    pub(crate) memory: Arc<[M]>,
    pub(crate) deadline: Instant,
    pub(crate) priority: Priority,
}
