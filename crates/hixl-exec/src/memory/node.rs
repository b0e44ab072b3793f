//! The tree behind regions, the views nested in them, and grants.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use xlane_core::{Error, ErrorKind, RangeSet, Result, limits};

use super::{Backing, Bounds, Held, Key, Registry, Site, Word};
use crate::Access;
use crate::fabric::{Carrier, Enrolment};
use crate::gate::Gate;
use crate::wire::{Offer, Place};

/// One revocable way into some memory. Closing it closes everything under it, so the data path
/// only ever checks the node that it was given.
pub(crate) struct Node {
    pub(crate) registry: Arc<Registry>,
    /// A grant has none, nor has a [sample](crate::checkup::sample).
    pub(crate) name: Option<Box<str>>,
    pub(crate) access: Access,
    pub(crate) bounds: Bounds,
    pub(crate) place: Place,
    pub(crate) site: Site,
    pub(crate) enrolment: Option<Arc<Enrolment>>,
    word: Word,
    memory: Gate<Backing>,
    parent: Option<Arc<Node>>,
    children: Mutex<FxHashMap<Key, Arc<Node>>>,
    watchers: Mutex<Watchers>,
}

#[derive(Default)]
struct Watchers {
    next: u64,
    waiting: FxHashMap<u64, Box<dyn FnOnce(Error) + Send>>,
}

impl Node {
    pub(crate) fn root(
        registry: &Arc<Registry>,
        name: Option<&str>,
        backing: Backing,
        access: Access,
    ) -> Result<Arc<Self>> {
        let bounds = region_bounds(name.unwrap_or("sample"), backing.check()?)?;
        let word = registry.words.issue()?;
        let (place, site) = backing.locate(word.key);
        let enrol =
            |it: &Carrier| Enrolment::new(&*it.fabric, &backing, place.address, bounds.size);
        // This can take seconds, so it comes before the name is locked.
        let enrolment = registry.carrier.as_deref().map(enrol).transpose()?;
        let vacant = name.map(|name| registry.vacancy(name)).transpose()?;
        let node = Arc::new(Self {
            registry: registry.clone(),
            name: name.map(Into::into),
            access,
            bounds,
            place,
            site,
            enrolment,
            word,
            memory: Gate::new(backing),
            parent: None,
            children: Mutex::default(),
            watchers: Mutex::default(),
        });
        registry.by_key.insert(node.key(), node.clone());
        if let Some(vacant) = vacant {
            vacant.insert(node.clone());
        }
        Ok(node)
    }

    pub(crate) fn view(
        self: &Arc<Self>,
        name: &str,
        range: Range<u64>,
        access: Access,
    ) -> Result<Arc<Self>> {
        let bounds = region_bounds(name, self.check(&range)?)?;
        self.child(Some(name), range.start, bounds, access)
    }

    pub(crate) fn grant(
        self: &Arc<Self>,
        ranges: impl Iterator<Item = Range<u64>>,
        access: Access,
    ) -> Result<Arc<Self>> {
        let checked = ranges.zip(1..).map(|(range, count)| {
            limits::PIECES.check(count)?;
            self.check(&range).map(|_| range)
        });
        let granted = Some(checked.collect::<Result<RangeSet>>()?);
        let label = format!("a grant on {}", self.bounds.label).into();
        self.child(None, 0, Bounds { label, size: self.bounds.size, granted }, access)
    }

    /// The length of `range`, if it is within this node.
    fn check(&self, range: &Range<u64>) -> Result<u64> {
        match range.end.checked_sub(range.start) {
            Some(len) if self.bounds.allow(range.start, len) => Ok(len),
            Some(len) => Err(self.bounds.refusal(range.start, len)),
            None => Err(Error::new(ErrorKind::InvalidArgument, format!("{range:?} is reversed"))),
        }
    }

    fn child(
        self: &Arc<Self>,
        name: Option<&str>,
        offset: u64,
        bounds: Bounds,
        access: Access,
    ) -> Result<Arc<Self>> {
        // While this is held, `close` cannot get as far as the children and miss the new one.
        let held = self.hold()?;
        let vacant = name.map(|name| self.registry.vacancy(name)).transpose()?;
        let Place { address, offset: start, home } = self.place;
        let node = Arc::new(Self {
            registry: self.registry.clone(),
            name: name.map(Into::into),
            access,
            bounds,
            place: Place { address: address + offset, offset: start + offset, home },
            site: self.site.clone(),
            enrolment: self.enrolment.clone(),
            word: self.registry.words.issue()?,
            memory: Gate::new(held.backing.clone()),
            parent: Some(self.clone()),
            children: Mutex::default(),
            watchers: Mutex::default(),
        });
        self.children.lock().insert(node.key(), node.clone());
        self.registry.by_key.insert(node.key(), node.clone());
        if let Some(vacant) = vacant {
            vacant.insert(node.clone());
        }
        Ok(node)
    }

