//! The scheduler's messages, for the fuzzer.

use std::time::Duration;

use xlane_core::fuzz::Parser;
use xlane_net::fuzz::{encode, values};

use super::wire::{Reply, Request};
use crate::policy::{Ledger, Report};
use crate::queue::Activity;
use crate::scheduler::Identity;
use crate::{Builtin, Hints, Policy, QueueId, QueueState};

/// Requests, which go into a ledger under the policy that they choose, and replies.
pub const PARSERS: &[Parser] = &[
    Parser { check: schedule, seeds: sound_sessions },
    Parser { check: |bytes| values::<Reply>(bytes).for_each(drop), seeds: sound_replies },
];

/// Each request comes after its process, and the microseconds since the last.
type Arrival = (u8, u16, Request);

fn schedule(bytes: &[u8]) {
    let (mut ledger, mut policy, mut now) = (Ledger::default(), Builtin::default(), Duration::ZERO);
    for (process, micros, request) in values::<Arrival>(bytes).take(64) {
        now += Duration::from_micros(micros.into());
        let id = |number| QueueId { process: process.into(), number };
        match request {
            Request::Join(number, it) => ledger.join(now, id(number), it.name, it.device),
            Request::Report(number, report) => ledger.report(now, id(number), report),
            Request::Leave(number) => ledger.leave(now, id(number)),
            Request::SetPolicy(new) => policy = new,
            _ => {}
        }
        ledger.decide(now, &policy);
        let queues = ledger.queues(now).to_vec();
        for rivals in queues.chunk_by(|a, b| policy.spans_devices() || a.device == b.device) {
            let is_due = |it: &QueueState| it.is_ready || it.expected_back_by(now).is_some();
            let is_stalled = rivals.iter().all(|it| !is_due(it) || it.is_held);
            assert!(!is_stalled || !rivals.iter().any(|it| it.is_ready), "{policy}: {rivals:?}");
        }
    }
}

fn sound_sessions() -> Vec<Vec<u8>> {
    let queue = |number: u64| {
        let identity = Identity { name: "bulk".into(), device: "host".into() };
        let hints = Hints::new().share(u32::MAX >> number).laxity(Duration::from_millis(1));
        let report = Report { activity: Activity::Ready, hints, waits_for: number.checked_sub(4) };
        [Request::Join(number, identity), Request::Report(number, report)]
    };
    let session = |policy: &str| {
        let requests = [Request::SetPolicy(policy.parse().unwrap())].into_iter();
        let requests = requests.chain((0..6).flat_map(queue)).chain([Request::Leave(0)]);
        requests.flat_map(|request| encode(&(1_u8, 900_u16, request))).collect()
    };
    ["priority", "shares", "process-shares", "deadline:2", "laxity", "fair", "feedback"]
        .map(session)
        .into()
}

fn sound_replies() -> Vec<Vec<u8>> {
    let queues = Reply::Queues(vec![QueueState::default(); 2]);
    [Reply::Hold(1, true), Reply::Adopt(1, Hints::new()), queues].iter().map(encode).collect()
}
