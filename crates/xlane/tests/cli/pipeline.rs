//! `demo --ranks`: the whole system, on the host, on the stand-ins and across hosts.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use aiv_launch::Object;
use rustix::process::{Pid, Signal, kill_process, test_kill_process};
use xlane_tests::hosts::Network;
use xlane_tests::stand_in::{Control, KernelObject, Session};

use crate::harness::*;
use crate::hosts::xlane_on;
use crate::timeline::{Timeline, end, start};

const LAYERS: usize = 12;
const VERIFIED: &str = "verified  all 1126944 bytes";

/// Four heads, and tokens that fill no block and split among no ranks. Keys and values differ in
/// width, and a rank's share of them is no whole number of words.
fn awkward_cache() -> Vec<u8> {
    let (mut tensors, mut len) = (Vec::new(), 0);
    for layer in 0..LAYERS {
        for (name, width) in [("k", 47), ("v", 31)] {
            let offsets = [len, len + 4 * 301 * width];
            tensors.push(format!(
                r#""h.{layer}.{name}":{{"dtype":"U8","shape":[1,4,301,{width}],"data_offsets":{offsets:?}}}"#
            ));
            len = offsets[1];
        }
    }
    safetensors(&format!("{{{}}}", tensors.join(",")), len)
}

struct Files {
    folder: Folder,
    cache: PathBuf,
    trace: PathBuf,
}

impl Files {
    fn new() -> Self {
        let folder = Folder::new();
        Self { cache: folder.write("cache", awkward_cache()), trace: folder.path("trace"), folder }
    }

    fn given_to(&self, mut demo: Command) -> Command {
        demo.arg(&self.cache).arg("--trace").arg(&self.trace);
        demo
    }

    fn demo(&self, flags: &str) -> Command {
        self.given_to(xlane(&format!("demo {flags}")))
    }
}

/// Checks that each layer went through every stage in order, and that urgent work came first.
fn check_story(trace: &Path, ranks: usize, layers: usize) {
    let timeline = Timeline::read(trace);
    let reads = timeline.named("decode/urgent queue", "urgent read");
    assert_eq!((timeline.tracks.len(), reads.len()), (2 * ranks + 3, layers));
    assert_eq!(timeline.arrows, 2 * ranks * layers);
    let stage = |rank, name| timeline.named(&format!("prefill rank {rank}/stream"), name);
    for (layer, read) in reads.iter().enumerate() {
        let arrived = start(timeline.named("decode/arrivals", &format!("layer {layer}"))[0]);
        for rank in 0..ranks {
            let (computed, stored) = (stage(rank, "kernel")[layer], stage(rank, "store")[layer]);
            assert!((0..ranks).all(|it| end(computed) <= end(stage(it, "AllGather")[layer])));
            assert!(end(stored) <= arrived && arrived <= start(read), "layer {layer}");
        }
    }
    let preempted = |read: &&serde_json::Value| {
        read["args"]["suspended_bulk"] == true && read["args"]["overtook"].as_u64() > Some(0)
    };
    assert!(reads.iter().any(preempted), "{reads:?}");
}

#[test]
fn two_ranks_compute_gather_and_stream_a_cache_past_bulk_work() {
    let trace = Folder::new();
    let mut demo = xlane("demo --ranks 2 --trace");
    let report = demo.arg(trace.path("json")).env_remove("XLANE_SECRET").succeeds();
    for part in ["kernel add_u32 computes 512", "pushes 4 heads", "pooled:", "all 134217728 bytes"]
    {
        assert_says(&report, part);
    }
    check_story(&trace.path("json"), 2, 32);
}

#[test]
fn a_file_is_split_among_any_ranks_that_divide_its_heads() {
    let files = Files::new();
    for (ranks, flags, path) in [
        (1, "--transport shm", "pooled"),
        (2, "--memory caller --caller-path ring", "ring"),
        (4, "--transport tcp", "tcp"),
    ] {
        let report = files.demo(&format!("--ranks {ranks} {flags}")).succeeds();
        assert_says(&report, VERIFIED);
        assert_says(&report, &format!("path      {path}:"));
        check_story(&files.trace, ranks, LAYERS);
    }
    assert_says(&xlane("demo --ranks 3").arg(SAMPLE).succeeds(), "verified  all 1336320 bytes");
}

