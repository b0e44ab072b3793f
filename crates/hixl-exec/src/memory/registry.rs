use std::sync::Arc;

use dashmap::{DashMap, Entry, VacantEntry};
use rustc_hash::FxBuildHasher;
use xlane_core::{Error, ErrorKind, Result, limits};

use super::words::Words;
use super::{Key, Node};
use crate::device::Quarantine;
use crate::fabric::Carrier;
use crate::wire::Life;

/// An engine's open regions and grants, as peers find them.
pub(crate) struct Registry {
    pub(crate) life: Life,
    pub(crate) words: Arc<Words>,
    pub(crate) quarantine: Arc<Quarantine>,
    /// The fabric that each region is registered with, if the engine has one.
    pub(crate) carrier: Option<Arc<Carrier>>,
    pub(super) by_name: DashMap<Box<str>, Arc<Node>>,
    pub(super) by_key: DashMap<Key, Arc<Node>, FxBuildHasher>,
}

impl Registry {
    pub(crate) fn new(life: Life, carrier: Option<Arc<Carrier>>) -> Result<Arc<Self>> {
        let (quarantine, by_name, by_key) = Default::default();
        Ok(Arc::new(Self { life, words: Words::new(life)?, quarantine, carrier, by_name, by_key }))
    }

    /// Whether a region could have this name now.
    pub(crate) fn check_free(&self, name: &str) -> Result<()> {
        self.vacancy(name).map(drop)
    }

    /// Holds `name` for a region that is being made.
    pub(super) fn vacancy(&self, name: &str) -> Result<VacantEntry<'_, Box<str>, Arc<Node>>> {
        limits::NAME_BYTES.check(name.len() as u64)?;
        let Entry::Vacant(vacant) = self.by_name.entry(name.into()) else {
            let message =
                format!("a region called {name:?} is open; close it, or use another name");
            return Err(Error::new(ErrorKind::AlreadyExists, message));
        };
        Ok(vacant)
    }

    pub(crate) fn named(&self, name: &str) -> Result<Arc<Node>> {
        let found = self.by_name.get(name).map(|node| node.clone());
        found.ok_or_else(|| {
            let mut some: Vec<_> = self.by_name.iter().take(8).map(|it| it.key().clone()).collect();
            some.sort();
            let count = self.by_name.len();
            let message = format_args!("no region is called {name:?}; {count} are open: {some:?}");
            Error::new(ErrorKind::NotFound, message)
        })
    }

    pub(crate) fn keyed(&self, key: Key) -> Result<Arc<Node>> {
        let found = self.by_key.get(&key).map(|node| node.clone());
        found.ok_or_else(|| {
            Error::new(ErrorKind::Revoked, "the region was closed, or the grant revoked")
        })
    }

    /// The number of open regions, and of live grants.
    pub(crate) fn counts(&self) -> (u64, u64) {
        let regions = self.by_name.len();
        (regions as u64, self.by_key.len().saturating_sub(regions) as u64)
    }
}
