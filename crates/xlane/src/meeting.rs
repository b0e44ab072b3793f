//! The processes of a command that take their steps together, and fail together.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Error, Result, bail};
use hixl_exec::{Rank, Secret};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use xlane_core::{Deadline, ErrorKind};
use xlane_net::rendezvous::{Job, Rendezvous};

/// How long ranks wait for each other: to be started by hand, or to fill or check gigabytes.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(300);

pub(crate) struct Meeting(Rendezvous);

#[derive(Serialize, Deserialize)]
struct Complaint {
    text: String,
    /// Whether it is what a rank would see of another's failure.
    is_echo: bool,
}

impl Meeting {
    pub(crate) fn join(job: &Job, name: &str, secret: &Secret, timeout: Duration) -> Result<Self> {
        Ok(Self(Rendezvous::join(job, name, secret, Deadline::after(timeout))?))
    }

    pub(crate) fn rank(&self) -> Rank {
        self.0.rank()
    }

    /// Where the others reach this rank. Every rank must ask.
    pub(crate) fn own_ip(&mut self) -> Result<IpAddr> {
        Ok(self.0.own_ip(Deadline::after(TIMEOUT))?)
    }

    pub(crate) fn is_local(&self) -> bool {
        self.0.is_local()
    }

    /// Gives `own` back if every rank's is good.
    pub(crate) fn agree<T>(&mut self, own: Result<T>) -> Result<T> {
        self.share::<_, _, ()>(own, |_| ()).map(|(own, _)| own)
    }

    /// Gives `own` back, with what every rank `tells` of its own. Otherwise all fail alike: as the
    /// first rank did whose failure is not just the echo of another's.
    pub(crate) fn share<T, Told: Serialize, Heard: DeserializeOwned>(
        &mut self,
        own: Result<T>,
        tell: impl FnOnce(&T) -> Told,
    ) -> Result<(T, Vec<Heard>)> {
        let told = serde_json::to_string(&own.as_ref().map(tell).map_err(Complaint::of))?;
        let (mut heard, mut complaints) = (Vec::new(), Vec::new());
        for (rank, told) in self.0.all_gather(&told, Deadline::after(TIMEOUT))?.iter().enumerate() {
            match serde_json::from_str::<Result<Heard, Complaint>>(told)? {
                Ok(value) => heard.push(value),
                Err(complaint) => complaints.push((rank, complaint)),
            }
        }
        match complaints.iter().min_by_key(|(_, complaint)| complaint.is_echo) {
            // A collective's failure names the rank at fault already.
            Some((_, Complaint { text, .. })) if text.starts_with("rank ") => bail!("{text}"),
            Some((rank, Complaint { text, .. })) => bail!("rank {rank}: {text}"),
            None => Ok((own?, heard)),
        }
    }
}

impl Complaint {
    fn of(failure: &Error) -> Self {
        use ErrorKind::{Cancelled, Disconnected, Revoked, Unconfirmed};
        let kind = (failure.downcast_ref().map(xlane_core::Error::kind))
            .or_else(|| failure.downcast_ref().map(fsm_comm::Error::kind));
        let is_echo = matches!(kind, Some(Cancelled | Disconnected | Revoked | Unconfirmed));
        Self { text: format!("{failure:#}"), is_echo }
    }
}
