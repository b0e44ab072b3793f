//! Mistakes on the command line, and unusual surroundings.

use std::fs::File;

use crate::harness::*;

#[test]
fn a_usage_mistake_is_one_line_and_status_2() {
    for (args, cause) in [
        ("dem", "'demo'"),
        ("pull here:1", "--out <FILE>"),
        ("pull here:1 --out x --layers 5..5", "the end is excluded"),
        ("pull here:1 --out x --timeout 5", "unit"),
        ("pull here:1 --out x --timeout 0s", "longer than zero"),
        ("demo --transport rdma", "auto, shm, tcp, ucx"),
        ("demo --device npu:0", "use host, ascend:N or cuda:N"),
        ("serve x --device ascend", "use host, ascend:N or cuda:N"),
        ("bench kv --keys 16,0", "--keys"),
        ("run true", "--ranks <N>"),
        ("run -n 2", "<COMMAND>"),
        ("run -n 0 true", "0 is not in 1..="),
        ("bench kv --ranks 0", "--ranks"),
        ("bench allgather -b 4KB", "K, M or G"),
        ("bench allgather -f 1", "--stepfactor"),
        ("bench allreduce -d f8", "bfloat16"),
        ("bench transfer --runs 0", "--runs"),
    ] {
        xlane(args).exits(2, cause);
    }
}

#[test]
fn every_command_says_where_it_looked_for_ucx() {
    for command in ["demo", "bench transfer --workload ping", "bench kv --keys 1"] {
        let mut command = xlane(command);
        command.args(["--transport", "ucx"]).env("XLANE_UCX_LIBRARY", "/absent/libucp.so");
        command.fails("or set XLANE_UCX_LIBRARY. Tried /absent/libucp.so");
    }
}

#[test]
fn a_closed_pipe_is_no_failure_but_a_full_disk_is() {
    const BENCH: &str = "bench transfer --workload connect";
    for args in ["--help", BENCH] {
        xlane(args).stdout(closed_pipe()).succeeds();
    }
    let full = File::options().write(true).open("/dev/full").unwrap();
    xlane(BENCH).stdout(full).fails("cannot write to standard output");
}

#[test]
fn tracing_goes_to_standard_error_when_asked_for() {
    let mut bench = xlane("bench kv --keys 2 --runs 1 --json");
    let output = bench.env("XLANE_LOG", "trace").output().unwrap();
    assert_says(&String::from_utf8_lossy(&output.stderr), "key-1");
    assert_eq!(String::from_utf8_lossy(&output.stdout).lines().count(), 2);
    bench.env("XLANE_LOG", "hixl_exec=loud").fails("XLANE_LOG");
}
