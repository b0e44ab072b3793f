//! Blocks that are kept under a key for a time: offered to readers, or reserved for pushes.
//!
//! A lease first *closes*, and takes no new request. It *ends* once its last request has stopped,
//! and only then are its blocks the owner's again.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use xlane_core::ErrorKind;

use super::coverage::Coverage;
use super::ledger::Hold;
use super::timers::Timer;
use super::{Action, LeaseId, Machine, Side, StoreId};
use crate::error::ensure;
use crate::layout::{Basis, Selection};
use crate::limits::{ENDED_KEYS, LEASES};
use crate::{ClusterId, Error, Fault, Key, LeaseEnd, LeaseReport, RequestId, Result};

#[derive(Clone, Copy, Debug)]
pub(crate) enum LeaseKind {
    /// For this many readers, or until it expires if none is given.
    Offer(Option<u32>),
    Reservation,
}

enum Progress {
    Offer { readers: Option<u32>, released_by: FxHashSet<ClusterId> },
    Reservation(Coverage),
}

struct Lease<M> {
    key: Key,
    side: Side<M>,
    duration: Duration,
    progress: Progress,
    requests: FxHashSet<RequestId>,
    /// Set once it has closed.
    end: Option<LeaseEnd>,
}

pub(super) struct Leases<M> {
    by_id: FxHashMap<LeaseId, Lease<M>>,
    by_key: FxHashMap<Key, LeaseId>,
    /// Lets a late request hear what became of its key.
    ended: FxHashMap<Key, (LeaseId, &'static str)>,
    ended_in_order: VecDeque<(Key, LeaseId)>,
}

impl<M> Default for Leases<M> {
    fn default() -> Self {
        let (by_id, by_key, ended, ended_in_order) = Default::default();
        Self { by_id, by_key, ended, ended_in_order }
    }
}

impl<M: Clone> Leases<M> {
    /// The blocks under `key`, for a request that would fill them if it is `incoming`.
    pub(super) fn enter(&self, key: &Key, incoming: bool) -> Result<(LeaseId, Side<M>)> {
        let id = self.find(key)?;
        let lease = &self.by_id[&id];
        match lease.progress {
            Progress::Offer { .. } => {
                ensure!(!incoming, Direction, "{key} is offered, not reserved")
            }
            Progress::Reservation(_) => {
                ensure!(incoming, Direction, "{key} is reserved, not offered")
            }
        }
        Ok((id, Side { hold: None, ..lease.side.clone() }))
    }

    pub(super) fn join(&mut self, id: LeaseId, request: RequestId) {
        self.get(id).requests.insert(request);
    }

    /// For each lease, whether it is a reservation, and how many blocks it has.
    pub(super) fn sizes(&self) -> impl Iterator<Item = (bool, usize)> + Clone {
        let is_reservation = |lease: &Lease<M>| matches!(lease.progress, Progress::Reservation(_));
        self.by_id.values().map(move |lease| (is_reservation(lease), lease.side.span.blocks.len()))
    }

    #[cfg(any(test, fuzzing))]
    pub(super) fn count(&self) -> usize {
        self.by_id.len().max(self.by_key.len())
    }

    /// The lease under `key`, if it has not closed.
    fn find(&self, key: &Key) -> Result<LeaseId> {
        let fate = match (self.by_key.get(key), self.ended.get(key)) {
            (Some(id), _) => match &self.by_id[id].end {
                None => return Ok(*id),
                Some(end) => end.fate(),
            },
            (None, Some(&(_, fate))) => fate,
            (None, None) => {
                return Err(Fault::UnknownKey.error(format_args!("there is no lease on {key}")));
            }
        };
        Err(ended(key, fate))
    }

    fn get(&mut self, id: LeaseId) -> &mut Lease<M> {
        self.by_id.get_mut(&id).expect("a lease that has not ended")
    }

