use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use xlane_core::{Result, limits};
use xlane_net::Address;

use crate::link::{Attending, Keeper, Link, hung_up};
use crate::outcome::Outcome;
use crate::pending::{Pending, TimeLimit};
use crate::transfer::{self, Call, Op};
use crate::wire::{Frame, Offer};
use crate::{Options, Piece, Receipt, Region, RemoteRegion, Stats, Transport};

/// A link to one life of another engine. Clones share it, and any thread may use it.
///
/// A link that this engine dialled is closed when its last handle and transfer are gone. Once
/// closed or lost, a link stays so: connect again for a new one.
#[derive(Clone)]
pub struct Peer {
    pub(crate) link: Arc<Link>,
    _keeper: Option<Arc<Keeper>>,
}

impl Peer {
    pub(crate) fn on(link: Arc<Link>) -> Self {
        Self { _keeper: link.keeper(), link }
    }

    /// The address that the peer advertises, which is its [`Engine::address`](crate::Engine::address).
    pub fn address(&self) -> &Address {
        &self.link.peer.address
    }

    /// What the link is, which is never [`Transport::Auto`]. Each [`Receipt`] says more.
    pub fn transport(&self) -> Transport {
        self.link.transport
    }

    /// Whether all that the link carries goes through [TLS](crate::EngineBuilder::tls). A link over
    /// shared memory crosses no network, and is never encrypted.
    pub fn is_encrypted(&self) -> bool {
        self.link.is_encrypted && self.transport() == Transport::Tcp
    }

    /// Succeeds while the link is up, as far as this end knows, and otherwise says what ended it.
    pub fn check(&self) -> Result<()> {
        self.link.check().map_err(|why| why.context(self.address()))
    }

    /// Looks up the peer's region called `name`.
    pub fn region(&self, name: &str, timeout: Duration) -> Result<RemoteRegion> {
        limits::NAME_BYTES.check(name.len() as u64)?;
        let offer = self.link.look_up(TimeLimit::start(timeout), |id| Frame::Lookup { id, name });
        let context = format_args!("cannot look up a region at {}", self.address());
        Ok(self.adopt(offer.map_err(|why| why.context(context))?))
    }

    /// Turns the [ticket](crate::Grant::ticket) of one of the peer's grants into a handle.
    ///
    /// This asks the peer nothing, except to be given a pool that this link has not yet mapped.
    /// So a grant that has been revoked may be found out only when it is used.
    pub fn redeem(&self, ticket: &[u8], timeout: Duration) -> Result<RemoteRegion> {
        let redeem = || -> Result<Offer> {
            let offer = Offer::from_ticket(ticket)?;
            transfer::check_life(&self.link, &offer)?;
            if !self.map_pool(&offer) {
                let ask = |id| Frame::Redeem { id, key: offer.key };
                self.link.look_up(TimeLimit::start(timeout), ask)?;
            }
            Ok(offer)
        };
        let context = format_args!("cannot redeem a ticket at {}", self.address());
        Ok(self.adopt(redeem().map_err(|why| why.context(context))?))
    }

    pub(crate) fn adopt(&self, offer: Offer) -> RemoteRegion {
        // Mapping the pool now spares the first transfer, and frees the descriptor in transit.
        self.map_pool(&offer);
        RemoteRegion { offer: Arc::new(offer) }
    }

    /// Maps the pool of `offer`, if this link can use one. `false` if the peer has not sent it.
    fn map_pool(&self, offer: &Offer) -> bool {
        let wanted = offer.place.pool().zip(self.link.neighbour());
        wanted.is_none_or(|(pool, neighbour)| neighbour.pool(pool).is_some())
    }

    /// Copies `pieces` from `remote` into `local`, and waits until they have arrived.
    ///
    /// Pieces move in no particular order. After a failure their destinations hold undefined
    /// bytes, but nothing more lands there.
    pub fn read(
        &self,
        local: &Region,
        remote: &RemoteRegion,
        pieces: &[Piece],
        options: impl Into<Options>,
    ) -> Result<Receipt> {
        transfer::run(&self.link, Call::new(Op::Read, local, remote, pieces, options.into()))
    }

    /// Copies `pieces` from `local` into `remote`, and waits until they have arrived.
    ///
    /// Whatever the result, `local` can then be reused. If it is
    /// [`Unconfirmed`](crate::ErrorKind::Unconfirmed), the write may still complete, with the
    /// original bytes only, and never on top of a later write from this engine.
    pub fn write(
        &self,
        local: &Region,
        remote: &RemoteRegion,
        pieces: &[Piece],
        options: impl Into<Options>,
    ) -> Result<Receipt> {
        transfer::run(&self.link, Call::new(Op::Write, local, remote, pieces, options.into()))
    }

