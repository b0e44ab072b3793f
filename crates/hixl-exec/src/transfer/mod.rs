//! Reads, writes and notifications, at both ends.
//!
//! Only the process that owns a destination writes to it. So a read is a [fetch](fetch), and a
//! write is a request that the peer fetch.

mod direct;
mod fetch;
mod job;
mod local;
mod notice;
mod read;
mod serve;
mod write;

use std::sync::Arc;

pub(crate) use direct::DirectJob;
pub(crate) use job::{Job, Spec};
pub(crate) use local::copy;
pub(crate) use notice::{Notice, notify};
pub(crate) use serve::{answer, serve_read, serve_write};
pub(crate) use write::Push;
use xlane_core::{Error, ErrorKind, Priority, Result};

use crate::link::{Link, Permit};
use crate::memory::{Bounds, Node};
use crate::outcome::Outcome;
use crate::pending::{Pending, TimeLimit};
use crate::plan::Plan;
use crate::stats::{Event, Flow};
use crate::wire::{Offer, Queue};
use crate::{Access, Options, Piece, Receipt, Region, RemoteRegion};

/// The most that a thread which must stay quick copies itself, rather than wake the movers.
const QUICK_BYTES: u64 = 64 << 10;
/// The most that a caller who is going to wait anyway copies itself.
const BLOCKING_BYTES: u64 = 512 << 10;
/// The most that travels inside a frame, which saves a round trip or a wake-up.
const INLINE_BYTES: u64 = 16 << 10;
/// With more transfers pending than this, small ones add up to bulk, and keep to the lanes.
const INLINE_PENDING: u64 = 8;

/// A transfer as its caller gave it.
pub(crate) struct Call<'a> {
    pub(crate) flow: Flow,
    pub(crate) local: &'a Arc<Node>,
    pub(crate) remote: &'a RemoteRegion,
    pub(crate) pieces: &'a [Piece],
    pub(crate) priority: Priority,
    pub(crate) notification: Option<Vec<u8>>,
    pub(crate) limit: TimeLimit,
}

impl<'a> Call<'a> {
    pub(crate) fn new(
        flow: Flow,
        local: &'a Region,
        remote: &'a RemoteRegion,
        pieces: &'a [Piece],
        options: Options,
    ) -> Self {
        let Options { timeout, priority, notification } = options;
        let (local, limit) = (&local.node, TimeLimit::start(timeout));
        Self { flow, local, remote, pieces, priority, notification, limit }
    }
}

/// A transfer that has passed every check that this end can make.
struct Checked<'a> {
    link: &'a Arc<Link>,
    spec: Spec,
    remote: &'a Offer,
    notification: Option<(Vec<u8>, Permit)>,
    limit: TimeLimit,
}

/// Starts a transfer that nobody need wait for.
pub(crate) fn start(link: &Arc<Link>, call: Call<'_>) -> Result<Pending<Receipt>> {
    submit(link, call, QUICK_BYTES).map(|transfer| transfer.timed_by(&link.core.runtime.timers))
}

/// Runs a transfer to its end.
pub(crate) fn run(link: &Arc<Link>, call: Call<'_>) -> Result<Receipt> {
    if let Flow::Read = call.flow {
        return submit(link, call, BLOCKING_BYTES)?.wait();
    }
    // From before the request, so that even the quickest answer finds this thread polling.
    let attending = link.attend();
    let write = submit(link, call, BLOCKING_BYTES)?;
    attending.poll_until(|| write.is_finished());
    write.wait_asleep()
}

/// The calling thread copies up to `own_bytes` of a read itself.
fn submit(link: &Arc<Link>, call: Call<'_>, own_bytes: u64) -> Result<Pending<Receipt>> {
    let flow = call.flow;
    let submitted = check(link, call).and_then(|checked| match flow {
        Flow::Read => read::start(checked, own_bytes),
        _ => write::start(checked),
    });
    submitted.map_err(|why| failed(link, flow, why))
}

fn check<'a>(link: &'a Arc<Link>, call: Call<'a>) -> Result<Checked<'a>> {
    let Call { flow, local, remote, pieces, priority, notification, limit } = call;
    let remote = &*remote.offer;
    link.core.check_owns(local)?;
    link.check()?;
    check_life(link, remote)?;
    let needs = if let Flow::Read = flow { Access::READ } else { Access::WRITE };
    check_access(remote.access, needs, &remote.bounds)?;
    let (src, dst) = flow.source_first(&local.bounds, &remote.bounds);
    let plan = Plan::new(pieces.iter().map(|piece| piece.directed(flow)), src, dst)?;

    let reserve = |payload: Vec<u8>| {
        link.reserve(Queue::Notifications, &payload, limit.deadline).map(|room| (payload, room))
    };
    let notification = notification.map(reserve).transpose()?;
    let spec = Spec { id: link.next_request(), priority, node: local.clone(), plan };
    Ok(Checked { link, spec, remote, notification, limit })
}

pub(crate) fn check_life(link: &Link, offer: &Offer) -> Result<()> {
    if offer.life == link.peer.life {
        return Ok(());
    }
    let message = format_args!(
        "this handle on {} is from another peer, or from before a restart; look it up again",
        offer.bounds.label
    );
    Err(Error::new(ErrorKind::Stale, message))
}

pub(crate) fn check_access(allowed: Access, needed: Access, of: &Bounds) -> Result<()> {
    if allowed.contains(needed) {
        return Ok(());
    }
    let verb = if needed == Access::READ { "read" } else { "write" };
    let message = format_args!("the owner of {} does not let peers {verb} it", of.label);
    Err(Error::new(ErrorKind::PermissionDenied, message))
}

/// The outcome of a transfer of ours, which holds its place on the link until it is finished.
fn outcome_of(link: &Arc<Link>, flow: Flow, limit: TimeLimit) -> Result<Arc<Outcome<Receipt>>> {
    let (room, theirs) = (link.reserve_transfer(limit.deadline)?, link.clone());
    let outcome = Outcome::observed(move |result| {
        drop(room);
        result.map(|receipt| done(&theirs, flow, receipt)).map_err(|why| failed(&theirs, flow, why))
    });
    if let Some(keeper) = link.keeper() {
        outcome.hold(keeper);
    }
    Ok(outcome)
}

fn done(link: &Link, flow: Flow, receipt: Receipt) -> Receipt {
    link.record(Event::Moved(flow, receipt.path, receipt.bytes));
    receipt
}

fn failed(link: &Link, flow: Flow, why: Error) -> Error {
    link.record(Event::Failed);
    let what = if let Flow::Read = flow { "read from" } else { "write to" };
    why.context(format_args!("{what} {}", link.peer.address))
}

/// Whether the bytes of `plan` should travel inside a frame.
fn goes_inline(link: &Link, plan: &Plan) -> bool {
    let small = plan.as_one_chunk(INLINE_BYTES).is_some();
    plan.bytes() == 0 || (small && link.pending_transfers() <= INLINE_PENDING)
}

/// For a request whose outcome is the peer's to decide, when the peer has not been heard from.
fn unconfirmed(why: &Error, what: &str) -> Error {
    Error::new(ErrorKind::Unconfirmed, format_args!("{why}; {what} may still arrive"))
}