    pub(crate) fn key(&self) -> Key {
        self.word.key
    }

    /// The region that owns the memory.
    pub(crate) fn outermost(self: &Arc<Self>) -> &Arc<Self> {
        self.parent.as_ref().map_or(self, Self::outermost)
    }

    pub(crate) fn offer(&self) -> Offer {
        let Self { access, place, .. } = *self;
        let (life, bounds) = (self.registry.life, self.bounds.clone());
        Offer { life, key: self.key(), access, place, bounds }
    }

    #[inline]
    pub(crate) fn hold(&self) -> Result<Held<'_>> {
        let backing = self.memory.enter().ok_or_else(|| self.revoked())?;
        Ok(Held { node: self, backing, latch: self.memory.latch() })
    }

    pub(crate) fn check_open(&self) -> Result<()> {
        if self.memory.is_closed() { Err(self.revoked()) } else { Ok(()) }
    }

    /// Refuses memory that the engine's fabric does not carry.
    pub(crate) fn check_carried(&self) -> Result<()> {
        let Some(enrolment) = &self.enrolment else { return Ok(()) };
        let _held = self.hold()?;
        enrolment.registration().map(drop).map_err(|why| why.context(&self.bounds.label))
    }

    #[cold]
    fn revoked(&self) -> Error {
        let ended = if self.name.is_some() { "closed" } else { "revoked" };
        Error::new(ErrorKind::Revoked, format_args!("{} was {ended}", self.bounds.label))
    }

    /// Has `on_close` called when this node closes, which may be right now.
    pub(crate) fn watch(self: &Arc<Self>, on_close: impl FnOnce(Error) + Send + 'static) -> Watch {
        let mut watchers = self.watchers.lock();
        watchers.next += 1;
        let watch = Watch { node: self.clone(), id: watchers.next };
        if self.memory.is_closed() {
            drop(watchers);
            on_close(self.revoked());
        } else {
            watchers.waiting.insert(watch.id, Box::new(on_close));
        }
        watch
    }

    /// A stuck copy may yet land anywhere in its ranges, so nothing else may use the memory.
    pub(crate) fn condemn(self: &Arc<Self>) {
        let _ = self.outermost().close();
    }

    /// Once this succeeds, nothing lands in the memory through this node or those under it, and
    /// nothing that is read through them later is accepted. The first call on a root gets the memory.
    pub(crate) fn close(self: &Arc<Self>) -> Result<Option<Backing>> {
        self.word.revoke();
        if let Some(name) = &self.name {
            self.registry.by_name.remove_if(name, |_, named| Arc::ptr_eq(named, self));
        }
        self.registry.by_key.remove(&self.key());
        let mut closed = self.memory.close_with(|backing| {
            let owned = backing.filter(|_| self.parent.is_none());
            if let Some(Backing::Device(resident)) = &owned {
                resident.outlive_region(&self.registry.quarantine);
            }
            owned
        });

        // A child stays listed until it is quiet, so that a concurrent close also waits for it.
        let children: Vec<_> = self.children.lock().values().cloned().collect();
        for child in children {
            closed = child.close().and(closed);
        }
        if let (Some(parent), Ok(_)) = (&self.parent, &closed) {
            parent.children.lock().remove(&self.key());
        }
        let watchers = std::mem::take(&mut self.watchers.lock().waiting);
        watchers.into_values().for_each(|on_close| on_close(self.revoked()));
        let enrolment = self.enrolment.as_ref().filter(|_| self.parent.is_none());
        if let Some(Err(stuck)) = enrolment.map(|enrolment| enrolment.end()) {
            // The fabric may go on reading the memory.
            std::mem::forget(closed);
            return Err(stuck);
        }
        closed
    }
}

fn region_bounds(name: &str, size: u64) -> Result<Bounds> {
    limits::REGION_BYTES.check(size)?;
    if size == 0 {
        return Err(Error::new(ErrorKind::InvalidArgument, format!("region {name:?} has 0 bytes")));
    }
    Ok(Bounds::whole(format!("region {name:?}"), size))
}

/// Stops watching a node when dropped.
pub(crate) struct Watch {
    node: Arc<Node>,
    id: u64,
}

impl Drop for Watch {
    fn drop(&mut self) {
        let _dropped_after_unlocking = self.node.watchers.lock().waiting.remove(&self.id);
    }
}