    fn remove(&mut self, id: LeaseId, fate: &'static str) -> Lease<M> {
        let lease = self.by_id.remove(&id).expect("a lease that has not ended");
        self.by_key.remove(&lease.key);
        self.ended.insert(lease.key.clone(), (id, fate));
        self.ended_in_order.push_back((lease.key.clone(), id));
        if self.ended_in_order.len() as u64 > ENDED_KEYS.max()
            && let Some((key, oldest)) = self.ended_in_order.pop_front()
            && self.ended.get(&key).is_some_and(|&(latest, _)| latest == oldest)
        {
            self.ended.remove(&key);
        }
        lease
    }
}

impl<M: Clone> Machine<M> {
    pub(crate) fn lease(
        &mut self,
        key: Key,
        store: StoreId,
        selection: &Selection,
        kind: LeaseKind,
        duration: Duration,
    ) -> Result<LeaseId> {
        self.check_room()?;
        key.check()?;
        LEASES.check(self.leases.by_id.len() as u64 + 1)?;
        if self.leases.by_key.contains_key(&key) {
            return Err(Error::new(
                ErrorKind::AlreadyExists,
                format_args!("{key} has a lease already"),
            ));
        }
        let mut side = self.stores.select(store, selection)?;
        let extent = &mut side.span.extent;
        // A request may take less than the lease has.
        (extent.basis, extent.layers_stated) = (extent.basis.min(Basis::Lease), false);
        let (hold, progress) = match kind {
            LeaseKind::Offer(readers) => {
                (Hold::Read, Progress::Offer { readers, released_by: <_>::default() })
            }
            LeaseKind::Reservation => (Hold::Reserve, Progress::Reservation(Coverage::new(extent))),
        };
        self.stores.hold(&mut side, hold)?;

        let id = LeaseId(self.new_id());
        self.leases.by_key.insert(key.clone(), id);
        let lease = Lease { key, side, duration, progress, requests: <_>::default(), end: None };
        self.leases.by_id.insert(id, lease);
        self.timers.set(Timer::Lease(id), self.after(duration));
        Ok(id)
    }

    /// The owner's renewal. Its `key` may have passed to a later lease, which is left alone.
    pub(crate) fn renew_lease(&mut self, id: LeaseId, key: &Key) -> Result<()> {
        if self.leases.by_id.contains_key(&id) {
            self.renew(key)
        } else {
            Err(ended(key, "has ended"))
        }
    }

    /// Starts the lease's duration again.
    pub(super) fn renew(&mut self, key: &Key) -> Result<()> {
        let id = self.leases.find(key)?;
        let duration = self.leases.get(id).duration;
        self.timers.set(Timer::Lease(id), self.after(duration));
        Ok(())
    }

