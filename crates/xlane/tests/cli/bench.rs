//! The benchmarks, on small settings. Nothing here depends on how fast they run.

use serde_json::{Value, json};

use crate::harness::*;

const COMMON_KEYS: &str = "peer transport tls op workload memory device path bytes descs verified";

fn transfer(flags: &str) -> Value {
    let [row] = xlane(&format!("bench transfer --json {flags}")).rows().try_into().unwrap();
    assert_has(&row, json!({"peer": "xlane", "verified": true}));
    row
}

#[test]
fn transfers_verify_on_every_path_in_both_directions() {
    for (path, memory, flags) in PATHS {
        for op in ["read", "write"] {
            let row =
                transfer(&format!("--blocks 20 --runs 3 --op {op} --memory {memory} {flags}"));
            let transport = if path == "tcp" { "tcp" } else { "shm" };
            let path = if op == "write" { between_strangers(path) } else { path };
            assert_has(
                &row,
                json!({"transport": transport, "path": path, "op": op, "memory": memory}),
            );
            assert_has(
                &row,
                json!({"workload": "r1", "bytes": 20 * 147_456, "descs": 40, "runs": 3}),
            );
            assert!(["min", "gbps", "max"].map(|key| row[key].as_f64().unwrap()).is_sorted());
        }
    }
}

#[test]
fn each_workload_has_exactly_its_keys() {
    const BANDWIDTH: &str = "gbps min max runs first_gbps";
    const LATENCY: &str = "us min max runs p99_us";
    for (workload, bytes, figures) in [
        ("small --blocks 100", 409_600, BANDWIDTH),
        ("tiny", 65_536 * 584, BANDWIDTH),
        ("ping", 4096, LATENCY),
        ("wake", 4096, LATENCY),
        ("connect", 4096, "us"),
        ("idle", 4096, "initiator_cpu_percent target_cpu_percent"),
        ("urgent --blocks 128 --op write --transport tcp", 128 << 20, "us bulk_us percent"),
        ("submit --blocks 1000", 584_000, "us"),
        ("scale --blocks 1000", 64_000, "pieces time_ratio overhead_bytes budget_bytes"),
    ] {
        let row = transfer(&format!("--runs 1 --workload {workload}"));
        let mut expected: Vec<_> = COMMON_KEYS.split(' ').chain(figures.split(' ')).collect();
        let mut keys: Vec<_> = row.as_object().unwrap().keys().collect();
        expected.sort_unstable();
        keys.sort_unstable();
        assert_eq!(keys, expected);
        assert_eq!(row["bytes"], bytes);
        assert!(figures.split(' ').all(|key| row[key].is_number()), "{row}");
    }
}

#[test]
fn scale_counts_neither_the_regions_nor_the_mapped_pool() {
    for op in ["read", "write"] {
        let row = transfer(&format!("--workload scale --blocks 1000000 --runs 1 --op {op}"));
        assert_has(&row, json!({"pieces": 1_000_000, "budget_bytes": (68 << 20) + 64 * 1_000_000}));
        assert!((1 << 20..64_000_000).contains(&row["overhead_bytes"].as_u64().unwrap()), "{row}");
    }
}

#[test]
fn kv_reports_a_put_and_a_get_for_each_number_of_keys() {
    for (flags, transport, ranks) in [
        ("--ranks 3 --threads 2", "shm", 3),
        ("--transport tcp --memory caller", "tcp", 2),
        ("--ranks 1", "local", 1),
        ("--transport tcp --tls", "tcp", 2),
        ("--ranks 1 --no-local-copies --transport tcp", "tcp", 1),
    ] {
        let rows = xlane(&format!("bench kv --keys 4,1 --runs 2 --json {flags}")).rows();
        let expected =
            [(4, "write", 2), (4, "read", 2 * ranks), (1, "write", 2), (1, "read", 2 * ranks)];
        assert_eq!(rows.len(), expected.len());
        for (row, (keys, op, runs)) in rows.iter().zip(expected) {
            assert_has(
                row,
                json!({"model": "deepseek-r1", "transport": transport, "ranks": ranks}),
            );
            assert_has(row, json!({"keys": keys, "op": op, "runs": runs, "verified": true}));
            assert_has(row, json!({"bytes": keys * 8_994_816, "descs": keys * 122}));
            assert_has(row, json!({"tls": flags.contains("--tls")}));
        }
    }
}

#[test]
fn without_json_the_results_are_for_people() {
    let kv = xlane("bench kv --model glm5 --keys 1 --runs 1").succeeds();
    assert_says(
        &kv,
        "glm5: 128 tokens a key, 14057472 bytes in the first; 2 ranks on host, transport shm",
    );
    let transfer = xlane("bench transfer --workload small --blocks 256").succeeds();
    assert_says(&transfer, "small: read of 1.0 MiB in 256 pieces on host, path pooled, verified");
}

#[test]
fn work_that_cannot_fit_is_refused() {
    xlane("bench transfer --workload big --blocks 4000000").fails("of memory and only");
    xlane("bench transfer --workload tiny --blocks 5000000").fails("too many --blocks");
    xlane("bench kv --keys 30000 --ranks 200").fails("of memory and only");
    xlane("bench kv --keys 1000000").fails("122000000 blocks");
}

#[test]
fn preempt_prints_every_case_with_its_figures() {
    const LATENCY: &str = "p50_us p99_us p50_over_alone";
    let queued = format!("{LATENCY} background_per_s overhead_percent");
    let cases = [
        ("alone", LATENCY),
        ("native", &format!("{LATENCY} background_per_s")),
        ("fixed-16-8", &queued),
        ("level1", &queued),
        ("level2", &queued),
        ("level3", &queued),
        ("level3-5ms", &queued),
        ("kernels-10us", "overhead_percent"),
        ("empty", "commands_per_s"),
        // On a busy machine, so short a run may finish no kernel to take a share of.
        ("share-75", ""),
    ];
    let rows = xlane("bench preempt --rounds 1 --requests 2 --json").rows();
    assert_eq!(rows.len(), cases.len());
    for (row, (case, figures)) in rows.iter().zip(cases) {
        assert_has(row, json!({"peer": "xlane", "case": case, "rounds": 1, "verified": true}));
        assert!(
            queued.split(' ').chain(["share_percent"]).all(|key| row.get(key).is_some()),
            "{row}"
        );
        assert!(figures.split_whitespace().all(|key| row[key].is_number()), "{row}");
    }
}
