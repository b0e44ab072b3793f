//! The ranks' conversation while they start.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use xlane_core::{Deadline, Device, Error, Memory, Rank, Result, settings};
use xlane_device::host::HostMemory;
use xlane_net::Secret;
use xlane_net::rendezvous::{Job, Rendezvous, UniqueId};

use super::HeapBuilder;
use super::settings::{Plan, Wish};
use crate::control::{Control, Keeper, VERSION};
use crate::device::{Addresses, OwnSlice};
use crate::heap::Presence;
use crate::hosts::Hosts;
use crate::instance::Instance;
use crate::network::Network;
use crate::patience::Patience;
use crate::windows::Share;

/// The most that a host slice is aligned to, and so the most that an array can ask for.
pub(super) const MOST_ALIGNMENT: u64 = 1 << 30;

const USUAL_TIMEOUT: Duration = Duration::from_secs(300);

/// What lasts through every step. It is each step's last field, so that a rank lets go of the
/// others' memory before it is seen to have left.
#[derive(Debug)]
pub(super) struct Meeting {
    rooms: Rooms,
    pub(super) instance: Arc<Instance>,
    pub(super) plan: Plan,
    pub(super) timeout: Duration,
    pub(super) presence: Presence,
}

#[derive(Debug)]
struct Rooms {
    everyone: Rendezvous,
    /// The ranks of this host, who can pass descriptors, unless `everyone` is just that.
    near: Option<Rendezvous>,
}

#[derive(Debug)]
pub(super) struct DeviceSlices {
    pub(super) device: Arc<dyn Device>,
    pub(super) all: Vec<Option<Arc<dyn Memory>>>,
    pub(super) own: OwnSlice,
}

impl Meeting {
    /// Meets the other ranks, checks that all ask for the same, and maps the control memory.
    pub(super) fn open(builder: &HeapBuilder) -> Result<Self> {
        let timeout = builder.timeout.or(settings::HEAP_TIMEOUT.get()?).unwrap_or(USUAL_TIMEOUT);
        let deadline = || Deadline::after(timeout);
        let job = builder.job.clone().map_or_else(Job::from_env, Ok)?;
        let secret = builder.secret.clone().map_or_else(Secret::load, Ok)?;
        let (rank, ranks, name) = (job.rank(), job.ranks(), format!("heap {}", builder.name));
        let mut rendezvous = Rendezvous::join(&job, &name, &secret, deadline())?;
        let versions = rendezvous.all_gather(&VERSION, deadline())?;
        if let Some(&theirs) = versions.iter().find(|&&version| version != VERSION) {
            return Err(Error::version_mismatch("the symmetric heap", VERSION, theirs));
        }
        let wish = Wish::of(builder, rendezvous.is_local());
        let plan = Plan::of(&rendezvous.agree(wish, deadline())?, rank)?;
        let mut rooms = Rooms::new(rendezvous, &plan.hosts, &secret, deadline())?;

        let created = (rank == plan.hosts.near[0]).then(|| Control::create(ranks)).transpose();
        let created = rooms.settle(deadline(), "bind", created)?;
        let file = created.as_ref().and_then(HostMemory::export);
        let file =
            rooms.among_neighbours(|it| it.broadcast_descriptor(Rank(0), file, deadline()))?;
        let alive = Control::map(file.as_fd(), ranks).map(Arc::new).and_then(|control| {
            Keeper::start(control.clone(), rank).map(|keeper| (control, keeper))
        });
        let (control, _keeper) = rooms.settle(deadline(), "bind", alive)?;

        let (hosts, settings) = (plan.hosts.clone(), (&builder.network, secret));
        let connect =
            || Network::connect(&mut rooms.everyone, (&hosts, &control), settings, timeout);
        let network = hosts.are_several().then(connect).transpose();
        let network = network.map_err(|error| error.context("cannot link the hosts"))?;

        let patience = Patience::new(plan.crowded, builder.interrupt.clone());
        let instance = Arc::new(Instance::new((rank, ranks), control, (hosts, network), patience));
        let presence = Presence { instance: instance.clone(), _keeper };
        Ok(Self { rooms, instance, plan, timeout, presence })
    }

    fn deadline(&self) -> Deadline {
        Deadline::after(self.timeout)
    }

