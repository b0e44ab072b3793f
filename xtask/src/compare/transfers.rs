//! Installs or builds each transfer engine, and knows how to start it.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use xshell::{Shell, cmd};

use super::matrix::{Job, Path, Peer, Workload};
use super::sandbox::{Outcome, Sandbox};
use crate::prerequisite::{C_COMPILER, MOONCAKE_LIBRARIES, PYTHON};
use crate::workspace::Workspace;
use crate::{python, venv};

pub(super) const PEER_WHEELS: [&str; 2] =
    ["nixl-cu12==1.5.1", "mooncake-transfer-engine-non-cuda==0.3.13.post1"];

/// Ten times what the slowest job takes on two cores.
const DEADLINE: Duration = Duration::from_secs(120);

pub(super) struct Drivers {
    sources: PathBuf,
    python: PathBuf,
    /// The setting of `PYTHONPATH` that finds xlane's package.
    package: String,
    /// Absent off x86-64, the one architecture that `limits.c` is written for.
    limits: Option<PathBuf>,
    xlane: PathBuf,
}

impl Drivers {
    /// With xlane `alone`, nothing of the peers is needed.
    pub(super) fn prepare(workspace: &Workspace, alone: bool) -> Result<Self> {
        let Workspace { sh, metadata, .. } = workspace;
        for prerequisite in [PYTHON, C_COMPILER] {
            prerequisite.check(sh)?;
        }
        let sources = metadata.workspace_root.as_std_path().join("xtask/peers");

        let cache = venv::cache_dir(sh, "peers")?;
        let python = if alone {
            venv::ensure(sh, &cache.join("alone"), &[venv::NUMPY])?
        } else {
            MOONCAKE_LIBRARIES.check(sh)?;
            install_peers(sh)?
        };

        let limits = cfg!(target_arch = "x86_64")
            .then(|| metadata.target_directory.as_std_path().join("limits"));
        if let Some(limits) = &limits {
            cmd!(sh, "cc -O2 -mavx2 -pthread {sources}/limits.c -o {limits}").run()?;
        }

        let built = workspace.build(&["--release", "--package=xlane", "--package=xlane-py"])?;
        let package = python::stage(workspace, &built, "release")?;
        let package = format!("PYTHONPATH={}", package.display());
        let xlane = built
            .into_iter()
            .find_map(|artifact| artifact.executable)
            .context("the build made no `xlane` executable")?;
        Ok(Self { sources, python, package, limits, xlane: xlane.into() })
    }

    pub(super) fn run(&self, sandbox: &Sandbox, job: Job) -> Result<Outcome> {
        let (mut words, args) = match job {
            Job::Python(path, workload, op) => {
                let args = format!("{} --workload {workload} --op {op}", xlane_args(path));
                (self.script("kv_peers.py", &[&self.package]), args)
            }
            Job::Rust(path, workload, op) => {
                let path = match path {
                    Path::Pooled => "--transport shm --memory pooled",
                    Path::Caller => "--transport shm --memory caller",
                    Path::Tcp => "--transport tcp --memory caller",
                };
                let args = format!("bench transfer --json --workload {workload} --op {op} {path}");
                (vec![self.xlane.clone().into()], args)
            }
            Job::Peer(peer, workload, op) => {
                let Tuning { variables, flags } = Tuning::of(peer, workload);
                let args = format!("{} --workload {workload} --op {op} {flags}", peer_args(peer));
                (self.script("kv_peers.py", variables), args)
            }
            Job::Promise(path, fault) => {
                let args = format!("{} --fault {fault}", xlane_args(path));
                (self.script("kv_faults.py", &[&self.package]), args)
            }
            Job::Fault(peer, fault) => {
                (self.script("kv_faults.py", &[]), format!("{} --fault {fault}", peer_args(peer)))
            }
            Job::Limits(workload) => {
                let limits = self.limits.clone().context("limits.c needs x86-64")?;
                (vec![limits.into()], workload.to_string())
            }
            Job::Heap(..) | Job::Ucx(..) => bail!("{job} is of another suite"),
        };
        words.extend(args.split_whitespace().map(OsString::from));
        sandbox.run(&words, DEADLINE)
    }

    fn script(&self, name: &str, variables: &[&str]) -> Vec<OsString> {
        // NumPy's threads would spin for a while after it loads, on the cores that are measured.
        let env = ["env", "OPENBLAS_NUM_THREADS=1"].iter().chain(variables).map(OsString::from);
        env.chain([self.python.clone().into(), "-B".into(), self.sources.join(name).into()])
            .collect()
    }
}

/// Gives the interpreter that has them.
pub(super) fn install_peers(sh: &Shell) -> Result<PathBuf> {
    // NIXL asks for PyTorch, which host-memory transfers never touch.
    let pip_args = [&["--no-deps", venv::NUMPY][..], &PEER_WHEELS].concat();
    venv::ensure(sh, &venv::cache_dir(sh, "peers")?.join("venv"), &pip_args)
}

fn xlane_args(path: Path) -> &'static str {
    match path {
        Path::Pooled => "--peer xlane --transport shm --pooled",
        Path::Caller => "--peer xlane --transport shm",
        Path::Tcp => "--peer xlane --transport tcp",
    }
}

fn peer_args(peer: Peer) -> &'static str {
    match peer {
        Peer::NixlShm => "--peer nixl --transport shm",
        Peer::NixlCma => "--peer nixl --transport cma",
        Peer::NixlTcp => "--peer nixl --transport tcp",
        Peer::Mooncake => "--peer mooncake --transport tcp",
    }
}

/// Settings that depend on the workload, on top of `TUNED` in `kv_peers.py`.
struct Tuning {
    variables: &'static [&'static str],
    flags: &'static str,
}

impl Tuning {
    /// Mooncake's blocking call spins, and `--idle-caller` leaves the cores to its I/O threads.
    /// Where one transfer takes about a second, fewer are timed after the warm-up.
    fn of(peer: Peer, workload: Workload) -> Self {
        let (variables, flags): (&[_], _) = match (peer, workload) {
            (Peer::Mooncake, Workload::Small | Workload::Tiny) => {
                (&["MC_TCP_LANES_PER_PEER=16"], "--idle-caller --runs 1")
            }
            (Peer::Mooncake, Workload::R1 | Workload::Big) => (&[], "--idle-caller"),
            (Peer::NixlTcp, Workload::Small | Workload::Tiny) => (&[], "--runs 3"),
            _ => (&[], ""),
        };
        Self { variables, flags }
    }
}
