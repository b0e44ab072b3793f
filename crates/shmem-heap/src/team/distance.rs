//! Which stores carry staged bytes to the other members faster.
//!
//! Cores that share a cache pass lines through it at twice the speed of memory. Between chiplets
//! or sockets that is twice as slow as memory instead. Threads move, and a virtual machine's
//! topology is made up, so a member times both kinds of store now and then.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;
use std::time::{Duration, Instant};

use xlane_core::CopyRange;
use xlane_device::host::{Stores, View, ViewMut, copy_ranges};

/// What a trial writes with each kind of store.
const TRIAL_BYTES: u64 = 8 << 10;
/// Less is over too soon for the choice to repay a trial.
const MIN_STREAMED: u64 = 4 * TRIAL_BYTES;
/// One fill in so many begins with a trial.
const TRIAL_EVERY: u32 = 16;
/// How many trials in a row it takes to turn a settled choice, as any one may be interrupted.
const CONVICTION: i8 = 2;

/// What one member has learned of how far away its readers are.
#[derive(Debug, Default)]
pub(super) struct Distance {
    fills: u32,
    /// Above zero for streaming stores.
    leaning: i8,
}

impl Distance {
    /// The stores with which to fill `stage`, whose present contents may be lost.
    #[inline]
    pub(super) fn stores_for(&mut self, stage: ViewMut<'_>) -> Stores {
        if stage.view().len() < MIN_STREAMED {
            return Stores::Cached;
        }
        // An unsettled choice is tried again at once.
        if self.fills.is_multiple_of(TRIAL_EVERY) || !self.is_settled() {
            self.weigh(trial(stage));
        }
        self.fills = self.fills.wrapping_add(1);
        self.choice()
    }

    fn weigh(&mut self, [cached, streaming]: [Duration; 2]) {
        // A near tie goes to the cache, from which reading is cheaper as well.
        let vote = if cached * 4 > streaming * 5 { 1 } else { -1 };
        self.leaning = (self.leaning + vote).clamp(1 - CONVICTION, CONVICTION);
    }

    fn is_settled(&self) -> bool {
        [1 - CONVICTION, CONVICTION].contains(&self.leaning)
    }

    fn choice(&self) -> Stores {
        if self.leaning > 0 { Stores::Streaming } else { Stores::Cached }
    }
}

/// Times cached and streaming stores to lines of `stage`, which its last readers still hold.
#[inline(never)]
fn trial(stage: ViewMut<'_>) -> [Duration; 2] {
    let zeros = [0; TRIAL_BYTES as usize];
    [(0, Stores::Cached), (TRIAL_BYTES, Stores::Streaming)].map(|(dst, stores)| {
        let range = CopyRange { src: 0, dst, len: TRIAL_BYTES };
        fence(SeqCst);
        let start = Instant::now();
        copy_ranges(View::from(&zeros[..]), stage, [range].into_iter(), stores);
        fence(SeqCst);
        start.elapsed()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const NEAR: [Duration; 2] = [Duration::from_nanos(400), Duration::from_nanos(750)];
    const FAR: [Duration; 2] = [Duration::from_nanos(2200), Duration::from_nanos(800)];
    const TIE: [Duration; 2] = [Duration::from_nanos(1100), Duration::from_nanos(1000)];

    #[test]
    fn one_odd_trial_does_not_turn_a_settled_choice_and_two_do() {
        use Stores::{Cached, Streaming};
        let mut distance = Distance::default();
        let trials = [NEAR, NEAR, FAR, NEAR, FAR, FAR, FAR, FAR, NEAR, FAR, TIE, TIE];
        let choices = trials.map(|times| {
            distance.weigh(times);
            distance.choice()
        });
        assert_eq!(choices[..5], [Cached; 5]);
        assert_eq!(choices[5..11], [Streaming; 6]);
        assert_eq!(choices[11], Cached);
    }

    #[test]
    fn a_short_stage_is_neither_tried_nor_streamed() {
        let mut distance = Distance { fills: 0, leaning: CONVICTION };
        let mut stage = vec![7; MIN_STREAMED as usize - 1];
        assert_eq!(distance.stores_for(ViewMut::from(&mut stage[..])), Stores::Cached);
        assert!(stage.iter().all(|&byte| byte == 7));
    }
}
