//! Whether the stages of a staged transfer overlap: device to host, TCP, and host to device.
//!
//! It reads `r1` from one process's stand-in into another's, and compares that with each stage
//! alone. The stand-in is held to a set rate, so no figure here is any device's performance.
//!
//! `cargo bench -p xlane-tests --bench overlap` measures. Under `cargo test` it only runs once.

#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../conformance/support/mod.rs"]
mod support;

use std::process::ExitCode;
use std::{env, fs};

use support::layout::{R1_SIZE, r1};
use support::*;

const ROUNDS: usize = 5;
/// The share of the slowest stage's rate that the whole must reach.
const TARGET: f64 = 0.8;
/// The device's rate, as a share of TCP's. Were it much lower, TCP could run in series with it
/// unnoticed. Were it much higher, the stand-in's copies would take the cores that TCP needs.
const THROTTLE: f64 = 0.4;
const PINNED: &str = "pinned";

/// Bytes a second.
struct Round {
    tcp: f64,
    download: f64,
    upload: f64,
    staged: f64,
}

impl Round {
    fn slowest(&self) -> f64 {
        self.tcp.min(self.download).min(self.upload)
    }

    /// What these stages would give, one after another.
    fn in_series(stages: &[f64]) -> f64 {
        stages.iter().map(|rate| rate.recip()).sum::<f64>().recip()
    }
}

struct Bench {
    host: Pair,
    device: Pair,
}

impl Bench {
    fn new() -> Self {
        let pair = |route: Route| {
            let device = route.is_on_device().then_some(TestDevice::StandIn);
            let settings = || Settings { threads: None, device: device.clone(), ..settings(route) };
            let node = || stocked(bare_node(&settings()), large_backing(route), R1_SIZE);
            Pair::of(route, Op::Read, node(), node())
        };
        let device = pair(Route::DeviceTcp);
        for side in Side::BOTH {
            device.node(side).provide(PINNED, Backing::Pinned, R1_SIZE, Access::empty()).unwrap();
        }
        Self { host: pair(Route::Tcp), device }
    }

    fn tcp(&self) -> f64 {
        transfer(&self.host, |run| run())
    }

    fn round(&self, device_rate: u64) -> Round {
        let Pair { source, destination, .. } = &self.device;
        let throttled = |run: &dyn Fn() -> f64| {
            let set = |rate| [source, destination].map(|it| it.steer(Control::CopyRate(rate)));
            set(device_rate);
            let rate = run();
            set(0);
            rate
        };
        let copy = |node: &Node, src, dst| {
            throttled(&|| rate_of(|| node.copy(src, dst, r1(), PATIENCE).unwrap()))
        };
        Round {
            tcp: self.tcp(),
            download: copy(source, KV, PINNED),
            upload: copy(destination, PINNED, KV),
            staged: transfer(&self.device, throttled),
        }
    }
}

/// The rate of a transfer that is made inside `around`, into a blank region, and then verified.
fn transfer(pair: &Pair, around: impl Fn(&dyn Fn() -> f64) -> f64) -> f64 {
    pair.destination.fill(Blank);
    let rate = around(&|| rate_of(|| pair.run(pair.transfer(&r1())).unwrap()));
    pair.destination.assert_has(Sent, &r1());
    rate
}

fn rate_of(moving: impl FnOnce() -> Receipt) -> f64 {
    let started = Instant::now();
    moving().bytes as f64 / started.elapsed().as_secs_f64()
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn main() -> ExitCode {
    let bench = Bench::new();
    // This also warms everything up.
    bench.round(0);
    if !env::args().any(|argument| argument == "--bench") {
        return ExitCode::SUCCESS;
    }

    let device_rate = THROTTLE * median((0..3).map(|_| bench.tcp()));
    println!("r1, {R1_SIZE} bytes, with the stand-in held to {:.0} MB/s", device_rate / 1e6);
    println!("MB/s:    tcp  download  upload  staged   of the slowest");
    let measure = |_| {
        let round = bench.round(device_rate as u64);
        let Round { tcp, download, upload, staged } = round;
        let [tcp, download, upload, staged] = [tcp, download, upload, staged].map(|it| it / 1e6);
        let share = 100.0 * round.staged / round.slowest();
        println!("{tcp:12.0}{download:10.0}{upload:8.0}{staged:8.0}{share:16.0}%");
        round
    };
    let rounds: Vec<_> = (0..ROUNDS).map(measure).collect();

    let share = |rate: fn(&Round) -> f64| median(rounds.iter().map(|it| rate(it) / it.slowest()));
    let reached = share(|it| it.staged);
    let none = share(|it| Round::in_series(&[it.download, it.tcp, it.upload]));
    let partial = share(|it| Round::in_series(&[it.download.min(it.upload), it.tcp]));
    println!(
        "median: {:.0}% of the slowest stage; the target is {:.0}%",
        100.0 * reached,
        100.0 * TARGET
    );
    println!("no overlap would give {:.0}%", 100.0 * none);
    println!("overlap between the devices, but none with TCP, would give {:.0}%", 100.0 * partial);
    let load = fs::read_to_string("/proc/loadavg").unwrap();
    println!("load averages: {}", load.split(' ').take(3).collect::<Vec<_>>().join(" "));
    if reached >= TARGET { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