#[test]
fn what_cannot_work_is_refused() {
    let files = Files::new();
    files
        .demo("--ranks 3")
        .fails("4 heads cannot be split evenly among 3 ranks; --ranks can be 1 or 2 or 4");
    files.demo("--ranks 0").exits(2, "--ranks");
    files.demo("--kernels absent").exits(2, "--ranks");
    files.demo("--ranks 2 --kernels absent").fails("absent: there is no such file");
    let flat = files.folder.write("flat", layered(2, 8));
    xlane("demo --ranks 2").arg(flat).fails("is [8], and not [1, heads, tokens, width]");
    xlane("demo --ranks 2 --trace").arg(&files.cache).fails("it holds a cache");
    xlane("demo --ranks 2 --trace absent/trace").fails("there is no folder");
    let launched = [("XLANE_RANK", "0"), ("XLANE_RANKS", "2"), ("XLANE_RENDEZVOUS", "127.0.0.1:1")];
    files.demo("--ranks 2").envs(launched).fails("takes 2 + 1 processes");
    assert_eq!(files.folder.names(), ["cache", "flat"]);
}

/// An object whose `add_u32` adds nothing. If there is a file at `trap`, one launch takes it and
/// fails. If there is a folder, each rank leaves its process id in it, and never ends.
fn wrong_kernel(folder: &Folder, trap: &Path) -> PathBuf {
    let source = format!(
        "use aiv_launch::host::{{Block, Stop}};
        fn add_u32(_: &Block, _: [u64; 3]) -> Result<(), Stop> {{
            let trap = std::path::Path::new({trap:?});
            while std::fs::write(trap.join(std::process::id().to_string()), []).is_ok() {{
                std::thread::park();
            }}
            std::fs::remove_file(trap).map_or(Ok(()), |()| Err(Stop::failed(77.try_into().unwrap())))
        }}
        aiv_launch::export_kernel!(add_u32, [u64; 3]);"
    );
    let object = Object::compile_rust(folder.write("wrong.rs", source)).unwrap();
    folder.write("wrong.so", object.bytes())
}

#[test]
fn wrong_results_a_failed_rank_and_a_dead_one_each_end_it_with_one_line() {
    let files = Files::new();
    let trap = files.folder.path("trap");
    let mut demo = files.demo("--ranks 2");
    demo.arg("--kernels").arg(wrong_kernel(&files.folder, &trap));
    demo.fails("layer 0 has wrong bytes");

    // The other rank must not wait out the heap's timeout of two minutes.
    let (_, began) = (files.folder.write("trap", []), Instant::now());
    demo.fails("code 77");
    assert!(began.elapsed() < Duration::from_secs(60));

    for victim in 0..2 {
        fs::create_dir(&trap).unwrap();
        let mut running = Running::start(demo.stderr(Stdio::piped()));
        let mut ranks = eventually(|| {
            let pid = |note: fs::DirEntry| note.file_name().to_str()?.parse().ok();
            let pids = Vec::from_iter(fs::read_dir(&trap).unwrap().flatten().filter_map(pid));
            (pids.len() == 2).then_some(pids)
        });
        ranks.sort();
        let ranks = Vec::from_iter(ranks.into_iter().filter_map(Pid::from_raw));
        kill_process(ranks[victim], Signal::KILL).unwrap();

        assert_eq!(eventually(|| running.0.try_wait().unwrap()).code(), Some(1));
        assert!(ranks.iter().all(|&rank| test_kill_process(rank).is_err()));
        let mut complaint = String::new();
        running.0.stderr.take().unwrap().read_to_string(&mut complaint).unwrap();
        assert!(complaint.lines().count() == 1 && complaint.contains("has died"), "{complaint}");
        fs::remove_dir_all(&trap).unwrap();
    }
    assert!(!files.trace.exists());
}

