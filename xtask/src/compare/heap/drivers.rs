//! Installs Open MPI and our OpenSHMEM, builds `pgas_peers.c` on each, and starts the ranks.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use super::{MIB, Program, Ranks, Series};
use crate::compare::sandbox::{Outcome, Sandbox};
use crate::prerequisite::{C_COMPILER, MICROMAMBA};
use crate::workspace::Workspace;
use crate::{shmem, venv};

pub(in crate::compare) const OPEN_MPI: [&str; 2] = ["openmpi=5.0.11", "ucx=1.22.0"];

/// Ten times what the slowest job takes on two cores.
const DEADLINE: Duration = Duration::from_secs(90);
/// Room for the buffers of eight ranks.
const HEAP_SIZE: &str = "SHMEM_SYMMETRIC_SIZE=256M";
/// UCX's transports and Open MPI's components. With `cma` among the first, UCX makes a system call
/// even for mapped memory.
const IN_MEMORY: (&str, &str) =
    ("UCX_TLS=posix,sysv,self", "--mca btl self,sm --mca pml ob1 --mca osc sm --mca spml ucx");
const OVER_TCP: (&str, &str) = (
    "UCX_TLS=tcp,self",
    "--mca btl self,tcp --mca btl_tcp_if_include lo --mca pml ob1 --mca spml ucx",
);
/// As `RUNS` in `pgas_peers.c`.
const RUNS: u32 = 7;

pub(in crate::compare) struct Drivers {
    /// Holds the three builds of `pgas_peers.c`, and the prefix that xlane is installed under.
    built: PathBuf,
    open_mpi: PathBuf,
    cores: u64,
}

impl Drivers {
    /// With xlane `alone`, Open MPI is not needed.
    pub(in crate::compare) fn prepare(workspace: &Workspace, alone: bool) -> Result<Self> {
        let Workspace { sh, metadata, .. } = workspace;
        C_COMPILER.check(sh)?;
        let source = metadata.workspace_root.join("xtask/peers/pgas_peers.c");
        let built = sh.create_dir(metadata.target_directory.join("pgas-peers"))?;
        let open_mpi = venv::cache_dir(sh, "peers")?.join("open-mpi");
        if !alone {
            install_open_mpi(sh, &open_mpi)?;
            // The wrappers would otherwise look for conda's own compiler.
            let _compiler = (sh.push_env("OMPI_CC", "cc"), sh.push_env("OSHMEM_CC", "cc"));
            cmd!(sh, "{open_mpi}/bin/mpicc -O2 {source} -o {built}/mpi").run()?;
            cmd!(sh, "{open_mpi}/bin/oshcc -DWITH_SHMEM -O2 {source} -o {built}/openshmem")
                .run()?;
        }
        shmem::install(workspace, &built.join("prefix"), "release")?;
        cmd!(sh, "{built}/prefix/bin/oshcc -DWITH_SHMEM -O2 {source} -o {built}/xlane").run()?;
        let cores = thread::available_parallelism()?.get() as u64;
        Ok(Self { built, open_mpi, cores })
    }

    pub(in crate::compare) fn run(
        &self,
        sandbox: &Sandbox,
        program: Program,
        ranks: Ranks,
    ) -> Result<Outcome> {
        let (mut words, build) = match program {
            Program::Mpi => (self.mpirun(ranks), "mpi"),
            Program::OpenShmem => (self.mpirun(ranks), "openshmem"),
            Program::Oshcc => (self.oshrun(ranks), "xlane"),
            Program::BenchShmem => return sandbox.run(&self.bench("shmem", ranks), DEADLINE),
            Program::Bench(series, bytes) => {
                return sandbox
                    .run(&self.bench(&bench_args(series, bytes, ranks), ranks), DEADLINE);
            }
        };
        // The barrier's is the first line, and the next then ends the job with a broken pipe.
        let is_cut_short = ranks == Ranks::Eight;
        if is_cut_short {
            words.extend(["sh", "-c", "\"$0\" | head -n 1"].map(OsString::from));
        }
        words.push(self.built.join(build).into());
        words.extend((ranks == Ranks::TwoOverTcp).then(|| "tcp".into()));
        let mut outcome = sandbox.run(&words, DEADLINE)?;
        outcome.failure.take_if(|_| is_cut_short && !outcome.stdout.is_empty());
        Ok(outcome)
    }

    fn mpirun(&self, ranks: Ranks) -> Vec<OsString> {
        let placement = if ranks.count() <= self.cores {
            "--bind-to core"
        } else {
            "--bind-to none --mca mpi_yield_when_idle 1"
        };
        let (transports, components) =
            if ranks == Ranks::TwoOverTcp { OVER_TCP } else { IN_MEMORY };
        let count = ranks.count();
        let args = format!(
            "--allow-run-as-root -n {count} --map-by :OVERSUBSCRIBE {placement} {components}"
        );
        words(&[HEAP_SIZE, transports], &self.open_mpi.join("bin/mpirun"), &args)
    }

    fn oshrun(&self, ranks: Ranks) -> Vec<OsString> {
        let bind = if ranks.count() <= self.cores { "--bind" } else { "" };
        let args = format!("-n {} {bind}", ranks.count());
        let mut words = words(&[HEAP_SIZE], &self.built.join("prefix/bin/oshrun"), &args);
        if ranks == Ranks::TwoOverTcp {
            words.extend(
                ["sh", "-c", "XLANE_HEAP_HOST_NAME=$XLANE_RANK exec \"$0\" \"$@\""]
                    .map(OsString::from),
            );
        }
        words
    }

    fn bench(&self, args: &str, ranks: Ranks) -> Vec<OsString> {
        let transport = if ranks == Ranks::TwoOverTcp { "tcp" } else { "auto" };
        words(
            &[],
            &self.built.join("prefix/bin/xlane"),
            &format!("bench {args} --ranks {} --transport {transport} --json", ranks.count()),
        )
    }
}

/// The same loops as `pgas_peers.c` makes for this size, with the same warm-up.
fn bench_args(Series(collective, buffers): Series, bytes: u64, ranks: Ranks) -> String {
    let calls = match bytes {
        MIB => 50,
        _ if bytes > MIB => 4,
        _ if ranks == Ranks::Two => 20_000,
        _ => 500,
    };
    let size = collective.size(bytes, ranks);
    format!(
        "{collective} --buffers {buffers} -b {size} -e {size} -w {calls} -n {calls} --runs {RUNS}"
    )
}

fn words(variables: &[&str], program: &Path, args: &str) -> Vec<OsString> {
    let env = ["env"].iter().chain(variables).map(OsString::from);
    env.chain([program.into()]).chain(args.split_whitespace().map(OsString::from)).collect()
}

pub(in crate::compare) fn install_open_mpi(sh: &Shell, prefix: &Path) -> Result<()> {
    let (stamp, wanted) = (prefix.join("packages"), OPEN_MPI.join(" "));
    if sh.read_file(&stamp).is_ok_and(|installed| installed == wanted) {
        return Ok(());
    }
    MICROMAMBA.check(sh)?;
    cmd!(sh, "micromamba create --yes --quiet --prefix {prefix} {OPEN_MPI...}")
        .args(["--override-channels", "--channel", "conda-forge"])
        .run()
        .context("cannot install Open MPI; check that micromamba reaches conda-forge")?;
    Ok(sh.write_file(stamp, wanted)?)
}
