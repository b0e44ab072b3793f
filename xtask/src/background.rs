//! What `cargo xtask ci` runs beside its steps. Alone, those leave the cores idle half the time.

use std::env;
use std::io::{self, Write};
use std::process::Command;
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, ensure};

use crate::suites::{self, CONFORMANCE, LARGEST_TRANSFERS};
use crate::workspace::Workspace;

const LINTS: [&str; 3] = [
    // Only the workspace's own crates see what follows the `--`, so the fuzz targets cost little.
    "clippy --workspace --all-targets --all-features -- --deny warnings --cfg fuzzing",
    // The command turns their optional parts on, so only this sees the crates without them.
    "clippy -p xlane-device -p xqueue-preempt -p shmem-heap --no-default-features -- --deny warnings",
    "doc --workspace --no-deps",
];

/// Commands that run in turn. Their output is held back, so as not to mix with the steps'.
pub(crate) struct Background(JoinHandle<Result<Vec<u8>>>);

impl Background {
    /// Clippy and rustdoc, on what time everything else leaves over.
    pub(crate) fn lints(workspace: &Workspace) -> Self {
        let commands = LINTS.map(|args| {
            let mut lint = Command::new("chrt");
            lint.args(["--idle", "0", "cargo"]).args(args.split(' '));
            lint.current_dir(&workspace.metadata.workspace_root);
            lint.env("RUSTDOCFLAGS", "--deny warnings");
            lint
        });
        Self::start(commands.into())
    }

    /// They take turns with the memory, and so keep only one core busy.
    pub(crate) fn largest_transfers(workspace: &Workspace) -> Result<Self> {
        let mut test = suites::program(&suites::build(workspace)?, CONFORMANCE)?;
        test.args(["--test-threads=1", LARGEST_TRANSFERS]);
        Ok(Self::start(vec![test]))
    }

    /// Installs what `cargo xtask e2e transformers` needs, which is mostly a download.
    pub(crate) fn transformers() -> Result<Self> {
        let mut prepare = Command::new(env::current_exe()?);
        prepare.args(["e2e", "transformers", "--prepare"]);
        Ok(Self::start(vec![prepare]))
    }

    fn start(commands: Vec<Command>) -> Self {
        Self(thread::spawn(move || {
            let mut printed = Vec::new();
            for mut command in commands {
                let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
                let text = [output.stderr, output.stdout].concat();
                let shown = String::from_utf8_lossy(&text);
                ensure!(output.status.success(), "{command:?} failed:\n{shown}");
                writeln!(printed, "$ {command:?}\n{shown}")?;
            }
            Ok(printed)
        }))
    }

    pub(crate) fn finish(self) -> Result<()> {
        let printed = self.0.join().expect("running a command does not panic")?;
        Ok(io::stderr().write_all(&printed)?)
    }
}
