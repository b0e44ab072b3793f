//! What each rank asks for, and what the job gets.

use std::collections::BTreeSet;

use rustix::thread::{CpuSet, sched_getaffinity};
use serde::{Deserialize, Serialize};
use xlane_core::limits::{self, Limit};
use xlane_core::{Capabilities, Error, Importer, Rank, Result, settings};

use super::{HeapBuilder, Sharing};
use crate::allocation::HUGE_PAGE;
use crate::hosts::{Hosts, Locality};
use crate::invalid;
use crate::team::disagreement;

const ADOPTED: Limit = Limit::new(64, "adopted memories");

/// One rank's settings, as it tells the others.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Wish {
    host_bytes: u64,
    adopted_bytes: Vec<u64>,
    device: Option<DeviceWish>,
    locality: Locality,
    cores: Vec<u16>,
}

#[derive(Debug, Serialize, Deserialize)]
struct DeviceWish {
    backend: String,
    bytes: u64,
    /// Whether virtual memory is insisted on, ruled out, or neither.
    is_virtual: Option<bool>,
    importer: Importer,
}

/// What the wishes come to.
#[derive(Debug)]
pub(super) struct Plan {
    pub(super) host_bytes: u64,
    pub(super) adopted_bytes: Vec<u64>,
    pub(super) device_bytes: u64,
    pub(super) is_virtual: bool,
    /// Each rank, as its device's driver knows it.
    pub(super) importers: Vec<Importer>,
    pub(super) hosts: Hosts,
    /// The ranks of this machine outnumber the cores that they may run on.
    pub(super) crowded: bool,
}

impl Wish {
    pub(super) fn of(builder: &HeapBuilder, met_locally: bool) -> Result<Self> {
        settings::check()?;
        let host = builder.host.clone().or(settings::HEAP_HOST_NAME.get()?);
        let in_pages =
            |bytes| limits::REGION_BYTES.check(bytes).map(|()| bytes.next_multiple_of(HUGE_PAGE));
        let device = builder.device.as_ref().map(|(device, bytes)| {
            if *bytes == 0 {
                return Err(invalid("a device heap cannot have 0 bytes"));
            }
            let can_be_virtual = device.capabilities().contains(Capabilities::VIRTUAL_MEMORY);
            let is_virtual = match builder.sharing {
                Sharing::Auto => (!can_be_virtual).then_some(false),
                Sharing::VirtualMemory if !can_be_virtual => {
                    return Err(invalid(format_args!("{} has no virtual memory", device.id())));
                }
                sharing => Some(sharing == Sharing::VirtualMemory),
            };
            let (backend, importer) = (device.id().backend.into(), device.importer()?);
            Ok(DeviceWish { backend, bytes: in_pages(*bytes)?, is_virtual, importer })
        });
        ADOPTED.check(builder.adopted.len() as u64)?;
        let sizes = builder.adopted.iter().map(|file| Ok(rustix::fs::fstat(file)?.st_size as u64));
        let adopted_bytes = sizes.collect::<rustix::io::Result<_>>();
        let allowed = sched_getaffinity(None).unwrap_or_default();
        Ok(Self {
            host_bytes: in_pages(builder.host_bytes)?,
            adopted_bytes: adopted_bytes
                .map_err(|cause| Error::io("cannot adopt memory", cause))?,
            device: device.transpose()?,
            locality: Locality::here(host.unwrap_or_default(), met_locally)?,
            cores: (0..CpuSet::MAX_CPU)
                .filter(|&it| allowed.is_set(it))
                .map(|it| it as u16)
                .collect(),
        })
    }

    /// All that must be the same on every rank.
    fn describe(&self) -> String {
        let mut text = format!("a host heap of {} bytes", self.host_bytes);
        if let Some(DeviceWish { backend, bytes, .. }) = &self.device {
            text += &format!(" and one of {bytes} on {backend}");
        }
        if !self.adopted_bytes.is_empty() {
            text += &format!(" and adopted memory of {:?} bytes", self.adopted_bytes);
        }
        text
    }
}

impl Plan {
    pub(super) fn of(wishes: &[Wish], me: Rank) -> Result<Self> {
        let ranks = || (0..).map(Rank).zip(wishes);
        let first = &wishes[0];
        if wishes.iter().any(|wish| wish.describe() != first.describe()) {
            return Err(disagreement(ranks().map(|(rank, wish)| (rank, wish.describe()))));
        }
        let devices = || wishes.iter().filter_map(|wish| wish.device.as_ref());
        let insists_on = |is_virtual| devices().any(|it| it.is_virtual == Some(is_virtual));
        if insists_on(true) && insists_on(false) {
            let sharing = |(rank, wish): (_, &Wish)| {
                let name = if wish.device.as_ref()?.is_virtual? { "virtual memory" } else { "IPC" };
                Some((rank, name.to_owned()))
            };
            return Err(disagreement(ranks().filter_map(sharing)));
        }
        let kernel = &wishes[me.index()].locality.kernel;
        let rivals = || wishes.iter().filter(|wish| wish.locality.kernel == *kernel);
        let cores = BTreeSet::from_iter(rivals().flat_map(|wish| &wish.cores)).len();
        Ok(Self {
            host_bytes: first.host_bytes,
            adopted_bytes: first.adopted_bytes.clone(),
            device_bytes: first.device.as_ref().map_or(0, |device| device.bytes),
            is_virtual: !insists_on(false),
            importers: devices().map(|device| device.importer).collect(),
            hosts: Hosts::new(me, wishes.iter().map(|wish| &wish.locality)),
            crowded: (1..rivals().count()).contains(&cores),
        })
    }
}
