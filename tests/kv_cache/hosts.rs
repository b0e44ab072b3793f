//! Two clusters on hosts of their own, through a partition and through reboots.

use std::time::Duration;

use fsm_comm::{
    Cache, ClusterId, Engine, ErrorKind, Event, Key, LeaseEnd, LinkState, Remote, Role,
};
use hixl_exec::Transport;
use serde::{Deserialize, Serialize};
use xlane_tests::hosts::{Host, Network};
use xlane_tests::stand_in::Peer;

use crate::contents::Prompt;
use crate::workers::*;

const PORT: u16 = 7000;
const BRIEF: Duration = Duration::from_millis(100);
/// The host of each cluster.
const HOSTS: [(ClusterId, Role); 2] = [(PREFILL, Role::Prompt), (DECODE, Role::Decoder)];

/// What the test has a cluster do. A number names both a request and its contents.
#[derive(Serialize, Deserialize)]
enum Order {
    Nothing,
    Link(usize),
    Offer(u64),
    Pull(u64, Duration),
    Reserve(u64),
    Push(u64, Duration),
    AwaitFilled(u64),
    AwaitLoss,
}

type Outcome = Result<(), (ErrorKind, String)>;

struct Process(Peer);

impl Process {
    fn start(hosts: &[Host], own: usize, peer_timeout: Duration) -> Self {
        let (id, role) = HOSTS[own];
        Self(Peer::spawn_on(&hosts[own], &id.to_string(), |test| {
            let engine = Engine::builder().listen(format!("0.0.0.0:{PORT}"));
            let setting = Setting { transport: Transport::Auto, device: "host" };
            let worker = setting.worker_with(engine.peer_timeout(peer_timeout), id, role);
            let (cache, mut leases) = (worker.cache(spec()), Vec::new());
            loop {
                let outcome = obey(test.receive(), hosts, (&worker, &cache), &mut leases);
                test.send(&outcome.map_err(|error| (error.kind(), error.to_string())));
            }
        }))
    }

    fn order(&self, order: Order) -> Outcome {
        self.0.send(&order);
        self.0.receive()
    }
}

fn obey(
    order: Order,
    hosts: &[Host],
    (worker, cache): (&Worker, &Cache),
    leases: &mut Vec<fsm_comm::Lease>,
) -> fsm_comm::Result<()> {
    let prompt = |seed| Prompt { seed, ..Prompt::of(16) };
    let block = |seed: u64| [seed as u32];
    match order {
        Order::Nothing => {}
        Order::Link(host) => drop(worker.link(format!("{}:{PORT}", hosts[host].address()), LONG)?),
        Order::Offer(seed) => {
            prompt(seed).write(cache, &block(seed));
            leases.push(worker.offer(Key::request(seed), cache.blocks(block(seed)), LONG)?);
        }
        Order::Pull(seed, timeout) => {
            let remote = Remote::key(PREFILL, Key::request(seed));
            worker.pull(remote, cache.blocks(block(seed)), timeout)?.wait()?;
            prompt(seed).assert_in(cache, &block(seed));
        }
        Order::Reserve(seed) => {
            leases.push(worker.reserve(Key::request(seed), cache.blocks(block(seed)), LONG)?);
        }
        Order::Push(seed, timeout) => {
            prompt(seed).write(cache, &block(seed));
            let remote = Remote::key(DECODE, Key::request(seed));
            worker.push(cache.blocks(block(seed)), remote, timeout)?.wait()?;
        }
        Order::AwaitFilled(seed) => {
            assert_eq!(leases.pop().unwrap().wait(LONG)?.end, LeaseEnd::Filled);
            prompt(seed).assert_in(cache, &block(seed));
        }
        Order::AwaitLoss => worker.await_event(|event| {
            matches!(event, Event::Link(link) if link.state == LinkState::Error).then_some(())
        }),
    }
    Ok(())
}

/// Pulls request `seed`, and pushes the next.
#[track_caller]
fn assert_works(prefill: &Process, decode: &Process, seed: u64) {
    prefill.order(Order::Offer(seed)).unwrap();
    decode.order(Order::Pull(seed, LONG)).unwrap();
    decode.order(Order::Reserve(seed + 1)).unwrap();
    prefill.order(Order::Push(seed + 1, LONG)).unwrap();
    decode.order(Order::AwaitFilled(seed + 1)).unwrap();
}

#[track_caller]
fn assert_fails(outcome: Outcome, kinds: &[ErrorKind]) {
    assert!(outcome.as_ref().is_err_and(|(kind, _)| kinds.contains(kind)), "{outcome:?}");
}

#[test]
fn clusters_fail_in_a_partition_and_link_again_after_it() {
    use ErrorKind::{Disconnected, Timeout, Unconfirmed};
    let Some(network) = Network::of(2).filter(Network::can_fail) else { return };
    let [prefill, decode] = [0, 1].map(|own| Process::start(&network, own, Duration::from_secs(2)));
    prefill.order(Order::Offer(1)).unwrap();
    decode.order(Order::Link(0)).unwrap();
    assert_works(&prefill, &decode, 2);

    let partition = network.partition(0);
    assert_fails(decode.order(Order::Pull(1, BRIEF)), &[Timeout, Disconnected]);
    // Only the heartbeat can end this one in time.
    assert_fails(prefill.order(Order::Push(4, 10 * LONG)), &[Unconfirmed, Disconnected]);
    for cluster in [&prefill, &decode] {
        cluster.order(Order::AwaitLoss).unwrap();
    }
    assert_fails(decode.order(Order::Pull(1, LONG)), &[Disconnected]);

    partition.heal();
    decode.order(Order::Link(0)).unwrap();
    assert_works(&prefill, &decode, 5);
}

/// The survivor would wait minutes for a heartbeat, so it still believes in the old link.
#[test]
fn either_cluster_links_again_at_once_after_either_reboots() {
    let Some(mut network) = Network::of(2) else { return };
    let start = |network: &Network, own| Some(Process::start(network, own, 10 * LONG));
    let mut clusters = [0, 1].map(|own| start(&network, own));
    let steps = [(None, 1), (Some(0), 1), (Some(0), 0), (Some(1), 1), (Some(1), 0)];
    for (seed, (rebooted, dialler)) in (1..).step_by(2).zip(steps) {
        println!("host {rebooted:?} reboots, and host {dialler} dials");
        if let Some(host) = rebooted {
            network.reboot(host, || clusters[host] = None);
            clusters[host] = start(&network, host);
        }
        let both = clusters.each_ref().map(|cluster| cluster.as_ref().unwrap());
        // Once it takes orders, it listens.
        both[1 - dialler].order(Order::Nothing).unwrap();
        both[dialler].order(Order::Link(1 - dialler)).unwrap();
        assert_works(both[0], both[1], seed);
    }
}
