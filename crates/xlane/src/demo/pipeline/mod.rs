//! `xlane demo --ranks N`: every crate at work in one pipeline.
//!
//! Ranks 0 to N - 1 [prefill], and rank N [decodes](decode) and reports. The two parts take the same
//! five steps, and [meet](Meeting) after each:
//!
//! | Step | Prefill | Decode |
//! | --- | --- | --- |
//! | 1 | Makes its cache, and loads its kernels | Makes its cache and its queues |
//! | 2 | Starts the heap, and loads its tokens | |
//! | 3 | Links | Reserves blocks |
//! | 4 | Computes, gathers and pushes each layer | Uses each layer as it arrives |
//! | 5 | Ends the heap | Checks every byte |

mod decode;
#[expect(unsafe_code, reason = "nothing can check the code of a kernel")]
mod kernels;
mod model;
mod prefill;
mod queues;
mod record;
mod story;
mod worker;

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use hixl_exec::{Rank, Secret};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use xlane_net::rendezvous::{Job, UniqueId};

use self::model::Model;
use super::trace::TraceFile;
use super::workers::Plan;
use crate::child::{Child, Family, Role};
use crate::meeting::{self, Meeting};
use crate::output::count;

/// How long children that are already running may take to meet.
const CHILDREN_JOIN: Duration = Duration::from_secs(20);

/// What every rank is made from.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Pipeline {
    pub(super) plan: Plan,
    /// Of prefill.
    pub(super) ranks: u32,
    pub(super) kernels: Option<OsString>,
}

impl Pipeline {
    pub(super) fn run(&self, trace: Option<&Path>) -> Result<()> {
        let (job, trace) = (Job::from_env()?, || trace.map(TraceFile::create).transpose());
        if job.ranks() == 1 {
            return self.run_with_children(trace()?);
        }
        let (ranks, started) = (self.ranks, job.ranks());
        ensure!(
            started == ranks + 1,
            "--ranks {ranks} takes {ranks} + 1 processes, of which the last decodes, but the \
             launcher started {started}"
        );
        let seat = self.join(&job, Secret::load()?, meeting::TIMEOUT)?;
        if job.rank().0 < ranks { prefill::play(seat) } else { decode::play(seat, trace()) }
    }

    fn run_with_children(&self, trace: Option<TraceFile>) -> Result<()> {
        // Each byte is in the heap, in two caches and in decode's output.
        let needed = self.model()?.bytes().saturating_mul(4);
        self.plan.storage.ensure_room(needed, 0, "move a smaller cache")?;

        let (family, id) = (Family::new()?, UniqueId::generate()?);
        let spawn = |rank| {
            family.spawn::<PrefillRank>(&format!("rank {rank}"), &(self.clone(), id.clone(), rank))
        };
        let mut children = (0..self.ranks).map(spawn).collect::<Result<Vec<_>>>()?;
        let play = || {
            Child::ask_all::<()>(&mut children, &Request::Ready)?;
            children.iter_mut().try_for_each(|child| child.post(&Request::Play))?;
            let job = Job::new(id.clone(), Rank(self.ranks), self.ranks + 1)?;
            decode::play(self.join(&job, family.secret()?, CHILDREN_JOIN)?, Ok(trace))?;
            children.iter_mut().try_for_each(Child::reply::<()>)
        };
        // The others may be waiting for a rank that has gone.
        play().inspect_err(|_| children.iter_mut().for_each(Child::kill))
    }

    fn model(&self) -> Result<Model> {
        let model = Model::new(self.plan.file.as_deref().map(Path::new))?;
        let (heads, ranks) = (model.heads, self.ranks);
        let divisors = (1..=heads).filter(|&it| heads.is_multiple_of(it)).map(|it| it.to_string());
        ensure!(
            heads.is_multiple_of(ranks),
            "the cache's {} cannot be split evenly among {ranks} ranks; --ranks can be {}",
            count(heads, "head"),
            Vec::from_iter(divisors).join(" or ")
        );
        Ok(model)
    }

    fn join(&self, job: &Job, secret: Secret, timeout: Duration) -> Result<Seat<'_>> {
        let tls = secret.wants_tls() || self.plan.link.encryption.tls;
        let secret = secret.with_tls(tls);
        Ok(Seat { meeting: Meeting::join(job, "demo", &secret, timeout)?, pipeline: self, secret })
    }
}

/// One rank's place in a pipeline whose ranks have met.
struct Seat<'a> {
    pipeline: &'a Pipeline,
    meeting: Meeting,
    secret: Secret,
}

/// A prefill rank that the decode rank has started itself.
pub(crate) struct PrefillRank {
    pipeline: Pipeline,
    job: Job,
    secret: Secret,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// A child that never starts is noticed by this, and one that dies later by the meeting.
    Ready,
    Play,
}

impl Role for PrefillRank {
    const NAME: &str = "prefill-rank";
    type Setup = (Pipeline, UniqueId, u32);
    type Request = Request;

    fn start((pipeline, id, rank): Self::Setup, secret: Secret) -> Result<Self> {
        Ok(Self { job: Job::new(id, Rank(rank), pipeline.ranks + 1)?, pipeline, secret })
    }

    fn answer(&mut self, request: Request) -> Result<Value> {
        if let Request::Play = request {
            prefill::play(self.pipeline.join(&self.job, self.secret.clone(), CHILDREN_JOIN)?)?;
        }
        Ok(Value::Null)
    }
}
