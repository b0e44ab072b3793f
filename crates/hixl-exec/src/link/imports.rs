//! The peer's device memory, imported on this end's devices.
//!
//! The first transfer that could use an import asks for it, and is parked until the answer. It
//! then stays until the owner [recalls](super::loans) it or the link goes down.

use std::mem;
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use xlane_core::{Error, ErrorKind, Memory, Priority, Result};

use super::{Link, Neighbour};
use crate::DevicePath;
use crate::device::{Station, Tenant};
use crate::memory::{Key, Word};
use crate::transfer::DirectJob;
use crate::wire::{Borrow, Frame, LinkId};

/// By the peer's region; one for each of this end's devices.
#[derive(Default)]
pub(super) struct Imports(Mutex<FxHashMap<Key, Vec<Arc<Import>>>>);

pub(crate) struct Import {
    stage: Mutex<Stage>,
    pledge: Arc<Pledge>,
    station: Arc<Station>,
    link: LinkId,
}

enum Stage {
    Asked { parked: Vec<DirectJob> },
    Open(Arc<Opened>),
    Failed(Error),
}

/// While this lives, the owner does not free the memory.
struct Pledge {
    word: Word,
    /// An owner that cannot see this process takes the closing of its socket for an exit.
    _neighbour: Arc<Neighbour>,
}

struct Opened {
    memory: Arc<dyn Memory>,
    /// After the memory, since the importer has to close first.
    _pledge: Arc<Pledge>,
}

impl Tenant for Opened {
    fn memory(&self) -> &Arc<dyn Memory> {
        &self.memory
    }
}

impl Import {
    /// Has the station copy `work`, once the import has been opened or has failed.
    pub(crate) fn submit(&self, work: DirectJob) {
        if let Stage::Asked { parked } = &mut *self.stage.lock() {
            return parked.push(work);
        }
        self.station.submit(Some(self.link), work);
    }

    /// The memory, for work that was [submitted](Self::submit).
    pub(crate) fn opened(&self) -> Result<Arc<dyn Tenant>> {
        match &*self.stage.lock() {
            Stage::Asked { .. } => unreachable!("work is parked until the answer"),
            Stage::Open(opened) => Ok(opened.clone()),
            Stage::Failed(why) => Err(why.clone()),
        }
    }

    fn has_failed(&self) -> bool {
        matches!(*self.stage.lock(), Stage::Failed(_))
    }

    fn open(&self, export: Result<Vec<u8>>) {
        let memory = export.and_then(|export| self.station.device.import(&export));
        let opened = memory.map(|memory| Arc::new(Opened { memory, _pledge: self.pledge.clone() }));
        let opened = opened.map_err(|why| why.context("cannot import the peer's device memory"));
        let opened = opened.inspect_err(|why| tracing::warn!("{why}"));
        let mut unused = opened.map_or_else(Stage::Failed, Stage::Open);
        // It may have been closed meanwhile.
        if let stage @ Stage::Asked { .. } = &mut *self.stage.lock() {
            mem::swap(stage, &mut unused);
        }
        self.leave(unused);
    }

    fn close(self: Arc<Self>) {
        let closed = Stage::Failed(Error::new(ErrorKind::Revoked, "the source region was closed"));
        let last = mem::replace(&mut *self.stage.lock(), closed);
        self.leave(last);
    }

    fn leave(&self, stage: Stage) {
        match stage {
            Stage::Asked { parked } => parked.into_iter().for_each(|work| self.submit(work)),
            // Closing can wait for the device, so it is left to a shuttle that holds no lock.
            Stage::Open(opened) => self.station.errand(Priority::Urgent, move || drop(opened)),
            Stage::Failed(_) => {}
        }
    }
}

impl Link {
    /// The memory of the peer's `region` on the device of `station`, unless it cannot be had.
    pub(crate) fn import(&self, region: Key, station: &Arc<Station>) -> Option<Arc<Import>> {
        let mut all = self.imports.0.lock();
        self.check().ok()?;
        let (importer, backend) = (station.importer?, station.device.id().backend);
        let imports = all.entry(region).or_default();
        match imports.iter().position(|it| Arc::ptr_eq(&it.station, station)) {
            Some(known) if !imports[known].has_failed() => return Some(imports[known].clone()),
            // With nothing to fall back on, each transfer tries again.
            Some(failed) if self.core.device_path == DevicePath::Ipc => {
                drop(imports.remove(failed))
            }
            Some(_) => return None,
            None => {}
        }

        let word = self.core.registry.words.issue().ok()?;
        let request = Borrow { region, pledge: word.key, backend, importer };
        let import = Arc::new(Import {
            stage: Mutex::new(Stage::Asked { parked: Vec::new() }),
            pledge: Arc::new(Pledge { word, _neighbour: self.neighbour()? }),
            station: station.clone(),
            link: self.id,
        });
        imports.push(import.clone());
        self.send(&Frame::Borrow(request));
        Some(import)
    }

    pub(super) fn lent(&self, region: Key, pledge: Key, export: Result<Vec<u8>>) {
        let asked =
            |all: &Vec<Arc<Import>>| all.iter().find(|it| it.pledge.word.key == pledge).cloned();
        let import = self.imports.0.lock().get(&region).and_then(asked);
        if let Some(import) = import {
            import.station.clone().errand(Priority::Urgent, move || import.open(export));
        }
    }

    pub(super) fn recalled(&self, region: Key) {
        let imports = self.imports.0.lock().remove(&region);
        imports.into_iter().flatten().for_each(Import::close);
    }

    pub(super) fn end_imports(&self) {
        let all = mem::take(&mut *self.imports.0.lock());
        all.into_values().flatten().for_each(Import::close);
    }
}
