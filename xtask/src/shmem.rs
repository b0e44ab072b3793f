//! `cargo xtask shmem`: installs the OpenSHMEM library, its headers and its commands.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cargo_metadata::Artifact;
use xshell::cmd;

use crate::prerequisite::C_COMPILER;
use crate::workspace::Workspace;
use crate::{suites, venv};

const PACKAGE: &str = "crates/xlane-shmem";
const TESTS: &str = "openshmem";
pub(crate) const PACKAGES: [&str; 2] = ["--package=xlane", "--package=xlane-shmem"];

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The folder that gets bin/, include/ and lib/
    #[arg(long, value_name = "DIR")]
    prefix: PathBuf,
    /// The Cargo profile to build with
    #[arg(long, default_value = "release")]
    profile: String,
    /// Then run the C tests against what was installed
    #[arg(long)]
    test: bool,
}

pub(crate) fn run(workspace: &Workspace, options: &Options) -> Result<()> {
    let prefix = std::path::absolute(&options.prefix)?;
    install(workspace, &prefix, &options.profile)?;
    eprintln!("installed; build with {0}/bin/oshcc and run with {0}/bin/oshrun", prefix.display());
    if options.test {
        let args = [&PACKAGES[..], &["--profile", &options.profile, "--test", TESTS]].concat();
        run_tests(workspace, &workspace.build(&args)?, &prefix)?;
    }
    Ok(())
}

/// Builds with `profile`, and installs under `prefix`, which is an absolute path.
pub(crate) fn install(workspace: &Workspace, prefix: &Path, profile: &str) -> Result<()> {
    C_COMPILER.check(&workspace.sh)?;
    // A prefix that cannot be made is better found before minutes of building than after.
    workspace.sh.create_dir(prefix)?;
    let built = workspace.build(&[&PACKAGES[..], &["--profile", profile]].concat())?;
    assemble(workspace, &built, prefix)
}

/// Runs the C tests on the workspace's own build, which spares a second with other features.
pub(crate) fn test(workspace: &Workspace) -> Result<()> {
    let prefix = workspace.metadata.target_directory.as_std_path().join("shmem");
    workspace.sh.remove_path(&prefix)?;
    let built = suites::build(workspace)?;
    assemble(workspace, &built, &prefix)?;
    run_tests(workspace, &built, &prefix)
}

fn run_tests(Workspace { sh, .. }: &Workspace, built: &[Artifact], prefix: &Path) -> Result<()> {
    // `e2e transformers` leaves a torchrun there.
    let path =
        format!("{}:{}/bin", sh.var("PATH")?, venv::cache_dir(sh, "transformers")?.display());
    let mut tests = suites::program(built, TESTS)?;
    suites::pass(tests.arg("--ignored").env("XLANE_TEST_SHMEM_PREFIX", prefix).env("PATH", path))
}

fn assemble(workspace: &Workspace, built: &[Artifact], prefix: &Path) -> Result<()> {
    let sh = &workspace.sh;
    let made = |name| built.iter().filter(move |it| it.target.name == name && !it.profile.test);
    let xlane = made("xlane").find_map(|it| it.executable.as_ref());
    let xlane = xlane.context("the build made no `xlane` command")?;
    let (core, archive) = made("xlane_shmem")
        .find_map(|it| Some((it, it.filenames.iter().find(|file| file.extension() == Some("a"))?)))
        .context("the build made no libxlane_shmem.a")?;

    // Not under its own name: Cargo puts this folder on `LD_LIBRARY_PATH`, ahead of any installation.
    let library = archive.with_file_name("libshmem.linked");
    let optimise = if core.profile.debug_assertions { "-O0" } else { "-O2" };
    cmd!(
        sh,
        "cc -std=gnu11 {optimise} -fPIC -shared -I {PACKAGE}/include -o {library}
         {PACKAGE}/c/routines.c {PACKAGE}/c/support.c {archive} -pthread -ldl -lm
         -Wl,-soname,libshmem.so,--exclude-libs,ALL,--gc-sections,--strip-debug
         -Wl,-z,defs,-z,nodelete"
    )
    .quiet()
    .run()?;

    // `install` replaces a file instead of writing to it, which a running job would not survive.
    let commands = [
        cmd!(sh, "install -D {library} {prefix}/lib/libshmem.so"),
        cmd!(sh, "install -D -t {prefix}/bin {xlane} {PACKAGE}/bin/oshcc {PACKAGE}/bin/oshrun"),
        cmd!(sh, "ln -sf oshcc {prefix}/bin/oshc++"),
        cmd!(sh, "cp -R {PACKAGE}/include {prefix}"),
    ];
    commands.into_iter().try_for_each(|command| command.quiet().run())?;

    let version = workspace.metadata[&core.package_id].version.to_string();
    let template = sh.read_file(format!("{PACKAGE}/shmem.pc.in"))?;
    Ok(sh.write_file(
        prefix.join("lib/pkgconfig/shmem.pc"),
        template.replace("@VERSION@", &version),
    )?)
}
