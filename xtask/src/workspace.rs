//! The Cargo workspace: where it is, what it holds, and building it.

use std::cell::OnceCell;

use anyhow::{Context, Result};
use cargo_metadata::{Artifact, Message, Metadata, MetadataCommand};
use xshell::{Shell, cmd};

pub(crate) struct Workspace {
    /// Runs commands in the workspace's root.
    pub(crate) sh: Shell,
    pub(crate) metadata: Metadata,
    /// What [`suites::build`](crate::suites::build) has built.
    pub(crate) built: OnceCell<Vec<Artifact>>,
}

impl Workspace {
    pub(crate) fn load() -> Result<Self> {
        // The filter spares a download of every other platform's crates.
        let metadata = MetadataCommand::new()
            .other_options(["--filter-platform", "host-tuple"].map(String::from))
            .exec()
            .context("cannot read the workspace")?;
        let sh = Shell::new()?;
        sh.change_dir(&metadata.workspace_root);
        Ok(Self { sh, metadata, built: OnceCell::new() })
    }

    /// Runs `cargo build` and returns the workspace's own artifacts, fresh or not.
    pub(crate) fn build(&self, args: &[&str]) -> Result<Vec<Artifact>> {
        let build = cmd!(self.sh, "cargo build {args...} --message-format=json-render-diagnostics");
        let mut artifacts = Vec::new();
        for message in Message::parse_stream(build.read()?.as_bytes()) {
            if let Message::CompilerArtifact(artifact) = message?
                && self.metadata.workspace_members.contains(&artifact.package_id)
            {
                artifacts.push(artifact);
            }
        }
        Ok(artifacts)
    }

    pub(crate) fn package_of(&self, artifact: &Artifact) -> &str {
        &self.metadata[&artifact.package_id].name
    }
}
