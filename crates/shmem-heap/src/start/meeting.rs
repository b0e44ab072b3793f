//! The ranks' conversation while they start.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use xlane_core::{Deadline, Device, Error, ErrorKind, Memory, Rank, Result};
use xlane_device::host::HostMemory;
use xlane_net::Secret;
use xlane_net::rendezvous::{Job, Rendezvous, UniqueId};

use super::Builder;
use super::settings::{Plan, Wish};
use crate::control::{Control, Keeper, VERSION};
use crate::device::{Addresses, OwnSlice};
use crate::instance::Instance;
use crate::patience::Patience;

/// The most that a host slice is aligned to, and so the most that an array can ask for.
pub(super) const MOST_ALIGNMENT: u64 = 1 << 30;

/// What lasts through every step. It is each step's last field, so that a rank lets go of the
/// others' memory before it is seen to have left.
#[derive(Debug)]
pub(super) struct Meeting {
    rendezvous: Rendezvous,
    pub(super) instance: Arc<Instance>,
    pub(super) plan: Plan,
    pub(super) timeout: Duration,
    pub(super) keeper: Keeper,
}

#[derive(Debug)]
pub(super) struct DeviceSlices {
    pub(super) device: Arc<dyn Device>,
    pub(super) all: Vec<Arc<dyn Memory>>,
    pub(super) own: OwnSlice,
}

impl Meeting {
    /// Meets the other ranks, checks that all ask for the same, and maps the control memory.
    pub(super) fn open(builder: &Builder) -> Result<Self> {
        let deadline = || Deadline::after(builder.timeout);
        let job = builder.job.clone().map_or_else(Job::from_env, Ok)?;
        let secret = builder.secret.clone().map_or_else(Secret::load, Ok)?;
        let (rank, ranks, name) = (job.rank(), job.ranks(), format!("heap {}", builder.name));
        let mut rendezvous = Rendezvous::join(&job, &name, &secret, deadline())?;
        let versions = rendezvous.all_gather(&VERSION, deadline())?;
        if let Some(&theirs) = versions.iter().find(|&&version| version != VERSION) {
            return Err(Error::version_mismatch("the symmetric heap", VERSION, theirs));
        }
        let plan = Plan::of(&rendezvous.agree(Wish::of(builder), deadline())?)?;
        let mut rendezvous = on_this_host(rendezvous, &secret, deadline())?;

        let created = (rank == Rank(0)).then(|| Control::create(ranks)).transpose();
        let created = settle(&mut rendezvous, deadline(), "bind", created)?;
        let file = created.as_ref().and_then(HostMemory::export);
        let file = rendezvous.broadcast_descriptor(Rank(0), file, deadline())?;
        let alive = Control::map(file.as_fd(), ranks).map(Arc::new).and_then(|control| {
            Keeper::start(control.clone(), rank).map(|keeper| (control, keeper))
        });
        let (control, keeper) = settle(&mut rendezvous, deadline(), "bind", alive)?;

        let patience = Patience::new(plan.crowded, builder.interrupt.clone());
        let instance = Arc::new(Instance::new(rank, ranks, control, patience));
        Ok(Self { rendezvous, instance, plan, timeout: builder.timeout, keeper })
    }

    fn deadline(&self) -> Deadline {
        Deadline::after(self.timeout)
    }

    pub(super) fn settle<T>(&mut self, step: &str, outcome: Result<T>) -> Result<T> {
        let deadline = self.deadline();
        settle(&mut self.rendezvous, deadline, step, outcome)
    }

    pub(super) fn host_alignment(&self) -> u64 {
        self.plan.host_bytes.next_power_of_two().min(MOST_ALIGNMENT)
    }

    /// Hands `own` to every rank, and has `map` take each rank's in turn. One at a time, so that
    /// few descriptors are in flight: the kernel counts those against `ulimit -n`.
    pub(super) fn exchange(
        &mut self,
        own: BorrowedFd<'_>,
        mut map: impl FnMut(Rank, BorrowedFd<'_>) -> Result<Arc<HostMemory>>,
    ) -> Result<Vec<Arc<HostMemory>>> {
        let mut mapped = Vec::new();
        for owner in self.instance.everyone() {
            let file = self.rendezvous.broadcast_descriptor(owner, Some(own), self.deadline())?;
            mapped.push(map(owner, file.as_fd()));
        }
        self.settle("map the ranks' memory", mapped.into_iter().collect())
    }

    pub(super) fn exchange_on_device(
        &mut self,
        addresses: Addresses,
        own: OwnSlice,
    ) -> Result<DeviceSlices> {
        let me = self.instance.rank;
        let export = |(rank, &importer)| match rank == me {
            true => Ok(Vec::new()),
            false => addresses.export(&own, importer),
        };
        let exports: Result<Vec<_>> =
            self.instance.everyone().zip(&self.plan.importers).map(export).collect();
        let exports = self.rendezvous.agree(exports, self.deadline());
        let exports = exports.map_err(|error| error.context("cannot export the device heap"))?;
        let import = |(owner, exports): (Rank, Vec<Vec<u8>>)| match owner == me {
            true => Ok(own.memory().clone()),
            false => addresses.import(owner, exports.get(me.index()).map_or(&[], |it| it)),
        };
        let all = self.instance.everyone().zip(exports).map(import).collect();
        let all = self.settle("map the ranks' device heaps", all)?;
        Ok(DeviceSlices { device: addresses.device, all, own })
    }
}

/// Keeps this rank's `outcome` if every rank's is good.
fn settle<T>(
    rendezvous: &mut Rendezvous,
    by: Deadline,
    step: &str,
    outcome: Result<T>,
) -> Result<T> {
    let agreed = rendezvous.agree(outcome.as_ref().map(drop).map_err(Error::clone), by);
    agreed.and(outcome).map_err(|error| error.context(format_args!("cannot {step}")))
}

/// A meeting that can pass descriptors, which ranks that met over TCP must hold anew.
fn on_this_host(mut met: Rendezvous, secret: &Secret, deadline: Deadline) -> Result<Rendezvous> {
    if met.is_local() {
        return Ok(met);
    }
    let ours = UniqueId::generate().and_then(|id| Ok((id, locality()?)));
    let all = met.agree(ours, deadline)?;
    let (id, first) = &all[0];
    let far = (0..).map(Rank).zip(&all).filter(|(_, (_, locality))| locality != first);
    let far = Vec::from_iter(far.map(|(rank, _)| rank));
    if !far.is_empty() {
        let message = format_args!(
            "a symmetric heap needs one host and network namespace, and rank 0's does not have {}",
            Rank::list(far)
        );
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    Rendezvous::join(&Job::new(id.clone(), met.rank(), met.ranks())?, "", secret, deadline)
}

/// The same for processes that share a kernel and a network namespace.
fn locality() -> Result<(String, u64)> {
    let failed = |cause: std::io::Error| Error::io("cannot tell which host this is", cause);
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").map_err(failed)?;
    Ok((boot, rustix::fs::stat("/proc/self/ns/net").map_err(|e| failed(e.into()))?.st_ino))
}
