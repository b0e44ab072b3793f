//! The caches and exposed regions of a cluster, and the parts of them that requests name.

use std::sync::Arc;

use hixl_exec::Access;
use rustc_hash::FxHashMap;
use xlane_core::ErrorKind;
use xlane_core::limits::NAME_BYTES;

use super::Machine;
use super::ledger::{Hold, Ledger};
use crate::error::ensure;
use crate::layout::{Extent, Layout, Place, Selection, Span};
use crate::limits::CACHE_TENSORS;
use crate::{CacheId, CacheSpec, Error, Fault, RegionRange, Result};

/// One life of a cache or an exposed region. Unlike their names, it is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct StoreId(u64);

/// This cluster's end of a request, a lease or a copy.
#[derive(Clone, Debug)]
pub(crate) struct Side<M> {
    pub(crate) span: Span,
    pub(crate) memory: Arc<[M]>,
    /// One cache, or the regions that ranges lie in.
    pub(super) stores: Arc<[StoreId]>,
    pub(super) cache: Option<CacheId>,
    pub(super) hold: Option<Hold>,
}

struct Cache<M> {
    id: CacheId,
    layout: Layout,
    memory: Arc<[M]>,
    access: Access,
    ledger: Ledger,
}

struct Exposed<M> {
    store: StoreId,
    memory: M,
    bytes: u64,
    access: Access,
}

pub(super) struct Stores<M> {
    caches: FxHashMap<StoreId, Cache<M>>,
    by_id: FxHashMap<CacheId, StoreId>,
    exposed: FxHashMap<String, Exposed<M>>,
}

impl<M> Default for Stores<M> {
    fn default() -> Self {
        Self { caches: <_>::default(), by_id: <_>::default(), exposed: <_>::default() }
    }
}

impl<M: Clone> Machine<M> {
    pub(crate) fn check_vacant(&self, id: CacheId) -> Result<()> {
        self.check_open()?;
        if self.stores.by_id.contains_key(&id) {
            return Err(Error::new(ErrorKind::AlreadyExists, format_args!("{id} exists already")));
        }
        Ok(())
    }

    pub(crate) fn add_cache(
        &mut self,
        id: CacheId,
        layout: Layout,
        memory: Arc<[M]>,
    ) -> Result<StoreId> {
        self.check_vacant(id)?;
        let (store, ledger) = (StoreId(self.new_id()), Ledger::new(id, layout.spec.blocks));
        self.stores.by_id.insert(id, store);
        let access = Access::empty();
        self.stores.caches.insert(store, Cache { id, layout, memory, access, ledger });
        Ok(store)
    }

    /// Sets what peers may do with a cache by its id.
    pub(crate) fn allow(&mut self, store: StoreId, access: Access) {
        if let Some(cache) = self.stores.caches.get_mut(&store) {
            cache.access = access;
        }
    }

    pub(crate) fn expose(
        &mut self,
        name: &str,
        memory: M,
        bytes: u64,
        access: Access,
    ) -> Result<StoreId> {
        self.check_open()?;
        if self.stores.exposed.contains_key(name) {
            let message = format_args!("region {name:?} is exposed already");
            return Err(Error::new(ErrorKind::AlreadyExists, message));
        }
        let store = StoreId(self.new_id());
        self.stores.exposed.insert(name.into(), Exposed { store, memory, bytes, access });
        Ok(store)
    }

    /// Forgets a cache or an exposed region, and ends the leases and requests on it.
    pub(crate) fn remove_store(&mut self, store: StoreId) {
        let error = match self.stores.caches.remove(&store) {
            Some(Cache { id, .. }) => {
                self.stores.by_id.remove(&id);
                Fault::UnknownCache.error(format_args!("{id} of {} was closed", self.card.id))
            }
            None => {
                self.stores.exposed.retain(|_, exposed| exposed.store != store);
                Fault::Unregistered.error(format_args!("a region of {} was hidden", self.card.id))
            }
        };
        self.withdraw_where(|side| side.stores.contains(&store));
        let users = self.requests.iter().filter(|(_, open)| open.side.stores.contains(&store));
        for request in users.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.abort(request, error.clone());
        }
    }

    /// Holds one end of a local copy, until [`release`](Self::release).
    pub(crate) fn hold(
        &mut self,
        store: StoreId,
        selection: &Selection,
        written: bool,
    ) -> Result<Side<M>> {
        let mut side = self.stores.select(store, selection)?;
        self.stores.hold(&mut side, if written { Hold::Fill } else { Hold::Read })?;
        Ok(side)
    }

    pub(crate) fn release(&mut self, side: &mut Side<M>) {
        self.stores.release(side);
    }
}

impl<M: Clone> Stores<M> {
    pub(super) fn select(&self, store: StoreId, selection: &Selection) -> Result<Side<M>> {
        let cache = self.caches.get(&store);
        let cache = cache.ok_or_else(|| Fault::UnknownCache.error("the cache is closed"))?;
        let span = selection.of(&cache.layout).map_err(|error| error.context(cache.id))?;
        let memory = cache.memory.clone();
        Ok(Side { span, memory, stores: [store].into(), cache: Some(cache.id), hold: None })
    }

