//! What the crate costs over the engine, how well layers overlap with compute, and whether many
//! open requests slow each other down. Each figure is the median of five interleaved rounds.
//!
//! `cargo bench -p fsm-comm --bench targets` measures. Under `cargo test` it only runs once, small.

mod rig;

use std::time::{Duration, Instant};
use std::{env, thread};

use fsm_comm::{CacheSpec, Key, LeaseEnd, Remote, Result};
use hixl_exec::Transport;

use crate::rig::{KV, Rig, TIMEOUT};

/// How much to measure.
#[derive(Clone, Copy)]
struct Effort {
    rounds: usize,
    runs: usize,
}

fn main() -> Result<()> {
    if !env::args().any(|argument| argument == "--bench") {
        let (once, spec) = (
            Effort { rounds: 1, runs: 1 },
            CacheSpec::paged(3, rig::r1().tensors().to_vec(), 4, 16),
        );
        println!("not measuring: only checking that the benchmarks run");
        against_the_engine(once, "trial", &spec, Transport::Shm)?;
        overlap(once, &spec, Transport::Shm)?;
        return open_requests(once, 10, 20);
    }
    let effort = Effort { rounds: 5, runs: 9 };
    for transport in [Transport::Shm, Transport::Tcp] {
        against_the_engine(effort, "r1 (target 95%)", &rig::r1(), transport)?;
        against_the_engine(effort, "small (target 90%)", &rig::small(), transport)?;
        overlap(effort, &rig::r1(), transport)?;
    }
    open_requests(effort, 100, 10_000)
}

/// `pull_blocks`, against a blocking read of the same pieces, listed beforehand, on the same link.
fn against_the_engine(
    effort: Effort,
    name: &str,
    spec: &CacheSpec,
    transport: Transport,
) -> Result<()> {
    let rig = Rig::new(spec, transport)?;
    let (prefill, decode) = (&rig.prefill, &rig.decode);
    let peer = decode.cluster.engine().peers().remove(0);
    let region = peer.region("kv", TIMEOUT)?;
    let raw = || timed(|| Ok(peer.read(&decode.region, &region, &rig.pieces, TIMEOUT)?));
    let typed = || {
        let from = || Remote::blocks(prefill.cluster.id(), KV, prefill.blocks.iter().copied());
        timed(|| decode.cluster.pull_blocks(from(), decode.all(), TIMEOUT))
    };
    let [raw, typed, share] = medians(effort.rounds, || {
        rig.verified(raw)?;
        rig.verified(typed)?;
        let [raw, typed] = medians(effort.runs, || Ok([raw()?, typed()?]))?;
        Ok([raw, typed, raw / typed])
    })?;
    let gigabytes = prefill.region.len() as f64 / 1e9;
    println!(
        "{transport:?}, {name}: pull_blocks {:.2} GB/s, engine {:.2} GB/s, {:.1}%",
        gigabytes / typed,
        gigabytes / raw,
        100.0 * share
    );
    Ok(())
}

