use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use xlane_core::{Error, ErrorKind, Result, limits};
use xlane_net::Secret;

use crate::checkup::Samples;
use crate::device::Stations;
use crate::link::setup::Gatherings;
use crate::link::{Doubts, LINGER, Link};
use crate::mail::Mailroom;
use crate::memory::{Node, Registry};
use crate::meters::Meters;
use crate::pending::TimeLimit;
use crate::runtime::Runtime;
use crate::stats::Counters;
use crate::wire::{Card, LinkId, RequestId};
use crate::{CallerPath, DevicePath};

/// What an engine's handles, links and threads share.
pub(crate) struct Core {
    pub(crate) card: Card,
    pub(crate) secret: Secret,
    pub(crate) caller_path: CallerPath,
    pub(crate) device_path: DevicePath,
    pub(crate) tcp_streams: u8,
    pub(crate) registry: Arc<Registry>,
    pub(crate) runtime: Runtime,
    pub(crate) stations: Stations,
    pub(crate) mail: Mailroom,
    pub(crate) doubts: Doubts,
    pub(crate) gatherings: Gatherings,
    pub(crate) samples: Samples,
    pub(crate) counters: Counters,
    pub(crate) meters: Meters,
    /// Every link that has not been released, until the engine closes.
    pub(super) links: Mutex<Option<HashMap<LinkId, Arc<Link>>>>,
}

impl Core {
    pub(crate) fn check_open(&self) -> Result<()> {
        self.links.lock().as_ref().map(drop).ok_or_else(engine_closed)
    }

    pub(crate) fn check_owns(&self, node: &Node) -> Result<()> {
        if Arc::ptr_eq(&node.registry, &self.registry) {
            return Ok(());
        }
        let message = format_args!("{} belongs to another engine", node.bounds.label);
        Err(Error::new(ErrorKind::InvalidArgument, message))
    }

    /// Whether one more link could be adopted now.
    pub(crate) fn has_room(&self) -> Result<()> {
        with_room(&mut self.links.lock()).map(drop)
    }

    pub(crate) fn adopt(&self, link: &Arc<Link>) -> Result<()> {
        let mut links = self.links.lock();
        with_room(&mut links)?.insert(link.id, link.clone());
        Ok(())
    }

    pub(crate) fn forget(&self, link: &Link) {
        let _dropped_after_unlocking = self.links.lock().as_mut().map(|it| it.remove(&link.id));
    }

    pub(crate) fn links(&self) -> Vec<Arc<Link>> {
        self.links.lock().iter().flat_map(HashMap::values).cloned().collect()
    }

    /// Stops a write that a peer has given up on `link`, or with no `write`, all of them.
    pub(crate) fn fence(&self, link: LinkId, write: Option<RequestId>) {
        let link = self.links.lock().as_ref().and_then(|links| links.get(&link).cloned());
        match (link, write) {
            (Some(link), Some(write)) => link.fence(write),
            (Some(link), None) => {
                link.abandon(Error::new(ErrorKind::Disconnected, "the peer gave this link up"));
            }
            (None, _) => {}
        }
    }

    pub(super) fn close(&self) {
        let (links, limit) = (self.links.lock().take(), TimeLimit::start(LINGER));
        let links = links.iter().flat_map(HashMap::values);
        let goodbyes: Vec<_> = links.map(|link| link.hang_up(engine_closed(), limit)).collect();
        // A link is closed whether or not its peer answers in time.
        goodbyes.into_iter().for_each(|goodbye| drop(goodbye.wait()));
        self.runtime.stop();
        self.registry.carrier.iter().for_each(|carrier| carrier.stop());
        self.stations.stop();
        self.mail.close();
        self.registry.quarantine.wait_for_loans(limit.deadline);
    }
}

fn with_room<T>(links: &mut Option<HashMap<LinkId, T>>) -> Result<&mut HashMap<LinkId, T>> {
    let links = links.as_mut().ok_or_else(engine_closed)?;
    limits::PEERS.check(links.len() as u64 + 1).map(|()| links)
}

pub(crate) fn engine_closed() -> Error {
    Error::new(ErrorKind::Disconnected, "the engine has been closed")
}
