//! This rank's symmetric memory, as far ranks reach it: by the engine's transfers, and by requests
//! that it carries out itself. So an atomic from afar is the same instruction as one from near.

use std::sync::Arc;

use hixl_exec::{Access, Region};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use xlane_core::{DeviceId, Error, ErrorKind, Memory, Result, limits, span};
use xlane_device::host::{View, ViewMut};

use super::{Network, decode, garbled};
use crate::atomic::{Update, copy_whole_words};
use crate::control::Bell;
use crate::device::DeviceHeap;
use crate::instance::Instance;
use crate::symmetric::{Extent, Segment};
use crate::windows::{Share, Windows};

/// Some bytes of a rank's share of a segment.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Spot {
    pub(super) segment: u8,
    pub(super) offset: u64,
    pub(super) bytes: u64,
}

impl From<Extent> for Spot {
    fn from(Extent { segment: Segment(segment), offset, bytes, .. }: Extent) -> Self {
        Self { segment, offset, bytes }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    /// The bytes come after it.
    Put { to: Spot, signal: Option<(Spot, Update<u64>)> },
    /// Answered with the bytes.
    Get(Spot),
    /// Answered with the value before, as a little-endian `u64`.
    Update(Spot, Update<u64>),
    /// A transfer has written to the memory, and someone may be waiting for that.
    Wake,
}

/// This rank's share of each segment, as a region that goes by [`region_name`].
#[derive(Debug, Default)]
pub(super) struct Exposed(RwLock<Vec<Option<Arc<Region>>>>);

pub(super) fn region_name(Segment(segment): Segment) -> String {
    format!("segment {segment}")
}

impl Exposed {
    pub(super) fn segment(&self, Segment(segment): Segment) -> Result<Arc<Region>> {
        self.0.read().get(usize::from(segment)).cloned().flatten().ok_or_else(removed)
    }

    /// The region that has `bytes`, if they are symmetric, and their offset in it.
    pub(super) fn locate(&self, bytes: View<'_>) -> Option<(Arc<Region>, u64)> {
        let regions = self.0.read();
        regions.iter().flatten().filter(|it| it.device() == DeviceId::HOST).find_map(|region| {
            let offset = bytes.as_ptr().addr().wrapping_sub(region.as_ptr().addr()) as u64;
            span(offset, bytes.len(), region.len()).is_ok().then(|| (region.clone(), offset))
        })
    }
}

impl Network {
    /// Lets far ranks reach this one's `windows`, and its slice on a device.
    pub(crate) fn expose(
        &self,
        instance: &Instance,
        windows: &Windows,
        on_device: Option<&DeviceHeap>,
    ) -> Result<()> {
        let (shares, host) = (windows.own_shares(), xlane_device::open(DeviceId::HOST)?);
        let register = |(segment, share): (Segment, &Share)| {
            let (device, memory) = match (share, on_device) {
                (Some(share), _) => (&host, share.clone() as Arc<dyn Memory>),
                (None, Some(heap)) if segment == Segment::DEVICE => {
                    (heap.device(), heap.own.memory().clone())
                }
                (None, _) => return Ok(None),
            };
            let name = region_name(segment);
            Ok(Some(Arc::new(self.engine.register_on(
                device,
                &name,
                memory,
                Access::READ_WRITE,
            )?)))
        };
        *self.exposed.0.write() =
            (0..).map(Segment).zip(&shares).map(register).collect::<Result<_>>()?;

        let (control, me) = (instance.control.clone(), instance.rank);
        self.memory_channel.serve(move |_, request| {
            Server { shares: &shares, bell: &control.desk(me).data_bell.0 }.carry_out(request)
        });
        Ok(())
    }

    /// Takes that back, and lets go of the memory.
    pub(crate) fn conceal(&self) {
        self.started.abandon();
        self.memory_channel.serve(|_, _| Err(removed()));
        self.exposed.0.write().clear();
    }
}

pub(super) struct Server<'a> {
    pub(super) shares: &'a [Share],
    pub(super) bell: &'a Bell,
}

impl Server<'_> {
    pub(super) fn carry_out(&self, request: &[u8]) -> Result<Vec<u8>> {
        match decode(request)? {
            (Request::Put { to, signal }, bytes) => {
                copy_whole_words(
                    bytes.into(),
                    self.view(Spot { bytes: bytes.len() as u64, ..to })?,
                );
                signal.map(|(word, update)| self.update(word, update)).transpose()?;
            }
            (Request::Get(from), _) => {
                limits::MESSAGE_BYTES.check(from.bytes)?;
                let mut bytes = vec![0; from.bytes as usize];
                copy_whole_words(self.view(from)?.view(), (&mut bytes[..]).into());
                return Ok(bytes);
            }
            (Request::Update(word, update), _) => {
                return self.update(word, update).map(|before| before.to_le_bytes().into());
            }
            (Request::Wake, _) => {}
        }
        self.bell.ring();
        Ok(Vec::new())
    }

    fn update(&self, word: Spot, update: Update<u64>) -> Result<u64> {
        update.apply_to(self.view(word)?, self.bell)
    }

    fn view(&self, Spot { segment, offset, bytes }: Spot) -> Result<ViewMut<'_>> {
        let share = self.shares.get(usize::from(segment)).and_then(|it| it.as_ref()?.view_mut());
        let share = share.ok_or_else(|| garbled("there is no such memory on the host"))?;
        span(offset, bytes, share.view().len())?;
        Ok(share.slice(offset, bytes))
    }
}

fn removed() -> Error {
    Error::new(ErrorKind::Disconnected, "the heap has been removed")
}
