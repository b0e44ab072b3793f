//! What a cluster tells its user.

use std::ops::Range;
use std::sync::Arc;

use hixl_exec::Path;
use serde::{Deserialize, Serialize};

use crate::{CacheId, ClusterId, Error, Key, RequestId, Result, Role};

/// Something that has happened in a [`Cluster`](crate::Cluster).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// The link with a peer has come up, has begun to close, or has ended.
    Link(LinkInfo),
    /// A peer's request has passed its checks. No data has moved yet.
    Accepted(Request),
    /// Layers of a request have arrived here.
    #[non_exhaustive]
    Layers {
        /// The request.
        request: RequestId,
        /// The layers, by their numbers in the destination.
        layers: Range<u32>,
    },
    /// A request has ended here, and no longer touches this cluster's memory. Each has exactly one
    /// of these in each cluster that has heard of it, even if it was refused.
    Finished(Report),
    /// A lease has ended, and nothing touches its blocks through it any more. Each has exactly one.
    LeaseEnded(LeaseReport),
}

/// Where a link stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LinkState {
    /// Connecting.
    Init,
    /// Connected, and the two ends are saying who they are.
    Link,
    /// Up, with no open request.
    Idle,
    /// Up, with open requests.
    Serving,
    /// Finishing its open requests, and starting no more.
    Unlink,
    /// Lost. Link again to recover.
    Error,
    /// Closed on purpose, by either end. It may be linked again.
    Destroyed,
}

/// A link, as it stood at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LinkInfo {
    /// The peer, once it has said who it is.
    pub peer: Option<ClusterId>,
    /// The peer's role, likewise.
    pub role: Option<Role>,
    /// Where the peer listens.
    pub address: String,
    /// Where the link stands.
    pub state: LinkState,
    /// Requests under way, both ends' together.
    pub open_requests: usize,
    /// Why the link is in [`LinkState::Error`].
    pub error: Option<Error>,
}

/// What the asker of a request wants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Operation {
    /// Data flows to the asker.
    Pull,
    /// Data flows from the asker.
    Push,
}

/// A request, as one of its two clusters sees it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Request {
    /// Its id in this cluster.
    pub id: RequestId,
    /// The other cluster.
    pub peer: ClusterId,
    /// What its asker wants.
    pub operation: Operation,
    /// Whether this cluster is the asker.
    pub asked_here: bool,
    /// The key that it names, if any.
    pub key: Option<Key>,
    /// This cluster's cache. `None` for ranges of regions, and for a refused request.
    pub cache: Option<CacheId>,
    /// The blocks, or the one batch slot, in that cache.
    pub blocks: Arc<[u32]>,
}

impl Request {
    /// Whether the data flows to this cluster.
    pub fn is_incoming(&self) -> bool {
        self.asked_here == (self.operation == Operation::Pull)
    }
}

/// How a request ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// The request.
    pub request: Request,
    /// What moved, or why it failed.
    pub outcome: Result<Receipt>,
}

impl Report {
    /// This cluster's blocks that cannot be trusted: all that a failed request was to fill.
    pub fn untrusted_blocks(&self) -> &[u32] {
        if self.outcome.is_err() && self.request.is_incoming() { &self.request.blocks } else { &[] }
    }
}

/// What a request or a copy moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Receipt {
    /// The bytes that arrived.
    pub bytes: u64,
    /// The way that the last of them came. `None` if there were none.
    pub path: Option<Path>,
}

/// Why a lease ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LeaseEnd {
    /// Its readers have let go of it, or a sender has given up a reservation.
    Released,
    /// Pushes have filled all of a reservation.
    Filled,
    /// Its time ran out.
    Expired,
    /// Its owner ended it, or closed its cache or cluster.
    Withdrawn,
    /// A push into a reservation failed.
    Failed(Error),
}

/// How a lease ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LeaseReport {
    /// Its key.
    pub key: Key,
    /// The cache that it was on.
    pub cache: CacheId,
    /// Its blocks, or its one batch slot, which are the owner's again.
    pub blocks: Arc<[u32]>,
    /// Whether it was a [reservation](crate::Cluster::reserve) rather than an offer.
    pub reservation: bool,
    /// Why it ended.
    pub end: LeaseEnd,
}

impl LeaseReport {
    /// The blocks that cannot be trusted: all of a reservation that was not filled.
    pub fn untrusted_blocks(&self) -> &[u32] {
        if self.reservation && self.end != LeaseEnd::Filled { &self.blocks } else { &[] }
    }
}
