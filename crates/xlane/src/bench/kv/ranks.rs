//! The running ranks: this command's own children, or a launcher's processes on any hosts.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use hixl_exec::{Rank, Secret};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use xlane_core::Deadline;
use xlane_net::rendezvous::{Job, Rendezvous};

use super::rank::{RankProcess, Request, Setup};
use crate::child::{Child, Family, Role};
use crate::model::Model;

/// How long ranks wait for each other: to be started by hand, or to fill or check gigabytes.
const MEETING_TIMEOUT: Duration = Duration::from_secs(300);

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
        let joined = Rendezvous::join(job, "bench kv", &secret, Deadline::after(MEETING_TIMEOUT));
        let mut meeting = Meeting(joined?);
        let (setup, plans) =
            meeting.share(setup, |it| (it.model.clone(), it.local_copies, &steps))?;
        if let Some(odd) = plans.iter().position(|plan| *plan != plans[0]) {
            bail!(
                "rank {odd} was given another --model, --keys, --runs or --no-local-copies than rank 0"
            );
        }
        let ip = meeting.0.own_ip(Deadline::after(MEETING_TIMEOUT))?;
        let model = setup.model.clone();
        let started = RankProcess::start(Setup { ip, ..setup }, secret);
        let (own, _) = meeting.share(started, |_| ())?;
        Ok((Self::Launched(Box::new(own), meeting), model))
    }

    pub(super) fn ask_first<T: DeserializeOwned>(&mut self, request: Request) -> Result<T> {
        match self {
            Self::Children(children) => children[0].ask(&request),
            Self::Launched(own, meeting) => {
                let is_first = meeting.0.rank() == Rank(0);
                let answer = if is_first { own.answer(request) } else { Ok(Value::Null) };
                Ok(T::deserialize(&meeting.share(answer, Value::clone)?.1[0])?)
            }
        }
    }

    pub(super) fn ask_all<T: DeserializeOwned>(&mut self, request: Request) -> Result<Vec<T>> {
        match self {
            Self::Children(children) => Child::ask_all(children, &request),
            Self::Launched(own, meeting) => {
                let (_, answers) = meeting.share(own.answer(request), Value::clone)?;
                Ok(answers.iter().map(T::deserialize).collect::<Result<_, _>>()?)
            }
        }
    }
}

pub(super) struct Meeting(Rendezvous);

impl Meeting {
    /// Gives `own` back, with what every rank `tells` of its own, or fails as the first rank did.
    fn share<T, S: Serialize>(
        &mut self,
        own: Result<T>,
        tell: impl FnOnce(&T) -> S,
    ) -> Result<(T, Vec<Value>)> {
        let told = own.as_ref().map(tell).map_err(|failure| format!("{failure:#}"));
        let all =
            self.0.all_gather(&serde_json::to_string(&told)?, Deadline::after(MEETING_TIMEOUT))?;
        let read = |(rank, told): (usize, &String)| {
            let told: Result<Value, String> = serde_json::from_str(told)?;
            told.map_err(|failure| anyhow!("rank {rank}: {failure}"))
        };
        let all = all.iter().enumerate().map(read).collect::<Result<_>>()?;
        Ok((own?, all))
    }
}
