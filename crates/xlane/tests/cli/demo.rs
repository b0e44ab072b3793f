//! `demo` and `doctor`, and the child processes behind them.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::harness::*;
use crate::timeline::{Timeline, end, start};

#[test]
fn the_sample_goes_through_the_demo_on_every_path() {
    for (path, memory, flags) in PATHS {
        let mut demo = xlane(&format!("demo --memory {memory} {flags}"));
        let report = demo.arg(SAMPLE).env_remove("XLANE_SECRET").succeeds();
        assert_says(&report, "60 tensors in 30 layers");
        assert_says(&report, &format!("path      {path}:"));
        assert_says(&report, "verified  all 1341752 bytes");
    }
}

#[test]
fn the_trace_has_each_layer_of_each_transfer() {
    let folder = Folder::new();
    xlane("demo --trace").arg(folder.path("trace")).arg(SAMPLE).succeeds();
    let timeline = Timeline::read(&folder.path("trace"));
    let (transfers, pushes) =
        (&timeline.tracks["decode/transfers"], &timeline.tracks["prefill/pushes"]);
    let last_layers = timeline.named("decode/arrivals", "layer 29");
    assert_eq!([transfers.len(), pushes.len(), last_layers.len()], [6; 3]);
    for ((transfer, push), layer) in transfers.iter().zip(pushes).zip(last_layers) {
        assert!([start(transfer), start(push), start(layer), end(transfer)].is_sorted());
    }
}

#[test]
fn the_demo_takes_a_file_whose_layers_differ() {
    let tensors =
        [("ids", 0, 5), ("h.0.k", 5, 9), ("h.0.v", 9, 9), ("h.1.k", 9, 13), ("h.2.k", 13, 99)];
    let header = tensors.map(|(name, start, end)| {
        format!(
            r#""{name}":{{"dtype":"U8","shape":[{}],"data_offsets":[{start},{end}]}}"#,
            end - start
        )
    });
    let folder = Folder::new();
    let file = folder.write("uneven", safetensors(&format!("{{{}}}", header.join(",")), 99));
    let verified = format!("verified  all {} bytes", fs::metadata(&file).unwrap().len());
    assert_says(&xlane("demo").arg(file).succeeds(), &verified);
}

#[test]
fn with_no_file_the_demo_moves_an_r1_cache() {
    let report = xlane("demo").succeeds();
    assert_says(&report, "verified  all 287834112 bytes");
    assert_eq!(report.matches(" GB/s").count(), 3, "{report}");
}

#[test]
fn the_doctor_tells_what_works_from_what_does_not() {
    let rows = xlane("doctor --json").env_remove("XLANE_SECRET").rows();
    let finding = |name: &str| rows.iter().find(|row| row["name"] == name).unwrap();
    for name in ["host", "pooled", "ring", "tcp", "tls"] {
        assert_has(finding(name), json!({"works": true}));
    }
    assert_has(finding("ucx"), json!({"works": has_ucx()}));
    assert_has(finding("secret"), json!({"kind": "setting", "works": false}));
    assert_says(&xlane("doctor").succeeds(), "from XLANE_SECRET");
}

/// A benchmark that would run for days, and the process ID of its child, once that has an engine.
fn endless_pair() -> (Running, Pid) {
    let mut bench = xlane("bench transfer --workload wake --runs 1000000");
    let parent = Running::start(bench.stderr(std::process::Stdio::null()));
    let child = eventually(|| {
        let stat_of = |entry: fs::DirEntry| fs::read_to_string(entry.path().join("stat")).ok();
        fs::read_dir("/proc").unwrap().flatten().filter_map(stat_of).find_map(|stat| {
            let fields: Vec<_> = stat.split(' ').collect();
            let (pid, parent_pid, threads) = (fields[0], fields[3], fields[19]);
            (parent_pid == parent.0.id().to_string() && threads != "1")
                .then(|| pid.parse().unwrap())
        })
    });
    (parent, Pid::from_raw(child).unwrap())
}

#[test]
fn even_a_stopped_child_dies_with_its_parent() {
    let (parent, child) = endless_pair();
    kill_process(child, Signal::STOP).unwrap();
    parent.end_with(Signal::KILL);
    eventually(|| {
        let stat = fs::read_to_string(format!("/proc/{}/stat", child.as_raw_pid()));
        stat.ok().is_none_or(|stat| stat.contains(") Z ")).then_some(())
    });
}

#[test]
fn a_parent_fails_when_its_child_is_killed() {
    let (mut parent, child) = endless_pair();
    kill_process(child, Signal::KILL).unwrap();
    assert_eq!(eventually(|| parent.0.try_wait().unwrap()).code(), Some(1));
}
