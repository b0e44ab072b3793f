//! Reads, writes and notifications, at both ends.
//!
//! Only the process that owns a destination writes to it. So a read is a [fetch](fetch), and a
//! write is a request that the peer fetch.

mod direct;
mod direct_job;
mod fetch;
mod job;
mod local;
mod notice;
mod op;
mod read;
mod serve;
mod write;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use direct_job::DirectJob;
pub(crate) use job::{HeldJob, Job, Spec};
pub(crate) use local::copy;
pub(crate) use notice::{Notice, notify};
pub(crate) use op::Op;
pub(crate) use serve::{answer, serve_read, serve_write};
pub(crate) use write::Push;
use xlane_core::{Error, ErrorKind, Priority, Result};

use crate::link::{Link, Permit};
use crate::memory::Node;
use crate::outcome::Outcome;
use crate::pending::{Pending, TimeLimit};
use crate::plan::Plan;
use crate::stats::{Event, Flow};
use crate::wire::{Offer, Queue};
use crate::{Options, Path, Piece, Receipt, Region, RemoteRegion};

/// The most that a thread which must stay quick copies itself, rather than wake the movers.
const QUICK_BYTES: u64 = 64 << 10;
/// The most that a caller who is going to wait anyway copies itself.
const BLOCKING_BYTES: u64 = 512 << 10;
/// The most that travels inside a frame, which saves a round trip or a wake-up.
const INLINE_BYTES: u64 = 16 << 10;
/// With more transfers pending than this, small ones add up to bulk, and keep to the lanes.
const INLINE_PENDING: u64 = 8;
/// A read of up to this much that needs nothing of the peer is not timed, as the clock would show.
const UNTIMED_BYTES: u64 = 16 << 10;

/// A transfer as its caller gave it.
pub(crate) struct Call<'a> {
    pub(crate) op: Op,
    pub(crate) local: &'a Arc<Node>,
    pub(crate) remote: &'a RemoteRegion,
    pub(crate) pieces: &'a [Piece],
    pub(crate) priority: Priority,
    pub(crate) notification: Option<Vec<u8>>,
    pub(crate) limit: TimeLimit,
}

impl<'a> Call<'a> {
    pub(crate) fn new(
        op: Op,
        local: &'a Region,
        remote: &'a RemoteRegion,
        pieces: &'a [Piece],
        options: Options,
    ) -> Self {
        let Options { timeout, priority, notification } = options;
        let (local, limit) = (&local.node, TimeLimit::start(timeout));
        Self { op, local, remote, pieces, priority, notification, limit }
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
    submit(link, call, false).map(|transfer| transfer.timed_by(&link.core.runtime.timers))
}

/// Runs a transfer to its end.
pub(crate) fn run(link: &Arc<Link>, call: Call<'_>) -> Result<Receipt> {
    submit(link, call, true)?.wait()
}

/// Runs a transfer for about `patience` at most, and leaves what remains to the engine.
pub(crate) fn attempt(
    link: &Arc<Link>,
    call: Call<'_>,
    patience: Duration,
) -> Result<Pending<Receipt>> {
    let transfer = submit(link, call, true)?;
    if transfer.is_finished() || transfer.finishes_within(patience) {
        return Ok(transfer);
    }
    Ok(transfer.timed_by(&link.core.runtime.timers))
}

fn submit(link: &Arc<Link>, call: Call<'_>, blocking: bool) -> Result<Pending<Receipt>> {
    let op = call.op;
    let submitted = check(link, call).and_then(|checked| match op {
        Op::Read => read::start(checked, if blocking { BLOCKING_BYTES } else { QUICK_BYTES }),
        Op::Write => write::start(checked, blocking),
    });
    submitted.map_err(|why| failed(link, op, why))
}

fn check<'a>(link: &'a Arc<Link>, call: Call<'a>) -> Result<Checked<'a>> {
    let Call { op, local, remote, pieces, priority, notification, limit } = call;
    let remote = &*remote.offer;
    link.core.check_owns(local)?;
    local.check_open()?;
    local.check_carried()?;
    link.check()?;
    check_life(link, remote)?;
    op.check_allowed(remote.access, &remote.bounds)?;
    let (src, dst) = op.source_first(&local.bounds, &remote.bounds);
    let plan = Plan::new(op.ranges(pieces), src, dst)?;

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

/// The outcome of a transfer of ours, which holds its place on the link until it is finished.
fn outcome_of(link: &Arc<Link>, op: Op, limit: TimeLimit) -> Result<Arc<Outcome<Receipt>>> {
    let (room, theirs) = (link.reserve_transfer(limit.deadline)?, link.clone());
    let outcome = Outcome::observed(move |result| {
        drop(room);
        result.map(|it| done(&theirs, op, it, limit)).map_err(|why| failed(&theirs, op, why))
    });
    if let Some(keeper) = link.keeper() {
        outcome.hold(keeper);
    }
    Ok(outcome)
}

fn done(link: &Link, op: Op, receipt: Receipt, limit: TimeLimit) -> Receipt {
    let flow = if op == Op::Read { Flow::Read } else { Flow::Written };
    link.record(Event::Moved(flow, receipt.path, receipt.bytes));
    let is_direct = op == Op::Read && matches!(receipt.path, Path::Pooled | Path::CrossMemory);
    if !is_direct || receipt.bytes > UNTIMED_BYTES {
        link.core.meters.durations[flow as usize][receipt.path as usize].observe(limit.elapsed());
    }
    receipt
}

fn failed(link: &Link, op: Op, why: Error) -> Error {
    link.record(Event::Failed);
    link.core.meters.transfer_errors.count(why.kind());
    let what = if op == Op::Read { "read from" } else { "write to" };
    why.context(format_args!("{what} {}", link.peer.address))
}

/// Whether the bytes of `plan` should travel inside a frame.
fn goes_inline(link: &Link, plan: &Plan) -> bool {
    let small = link.carrier().is_none() && plan.as_one_chunk(INLINE_BYTES).is_some();
    plan.bytes() == 0 || (small && link.pending_transfers() <= INLINE_PENDING)
}

/// For a request whose outcome is the peer's to decide, when the peer has not been heard from.
pub(crate) fn unconfirmed(why: &Error, what: &str) -> Error {
    Error::new(ErrorKind::Unconfirmed, format_args!("{why}; {what} may still arrive"))
}
