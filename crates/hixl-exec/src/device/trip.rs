//! One command's trip through a stream. It ends only when the device has let go, or as `Stuck`.

use std::mem::ManuallyDrop;
use std::ops::Range;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use xlane_core::{
    Command, CopyRange, Deadline, Error, ErrorKind, Memory, Priority, Result, Sequence, Stream,
};

use super::Station;
use crate::gate::Latch;

/// How often a trip asks whether it is still wanted. A healthy device ends a chunk far sooner,
/// so stopping a transfer seldom costs a stream.
const SLICE: Duration = Duration::from_millis(100);
/// The slices that an abort gets. Tries are counted, not time, in case this process is paused.
const ABORT_SLICES: u32 = 20;
/// The slices that a trip gets if no transfer's timeout covers it.
const OWNERS_SLICES: u32 = 100;

/// Holds memory on behalf of something that must outlast the device's use of it.
pub(crate) trait Tenant: Send + Sync {
    fn memory(&self) -> &Arc<dyn Memory>;
}

impl Tenant for Arc<dyn Memory> {
    fn memory(&self) -> &Arc<dyn Memory> {
        self
    }
}

/// The source or the destination of a copy.
pub(crate) struct End<'a> {
    pub(crate) tenant: Arc<dyn Tenant>,
    /// Where offset 0 is in the tenant's memory.
    pub(crate) start: u64,
    /// The gate through which the memory was reached, if any.
    pub(crate) latch: Option<&'a Latch>,
}

impl End<'_> {
    pub(super) fn whole(tenant: Arc<dyn Tenant>) -> Self {
        Self { tenant, start: 0, latch: None }
    }
}

/// On whose behalf a command runs.
#[derive(Clone, Copy)]
pub(crate) struct Trip<'a> {
    pub(crate) priority: Priority,
    pub(crate) transfer: Option<&'a Latch>,
}

impl Trip<'_> {
    /// For the memory's owner, outside any transfer.
    pub(crate) const OWNERS: Self = Self { priority: Priority::Bulk, transfer: None };
}

impl Station {
    /// Copies `ranges` as one batch, and waits for the device.
    pub(crate) fn copy(
        &self,
        trip: Trip<'_>,
        [src, dst]: [&End<'_>; 2],
        ranges: impl Iterator<Item = CopyRange>,
    ) -> Result<()> {
        let shift =
            |at: CopyRange| CopyRange { src: src.start + at.src, dst: dst.start + at.dst, ..at };
        let (from, to) = (src.tenant.memory().clone(), dst.tenant.memory().clone());
        self.run(trip, &[src, dst], Command::copy(from, to, ranges.map(shift).collect())?)
    }

    pub(super) fn zero(&self, dst: &End<'_>, range: Range<u64>) -> Result<()> {
        self.run(Trip::OWNERS, &[dst], Command::fill(dst.tenant.memory().clone(), range, 0)?)
    }

    /// A spare stream may have ended just as its last command succeeded, so if it refuses, a new
    /// one is asked.
    fn issue(
        &self,
        priority: Priority,
        mut command: Command,
    ) -> Result<(Arc<dyn Stream>, Sequence)> {
        let spare = self.spare_streams(priority).lock().pop();
        if let Some(stream) = spare {
            match stream.submit(command, Deadline::after(SLICE)) {
                Ok(sequence) => return Ok((stream, sequence)),
                Err(refused) => command = refused.value,
            }
        }
        let stream = self.device.create_stream(priority)?;
        let sequence = stream.submit(command, Deadline::after(SLICE))?;
        Ok((stream, sequence))
    }

    fn run(&self, trip: Trip<'_>, ends: &[&End<'_>], command: Command) -> Result<()> {
        let latches = || ends.iter().map(|end| end.latch).chain([trip.transfer]).flatten();
        let (stream, sequence) = self.issue(trip.priority, command)?;

        let slices = if trip.transfer.is_some() { u32::MAX } else { OWNERS_SLICES };
        // An owner can still use its regions once the engine has closed.
        let is_orphan = || trip.transfer.is_some() && self.is_stopped();
        let is_wanted = || !latches().any(Latch::is_closed) && !is_orphan();
        let Err(why) = wait(&*stream, sequence, slices, is_wanted) else {
            self.spare_streams(trip.priority).lock().push(stream);
            return Ok(());
        };
        let on_device = |kind, why| Error::new(kind, format_args!("{}: {why}", self.device.id()));
        let abort = || stream.abort(Deadline::after(SLICE));
        match (1..ABORT_SLICES).fold(abort(), |aborted, _| aborted.or_else(|_| abort())) {
            Ok(()) if why.kind() == ErrorKind::Stuck => Err(on_device(ErrorKind::Device, why)),
            Ok(()) => Err(why),
            Err(stuck) => {
                latches().for_each(Latch::jam);
                keep_until_let_go(stream, ends.iter().map(|end| end.tenant.clone()).collect());
                Err(on_device(ErrorKind::Stuck, stuck))
            }
        }
    }
}

fn wait(
    stream: &dyn Stream,
    sequence: Sequence,
    slices: u32,
    is_wanted: impl Fn() -> bool,
) -> Result<()> {
    for _ in 0..slices {
        match stream.wait(sequence, Deadline::after(SLICE)) {
            Err(why) if why.kind() == ErrorKind::Timeout && is_wanted() => {}
            Err(why) if why.kind() == ErrorKind::Timeout => {
                let message = "the copy was stopped, since its region or its engine was closed";
                return Err(Error::new(ErrorKind::Revoked, message));
            }
            ended => return ended,
        }
    }
    let message = format_args!("{} made no copy in {:?}", stream.device(), SLICE * slices);
    Err(Error::new(ErrorKind::Timeout, message))
}

fn keep_until_let_go(stream: Arc<dyn Stream>, tenants: Vec<Arc<dyn Tenant>>) {
    // If no thread can be had, they are kept for ever.
    let tenants = ManuallyDrop::new(tenants);
    let _ = thread::Builder::new().name("xlane-stuck".into()).spawn(move || {
        while stream.abort(Deadline::after(SLICE)).is_err() {
            thread::sleep(SLICE);
        }
        drop((stream, ManuallyDrop::into_inner(tenants)));
    });
}
