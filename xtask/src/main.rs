//! The project's automation, run as `cargo xtask <task>`.

mod alone;
mod backends;
mod background;
mod ci;
mod codegen;
mod compare;
mod e2e;
mod gpu_test;
mod kernels;
mod layering;
mod namespace;
mod prerequisite;
mod python;
mod shmem;
mod suites;
mod venv;
mod workspace;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;

use crate::workspace::Workspace;

/// Checks and measures the workspace.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run every check: format, lints, docs, layering, tests and examples
    Ci {
        /// Run `e2e transformers` too, and install what it needs during the build
        #[arg(long)]
        transformers: bool,
    },
    /// Run every benchmark once, measuring nothing
    Benches,
    /// Build and run each library as the one dependency of a new project, from the last commit
    Alone {
        /// Only these libraries
        #[arg(value_name = "CRATE")]
        names: Vec<String>,
    },
    /// Rewrite the generated code from its tables
    Codegen {
        /// Change nothing, and fail if a file is stale
        #[arg(long)]
        check: bool,
    },
    /// Compile kernels, and pack them into one bundle
    Kernels(kernels::Options),
    /// Run the multi-process tests
    Integration {
        /// Run only the tests whose names contain one of these
        #[arg(value_name = "FILTER")]
        filters: Vec<String>,
        /// Instead, mix transfers, leases and accidents for so long, and watch for leaks
        #[arg(long, value_name = "MINUTES", conflicts_with = "filters", value_parser = minutes)]
        soak: Option<Duration>,
        /// Make the choices of an earlier soak again
        #[arg(long, requires = "soak")]
        seed: Option<u64>,
    },
    /// Lint, type-check and test the Python code
    Python {
        /// Passed on to pytest
        #[arg(allow_hyphen_values = true)]
        pytest_args: Vec<String>,
    },
    /// Install OpenSHMEM: headers, library, oshcc and oshrun
    Shmem(shmem::Options),
    /// Install a real framework, and run a model through xlane with it
    #[command(subcommand)]
    E2e(e2e::Framework),
    /// Pack the device tests into target/gpu-test, to run on a machine with a GPU or an NPU
    GpuTest,
    /// Measure xlane beside NIXL, Mooncake, Open MPI and the limits of this host
    Compare(compare::Options),
    /// Draw the lines of `xlane bench preempt --json`, from standard input, as SVG
    LatencyChart,
}

/// The tests and the comparisons are of the defaults, which these would change behind their backs.
fn refuse_tuning() -> Result<()> {
    for name in
        ["TRANSPORT", "THREADS", "TCP_STREAMS", "PEER_TIMEOUT", "HEAP_TIMEOUT", "HEAP_HOST_NAME"]
    {
        let value = std::env::var_os(format!("XLANE_{name}")).unwrap_or_default();
        anyhow::ensure!(value.is_empty(), "XLANE_{name} would change what is tested; unset it");
    }
    Ok(())
}

fn minutes(text: &str) -> Result<Duration> {
    let time = text.parse().ok().and_then(|it: f64| Duration::try_from_secs_f64(60.0 * it).ok());
    time.filter(|time| !time.is_zero()).context("give a number above 0, such as 20 or 0.5")
}

fn run(task: Task) -> Result<()> {
    if matches!(
        task,
        Task::Ci { .. } | Task::Integration { .. } | Task::Python { .. } | Task::Compare(_)
    ) {
        refuse_tuning()?;
    }
    let workspace = Workspace::load()?;
    match task {
        Task::Ci { transformers } => ci::run(&workspace, transformers),
        Task::Benches => suites::benches(&workspace),
        Task::Alone { names } => alone::run(&workspace, &names),
        Task::Codegen { check: true } => codegen::check(&workspace),
        Task::Codegen { check: false } => codegen::rewrite(&workspace),
        Task::Kernels(options) => kernels::run(&workspace, options),
        Task::Integration { soak: Some(time), seed, .. } => suites::soak(&workspace, time, seed),
        Task::Integration { filters, .. } => suites::integration(&workspace, &filters),
        Task::Python { pytest_args } => {
            python::lint(&workspace)?;
            python::test_with(&workspace, &pytest_args)
        }
        Task::Shmem(options) => shmem::run(&workspace, &options),
        Task::E2e(framework) => e2e::run(&workspace, framework),
        Task::GpuTest => gpu_test::run(&workspace),
        Task::Compare(options) => compare::run(&workspace, &options),
        Task::LatencyChart => compare::latency_chart::run(),
    }
}

fn main() -> ExitCode {
    match run(Task::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
