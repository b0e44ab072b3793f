//! The demo's two workers: a prefill process that pushes layers, and this one, which waits for them.

use std::ffi::OsString;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fsm_comm::{Cache, CacheId, Cluster, ClusterId, Key, Lease, LeaseEnd, Remote, View};
use hixl_exec::{Access, Region, Secret};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::prompt::{Prompt, Stack};
use super::trace::now;
use crate::child::{Child, Family, Role};
use crate::content::Content;
use crate::flags::Link;
use crate::pair::PATIENCE;
use crate::storage::Storage;

const PREFILL: ClusterId = ClusterId(1);
const DECODE: ClusterId = ClusterId(2);

/// What both workers are made from.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Plan {
    pub(super) file: Option<OsString>,
    pub(super) link: Link,
    pub(super) storage: Storage,
}

impl Plan {
    pub(super) fn prompt(&self) -> Result<Prompt> {
        Prompt::new(self.file.as_deref().map(Path::new))
    }
}

struct Worker {
    caches: Vec<Cache>,
    region: Region,
    cluster: Cluster,
    prompt: Prompt,
}

impl Worker {
    fn new(plan: &Plan, secret: Secret, id: ClusterId, role: fsm_comm::Role) -> Result<Self> {
        let (prompt, engine) = (plan.prompt()?, plan.link.engine().secret(secret).build()?);
        let region = plan.storage.region(&engine, "kv", prompt.region_len, Access::empty())?;
        let cluster = Cluster::new(&engine, id, role)?;
        let register = |(id, Stack { spec, offsets, .. }): (u64, &Stack)| {
            let views = offsets.iter().map(|&offset| View::new(&region, offset));
            cluster.register(CacheId(id), spec.clone(), views)
        };
        let caches = (0..).zip(&prompt.stacks).map(register).collect::<Result<_, _>>()?;
        Ok(Self { caches, region, cluster, prompt })
    }

    fn stacks(&self) -> impl Iterator<Item = (Key, &Cache, &Stack)> {
        let stacks = self.caches.iter().zip(&self.prompt.stacks);
        stacks.map(|(cache, stack)| (Key::request(cache.id().0), cache, stack))
    }
}

pub(crate) struct Prefill(Worker);

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    Address,
    Push,
}

impl Role for Prefill {
    const NAME: &str = "prefill";
    type Setup = Plan;
    type Request = Request;

    fn start(plan: Plan, secret: Secret) -> Result<Self> {
        let worker = Worker::new(&plan, secret, PREFILL, fsm_comm::Role::Prompt)?;
        worker.prompt.content.fill(&worker.region)?;
        Ok(Self(worker))
    }

    fn answer(&mut self, request: Request) -> Result<Value> {
        Ok(match request {
            Request::Address => json!(self.0.cluster.address().to_string()),
            Request::Push => {
                let began = now();
                json!((self.push()?, began..now()))
            }
        })
    }
}

impl Prefill {
    /// A model would compute each layer before it lets it go. Here they are ready at once.
    fn push(&self) -> Result<Option<hixl_exec::Path>> {
        let mut pushes = Vec::new();
        for (key, cache, stack) in self.0.stacks() {
            let (from, to) = (cache.blocks(stack.source_blocks.clone()), Remote::key(DECODE, key));
            let (push, layers) = self.0.cluster.push_layers(from, to, PATIENCE)?;
            (0..stack.spec.layers()).try_for_each(|layer| layers.computed(layer))?;
            pushes.push(push);
        }
        pushes.into_iter().try_fold(None, |_, push| Ok(push.wait()?.path))
    }
}

pub(super) struct HandOver {
    pub(super) path: hixl_exec::Path,
    /// From the moment that the prefill process is told to push.
    pub(super) time: Range<Duration>,
    pub(super) pushing: Range<Duration>,
    /// Of the layers that were watched.
    pub(super) arrivals: Vec<Duration>,
}

impl HandOver {
    pub(super) fn first_layer(&self) -> Duration {
        *self.arrivals.first().unwrap_or(&self.time.end) - self.time.start
    }

    pub(super) fn all_layers(&self) -> Duration {
        self.time.end - self.time.start
    }
}

pub(super) struct Decode {
    worker: Worker,
    prefill: Child<Prefill>,
    /// How many of the first layers are waited for one by one, which takes a wake-up for each.
    watched_layers: usize,
}

impl Decode {
    pub(super) fn start(plan: &Plan, watch_all_layers: bool) -> Result<Self> {
        let family = Family::new()?;
        let mut prefill = family.spawn::<Prefill>("the prefill process", plan)?;
        let worker = Worker::new(plan, family.secret()?, DECODE, fsm_comm::Role::Decoder)?;
        worker.cluster.link(prefill.ask::<String>(&Request::Address)?, PATIENCE)?;
        Ok(Self { worker, prefill, watched_layers: if watch_all_layers { usize::MAX } else { 1 } })
    }

    pub(super) fn hand_over(&mut self) -> Result<HandOver> {
        let Self { worker, prefill, watched_layers } = self;
        let reserve = |(key, cache, stack): (Key, &Cache, &Stack)| {
            worker.cluster.reserve(key, cache.blocks(stack.destination_blocks.clone()), PATIENCE)
        };
        let leases = worker.stacks().map(reserve).collect::<Result<Vec<_>, _>>()?;

        let began = now();
        prefill.post(&Request::Push)?;
        let arrivals = (leases.iter().zip(&worker.prompt.stacks))
            .flat_map(|(lease, stack)| (0..stack.spec.layers()).map(move |layer| (lease, layer)))
            .take(*watched_layers)
            .map_while(|(lease, layer)| arrival(lease, layer, prefill))
            .collect();
        let (path, pushing): (Option<_>, _) = prefill.reply()?;
        for lease in leases {
            let end = lease.wait(PATIENCE)?.end;
            ensure!(end == LeaseEnd::Filled, "the cache did not all arrive: {end:?}");
        }
        Ok(HandOver { path: path.context("nothing moved")?, time: began..now(), pushing, arrivals })
    }

    /// Whether every byte is in its place.
    pub(super) fn arrived(&self) -> Result<bool> {
        let Worker { prompt, region, .. } = &self.worker;
        prompt.content.is_in(region, &prompt.pieces())
    }

    /// Zeroes the cache, so that only later hand-overs can pass [`Self::arrived`].
    pub(super) fn clear(&self) -> Result<()> {
        Content::Zeros.fill(&self.worker.region)
    }
}

/// When `layer` has arrived, or nothing if it never will.
fn arrival(lease: &Lease, layer: u32, prefill: &Child<Prefill>) -> Option<Duration> {
    loop {
        // A prefill process that fails before it pushes says so in its reply, not through a lease.
        let is_last_chance = lease.has_ended() || prefill.has_replied();
        match lease.wait_layer(layer, Duration::from_millis(100)) {
            Ok(()) => return Some(now()),
            Err(_) if is_last_chance => return None,
            Err(_) => {}
        }
    }
}
