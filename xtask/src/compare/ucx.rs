//! The UCX transport, beside NIXL and `ucx_perftest` on each of UCX's layers.

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::heap::install_open_mpi;
use super::markdown::{figure, section};
use super::matrix::{Job, Op, Workload, write_value};
use super::report::{Report, ratio};
use super::sandbox::{Outcome, Sandbox};
use super::statistics::Spread;
use super::targets::Target;
use super::transfers::install_peers;
use crate::workspace::Workspace;
use crate::{shmem, venv};

const DEADLINE: Duration = Duration::from_secs(120);

/// Each transfer of xlane's, with its rival and the target for their ratio.
const DUELS: [(Workload, Op, Contestant, Target); 4] = [
    (Workload::Big, Op::Read, Contestant::Perftest, Target::AtLeast(0.9)),
    (Workload::Big, Op::Write, Contestant::Perftest, Target::AtLeast(0.9)),
    (Workload::R1, Op::Read, Contestant::Nixl(Op::Read), Target::Over(1.0)),
    (Workload::R1, Op::Write, Contestant::Nixl(Op::Write), Target::Over(1.0)),
];

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Layer {
    Shm,
    Cma,
    Tcp,
}

impl Layer {
    /// As `kv_peers.py` sets it for NIXL.
    fn variable(self) -> &'static str {
        match self {
            Self::Shm => "UCX_TLS=posix,sysv",
            Self::Cma => "UCX_TLS=posix,sysv,cma",
            Self::Tcp => "UCX_TLS=tcp",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Contestant {
    Xlane(Workload, Op),
    /// On `r1`.
    Nixl(Op),
    /// Getting what `big` moves.
    Perftest,
}

/// The jobs of a round. Those that are divided by each other are close in time.
pub(super) fn jobs() -> Vec<Job> {
    let mut jobs = Vec::new();
    for (layer, (workload, op, rival, _)) in duels() {
        let pair = [Contestant::Xlane(workload, op), rival].map(|it| Job::Ucx(layer, it));
        let new: Vec<_> = pair.into_iter().filter(|job| !jobs.contains(job)).collect();
        jobs.extend(new);
    }
    jobs
}

fn duels() -> impl Iterator<Item = (Layer, (Workload, Op, Contestant, Target))> {
    Layer::value_variants().iter().flat_map(|&layer| DUELS.map(|duel| (layer, duel)))
}

pub(super) struct Drivers {
    sources: PathBuf,
    /// Where conda-forge's UCX is, which Open MPI brings.
    prefix: PathBuf,
    python: Option<PathBuf>,
    xlane: PathBuf,
}

impl Drivers {
    /// With xlane `alone`, NIXL is not needed.
    pub(super) fn prepare(workspace: &Workspace, alone: bool) -> Result<Self> {
        let Workspace { sh, metadata, .. } = workspace;
        let prefix = venv::cache_dir(sh, "peers")?.join("open-mpi");
        install_open_mpi(sh, &prefix)?;
        let python = (!alone).then(|| install_peers(sh)).transpose()?;
        // The same build as the heap's suite makes.
        let built = workspace.build(&[&shmem::PACKAGES[..], &["--release"]].concat())?;
        let xlane = built.into_iter().find_map(|artifact| artifact.executable);
        let xlane = xlane.context("the build made no `xlane` executable")?.into();
        let sources = metadata.workspace_root.as_std_path().join("xtask/peers");
        Ok(Self { sources, prefix, python, xlane })
    }

    pub(super) fn run(&self, sandbox: &Sandbox, layer: Layer, who: Contestant) -> Result<Outcome> {
        let mut words: Vec<OsString> = vec!["env".into(), layer.variable().into()];
        let args = match who {
            Contestant::Xlane(workload, op) => {
                let library = self.prefix.join("lib/libucp.so.0");
                words.push(format!("XLANE_UCX_LIBRARY={}", library.display()).into());
                words.push(self.xlane.clone().into());
                let path = "--transport ucx --memory caller";
                format!("bench transfer --json --workload {workload} --op {op} {path}")
            }
            Contestant::Nixl(op) => {
                let python = self.python.clone().context("NIXL was not installed")?;
                words.extend(["OPENBLAS_NUM_THREADS=1".into(), python.into(), "-B".into()]);
                words.push(self.sources.join("kv_peers.py").into());
                format!("--peer nixl --transport {layer} --workload r1 --op {op}")
            }
            Contestant::Perftest => {
                words.extend(["sh".into(), self.sources.join("ucx_perftest.sh").into()]);
                words.push(self.prefix.join("bin/ucx_perftest").into());
                String::new()
            }
        };
        words.extend(args.split_whitespace().map(OsString::from));
        sandbox.run(&words, DEADLINE)
    }
}

pub(super) fn section_of(report: &mut Report) -> String {
    let results = report.results;
    let rows = duels().filter_map(|(layer, (workload, op, rival, target))| {
        let [ours, theirs] = [Contestant::Xlane(workload, op), rival].map(|it| Job::Ucx(layer, it));
        let ratios = Spread::of(results.of(ours).filter_map(|row| {
            let other = results.of(theirs).find(|other| other.round == row.round)?;
            Some(row.number("gbps")? / other.number("gbps")?)
        }));
        results.attempted(ours).then(|| {
            [
                layer.to_string(),
                format!("{workload} {op}"),
                figure(results.median(ours, "gbps")),
                rival.to_string(),
                figure(results.median(theirs, "gbps")),
                ratio(ratios),
                report.judge_ratio(Some(target), ratios),
            ]
        })
    });
    section(
        "UCX",
        "GB/s. xlane is called from Rust, and NIXL has the UCX that its wheel brings.",
        ["Layer", "Transfer", "xlane", "Rival", "Its figure", "Ratio", "Target"],
        rows,
    )
}

impl fmt::Display for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_value(self, f)
    }
}

impl fmt::Display for Contestant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Xlane(workload, op) => write!(f, "xlane {workload} {op}"),
            Self::Nixl(op) => write!(f, "NIXL r1 {op}"),
            Self::Perftest => f.write_str("ucx_perftest"),
        }
    }
}
