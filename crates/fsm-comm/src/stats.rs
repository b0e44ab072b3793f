//! Counts and times for each link.

use std::time::Duration;

use hdrhistogram::Histogram;

/// A stretch of a link's work that is timed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Phase {
    /// From dialling, or being dialled, until the link is up.
    Link,
    /// The round trip of a check, a renewal or a release.
    Check,
    /// From the start of a request until it is accepted or refused.
    Answer,
    /// From the moment that a request's source is known until it ends.
    Move,
    /// The whole of a pull, whichever end asked.
    Pull,
    /// The whole of a push, whichever end asked.
    Push,
    /// From the start of an unlink until the link is closed.
    Unlink,
}

impl Phase {
    /// Every phase, in the order of a link's life.
    pub const ALL: &[Self] =
        &[Self::Link, Self::Check, Self::Answer, Self::Move, Self::Pull, Self::Push, Self::Unlink];
}

/// What has passed between this cluster and one peer, over all their links.
#[derive(Clone, Debug, Default)]
pub struct LinkStats {
    phases: [PhaseStats; Phase::ALL.len()],
}

impl LinkStats {
    /// The figures for one phase.
    pub fn phase(&self, phase: Phase) -> &PhaseStats {
        &self.phases[phase as usize]
    }

    /// Counts one pass through `phase`, which moved `bytes` or else failed.
    pub(crate) fn record(&mut self, phase: Phase, took: Duration, bytes: Option<u64>) {
        self.phases[phase as usize].record(took, bytes);
    }
}

/// The figures for one [`Phase`]. Times include the passes that failed, and are zero until there
/// has been one.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PhaseStats {
    /// How often the phase has ended, well or not.
    pub count: u64,
    /// How often it has failed.
    pub errors: u64,
    /// The bytes that it has delivered.
    pub bytes: u64,
    /// The shortest time.
    pub min: Duration,
    /// The longest time.
    pub max: Duration,
    /// All the times together.
    pub total: Duration,
    /// In microseconds. Made on first use, as most links see few of the phases.
    times: Option<Histogram<u64>>,
}

impl PhaseStats {
    /// The time within which `percent` of the passes ended, to a hundredth or a microsecond.
    pub fn percentile(&self, percent: f64) -> Duration {
        let micros = self.times.as_ref().map_or(0, |times| times.value_at_percentile(percent));
        Duration::from_micros(micros).max(self.min).min(self.max)
    }

    fn record(&mut self, took: Duration, bytes: Option<u64>) {
        const DIGITS: u8 = 2;
        self.min = if self.count == 0 { took } else { self.min.min(took) };
        self.max = self.max.max(took);
        self.total = self.total.saturating_add(took);
        self.count += 1;
        self.errors += u64::from(bytes.is_none());
        self.bytes = self.bytes.saturating_add(bytes.unwrap_or(0));
        let times =
            self.times.get_or_insert_with(|| Histogram::new(DIGITS).expect("a valid precision"));
        let micros = took.as_micros().try_into().unwrap_or(u64::MAX);
        if times.record(micros).is_err() {
            times.saturating_record(micros);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_phase_keeps_counts_and_percentiles() {
        let mut stats = LinkStats::default();
        for millis in 1..=100 {
            stats.record(Phase::Pull, Duration::from_millis(millis), (millis > 10).then_some(2));
        }
        let pulls = stats.phase(Phase::Pull);
        assert_eq!((pulls.count, pulls.errors, pulls.bytes), (100, 10, 180));
        assert_eq!((pulls.min.as_millis(), pulls.max.as_millis()), (1, 100));
        assert_eq!([50.0, 99.0, 100.0].map(|p| pulls.percentile(p).as_millis()), [50, 99, 100]);
        assert_eq!(stats.phase(Phase::Push).percentile(50.0), Duration::ZERO);
    }
}