    /// A `peer` has no more use for the lease. Nothing is wrong if that has ended.
    pub(super) fn release_key(&mut self, key: &Key, peer: ClusterId) -> Result<()> {
        match self.leases.find(key) {
            Ok(id) => self.release_by(id, peer),
            Err(error) if error.fault() == Some(Fault::Expired) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn release_by(&mut self, id: LeaseId, peer: ClusterId) {
        let is_last = match &mut self.leases.get(id).progress {
            Progress::Offer { readers: None, .. } => false,
            Progress::Offer { readers: Some(readers), released_by } => {
                released_by.insert(peer);
                released_by.len() >= *readers as usize
            }
            Progress::Reservation(_) => true,
        };
        if is_last {
            self.close_lease(id, LeaseEnd::Released);
        }
    }

    /// Ends a lease without grace, unless it has ended.
    pub(crate) fn withdraw(&mut self, id: LeaseId) {
        if self.leases.by_id.contains_key(&id) {
            self.close_lease(id, LeaseEnd::Withdrawn);
        }
    }

    pub(crate) fn lease_under(&self, key: &Key) -> Option<LeaseId> {
        self.leases.by_key.get(key).copied()
    }

    pub(super) fn withdraw_where(&mut self, chosen: impl Fn(&Side<M>) -> bool) {
        let leases = self.leases.by_id.iter().filter(|(_, lease)| chosen(&lease.side));
        for id in leases.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.withdraw(id);
        }
    }

    pub(super) fn lease_timed_out(&mut self, id: LeaseId) {
        match self.leases.get(id).end {
            None => self.close_lease(id, LeaseEnd::Expired),
            Some(_) => self.cut_off(id),
        }
    }

    /// Notes that `layers` of a push have arrived, if it is into a reservation.
    pub(super) fn fill_reservation(&mut self, request: RequestId, layers: Range<u32>) {
        let open = &self.requests[&request];
        let Some(id) = open.lease else { return };
        let Progress::Reservation(coverage) = &mut self.leases.get(id).progress else { return };
        let (first, fit) = (open.side.span.extent.tokens.start, open.fit());
        for layer in layers {
            if coverage.add(layer, first..first + fit.tokens, fit.source_shard) {
                self.actions.push_back(Action::LayerFilled(id, layer));
            }
        }
    }

    /// A request under the lease has finished, with an `outcome` if it had been accepted.
    pub(super) fn leave_lease(
        &mut self,
        id: LeaseId,
        request: RequestId,
        peer: ClusterId,
        outcome: Option<Result<()>>,
        keep: bool,
    ) {
        let lease = self.leases.get(id);
        match (&mut lease.progress, outcome) {
            (Progress::Offer { .. }, Some(Ok(()))) if !keep => self.release_by(id, peer),
            (Progress::Reservation(coverage), Some(Ok(()))) if coverage.is_whole() => {
                self.close_lease(id, LeaseEnd::Filled);
            }
            (Progress::Reservation(coverage), Some(Err(error))) => {
                coverage.spoil();
                self.close_lease(id, LeaseEnd::Failed(error));
            }
            _ => {}
        }
        self.leases.get(id).requests.remove(&request);
        self.end_lease_if_idle(id);
    }

    fn close_lease(&mut self, id: LeaseId, reason: LeaseEnd) {
        let grace = self.after(self.grace);
        let is_abrupt = matches!(reason, LeaseEnd::Withdrawn | LeaseEnd::Failed(_));
        let end = &mut self.leases.get(id).end;
        match end {
            None => {
                *end = Some(reason);
                self.timers.set(Timer::Lease(id), grace);
            }
            Some(earlier) if reason.overrides(earlier) => *earlier = reason,
            Some(_) => {}
        }
        if is_abrupt {
            self.cut_off(id);
        }
        self.end_lease_if_idle(id);
    }

    /// Fails the requests that a closed lease still has.
    fn cut_off(&mut self, id: LeaseId) {
        let lease = self.leases.get(id);
        let error = lease.end.as_ref().expect("a closed lease").error(&lease.key);
        for request in lease.requests.iter().copied().collect::<Vec<_>>() {
            self.abort(request, error.clone().context(self.card.id));
        }
    }

    fn end_lease_if_idle(&mut self, id: LeaseId) {
        let lease = self.leases.get(id);
        let Some(end) = lease.end.take_if(|_| lease.requests.is_empty()) else { return };
        let Lease { key, mut side, progress, .. } = self.leases.remove(id, end.fate());
        self.timers.cancel(Timer::Lease(id));
        self.stores.release(&mut side);
        let cache = side.cache.expect("a lease is on a cache");
        let reservation = matches!(progress, Progress::Reservation(_));
        self.meters.count_lease(&end);
        let report = LeaseReport { key, cache, blocks: side.span.blocks, reservation, end };
        self.actions.push_back(Action::LeaseEnded(id, report));
    }
}

impl LeaseEnd {
    /// What those who still want the lease on `key` are told.
    pub(crate) fn error(&self, key: &Key) -> Error {
        ended(key, self.fate())
    }

    const fn fate(&self) -> &'static str {
        match self {
            Self::Released => "was released",
            Self::Filled => "was filled",
            Self::Expired => "has expired",
            Self::Withdrawn => "was withdrawn",
            Self::Failed(_) => "has failed",
        }
    }

    /// Whether this is the truer reason, for a lease that had closed for an `earlier` one.
    fn overrides(&self, earlier: &Self) -> bool {
        match (self, earlier) {
            // The owner must hear of blocks that it cannot use again.
            (Self::Failed(error), _) if error.kind() == ErrorKind::Stuck => true,
            // A second sender of the same heads may have spoilt what the first had filled.
            (Self::Failed(_), Self::Filled) => true,
            // The last request has finished within the grace.
            (Self::Filled | Self::Released, Self::Expired) => true,
            _ => false,
        }
    }
}

fn ended(key: &Key, fate: &str) -> Error {
    Fault::Expired.error(format_args!("the lease on {key} {fate}"))
}