#[test]
fn on_ascend_it_launches_the_kernels_that_it_is_given() {
    let files = Files::new();
    let launches_of_each_layer = |kernels: &[&str], flags: &str, said: &str| {
        let mut demo = files.demo(&format!("--ranks 2 --device ascend:0 {flags}"));
        if !kernels.is_empty() {
            demo.arg("--kernels").arg(files.folder.write("o", KernelObject::new(kernels).build()));
        }
        let session = Session::new();
        let report = demo.envs(session.environment()).succeeds();
        assert_says(&report, VERIFIED);
        assert_says(&report, said);
        session.report().assert_clean();
        session.report().calls_to("aclrtLaunchKernelWithHostArgs") as usize / LAYERS
    };
    assert_eq!(launches_of_each_layer(&["add_u32"], "--device-path ipc", "path      ipc:"), 2);
    check_story(&files.trace, 2, LAYERS);
    let both = ["add_u32", "HcclAllGatherAivKernel"];
    assert_eq!(launches_of_each_layer(&both, "--transport hixl", "by the kernel Hccl"), 4);
    assert_eq!(launches_of_each_layer(&[], "--transport tcp", "no kernel add_u32"), 0);
}

#[test]
fn a_failing_driver_is_blamed_and_not_the_ranks_that_waited() {
    let files = Files::new();
    let kernels = files.folder.write("o", KernelObject::new(&["add_u32"]).build());
    for call in ["aclrtMallocPhysical", "aclrtLaunchKernelWithHostArgs"] {
        let session = Session::new().with(Control::FailCallTo(call.into(), 1));
        let mut demo = files.demo("--ranks 2 --device ascend:0");
        demo.arg("--kernels").arg(&kernels).envs(session.environment()).fails(call);
        session.report().assert_clean();
    }
}

#[cfg(feature = "cuda")]
#[test]
fn on_cuda_it_launches_the_built_in_kernel() {
    let (files, session) = (Files::new(), Session::on(&xlane_tests::stand_in::CUDA));
    let report = files.demo("--ranks 2 --device cuda:0").envs(session.environment()).succeeds();
    assert_says(&report, VERIFIED);
    check_story(&files.trace, 2, LAYERS);
    session.report().assert_clean();
    assert_eq!(session.report().calls_to("cuLaunchKernelEx"), 2 * LAYERS as u64);
}

/// Runs three `demos` as the ranks of a job, whose first is on the first of `network`'s hosts.
fn launch(network: &Network, mut demos: [Command; 3]) -> Vec<Output> {
    thread::scope(|scope| {
        let ranks = Vec::from_iter(demos.iter_mut().enumerate().map(|(rank, demo)| {
            demo.env("XLANE_RANK", rank.to_string()).env("XLANE_RANKS", "3");
            demo.env("XLANE_RENDEZVOUS", format!("{}:7000", network[0].address()));
            scope.spawn(|| demo.output().unwrap())
        }));
        ranks.into_iter().map(|rank| rank.join().unwrap()).collect()
    })
}

#[test]
fn its_ranks_can_be_on_two_hosts() {
    let Some(network) = Network::of(2) else { return };
    let files = Files::new();
    let demo = |host: usize| files.given_to(xlane_on(&network[host], "demo --ranks 2"));
    for (hosts, heap, paths) in
        [([0, 0, 1], "on one host", &["tcp"][..]), ([0, 1, 1], "across hosts", &["tcp", "pooled"])]
    {
        let outputs = launch(&network, hosts.map(demo));
        for (rank, output) in outputs.iter().enumerate() {
            assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
            assert_eq!(output.stdout.is_empty(), rank != 2, "{output:?}");
        }
        let report = String::from_utf8_lossy(&outputs[2].stdout);
        assert_says(&report, VERIFIED);
        assert_says(&report, heap);
        let said =
            report.lines().filter_map(|line| line.strip_prefix("path      ")?.split(':').next());
        assert_eq!(Vec::from_iter(said), paths);
        check_story(&files.trace, 2, LAYERS);
    }

    // Only rank 1 reads the last token, and only rank 0 sends the first head.
    let mut changed = awkward_cache();
    let last_of_first_head = changed.len() - 1 - 3 * 301 * 31;
    changed[last_of_first_head] ^= 1;
    let mut odd = xlane_on(&network[0], "demo --ranks 2");
    odd.arg(files.folder.write("changed", changed));
    for output in launch(&network, [demo(0), odd, demo(1)]) {
        assert_eq!(output.status.code(), Some(1), "{output:?}");
        let wrong = "layer 11 has wrong bytes, the first in head 0 of tensor 1";
        assert_says(&String::from_utf8_lossy(&output.stderr), wrong);
    }
}
