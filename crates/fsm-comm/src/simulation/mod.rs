//! Runs real machines against each other on a virtual clock, with one seed deciding everything.
//!
//! A model [`network`], [`memory`] and [`engine`] stand in for the driver. [`users`] move tagged
//! blocks and reuse them the moment that an event allows it, while [`faults`] strike. The
//! [`audit`] holds every run to the four [`Invariant`]s, and [`bugs`] shows that it would notice.
//!
//! `XLANE_TEST_SEEDS=n` runs more seeds. `XLANE_TEST_SEED=n` replays one, with a trace.

/// Prints one line of a replay.
macro_rules! trace {
    ($world:expr, $node:expr, $($message:tt)+) => {
        if $world.tracing {
            let micros = $world.agenda.elapsed().as_micros();
            println!("{micros:>9} us  node {}  {}", $node, format_args!($($message)+));
        }
    };
}

/// Ends the run with a [`Violation`] unless a condition holds.
macro_rules! require {
    ($holds:expr, $invariant:ident, $($message:tt)+) => {
        if !$holds {
            $crate::simulation::audit::Invariant::$invariant.violate(format!($($message)+));
        }
    };
}

mod agenda;
mod audit;
mod bugs;
mod engine;
mod faults;
mod memory;
mod network;
mod tally;
mod users;
mod workload;
mod world;

use std::panic::{AssertUnwindSafe, catch_unwind};

use self::audit::{Invariant, Violation};
use self::bugs::Bug;
use self::tally::Tally;
use self::world::World;

const SEEDS: u64 = 2000;

/// The error is `None` for a panic, which has printed its own message.
fn run(seed: u64, bug: Option<Bug>, tracing: bool) -> Result<Tally, Option<Violation>> {
    catch_unwind(AssertUnwindSafe(|| World::new(seed, bug, tracing).run()))
        .map_err(|payload| payload.downcast().ok().map(|violation| *violation))
}

fn check(seed: u64, tracing: bool) -> Tally {
    run(seed, None, tracing).unwrap_or_else(|violation| {
        let cause = violation.map_or("it panicked".into(), |violation| violation.to_string());
        panic!(
            "seed {seed}: {cause}\nreplay it with: \
             XLANE_TEST_SEED={seed} cargo test -p fsm-comm --lib simulation::seeds -- --nocapture"
        )
    })
}

pub(crate) fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} is {text:?}, and must be a number")))
}

#[test]
fn seeds_keep_every_invariant() {
    if let Some(seed) = setting("XLANE_TEST_SEED") {
        return println!("{}", check(seed, true));
    }
    let seeds = setting("XLANE_TEST_SEEDS").unwrap_or(SEEDS);
    let mut tally = Tally::default();
    (0..seeds).for_each(|seed| tally.add(&check(seed, false)));
    println!("{seeds} seeds\n{tally}");
    if seeds >= SEEDS {
        assert_eq!(tally.rare_cases(), [], "the seeds no longer reach these cases");
    }
}

#[test]
fn a_seed_decides_the_whole_run() {
    for seed in 0..20 {
        assert_eq!(check(seed, false), check(seed, false));
        assert_ne!(check(seed, false), check(seed + 1, false));
    }
}
