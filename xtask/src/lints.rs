//! Clippy and rustdoc. They take minutes, and the multi-process tests leave the cores idle for as
//! long, so `cargo xtask ci` runs them beside the tests, on what time those leave over.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, ensure};

use crate::workspace::Workspace;

const COMMANDS: [&str; 3] = [
    "clippy --workspace --all-targets --all-features -- --deny warnings",
    // The command turns their optional parts on, so only this sees the crates without them.
    "clippy --package=xlane-device --package=xqueue-preempt --no-default-features -- --deny warnings",
    "doc --workspace --no-deps",
];

pub(crate) struct Lints(Option<JoinHandle<Result<()>>>);

impl Lints {
    pub(crate) fn start(Workspace { metadata, .. }: &Workspace) -> Self {
        let root = PathBuf::from(&metadata.workspace_root);
        // A folder of their own, since Cargo locks one while it works there.
        let target = PathBuf::from(metadata.target_directory.join("lints"));
        let run = move || COMMANDS.iter().try_for_each(|args| cargo(args, &root, &target));
        Self(Some(thread::spawn(run)))
    }

    pub(crate) fn finish(&mut self) -> Result<()> {
        self.0.take().map_or(Ok(()), |it| it.join().expect("the lints' thread does not panic"))
    }
}

/// Shows the output only on failure, as it would otherwise be mixed with the tests'.
fn cargo(args: &str, root: &Path, target: &Path) -> Result<()> {
    let mut command = Command::new("chrt");
    command.args(["--idle", "0", "cargo"]).args(args.split(' ')).current_dir(root);
    command.env("CARGO_TARGET_DIR", target).env("RUSTDOCFLAGS", "--deny warnings");
    let output = command.output().context("cannot run chrt; install util-linux")?;
    let complaints = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`cargo {args}` failed:\n{complaints}");
    Ok(())
}
