//! The benchmarks of the symmetric heap. Nothing here depends on how fast they run.

use serde_json::json;

use crate::harness::*;

const XLANE: &str = env!("CARGO_BIN_EXE_xlane");

#[test]
fn shmem_has_the_lines_and_keys_of_the_peers_driver() {
    let rows = xlane("bench shmem --json").env_remove("XLANE_SECRET").rows();
    let expected = [
        ("start", 0),
        ("put+quiet", 8),
        ("get", 8),
        ("fetch-add", 8),
        ("put+quiet", 1 << 20),
        ("barrier", 0),
    ];
    assert_eq!(rows.len(), expected.len());
    for (row, (op, bytes)) in rows.iter().zip(expected) {
        assert_has(row, json!({"peer": "xlane", "transport": "shm", "workload": "2-ranks"}));
        assert_has(row, json!({"op": op, "bytes": bytes, "descs": 1, "verified": true}));
        assert_eq!(row["runs"], if op == "start" { 1 } else { 7 });
        assert!(["min", "us", "max"].map(|key| row[key].as_f64().unwrap()).is_sorted());
        assert_eq!(row["gbps"].is_number(), bytes > 8);
    }
}

#[test]
fn every_type_and_operator_verifies() {
    for (collective, buffers, ranks, operators) in [
        ("allgather", "symmetric", 3, 1),
        ("allgather", "ordinary", 1, 1),
        ("allreduce", "symmetric", 5, 5),
        ("allreduce", "ordinary", 2, 5),
    ] {
        let flags = "-b 1800 -e 1800 -n 1 -w 0 -d all -o all --json";
        let rows =
            xlane(&format!("bench {collective} --buffers {buffers} --ranks {ranks} {flags}"))
                .rows();
        assert_eq!(rows.len(), 12 * operators * 2);
        for (index, row) in rows.iter().enumerate() {
            assert_has(row, json!({"op": collective, "buffers": buffers, "bytes": 1800}));
            assert_has(row, json!({"in_place": index % 2 == 1, "wrong": 0, "verified": true}));
        }
    }
}

#[test]
fn the_table_has_the_columns_of_nccl_tests() {
    let table = xlane("bench allgather -b 0 -e 1M -f 1024 -n 2 -d half --ranks 3").succeeds();
    let lines = table.lines().filter(|line| !line.starts_with('#'));
    let lines: Vec<Vec<_>> = lines.map(|line| line.split_whitespace().collect()).collect();
    // A size is rounded down to whole elements for each rank.
    let expected = [["0", "0"], ["0", "0"], ["1020", "170"], ["1048572", "174762"]];
    assert_eq!(lines.len(), expected.len(), "{table}");
    for (cells, size_and_count) in lines.iter().zip(expected) {
        assert_eq!(cells[..5], [&size_and_count[..], &["half", "none", "-1"]].concat());
        assert_eq!((cells.len(), cells[8], cells[12]), (13, "0", "0"));
    }
    assert_says(&table, "# Out of bounds values : 0 OK\n# Avg bus bandwidth");
}

#[test]
fn a_benchmark_joins_the_job_that_it_was_started_in() {
    let job = |args: &str| {
        let mut run = xlane("run -n 3");
        run.arg(XLANE).args(args.split(' '));
        run
    };
    let rows = job("bench allreduce -e 8 --json").rows();
    assert_eq!(rows.len(), 2);
    assert_has(&rows[0], json!({"workload": "3-ranks", "type": "float", "redop": "sum"}));
    let refused = job("bench shmem --ranks 2").output().unwrap();
    assert_says(&String::from_utf8_lossy(&refused.stderr), "the launcher started 3");
}

#[test]
fn sizes_that_cannot_be_run_are_refused_once() {
    xlane("bench allgather -b 2K -e 1K").fails("2048, is above the greatest, 1024");
    xlane("bench allreduce -b 17179869183G").fails("of memory and only");
}
