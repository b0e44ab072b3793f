use std::fmt;
use std::sync::Arc;

use xlane_core::Result;

use super::Node;
use crate::wire::Offer;
use crate::{Access, Peer};

/// Revocable access to some ranges of a [`Region`](crate::Region). Dropping it revokes it.
#[must_use = "dropping a grant revokes it"]
pub struct Grant {
    pub(super) node: Arc<Node>,
}

impl Grant {
    /// The bytes that a peer passes to [`Peer::redeem`](crate::Peer::redeem). Send them any way
    /// you like; they are good for this life of this engine only. Each range adds about
    /// ten bytes.
    pub fn ticket(&self) -> Vec<u8> {
        self.node.offer().to_ticket()
    }

    /// The [`ticket`](Self::ticket), for `peer` to redeem on this link without asking for the pool.
    pub fn ticket_for(&self, peer: &Peer) -> Vec<u8> {
        if Arc::ptr_eq(&self.node.registry, &peer.link.core.registry) {
            peer.link.share(&self.node);
        }
        self.ticket()
    }

    /// Revokes the grant, and fails the transfers that use it.
    ///
    /// It does not wait for any peer. Once it succeeds, the ranges can be reused: nothing more
    /// lands there through this grant, and no reader accepts what is stored there afterwards.
    pub fn revoke(self) -> Result<()> {
        self.node.close().map(drop)
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        if let Err(error) = self.node.close() {
            tracing::error!("cannot revoke {}: {error}", self.node.bounds.label);
        }
    }
}

impl fmt::Debug for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Grant({})", self.node.bounds.label)
    }
}

/// A peer's region or grant. It names one registration in one life of that peer.
#[derive(Clone)]
pub struct RemoteRegion {
    pub(crate) offer: Arc<Offer>,
}

#[expect(clippy::len_without_is_empty, reason = "a region is never empty")]
impl RemoteRegion {
    /// The region's size in bytes. A grant covers only some of them.
    pub fn len(&self) -> u64 {
        self.offer.bounds.size
    }

    /// What the owner allows.
    pub fn access(&self) -> Access {
        self.offer.access
    }
}

impl fmt::Debug for RemoteRegion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RemoteRegion({}, {} bytes)", self.offer.bounds.label, self.len())
    }
}