    pub(super) fn settle<T>(&mut self, step: &str, outcome: Result<T>) -> Result<T> {
        let deadline = self.deadline();
        self.rooms.settle(deadline, step, outcome)
    }

    /// The least of each of the ranks' `values`. Hosts may differ, where arenas must not.
    pub(super) fn least(&mut self, values: [u64; 2]) -> Result<[u64; 2]> {
        let all = self.rooms.everyone.all_gather(&values, self.deadline())?;
        Ok(all.iter().fold(values, |[a, b], &[c, d]| [a.min(c), b.min(d)]))
    }

    pub(super) fn host_alignment(&self) -> u64 {
        self.plan.host_bytes.next_power_of_two().min(MOST_ALIGNMENT)
    }

    /// Hands `own` to every rank of this host, and has `map` take each one's in turn. One at a
    /// time, so that few descriptors are in flight: the kernel counts those against `ulimit -n`.
    pub(super) fn exchange(
        &mut self,
        own: BorrowedFd<'_>,
        mut map: impl FnMut(Rank, BorrowedFd<'_>) -> Result<Arc<HostMemory>>,
    ) -> Result<Vec<Share>> {
        let mut mapped = Vec::new();
        for (place, &owner) in (0..).map(Rank).zip(&self.instance.hosts.near) {
            let by = self.deadline();
            let file =
                self.rooms.among_neighbours(|it| it.broadcast_descriptor(place, Some(own), by));
            mapped.push(map(owner, file?.as_fd()));
        }
        let mapped: Vec<_> = self.settle("map the ranks' memory", mapped.into_iter().collect())?;
        Ok(self.instance.hosts.spread(mapped))
    }

    pub(super) fn exchange_on_device(
        &mut self,
        addresses: Addresses,
        own: OwnSlice,
    ) -> Result<DeviceSlices> {
        let (me, place, deadline) = (self.instance.rank, self.instance.place(), self.deadline());
        let export = |&rank: &Rank| match rank == me {
            true => Ok(Vec::new()),
            false => addresses.export(&own, self.plan.importers[rank.index()]),
        };
        let exports: Result<Vec<_>> = self.instance.hosts.near.iter().map(export).collect();
        let exports = self.settle("export the device heap", exports)?;
        let exports = self.rooms.among_neighbours(|it| it.all_gather(&exports, deadline))?;
        let import = |(owner, exports): (usize, Vec<Vec<u8>>)| match owner == place {
            true => Ok(own.memory().clone()),
            false => addresses.import(owner, exports.get(place).map_or(&[], |it| it)),
        };
        let near = exports.into_iter().enumerate().map(import).collect();
        let near: Vec<_> = self.settle("map the ranks' device heaps", near)?;
        Ok(DeviceSlices { device: addresses.device, all: self.instance.hosts.spread(near), own })
    }
}

impl Rooms {
    fn new(mut everyone: Rendezvous, hosts: &Hosts, secret: &Secret, by: Deadline) -> Result<Self> {
        if everyone.is_local() && !hosts.are_several() {
            return Ok(Self { everyone, near: None });
        }
        let id = everyone.agree(UniqueId::generate(), by)?.swap_remove(hosts.near[0].index());
        let place = hosts.place(everyone.rank()).expect("a rank is on its own host");
        let job = Job::new(id, Rank(place as u32), hosts.near.len() as u32)?;
        let near = Rendezvous::join(&job, "", secret, by).map_err(counted_by_host);
        let mut rooms = Self { everyone, near: None };
        rooms.near = Some(rooms.settle(by, "meet on each host", near)?);
        Ok(rooms)
    }

    /// Keeps this rank's `outcome` if every rank's is good.
    fn settle<T>(&mut self, by: Deadline, step: &str, outcome: Result<T>) -> Result<T> {
        let agreed = self.everyone.agree(outcome.as_ref().map(drop).map_err(Error::clone), by);
        agreed.and(outcome).map_err(|error| error.context(format_args!("cannot {step}")))
    }

    fn among_neighbours<T>(
        &mut self,
        talk: impl FnOnce(&mut Rendezvous) -> Result<T>,
    ) -> Result<T> {
        match &mut self.near {
            Some(near) => talk(near).map_err(counted_by_host),
            None => talk(&mut self.everyone),
        }
    }
}

fn counted_by_host(error: Error) -> Error {
    error.context("counting this host's ranks from 0")
}
