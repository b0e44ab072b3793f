//! How a rank waits: it spins, then offers its core, then sleeps and looks again.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{fmt, hint, thread};

use xlane_core::{Deadline, Error, ErrorKind, Result};

use crate::control::Bell;
use crate::network::Attention;

/// Looks before the first reading of the clock: a few microseconds' worth.
const SPINS: u32 = 128;
/// The same for a waiter that reads the network: about one round trip's worth.
const ATTENDED_SPINS: u32 = 6;
/// Offering the core takes longer than asking a socket, and a message may come meanwhile.
const LOOKS_IN_A_POLL: u32 = 8;
/// How long a waiter stays awake. Ranks that share cores take turns, which lasts longer.
const AWAKE: Duration = Duration::from_micros(100);
const AWAKE_IN_A_CROWD: Duration = Duration::from_millis(1);
/// A core that stays away this long went to a thread that does not hand it back.
const COSTLY_YIELD: Duration = Duration::from_millis(1);
/// For so many waits after that a rank sleeps instead, since a sleeper is woken at once: the fewest
/// after a stray delay, and more each time while the core stays busy.
const WAITS_WITHOUT_YIELDING: RangeInclusive<u32> = 16..=4096;
/// A plain store rings no bell, so naps end by themselves, and grow from the first to the last.
const FIRST_NAP: Duration = Duration::from_micros(50);
const LAST_NAP: Duration = Duration::from_millis(16);

/// Asked between naps whether to go on waiting.
pub(crate) type Interrupt = Arc<dyn Fn() -> bool + Send + Sync>;

/// What is being waited for.
pub(crate) trait Awaited {
    type Output;

    fn poll(&mut self) -> Option<Self::Output>;

    /// Fails if it can no longer come.
    fn check(&mut self) -> Result<()>;

    /// Completes "waited 5s for".
    fn describe(&mut self) -> String;

    /// Called before the waiter stops polling for a while.
    fn rest(&mut self) {}

    /// Whether polling has done work for other ranks since this was last asked.
    fn has_served(&mut self) -> bool {
        false
    }
}

/// A wait in which the waiter reads the network itself.
struct Attended<'a, A> {
    attention: Attention<'a>,
    has_served: bool,
    awaited: A,
}

impl<A: Awaited> Awaited for Attended<'_, A> {
    type Output = A::Output;

    fn poll(&mut self) -> Option<A::Output> {
        (0..LOOKS_IN_A_POLL).find_map(|_| {
            self.has_served |= self.attention.poll();
            self.awaited.poll()
        })
    }

    fn check(&mut self) -> Result<()> {
        // This may park.
        self.rest();
        self.awaited.check()
    }

    fn describe(&mut self) -> String {
        self.awaited.describe()
    }

    fn rest(&mut self) {
        self.attention.rest();
    }

    fn has_served(&mut self) -> bool {
        std::mem::take(&mut self.has_served)
    }
}

pub(crate) struct Patience {
    /// Ranks outnumber cores, so spinning only delays the rank that is waited for.
    crowded: bool,
    waits_without_yielding: AtomicU32,
    /// What that was last set to, less what has been forgiven since.
    penalty: AtomicU32,
    interrupt: Option<Interrupt>,
}

impl Patience {
    pub(crate) fn new(crowded: bool, interrupt: Option<Interrupt>) -> Self {
        let (waits_without_yielding, penalty) = Default::default();
        Self { crowded, waits_without_yielding, penalty, interrupt }
    }

    #[inline]
    pub(crate) fn wait<A: Awaited>(
        &self,
        bell: &Bell,
        timeout: Duration,
        awaited: A,
    ) -> Result<A::Output> {
        self.spin_and_wait(SPINS, bell, timeout, awaited)
    }

    /// A wait for what may come from another host.
    #[inline(never)]
    pub(crate) fn attend<A: Awaited>(
        &self,
        attention: Attention<'_>,
        bell: &Bell,
        timeout: Duration,
        awaited: A,
    ) -> Result<A::Output> {
        self.spin_and_wait(
            ATTENDED_SPINS,
            bell,
            timeout,
            Attended { attention, has_served: false, awaited },
        )
    }

    #[inline]
    fn spin_and_wait<A: Awaited>(
        &self,
        spins: u32,
        bell: &Bell,
        timeout: Duration,
        mut awaited: A,
    ) -> Result<A::Output> {
        for _ in 0..if self.crowded { 1 } else { spins } {
            if let Some(output) = awaited.poll() {
                return Ok(output);
            }
            hint::spin_loop();
        }
        self.wait_long(bell, timeout, &mut awaited)
    }

    #[inline(never)]
    fn wait_long<T>(
        &self,
        bell: &Bell,
        timeout: Duration,
        awaited: &mut dyn Awaited<Output = T>,
    ) -> Result<T> {
        let deadline = Deadline::after(timeout);
        let (mut nap, mut is_busy) = (FIRST_NAP, true);
        loop {
            if is_busy && let Some(output) = self.stay_awake(awaited) {
                return Ok(output);
            }
            let armed = bell.arm();
            // Asked before the last look, since a rank may do its part and then go.
            let hope = awaited.check();
            if let Some(output) = awaited.poll() {
                return Ok(output);
            }
            hope?;
            awaited.rest();
            if deadline.has_passed() {
                let message = format_args!("waited {timeout:?} for {}", awaited.describe());
                return Err(Error::new(ErrorKind::Timeout, message));
            }
            if nap == LAST_NAP && self.interrupt.as_ref().is_some_and(|interrupt| interrupt()) {
                let message = format_args!("interrupted while waiting for {}", awaited.describe());
                return Err(Error::new(ErrorKind::Cancelled, message));
            }
            // After a ring, more are likely, and each costs the ringer a system call if we sleep.
            is_busy = awaited.has_served() || bell.sleep(armed, nap.min(deadline.remaining()));
            nap = (nap * 2).min(LAST_NAP);
        }
    }

    fn stay_awake<T>(&self, awaited: &mut dyn Awaited<Output = T>) -> Option<T> {
        let countdown = &self.waits_without_yielding;
        let may_yield = countdown.fetch_update(Relaxed, Relaxed, |n| n.checked_sub(1)).is_err();
        let awake = match (self.crowded, may_yield) {
            (true, false) => return awaited.poll(),
            (true, true) => AWAKE_IN_A_CROWD,
            (false, _) => AWAKE,
        };
        let penalty = self.penalty.load(Relaxed);
        if may_yield {
            self.penalty.store(penalty - penalty.div_ceil(32), Relaxed);
        }
        let start = Instant::now();
        let (mut before, mut needed) = (start, start);
        loop {
            if let Some(output) = awaited.poll() {
                return Some(output);
            }
            if before - needed > awake || before - start > LAST_NAP {
                return None;
            }
            if awaited.has_served() {
                before = Instant::now();
                needed = before;
                continue;
            }
            if may_yield {
                thread::yield_now()
            } else {
                hint::spin_loop()
            }
            let now = Instant::now();
            if may_yield && now - before > COSTLY_YIELD {
                let (fewest, most) = WAITS_WITHOUT_YIELDING.into_inner();
                self.penalty.store((penalty * 8).clamp(fewest, most), Relaxed);
                countdown.store(self.penalty.load(Relaxed), Relaxed);
            }
            before = now;
        }
    }
}

impl fmt::Debug for Patience {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Patience").field("crowded", &self.crowded).finish_non_exhaustive()
    }
}
