//! The device heap. Its memory is opaque, so every operation on it is a copy by the device.

mod slices;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
pub(crate) use slices::{Addresses, OwnSlice};
use xlane_core::{
    Command, CopyRange, Deadline, Device, ErrorKind, Memory, MemoryKind, Priority, Rank, Result,
    Sequence, Stream,
};
use xlane_device::host::{HostMemory, Stores, View, ViewMut, copy_ranges};

use crate::Reach;
use crate::rma::End;
use crate::symmetric::Extent;
use crate::windows::not_mapped;

/// The most that one copy between the host and the device moves.
const STAGE_BYTES: u64 = 1 << 20;
/// How long a copy that has overrun its deadline is given to stop.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

/// Somewhere in a rank's slice.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    pub(crate) rank: Rank,
    pub(crate) offset: u64,
}

#[derive(Debug)]
pub(crate) struct DeviceHeap {
    rank: Rank,
    device: Arc<dyn Device>,
    stream: Arc<dyn Stream>,
    /// The last command on the stream, which `quiet` waits for.
    started: AtomicU64,
    stage: Mutex<Stage>,
    /// By rank, with none for one on another host.
    slices: Vec<Option<(Arc<dyn Memory>, Reach)>>,
    pub(crate) own: OwnSlice,
}

#[derive(Debug)]
struct Stage {
    pinned: Arc<dyn Memory>,
    /// The host cannot copy to or from another device's memory, so it goes through this.
    relay: Arc<dyn Memory>,
}

