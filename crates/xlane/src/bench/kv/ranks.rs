//! The running ranks: this command's own children, or a launcher's processes on any hosts.

use anyhow::{Result, bail};
use hixl_exec::{Rank, Secret};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use xlane_net::rendezvous::Job;

use super::rank::{RankProcess, Request, Setup};
use crate::child::{Child, Family, Role};
use crate::meeting::{self, Meeting};
use crate::model::Model;

pub(super) enum Ranks {
    Children(Vec<Child<RankProcess>>),
    /// Every rank makes the same requests, answers its own share, and hears the others' answers.
    Launched(Box<RankProcess>, Meeting),
}

impl Ranks {
    /// Starts all of the ranks that `first` is rank 0 of.
    pub(super) fn spawn(first: Setup) -> Result<(Self, Model)> {
        let family = Family::new()?;
        let spawn = |rank| family.spawn(&format!("rank {rank}"), &Setup { rank, ..first.clone() });
        Ok((Self::Children((0..first.ranks).map(spawn).collect::<Result<_>>()?), first.model))
    }

    /// Becomes this process's rank of `job`. A rank that has no `setup` tells the others why, and
    /// all must mean to take the same `steps`.
    pub(super) fn join(
        job: &Job,
        setup: Result<Setup>,
        steps: impl Serialize,
    ) -> Result<(Self, Model)> {
        let secret = Secret::load()?;
        let mut meeting = Meeting::join(job, "bench kv", &secret, meeting::TIMEOUT)?;
        let (setup, plans): (_, Vec<Value>) =
            meeting.share(setup, |it| (it.model.clone(), it.local_copies, &steps))?;
        if let Some(odd) = plans.iter().position(|plan| *plan != plans[0]) {
            bail!(
                "rank {odd} was given another --model, --keys, --runs or --no-local-copies than rank 0"
            );
        }
        let ip = meeting.own_ip()?;
        let model = setup.model.clone();
        let started = RankProcess::start(Setup { ip, ..setup }, secret);
        let own = meeting.agree(started)?;
        Ok((Self::Launched(Box::new(own), meeting), model))
    }

    pub(super) fn ask_first<T: DeserializeOwned>(&mut self, request: Request) -> Result<T> {
        match self {
            Self::Children(children) => children[0].ask(&request),
            Self::Launched(own, meeting) => {
                let is_first = meeting.rank() == Rank(0);
                let answer = if is_first { own.answer(request) } else { Ok(Value::Null) };
                let (_, answers): (_, Vec<Value>) = meeting.share(answer, Value::clone)?;
                Ok(T::deserialize(&answers[0])?)
            }
        }
    }

    pub(super) fn ask_all<T: DeserializeOwned>(&mut self, request: Request) -> Result<Vec<T>> {
        match self {
            Self::Children(children) => Child::ask_all(children, &request),
            Self::Launched(own, meeting) => Ok(meeting.share(own.answer(request), Value::clone)?.1),
        }
    }
}
