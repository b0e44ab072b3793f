//! Made-up results for the tests, with figures that are easy to divide by hand.

use serde_json::{Value, json};

use super::faults::Fault;
use super::heap::{Program, Ranks};
use super::host::Host;
use super::matrix::Op::{Read, Write};
use super::matrix::Workload::{Big, Idle, Ping, R1, Scale, Tiny};
use super::matrix::{Job, Path, Peer};
use super::results::{Results, Row};

pub(super) fn results() -> Results {
    let mut rows = Vec::new();
    let mut add = |round, job: Job, fields: Value| {
        let mut fields = fields.as_object().unwrap().clone();
        fields.entry("verified").or_insert(true.into());
        if let Some(path) = job.path() {
            fields.insert("path".into(), path.mechanisms()[0].into());
        }
        rows.push(Row { round, job, fields });
    };

    // The best peer changes with the round, and the fastest figure of all is unverified.
    for (round, xlane, shm, cma) in [(1, 16.0, 8.0, 6.0), (2, 10.0, 5.0, 8.0), (3, 15.0, 99.0, 5.0)]
    {
        add(round, Job::Python(Path::Pooled, R1, Read), json!({"gbps": xlane, "first_gbps": 7}));
        add(round, Job::Peer(Peer::NixlShm, R1, Read), json!({"gbps": shm, "verified": round < 3}));
        add(round, Job::Peer(Peer::NixlCma, R1, Read), json!({"gbps": cma}));
        for (name, gbps) in [("streaming-x2", 30), ("streaming-shared-x2", 20)] {
            add(round, Job::Limits(R1), json!({"transport": name, "op": "copy", "gbps": gbps}));
        }
    }

    for (round, gbps) in [(1, 20), (2, 10), (3, 16)] {
        add(round, Job::Rust(Path::Pooled, R1, Read), json!({"gbps": gbps}));
    }

    add(1, Job::Python(Path::Tcp, Tiny, Write), json!({"gbps": 0.88}));
    add(1, Job::Peer(Peer::NixlTcp, Tiny, Write), json!({"gbps": 0.08}));
    add(1, Job::Python(Path::Caller, Big, Read), json!({"error": "killed | twice"}));

    add(1, Job::Python(Path::Pooled, Ping, Read), json!({"us": 1.25, "p99_us": 3}));
    add(1, Job::Rust(Path::Pooled, Ping, Read), json!({"us": 1.5, "p99_us": 2}));
    add(1, Job::Peer(Peer::NixlShm, Ping, Read), json!({"us": 8, "p99_us": 30}));
    add(1, Job::Peer(Peer::NixlCma, Ping, Read), json!({"us": 5, "p99_us": 10}));

    let idle = json!({"initiator_cpu_percent": 0.1, "target_cpu_percent": 0.6});
    add(1, Job::Python(Path::Tcp, Idle, Read), idle);
    let scale = json!({
        "pieces": 1_000_000,
        "time_ratio": 10.4,
        "overhead_bytes": 32 << 20,
        "budget_bytes": 128 << 20,
    });
    add(1, Job::Rust(Path::Pooled, Scale, Read), scale);

    let fault = Job::Fault(Peer::Mooncake, Fault::LateWrite);
    add(1, fault, json!({"outcome": "RuntimeError: returned -1", "seconds": 5.3}));
    add(1, fault, json!({"outcome": "success", "seconds": 0.01}));
    add(1, fault, json!({"old_bytes": 294_912, "late_bytes": 287_539_192}));
    let promise = Job::Promise(Path::Tcp, Fault::LateWrite);
    add(1, promise, json!({"outcome": "UnconfirmedError: timed out", "seconds": 5}));
    add(1, promise, json!({"outcome": "success", "seconds": 0.01}));
    add(1, promise, json!({"late_bytes": 0}));
    add(1, Job::Promise(Path::Pooled, Fault::LateWrite), json!({"error": "a late byte"}));

    for (round, ours, mpi, openshmem) in [(1, 0.02, 0.04, 0.09), (2, 0.04, 0.06, 0.05)] {
        let get = |us| json!({"op": "get", "bytes": 8, "us": us});
        add(round, Job::Heap(Program::Oshcc, Ranks::Two), get(ours));
        add(round, Job::Heap(Program::Mpi, Ranks::Two), get(mpi));
        add(round, Job::Heap(Program::OpenShmem, Ranks::Two), get(openshmem));
    }
    add(1, Job::Heap(Program::Mpi, Ranks::Two), json!({"op": "allgather", "bytes": 4096, "us": 5}));
    let bench =
        serde_json::from_value(json!({"bench": [["allgather", "ordinary"], 4096]})).unwrap();
    for (in_place, us) in [(false, 4), (true, 1)] {
        let row = json!({"op": "allgather", "bytes": 8192, "in_place": in_place, "us": us});
        add(1, Job::Heap(bench, Ranks::Two), row);
    }
    let start = json!({"op": "start", "bytes": 0, "us": 500_000});
    add(1, Job::Heap(Program::BenchShmem, Ranks::SixtyFour), start);

    let host = Host { cpu: "Test CPU".into(), cores: 2, kernel: "6.1".into(), peers: Vec::new() };
    Results { host, rows }
}