impl DeviceHeap {
    /// Finds out, by reading a byte of each, how the `slices` can be reached.
    pub(crate) fn probe(
        rank: Rank,
        device: Arc<dyn Device>,
        slices: Vec<Option<Arc<dyn Memory>>>,
        own: OwnSlice,
    ) -> Result<Self> {
        let pinned = device.alloc(MemoryKind::Pinned, STAGE_BYTES)?;
        let relay = device.alloc(MemoryKind::Device, STAGE_BYTES)?;
        let byte = [CopyRange { src: 0, dst: 0, len: 1 }];
        let reach = |peer: Rank, slice| match device.copy(slice, &pinned, &byte) {
            Ok(()) => Ok(if peer == rank { Reach::Own } else { Reach::Mapped }),
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                device.copy(slice, &relay, &byte).map(|()| Reach::PeerDevice)
            }
            Err(error) => Err(error),
        };
        let probe = |peer, slice| match reach(peer, slice) {
            Ok(reach) => Ok((slice.clone(), reach)),
            Err(error) => Err(error.context(format_args!("cannot reach rank {peer}'s device"))),
        };
        let probed =
            (0..).zip(&slices).map(|(peer, it)| it.as_ref().map(|it| probe(Rank(peer), it)));
        let slices = probed.map(Option::transpose).collect::<Result<_>>()?;
        let (stream, started) = (device.create_stream(Priority::Urgent)?, AtomicU64::new(0));
        let stage = Mutex::new(Stage { pinned, relay });
        Ok(Self { rank, device, stream, started, stage, slices, own })
    }

    pub(crate) fn device(&self) -> &Arc<dyn Device> {
        &self.device
    }

    pub(crate) fn slice(&self, rank: Rank) -> Result<&Arc<dyn Memory>> {
        self.slices[rank.index()].as_ref().map(|it| &it.0).ok_or_else(|| not_mapped(rank))
    }

    pub(crate) fn reach(&self, rank: Rank) -> Reach {
        self.slices[rank.index()].as_ref().map_or(Reach::Network, |it| it.1)
    }

    pub(crate) fn zero(
        &self,
        Extent { offset, bytes, .. }: Extent,
        timeout: Duration,
    ) -> Result<()> {
        self.start(
            Command::fill(self.slice(self.rank)?.clone(), offset..offset + bytes, 0)?,
            timeout,
        )?;
        self.drain(timeout)
    }

    /// Copies `ranges`, with at least one end on the device, and waits until they have arrived.
    pub(crate) fn copy(
        &self,
        src: End<View<'_>>,
        dst: End<ViewMut<'_>>,
        ranges: &[CopyRange],
        timeout: Duration,
    ) -> Result<()> {
        match (src, dst) {
            (End::Device(src), End::Device(dst)) => {
                self.start_copy(src, dst, ranges, timeout)?;
                self.drain(timeout)
            }
            (End::Host(src), End::Device(dst)) => self.upload(src, dst, ranges, timeout),
            (End::Device(src), End::Host(dst)) => self.download(src, dst, ranges, timeout),
            (End::Host(_), End::Host(_)) => unreachable!("the host copies its own memory"),
        }
    }

    pub(crate) fn start_copy(
        &self,
        src: Place,
        dst: Place,
        ranges: &[CopyRange],
        timeout: Duration,
    ) -> Result<()> {
        let (from, to) = (self.slice(src.rank)?.clone(), self.slice(dst.rank)?.clone());
        let placed = |it: &CopyRange| CopyRange {
            src: src.offset + it.src,
            dst: dst.offset + it.dst,
            ..*it
        };
        self.start(Command::copy(from, to, ranges.iter().map(placed).collect())?, timeout)
    }

    /// Waits for all that has been started. What overruns `timeout` is stopped, and ends the stream.
    #[inline(never)]
    pub(crate) fn drain(&self, timeout: Duration) -> Result<()> {
        let last = Sequence(self.started.load(Ordering::Relaxed));
        self.stream.wait(last, Deadline::after(timeout)).or_else(|error| match error.kind() {
            ErrorKind::Timeout => self.stream.abort(Deadline::after(STOP_TIMEOUT)).and(Err(error)),
            _ => Err(error),
        })
    }

    fn start(&self, command: Command, timeout: Duration) -> Result<()> {
        let Sequence(number) = self.stream.submit(command, Deadline::after(timeout))?;
        self.started.fetch_max(number, Ordering::Relaxed);
        Ok(())
    }

    fn upload(
        &self,
        src: View<'_>,
        dst: Place,
        ranges: &[CopyRange],
        timeout: Duration,
    ) -> Result<()> {
        let Stage { pinned, relay } = &*self.stage.lock();
        let packed = HostMemory::of(&**pinned)?.view_mut().expect("pinned memory is writable");
        for Load { bytes, pieces } in loads(ranges) {
            let packing = pieces.iter().map(|&(at, piece)| CopyRange { dst: at, ..piece });
            copy_ranges(src, packed, packing, Stores::Cached);
            let mut near = pinned;
            if self.reach(dst.rank) == Reach::PeerDevice {
                self.start(whole(pinned, relay, bytes)?, timeout)?;
                near = relay;
            }
            let unpack = |&(at, it): &(u64, CopyRange)| CopyRange {
                src: at,
                dst: dst.offset + it.dst,
                ..it
            };
            let (far, unpacking) =
                (self.slice(dst.rank)?.clone(), pieces.iter().map(unpack).collect());
            self.start(Command::copy(near.clone(), far, unpacking)?, timeout)?;
            self.drain(timeout)?;
        }
        Ok(())
    }

    fn download(
        &self,
        src: Place,
        dst: ViewMut<'_>,
        ranges: &[CopyRange],
        timeout: Duration,
    ) -> Result<()> {
        let Stage { pinned, relay } = &*self.stage.lock();
        let is_relayed = self.reach(src.rank) == Reach::PeerDevice;
        for Load { bytes, pieces } in loads(ranges) {
            let pack = |&(at, it): &(u64, CopyRange)| CopyRange {
                src: src.offset + it.src,
                dst: at,
                ..it
            };
            let (far, near) =
                (self.slice(src.rank)?.clone(), if is_relayed { relay } else { pinned });
            self.start(
                Command::copy(far, near.clone(), pieces.iter().map(pack).collect())?,
                timeout,
            )?;
            if is_relayed {
                self.start(whole(relay, pinned, bytes)?, timeout)?;
            }
            self.drain(timeout)?;
            let unpacking = pieces.iter().map(|&(at, piece)| CopyRange { src: at, ..piece });
            copy_ranges(HostMemory::of(&**pinned)?.view(), dst, unpacking, Stores::Cached);
        }
        Ok(())
    }
}

fn whole(src: &Arc<dyn Memory>, dst: &Arc<dyn Memory>, len: u64) -> Result<Command> {
    Command::copy(src.clone(), dst.clone(), vec![CopyRange { src: 0, dst: 0, len }])
}

/// As many pieces as fit in the stage, each with its offset there.
#[derive(Default)]
struct Load {
    bytes: u64,
    pieces: Vec<(u64, CopyRange)>,
}

fn loads(ranges: &[CopyRange]) -> impl Iterator<Item = Load> {
    let (mut ranges, mut rest) = (ranges.iter().copied().filter(|range| range.len > 0), None);
    std::iter::from_fn(move || {
        let mut load = Load::default();
        while load.bytes < STAGE_BYTES
            && let Some(CopyRange { src, dst, len: whole }) = rest.take().or_else(|| ranges.next())
        {
            let len = whole.min(STAGE_BYTES - load.bytes);
            load.pieces.push((load.bytes, CopyRange { src, dst, len }));
            load.bytes += len;
            rest = (len < whole).then(|| CopyRange {
                src: src + len,
                dst: dst + len,
                len: whole - len,
            });
        }
        (load.bytes > 0).then_some(load)
    })
}