    /// Starts a [`read`](Self::read). It waits only if the link has
    /// [too many transfers pending](limits::PENDING_TRANSFERS), or the peer too many notifications.
    pub fn start_read(
        &self,
        local: &Region,
        remote: &RemoteRegion,
        pieces: &[Piece],
        options: impl Into<Options>,
    ) -> Result<Pending<Receipt>> {
        transfer::start(&self.link, Call::new(Op::Read, local, remote, pieces, options.into()))
    }

    /// Starts a [`write`](Self::write), waiting as [`start_read`](Self::start_read) does. Leave
    /// the source's bytes alone until it has ended or been cancelled.
    pub fn start_write(
        &self,
        local: &Region,
        remote: &RemoteRegion,
        pieces: &[Piece],
        options: impl Into<Options>,
    ) -> Result<Pending<Receipt>> {
        transfer::start(&self.link, Call::new(Op::Write, local, remote, pieces, options.into()))
    }

    /// A blocking read or write that gives its handle after about `patience`, ended or not. It is for
    /// an interpreter, which must look for signals, and is quicker than a start and a wait.
    #[doc(hidden)]
    pub fn attempt(
        &self,
        is_write: bool,
        (local, remote): (&Region, &RemoteRegion),
        pieces: &[Piece],
        options: Options,
        patience: Duration,
    ) -> Result<Pending<Receipt>> {
        let op = if is_write { Op::Write } else { Op::Read };
        transfer::attempt(&self.link, Call::new(op, local, remote, pieces, options), patience)
    }

    /// Waits at most `patience` until a transfer with this `notification` could start without
    /// waiting for room, and says whether it could. Another thread may take the room first.
    pub fn has_room(&self, notification: Option<&[u8]>, patience: Duration) -> bool {
        self.link.has_room(notification, patience)
    }

    /// Gives the peer a notification, and waits until it has arrived.
    pub fn notify(&self, payload: &[u8], timeout: Duration) -> Result<()> {
        let sent = transfer::notify(&self.link, Some(payload), TimeLimit::start(timeout));
        let context = format_args!("notification to {}", self.address());
        sent.and_then(Pending::wait).map_err(|why| why.context(context))
    }

    /// Starts a [`notify`](Self::notify), waiting as [`start_read`](Self::start_read) does.
    pub fn start_notify(&self, payload: &[u8], timeout: Duration) -> Result<Pending<()>> {
        let sent = transfer::notify(&self.link, Some(payload), TimeLimit::start(timeout))?;
        Ok(sent.timed_by(&self.link.core.runtime.timers))
    }

    /// Closes the link, fails its transfers, and waits for the peer to take the messages already
    /// sent. The link is closed even if that times out. Closing a closed link succeeds.
    pub fn disconnect(&self, timeout: Duration) -> Result<()> {
        self.start_disconnect(timeout).wait()
    }

    /// Starts a [`disconnect`](Self::disconnect). The transfers have ended when this returns.
    pub fn start_disconnect(&self, timeout: Duration) -> Pending<()> {
        self.link.hang_up(hung_up(), TimeLimit::start(timeout))
    }

    /// Ends once the link has closed, for whatever reason; [`check`](Self::check) then gives that.
    /// It does not keep the link open, and dropping it does not close it.
    ///
    /// A device may still be finishing a chunk then. Before reusing memory, wait for the transfer,
    /// revoke the grant, or [`disconnect`](Self::disconnect).
    pub fn closed(&self) -> Pending<()> {
        self.link.mourn(Outcome::new(), TimeLimit::start(Duration::MAX))
    }

    /// Has this thread read the link for a while, in place of the engine's own. One that spins for
    /// the work of a [handler](crate::Channel::serve) is then spared a wake-up.
    #[doc(hidden)]
    pub fn attend(&self) -> Attending<'_> {
        self.link.attend()
    }

    /// The counts for this link alone.
    pub fn stats(&self) -> Stats {
        self.link.counters.snapshot(std::slice::from_ref(&self.link), &self.link.core.registry)
    }
}

/// Two handles are equal if they are on the same link.
impl PartialEq for Peer {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.link, &other.link)
    }
}

impl Eq for Peer {}

impl Hash for Peer {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.link.id.hash(state);
    }
}

impl fmt::Debug for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Peer({} over {})", self.address(), self.transport())
    }
}
