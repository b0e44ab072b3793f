use std::time::{Duration, Instant};

/// How long a thread keeps polling after its last activity, before it sleeps.
pub(super) const SPIN: Duration = Duration::from_micros(50);
/// How often a spinning thread offers its core, in case what it waits for needs that core.
pub(super) const YIELD_EVERY: Duration = Duration::from_micros(5);

/// Paces a brief busy wait.
pub(crate) struct Spinner {
    until: Instant,
    next_yield: Instant,
}

impl Spinner {
    pub(crate) fn starting(now: Instant) -> Self {
        Self { until: now + SPIN, next_yield: now + YIELD_EVERY }
    }

    /// Pauses for a moment, and says whether spinning is still better than sleeping.
    pub(crate) fn spin(&mut self) -> bool {
        let now = Instant::now();
        if now >= self.next_yield {
            std::thread::yield_now();
            self.next_yield = now + YIELD_EVERY;
        }
        std::hint::spin_loop();
        now < self.until
    }
}
