use std::time::{Duration, Instant};

/// The moment at which a wait gives up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Deadline(Instant);

impl Deadline {
    /// Longer timeouts are cut to this, so that `Duration::MAX` overflows no clock.
    const FURTHEST: Duration = Duration::from_secs(30 * 365 * 24 * 60 * 60);

    /// The deadline that is `timeout` from now.
    pub fn after(timeout: Duration) -> Self {
        Self(Instant::now() + timeout.min(Self::FURTHEST))
    }

    /// The deadline on the monotonic clock.
    pub fn instant(self) -> Instant {
        self.0
    }

    /// The time that is left; zero once the deadline has passed.
    pub fn remaining(self) -> Duration {
        self.0.saturating_duration_since(Instant::now())
    }

    /// Whether no time is left.
    pub fn has_passed(self) -> bool {
        self.remaining().is_zero()
    }
}

impl From<Instant> for Deadline {
    fn from(instant: Instant) -> Self {
        Self(instant)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extreme_timeouts_are_valid() {
        assert!(Deadline::after(Duration::ZERO).has_passed());
        assert!(Deadline::after(Duration::MAX).remaining() > Duration::from_secs(1 << 29));
    }
}
