//! Counts the cases that runs reach, so that they cannot pass by doing nothing.

use std::fmt;

use super::users::Job;
use crate::{
    ClusterId, ErrorKind, Fault, LeaseEnd, LeaseReport, LinkInfo, LinkState, Operation, Report,
    Result,
};

/// The default seeds must reach each case this often between them.
const ENOUGH: u64 = 50;

macro_rules! cases {
    ($($case:ident)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) enum Case { $($case),+ }
        const CASES: &[Case] = &[$(Case::$case),+];
    };
}

cases! {
    PulledByKey PulledPrefix PulledById PushedByKey PushedById PushedByLayer SplitHeads
    PushedAgain PushedAgainAndArrived
    TimedOut Cancelled Disconnected Unconfirmed TooLate Busy WrongRole WrongLayout CacheClosed
    ReadRevoked SlowStop
    OfferReleased OfferExpired OfferWithdrawn Renewal LayerFilled
    ReservationFilled ReservationFailed ReservationReleased ReservationExpired ReservationWithdrawn
    LinkLost LinkDestroyed UnlinkWhileServing ForcedUnlink SecondConnection MessageLost
    CallTimedOut Restart Shutdown Freeze
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Tally([u64; CASES.len()]);

impl Default for Tally {
    fn default() -> Self {
        Self([0; CASES.len()])
    }
}

impl Tally {
    pub(super) fn count(&mut self, case: Case) {
        self.0[case as usize] += 1;
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, count)| *sum += count);
    }

    pub(super) fn rare_cases(&self) -> Vec<Case> {
        CASES.iter().copied().filter(|&case| self.0[case as usize] < ENOUGH).collect()
    }

    pub(super) fn count_request(&mut self, job: &Job, report: &Report) {
        let Err(error) = &report.outcome else {
            return self.count_success(job, report);
        };
        self.count(match (error.fault(), error.kind()) {
            (Some(Fault::Expired), _) => Case::TooLate,
            (Some(Fault::Busy), _) => Case::Busy,
            (Some(Fault::Direction), _) => Case::WrongRole,
            (Some(Fault::Layout), _) => Case::WrongLayout,
            (Some(Fault::UnknownCache), _) => Case::CacheClosed,
            (_, ErrorKind::Timeout) => Case::TimedOut,
            (_, ErrorKind::Cancelled) => Case::Cancelled,
            (_, ErrorKind::Disconnected) => Case::Disconnected,
            (_, ErrorKind::Unconfirmed) => Case::Unconfirmed,
            _ => return,
        });
    }

    fn count_success(&mut self, job: &Job, report: &Report) {
        if !report.request.is_incoming() {
            return;
        }
        self.count(match (job.operation, &job.key) {
            (Operation::Pull, Some(key)) if key.model().is_some() => Case::PulledPrefix,
            (Operation::Pull, Some(_)) => Case::PulledByKey,
            (Operation::Pull, None) => Case::PulledById,
            (Operation::Push, Some(_)) => Case::PushedByKey,
            (Operation::Push, None) => Case::PushedById,
        });
        let traits = [
            (job.layered, Case::PushedByLayer),
            (job.part.heads.len() == 1, Case::SplitHeads),
            (job.attempt > 0, Case::PushedAgainAndArrived),
        ];
        traits.into_iter().filter(|&(holds, _)| holds).for_each(|(_, case)| self.count(case));
    }

    pub(super) fn count_lease(&mut self, report: &LeaseReport) {
        self.count(match (report.reservation, &report.end) {
            (_, LeaseEnd::Filled) => Case::ReservationFilled,
            (_, LeaseEnd::Failed(_)) => Case::ReservationFailed,
            (true, LeaseEnd::Released) => Case::ReservationReleased,
            (true, LeaseEnd::Expired) => Case::ReservationExpired,
            (true, LeaseEnd::Withdrawn) => Case::ReservationWithdrawn,
            (false, LeaseEnd::Released) => Case::OfferReleased,
            (false, LeaseEnd::Expired) => Case::OfferExpired,
            (false, LeaseEnd::Withdrawn) => Case::OfferWithdrawn,
        });
    }

    pub(super) fn count_link(&mut self, link: &LinkInfo) {
        match link.state {
            LinkState::Error => self.count(Case::LinkLost),
            LinkState::Destroyed => self.count(Case::LinkDestroyed),
            _ => {}
        }
    }

    pub(super) fn count_reply(&mut self, result: &Result<ClusterId>) {
        if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Timeout) {
            self.count(Case::CallTimedOut);
        }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        CASES.iter().zip(self.0).try_for_each(|(case, count)| writeln!(f, "{count:>10} {case:?}"))
    }
}
