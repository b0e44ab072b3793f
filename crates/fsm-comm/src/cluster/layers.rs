//! Telling a layer-wise push that its layers are computed.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crossbeam::channel::{Receiver, RecvTimeoutError, Sender};
use parking_lot::Mutex;
use xlane_core::ErrorKind;

use super::{Cluster, join, spawn};
use crate::driver::{Driver, Progress};
use crate::error::ensure;
use crate::{Error, Report, RequestId, Result};

/// The least time between two rounds of asking whether layers are computed.
const POLL_INTERVAL: Duration = Duration::from_micros(20);

/// Says when each layer of a [layer-wise push](Cluster::push_layers) may leave, in any order.
///
/// Layers go by their numbers in the source cache, and those that the push does not carry are
/// ignored. If this is dropped and some layer can no longer be computed, the push fails.
pub struct Layers {
    push: Arc<Push>,
    watcher: Arc<Watcher>,
    count: u32,
}

/// Shared with the probes that have yet to fire.
struct Push {
    id: RequestId,
    driver: Arc<Driver>,
    progress: Arc<Progress<Report>>,
}

impl Push {
    fn computed(&self, layer: u32) {
        self.driver.call(|machine, _| machine.computed(self.id, layer));
    }
}

impl Drop for Push {
    fn drop(&mut self) {
        self.driver.call(|machine, _| machine.stop_computing(self.id));
    }
}

impl Layers {
    pub(super) fn new(
        cluster: &Cluster,
        id: RequestId,
        progress: Arc<Progress<Report>>,
        count: u32,
    ) -> Self {
        let push = Arc::new(Push { id, driver: cluster.driver.clone(), progress });
        Self { push, watcher: cluster.watcher.clone(), count }
    }

    /// `layer` is computed, and will not change. This does not wait for it to move.
    ///
    /// Like the other methods it fails if the push has, so that the caller can stop computing.
    pub fn computed(&self, layer: u32) -> Result<()> {
        self.check(layer)?;
        self.push.computed(layer);
        Ok(())
    }

    /// `layer` is computed once `event`, recorded on the stream that computes it, is complete.
    pub fn after(&self, layer: u32, event: Arc<dyn xlane_core::Event>) -> Result<()> {
        self.when(layer, move || Ok(event.is_complete()?))
    }

    /// `layer` is computed once `is_computed` says so. An error from it fails the push.
    ///
    /// One thread calls all of a cluster's callbacks, again and again, so they must not block.
    /// Where the caller can only block, let it do so and then call [`computed`](Self::computed).
    pub fn when(
        &self,
        layer: u32,
        is_computed: impl FnMut() -> Result<bool> + Send + 'static,
    ) -> Result<()> {
        self.check(layer)?;
        self.watcher.watch(Probe {
            push: self.push.clone(),
            layer,
            is_computed: Box::new(is_computed),
        })
    }

    fn check(&self, layer: u32) -> Result<()> {
        let count = self.count;
        ensure!(layer < count, Layer, "layer {layer} is not among the cache's {count} layers");
        let ending = self.push.progress.wait_for(Duration::ZERO);
        ending.map_or(Ok(()), |report| report.outcome.map(drop))
    }
}

impl fmt::Debug for Layers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Layers(of push {})", self.push.id.0)
    }
}

struct Probe {
    push: Arc<Push>,
    layer: u32,
    is_computed: Box<dyn FnMut() -> Result<bool> + Send>,
}

impl Probe {
    /// Asks once, and returns whether to ask again.
    fn poll(&mut self) -> bool {
        let Self { push, layer, is_computed } = self;
        if push.progress.has_ended() {
            return false;
        }
        let answer = catch_unwind(AssertUnwindSafe(is_computed));
        match answer
            .unwrap_or_else(|_| Err(Error::new(ErrorKind::Cancelled, "its callback panicked")))
        {
            Ok(false) => return true,
            Ok(true) => push.computed(*layer),
            Err(error) => {
                let error = error.context(format_args!("layer {layer} was not computed"));
                push.driver.call(|machine, _| machine.abort(push.id, error));
            }
        }
        false
    }
}

/// The thread that runs users' probes, apart from the one that serves peers. The first starts it.
#[derive(Default)]
pub(super) struct Watcher(Mutex<Stage>);

#[derive(Default)]
enum Stage {
    #[default]
    Unused,
    Running(Sender<Probe>, JoinHandle<()>),
    Closed,
}

impl Watcher {
    fn watch(&self, probe: Probe) -> Result<()> {
        let mut stage = self.0.lock();
        if let Stage::Unused = *stage {
            let (sender, receiver) = crossbeam::channel::unbounded();
            *stage = Stage::Running(sender, spawn("xlane-layers", move || run(&receiver))?);
        }
        match &*stage {
            Stage::Running(sender, _) if sender.send(probe).is_ok() => Ok(()),
            _ => Err(Error::new(ErrorKind::Disconnected, "this cluster is closed")),
        }
    }

    pub(super) fn close(&self) {
        let stage = std::mem::replace(&mut *self.0.lock(), Stage::Closed);
        if let Stage::Running(sender, thread) = stage {
            drop(sender);
            join(thread);
        }
    }
}

fn run(new_probes: &Receiver<Probe>) {
    let mut probes = Vec::new();
    loop {
        let began = Instant::now();
        probes.retain_mut(Probe::poll);
        // However many there are, asking takes at most a fifth of a core.
        let rest =
            if probes.is_empty() { Duration::MAX } else { POLL_INTERVAL.max(4 * began.elapsed()) };
        match new_probes.recv_timeout(rest) {
            Ok(probe) => probes.extend([probe].into_iter().chain(new_probes.try_iter())),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}
