//! A cluster's part in the process's [metrics](crate::metrics).

use xlane_core::meter::{Errors, Histogram, Metric, Sheet};

use crate::{LeaseEnd, LinkInfo, LinkState, Phase, Report};

const BYTES: Metric =
    Metric::new("xlane_cache_bytes_total", "Bytes that pulls and pushes have delivered.");
const DURATION: Metric = Metric::new(
    "xlane_cache_duration_seconds",
    "How long each phase of a cluster's work took, whether or not it succeeded.",
);
const ERRORS: Metric =
    Metric::new("xlane_cache_errors_total", "Pulls and pushes that failed, whichever end asked.");
const OPEN: Metric = Metric::new("xlane_cache_requests_pending", "Pulls and pushes under way.");
const LINKS: Metric = Metric::new("xlane_cache_links", "Links with other clusters.");
const UNREAD: Metric =
    Metric::new("xlane_cache_unread_events", "Events that the application has yet to take.");
const LEASES: Metric = Metric::new("xlane_leases", "Leases that have not ended.");
const BLOCKS: Metric = Metric::new("xlane_leased_blocks", "Blocks and batch slots under leases.");
const ENDED: Metric = Metric::new("xlane_leases_ended_total", "Leases that have ended.");

/// In the order of [`Phase`].
const PHASES: [&str; Phase::ALL.len()] =
    ["link", "check", "answer", "move", "pull", "push", "unlink"];
const ENDS: [&str; 5] = ["released", "filled", "expired", "withdrawn", "failed"];

/// What has happened with all peers, including those that have been forgotten.
#[derive(Default)]
pub(crate) struct Meters {
    pub(crate) durations: [Histogram; PHASES.len()],
    errors: Errors,
    received: u64,
    sent: u64,
    ends: [u64; ENDS.len()],
}

/// How a cluster stands now.
pub(crate) struct Census<L> {
    pub(crate) links: Vec<LinkInfo>,
    /// For each lease, whether it is a reservation, and how many blocks it has.
    pub(crate) leases: L,
    pub(crate) unread_events: usize,
}

impl Meters {
    pub(crate) fn count_request(&mut self, Report { request, outcome }: &Report) {
        let bytes = if request.is_incoming() { &mut self.received } else { &mut self.sent };
        match outcome {
            Ok(receipt) => *bytes = bytes.wrapping_add(receipt.bytes),
            Err(error) => self.errors.count(error.kind()),
        }
    }

    pub(crate) fn count_lease(&mut self, end: &LeaseEnd) {
        self.ends[match end {
            LeaseEnd::Released => 0,
            LeaseEnd::Filled => 1,
            LeaseEnd::Expired => 2,
            LeaseEnd::Withdrawn => 3,
            LeaseEnd::Failed(_) => 4,
        }] += 1;
    }

    pub(crate) fn report(&self, sheet: &mut Sheet) {
        sheet.counter(BYTES, &[("direction", "received")], self.received);
        sheet.counter(BYTES, &[("direction", "sent")], self.sent);
        sheet.errors(ERRORS, &self.errors);
        for (phase, durations) in PHASES.into_iter().zip(&self.durations) {
            sheet.histogram(DURATION, &[("phase", phase)], durations);
        }
        for (end, count) in ENDS.into_iter().zip(self.ends) {
            sheet.counter(ENDED, &[("end", end)], count);
        }
    }
}

impl<L: Iterator<Item = (bool, usize)> + Clone> Census<L> {
    pub(crate) fn report(self, sheet: &mut Sheet) {
        for state in ["connecting", "up", "closing", "lost"] {
            let links = self.links.iter().filter(|link| label(link.state) == Some(state));
            sheet.gauge(LINKS, &[("state", state)], links.count() as u64);
        }
        sheet.gauge(OPEN, &[], self.links.iter().map(|link| link.open_requests as u64).sum());
        sheet.gauge(UNREAD, &[], self.unread_events as u64);
        for (kind, is_reservation) in [("offer", false), ("reservation", true)] {
            let leases = self.leases.clone().filter(|lease| lease.0 == is_reservation);
            let (count, blocks) = leases.fold((0, 0), |sum, it| (sum.0 + 1, sum.1 + it.1 as u64));
            sheet.gauge(LEASES, &[("kind", kind)], count);
            sheet.gauge(BLOCKS, &[("kind", kind)], blocks);
        }
    }
}

fn label(state: LinkState) -> Option<&'static str> {
    Some(match state {
        LinkState::Init | LinkState::Link => "connecting",
        LinkState::Idle | LinkState::Serving => "up",
        LinkState::Unlink => "closing",
        LinkState::Error => "lost",
        LinkState::Destroyed => return None,
    })
}