/// A layer-wise push whose layers each take as long to compute as to move. The compute is a wait,
/// as it is for a host whose accelerator does the work.
fn overlap(effort: Effort, spec: &CacheSpec, transport: Transport) -> Result<()> {
    let rig = Rig::new(spec, transport)?;
    let (prefill, decode, count) = (&rig.prefill, &rig.decode, spec.layers());
    // The seconds from the start to the end, and from the last layer's compute to the end.
    let push = |compute: Duration| {
        let key = Key::request("prompt");
        let lease = decode.cluster.reserve(key.clone(), decode.all(), TIMEOUT)?;
        let began = Instant::now();
        let (push, layers) = prefill.cluster.push_layers(
            prefill.all(),
            Remote::key(decode.cluster.id(), key),
            TIMEOUT,
        )?;
        for layer in 0..count {
            thread::sleep(
                (began + compute * (layer + 1)).saturating_duration_since(Instant::now()),
            );
            layers.computed(layer)?;
        }
        push.wait()?;
        let took = began.elapsed();
        assert_eq!(lease.wait(TIMEOUT)?.end, LeaseEnd::Filled);
        Ok([took, took - compute * count].map(|time| time.as_secs_f64()))
    };
    // No layer is let go until the one before it has arrived.
    let one_at_a_time = || {
        let key = Key::request("prompt");
        let lease = decode.cluster.reserve(key.clone(), decode.all(), TIMEOUT)?;
        let to = Remote::key(decode.cluster.id(), key);
        let (push, layers) = prefill.cluster.push_layers(prefill.all(), to, TIMEOUT)?;
        let send = |layer| layers.computed(layer).and_then(|()| lease.wait_layer(layer, TIMEOUT));
        let took = timed(|| (0..count).try_for_each(send))?;
        push.wait().map(|_| took)
    };
    let all_at_once = || Ok(push(Duration::ZERO)?[0]);
    let paces: [(_, &dyn Fn() -> Result<f64>); 2] =
        [("by itself", &one_at_a_time), ("back to back", &all_at_once)];
    for (pace, transfer) in paces {
        let [layer, tail] = medians(effort.rounds, || {
            let layer = medians(effort.runs, || Ok([transfer()?]))?[0] / f64::from(count);
            let paced = || push(Duration::from_secs_f64(layer));
            rig.verified(paced)?;
            Ok([layer, medians(effort.runs, paced)?[1] / layer])
        })?;
        println!(
            "{transport:?}, a layer moves {pace} in {:.0} µs: computed at that pace, \
             {count} end {tail:.2} layers after the last compute (target 3)",
            layer * 1e6
        );
    }
    Ok(())
}

/// One-block pushes under leases, in groups that are all open at both ends before any moves.
fn open_requests(effort: Effort, few: usize, many: usize) -> Result<()> {
    let rig = Rig::new(&rig::pages(many as u32), Transport::Shm)?;
    let (prefill, decode) = (&rig.prefill, &rig.decode);
    let group = |positions: std::ops::Range<usize>| {
        let open = positions.map(|position| {
            let key = Key::request(position);
            let lease = decode.cluster.reserve(
                key.clone(),
                decode.cache.blocks([decode.blocks[position]]),
                TIMEOUT,
            )?;
            let (from, to) = (
                prefill.cache.blocks([prefill.blocks[position]]),
                Remote::key(decode.cluster.id(), key),
            );
            Ok((lease, prefill.cluster.push_layers(from, to, TIMEOUT)?))
        });
        let open = open.collect::<Result<Vec<_>>>()?;
        prefill.cluster.check(decode.cluster.id(), TIMEOUT)?;
        open.iter().try_for_each(|(_, (_, layers))| layers.computed(0))?;
        open.into_iter().try_for_each(|(_lease, (push, _))| push.wait().map(drop))
    };
    let each = |size: usize| {
        let all = || (0..many).step_by(size).try_for_each(|first| group(first..first + size));
        rig.verified(|| Ok(timed(all)? * 1e6 / many as f64))
    };
    let [with_few, with_many, ratio] = medians(effort.rounds, || {
        let (with_few, with_many) = (each(few)?, each(many)?);
        Ok([with_few, with_many, with_many / with_few])
    })?;
    println!(
        "a request costs {with_few:.1} µs with {few} open and {with_many:.1} µs with {many}: {ratio:.2} times (target 1)"
    );
    Ok(())
}

fn timed<T>(action: impl FnOnce() -> Result<T>) -> Result<f64> {
    let began = Instant::now();
    action().map(|_| began.elapsed().as_secs_f64())
}

fn medians<const N: usize>(
    count: usize,
    mut sample: impl FnMut() -> Result<[f64; N]>,
) -> Result<[f64; N]> {
    let mut samples = (0..count).map(|_| sample()).collect::<Result<Vec<_>>>()?;
    Ok(std::array::from_fn(|figure| {
        samples.sort_by(|a, b| a[figure].total_cmp(&b[figure]));
        samples[count / 2][figure]
    }))
}
