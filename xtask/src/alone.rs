//! Each library as a new user meets it: the one xlane dependency of a fresh project, from git.
//!
//! In the workspace, Cargo gives every crate the features that any other asks for, and the lock
//! file picks the versions. Here neither helps.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use cargo_metadata::Package;
use xshell::{Shell, cmd};

use crate::workspace::Workspace;
use crate::{layering, venv};

/// It is the one library that compiles no back end, so its example needs a second for streams.
const QUEUES: &str = "xqueue-preempt";
const DEVICES: &str = "xlane-device";
/// This example times a stream against the drivers themselves, and so needs their bindings.
const BANDWIDTH: &str = "bandwidth";

pub(crate) fn run(workspace: &Workspace, names: &[String]) -> Result<()> {
    let mut libraries = workspace.metadata.workspace_packages();
    libraries.retain(|package| layering::is_library(&package.name));
    if let Some(name) = names.iter().find(|&name| libraries.iter().all(|it| *it.name != **name)) {
        bail!("{name} is not one of the libraries");
    }
    libraries.retain(|library| names.is_empty() || names.contains(&library.name));
    libraries.into_iter().try_for_each(|library| {
        try_out(workspace, library).with_context(|| format!("{} alone", library.name))
    })
}

fn try_out(workspace: &Workspace, library: &Package) -> Result<()> {
    let name = library.name.as_str();
    let project = Project::new(workspace)?;
    let sh = &project.sh;

    project.depend_on(&[name], "default-features = false")?;
    cmd!(sh, "cargo build --quiet").run()?;

    let features = Vec::from_iter(library.features.keys());
    project.depend_on(&[name], &format!("features = {features:?}"))?;
    cmd!(sh, "cargo build --quiet").run()?;
    let tree = cmd!(sh, "cargo tree --edges normal,build --prefix none").read()?;
    let mut pulled_in = BTreeSet::from_iter(tree.lines().filter_map(|it| it.split(' ').next()));
    pulled_in.retain(|&package| package != name && package != "user");
    for package in &pulled_in {
        if let Some(what) = layering::reserved_for_faces(package) {
            bail!("it pulls in {package}, which is {what}");
        }
        let is_allowed = !layering::is_library(package) || layering::may_use(name, package);
        ensure!(is_allowed, "it compiles {package}");
    }

    let needed: &[&str] = if name == QUEUES { &[QUEUES, DEVICES] } else { &[name] };
    project.depend_on(needed, "default-features = true")?;
    let examples = library.manifest_path.with_file_name("examples");
    cmd!(sh, "cp -r {examples} .").quiet().run()?;
    for example in library.targets.iter().filter(|it| it.is_example() && it.name != BANDWIDTH) {
        let example = &example.name;
        cmd!(sh, "cargo run --quiet --example {example}").run()?;
    }
    eprintln!("{name} works alone, and with all its features pulls in {} crates", pulled_in.len());
    Ok(())
}

/// A package outside the workspace, which is removed when this is dropped.
struct Project {
    sh: Shell,
    source: String,
    _folder: xshell::TempDir,
}

impl Project {
    fn new(Workspace { sh, metadata, .. }: &Workspace) -> Result<Self> {
        let commit = cmd!(sh, "git rev-parse HEAD").read()?;
        let source = format!("git = \"file://{}\", rev = {commit:?}", metadata.workspace_root);
        let (sh, folder) = (sh.clone(), sh.create_temp_dir()?);
        sh.set_var("CARGO_TARGET_DIR", venv::cache_dir(&sh, "alone")?);
        sh.set_var("CARGO_PROFILE_DEV_DEBUG", "false");
        sh.set_var("XLANE_SECRET", "an example's");
        sh.change_dir(folder.path());
        sh.write_file("src/lib.rs", "")?;
        Ok(Self { sh, source, _folder: folder })
    }

    fn depend_on(&self, crates: &[&str], options: &str) -> Result<()> {
        let package = "[package]\nname = \"user\"\nedition = \"2024\"\n\n[dependencies]\n";
        let lines =
            crates.iter().map(|name| format!("{name} = {{ {}, {options} }}\n", self.source));
        Ok(self.sh.write_file("Cargo.toml", package.to_owned() + &String::from_iter(lines))?)
    }
}