    /// The blocks that a peer names with no lease, and wants `access` to.
    pub(super) fn select_by_id(
        &self,
        id: CacheId,
        selection: &Selection,
        access: Access,
    ) -> Result<Side<M>> {
        let store = self.by_id.get(&id);
        let &store =
            store.ok_or_else(|| Fault::UnknownCache.error(format_args!("there is no {id}")))?;
        ensure!(
            self.caches[&store].access.contains(access),
            Direction,
            "{id} cannot be {} by its id; lease its blocks under a key, or have its owner allow that",
            verb(access)
        );
        self.select(store, selection)
    }

    /// Treats `ranges`, one for each tensor, as a batch slot that just holds the `asker`'s tokens.
    pub(super) fn select_ranges(
        &self,
        ranges: &[RegionRange],
        asker: &Extent,
        access: Access,
    ) -> Result<Side<M>> {
        let (count, per_layer) = (ranges.len(), asker.spec.tensors.len());
        CACHE_TENSORS.check(count as u64)?;
        ensure!(count > 0, NoTensors, "there are 0 ranges, and a layer needs {per_layer}");
        ensure!(
            count.is_multiple_of(per_layer),
            TensorCount,
            "{count} ranges do not divide into layers of {per_layer} tensors"
        );
        let tokens = asker.token_count();
        ensure!(tokens <= u32::MAX.into(), Size, "{tokens} tokens are more than a range can hold");
        let spec = CacheSpec {
            layers: (count / per_layer) as u32,
            blocks: 1,
            block_tokens: tokens.max(1) as u32,
            paged: false,
            ..asker.spec.clone()
        };
        spec.check()?;

        let (mut regions, mut places) = (Vec::<&Exposed<M>>::new(), Vec::with_capacity(count));
        for (index, range) in ranges.iter().enumerate() {
            let exposed = self.exposed_range(range, access)?;
            let strides = spec.dense_strides(index % per_layer);
            ensure!(
                strides.block <= range.len,
                Size,
                "range {index} has {} bytes, and its tensor needs {}",
                range.len,
                strides.block
            );
            let known = regions.iter().position(|known| known.store == exposed.store);
            let region = known.unwrap_or_else(|| {
                regions.push(exposed);
                regions.len() - 1
            });
            places.push(Place { region: region as u32, offset: range.offset, strides });
        }
        let layout = Layout::new(spec, places.into(), |region| regions[region as usize].bytes)?;
        let mut slot = Selection::slot(0);
        slot.window.tokens = Some(0..tokens);
        Ok(Side {
            span: slot.of(&layout)?,
            memory: regions.iter().map(|exposed| exposed.memory.clone()).collect(),
            stores: regions.iter().map(|exposed| exposed.store).collect(),
            cache: None,
            hold: None,
        })
    }

    fn exposed_range(&self, range: &RegionRange, access: Access) -> Result<&Exposed<M>> {
        let RegionRange { region, offset, len } = range;
        NAME_BYTES.check(region.len() as u64)?;
        let unknown =
            || Fault::Unregistered.error(format_args!("region {region:?} is not exposed"));
        let exposed = self.exposed.get(region).ok_or_else(unknown)?;
        ensure!(
            exposed.access.contains(access),
            Direction,
            "region {region:?} cannot be {}",
            verb(access)
        );
        ensure!(
            xlane_core::span(*offset, *len, exposed.bytes).is_ok(),
            Overflow,
            "{len} bytes at offset {offset} pass the end of region {region:?}, of {} bytes",
            exposed.bytes
        );
        Ok(exposed)
    }

    pub(super) fn check(&mut self, side: &Side<M>, hold: Hold) -> Result<()> {
        self.ledger(side).map_or(Ok(()), |ledger| ledger.check(hold, &side.span.blocks))
    }

    pub(super) fn hold(&mut self, side: &mut Side<M>, hold: Hold) -> Result<()> {
        self.check(side, hold)?;
        self.take(side, hold);
        Ok(())
    }

    /// Holds blocks whatever else holds them.
    pub(super) fn take(&mut self, side: &mut Side<M>, hold: Hold) {
        if let Some(ledger) = self.ledger(side) {
            ledger.take(hold, &side.span.blocks);
            side.hold = Some(hold);
        }
    }

    pub(super) fn release(&mut self, side: &mut Side<M>) {
        if let (Some(hold), Some(ledger)) = (side.hold.take(), self.ledger(side)) {
            ledger.release(hold, &side.span.blocks);
        }
    }

    #[cfg(any(test, fuzzing))]
    pub(super) fn held_blocks(&self) -> usize {
        self.caches.values().map(|cache| cache.ledger.held_blocks()).sum()
    }

    /// Ranges have none, and nor has a cache that is closed.
    fn ledger(&mut self, side: &Side<M>) -> Option<&mut Ledger> {
        Some(&mut self.caches.get_mut(side.stores.first()?)?.ledger)
    }
}

fn verb(access: Access) -> &'static str {
    if access.contains(Access::WRITE) { "written" } else { "read" }
}
