//! Transfers, leases and accidents at random, around processes that live through all of them.
//!
//! `cargo xtask integration --soak MINUTES` runs it for longer. A seed fixes the choices, but not
//! who wins each race.

mod crowd;
mod flight;
mod planted;
mod sample;
mod script;
mod tally;

use std::str::FromStr;
use std::{env, thread};

use fastrand::Rng;

use self::crowd::{Crowd, RESIDENTS};
use self::flight::Flight;
use self::sample::Sample;
use self::script::{Accident, Door, Mishap, Move};
use self::tally::Tally;
use crate::support::*;

const USUAL_SECONDS: f64 = 2.0;
const MOST_INTERVALS: u32 = 10;

struct Soak {
    crowd: Crowd,
    rng: Rng,
    tally: Tally,
}

#[test]
fn nothing_grows_and_no_byte_is_wrong() {
    let seconds = setting("XLANE_TEST_SOAK_SECONDS").unwrap_or(USUAL_SECONDS);
    let seed = setting("XLANE_TEST_SOAK_SEED").unwrap_or_else(|| fastrand::u32(..).into());
    println!("soaking for {seconds} s, with seed {seed}");
    let mut soak = Soak::new(seed);
    if seconds > USUAL_SECONDS {
        soak.crowd.age();
    }

    let intervals = (seconds as u32).clamp(2, MOST_INTERVALS);
    let (interval, started) = (Duration::from_secs_f64(seconds) / intervals, Instant::now());
    let mut first = None;
    println!("{:>8}{:>11}  {:<18}{}", "seconds", "transfers", "process", Sample::heading());
    for index in 1..=intervals {
        soak.run_until(started + index * interval);
        soak.come_to_rest();
        let first = first.get_or_insert_with(|| soak.crowd.residents().map(Sample::of));
        let mut leaks = Vec::new();
        for ((resident, node), first) in RESIDENTS.iter().zip(soak.crowd.residents()).zip(first) {
            let (sample, name) = (first.regained_by(node, PATIENCE / 4), resident.name);
            let (seconds, transfers) = (started.elapsed().as_secs(), soak.tally.transfers());
            println!("{seconds:>8}{transfers:>11}  {name:<18}{sample}");
            leaks.extend(sample.growth_since(first).iter().map(|it| format!("{name}: {it}")));
        }
        assert!(leaks.is_empty(), "something leaks: {leaks:#?}");
        assert_nothing_left_in_dev_shm();
    }
    println!("\n{}", soak.tally);
}

fn setting<T: FromStr>(name: &str) -> Option<T> {
    let text = env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} is {text:?}, and must be a number")))
}

impl Soak {
    fn new(seed: u64) -> Self {
        let tally = Tally::new(is_available(Route::CrossMemory));
        Self { crowd: Crowd::new(), rng: Rng::with_seed(seed), tally }
    }

    /// Goes on past the `end` until everything has happened once.
    fn run_until(&mut self, end: Instant) {
        while Instant::now() < end || !self.tally.missing().is_empty() {
            let (started, missing) = (Instant::now(), self.tally.missing());
            assert!(started < end + 4 * PATIENCE, "these never happened: {missing:?}");
            self.crowd.fill_vacancies(&mut self.rng);
            let (moves, accident) = script::round(&mut self.rng);
            self.play(moves, accident);
            // This keeps the whole to about one core, and lets the engines' threads fall asleep.
            thread::sleep(started.elapsed() / 4);
        }
    }

    fn play(&mut self, moves: Vec<Move>, accident: Option<Accident>) {
        let (Self { crowd, tally, .. }, started) = (self, Instant::now());
        let mut flights = Vec::from_iter(moves.into_iter().map(|it| Flight::launch(it, crowd)));
        if let Some(accident) = accident {
            tally.count(accident.name());
            strike(accident, &mut flights, crowd);
        }
        flights.into_iter().for_each(|flight| flight.finish(crowd, tally));
        crowd.forget_lost_links();
        assert!(started.elapsed() < PATIENCE, "a round with {accident:?} hung until its timeouts");
    }

    /// Leaves the residents in the same state each time: with no visitor, and with every pool
    /// mapped on every link between them. Those links are never made again.
    fn come_to_rest(&mut self) {
        self.crowd.dismiss_visitors();
        for (from, to) in crowd::pairs_of_residents() {
            for (op, door) in
                [(Op::Read, Door::Region), (Op::Write, Door::Grant), (Op::Read, Door::Lease)]
            {
                self.play(vec![Move::plain(op, door, from, to)], None);
            }
        }
        self.crowd.residents().into_iter().for_each(flight::assert_no_late_bytes);
    }
}

fn strike(accident: Accident, flights: &mut [Flight], crowd: &mut Crowd) {
    match accident {
        Accident::Kill(victim) => {
            crowd.kill(victim);
            flights.iter_mut().for_each(|flight| flight.bereave(victim));
        }
        Accident::Cut(one, other) => {
            crowd.cut(one, other);
            let cut = |it: &&mut Flight| it.side_of(one).and(it.side_of(other)).is_some();
            flights.iter_mut().filter(cut).for_each(Flight::disturb);
        }
        Accident::Recycle(owner) => {
            for flight in flights {
                match flight.side_of(owner) {
                    Some(Side::Source) => flight.disturb(),
                    // What has arrived must be looked at while the memory is there.
                    Some(side) => flight.give_up(side, crowd),
                    None => {}
                }
            }
            crowd.recycle(owner);
        }
        Accident::Freeze(victim) => {
            crowd.node(victim).freeze();
            for flight in flights {
                match flight.side_of(victim) {
                    None => flight.conclude_both(crowd),
                    Some(_) if flight.mishap() == Mishap::None => {}
                    Some(frozen) => flight.give_up(frozen.other(), crowd),
                }
            }
            crowd.node(victim).resume();
        }
    }
}
