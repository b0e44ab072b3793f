//! Checks that `cargo xtask ci` runs beside its steps, which alone leave the cores idle half the time.

use std::io::{self, Write};
use std::process::Command;
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, ensure};

use crate::suites::LARGEST_TRANSFERS;
use crate::workspace::Workspace;

const LINTS: [&str; 3] = [
    "clippy --workspace --all-targets --all-features -- --deny warnings",
    // The command turns their optional parts on, so only this sees the crates without them.
    "clippy -p xlane-device -p xqueue-preempt --no-default-features -- --deny warnings",
    "doc --workspace --no-deps",
];

/// Commands that run in turn. Their output is held back, so as not to mix with the steps'.
pub(crate) struct Background(JoinHandle<Result<Vec<u8>>>);

impl Background {
    /// Clippy and rustdoc, on what time everything else leaves over.
    pub(crate) fn lints(workspace: &Workspace) -> Self {
        // A folder of their own, since Cargo locks one while it works there.
        let target = workspace.metadata.target_directory.join("lints");
        let commands = LINTS.map(|args| {
            let mut lint = Command::new("chrt");
            lint.args(["--idle", "0", "cargo"]).args(args.split(' '));
            lint.env("CARGO_TARGET_DIR", &target).env("RUSTDOCFLAGS", "--deny warnings");
            lint
        });
        Self::start(workspace, commands.into())
    }

    /// They take turns with the memory, and so keep only one core busy, for minutes.
    pub(crate) fn largest_transfers(workspace: &Workspace) -> Self {
        let mut test = Command::new("cargo");
        test.args(["test", "--workspace", "--test=conformance", "--", "--test-threads=1"]);
        test.arg(LARGEST_TRANSFERS);
        Self::start(workspace, vec![test])
    }

    fn start(workspace: &Workspace, commands: Vec<Command>) -> Self {
        let root = workspace.metadata.workspace_root.clone();
        Self(thread::spawn(move || {
            let mut printed = Vec::new();
            for mut command in commands {
                let ran = command.current_dir(&root).output();
                let output = ran.with_context(|| format!("cannot run {command:?}"))?;
                let text = [output.stderr, output.stdout].concat();
                let shown = String::from_utf8_lossy(&text);
                ensure!(output.status.success(), "{command:?} failed:\n{shown}");
                printed.extend(text);
            }
            Ok(printed)
        }))
    }

    pub(crate) fn finish(self) -> Result<()> {
        let printed = self.0.join().expect("running a command does not panic")?;
        Ok(io::stderr().write_all(&printed)?)
    }
}
