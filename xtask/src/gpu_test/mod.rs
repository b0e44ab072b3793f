//! `cargo xtask gpu-test`: packs the device tests into one folder, for a machine that has an
//! accelerator but no Rust and no network.

#[cfg(test)]
mod tests;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use cargo_metadata::TargetKind;
use xshell::Shell;

use crate::workspace::Workspace;

const MIB: u64 = 1 << 20;
const SIZE_LIMIT: u64 = 50 * MIB;

/// A Cargo target, and its name in the folder.
struct Program {
    package: &'static str,
    kind: TargetKind,
    target: &'static str,
    packed: &'static str,
}

const fn program(
    package: &'static str,
    kind: TargetKind,
    target: &'static str,
    packed: &'static str,
) -> Program {
    Program { package, kind, target, packed }
}

static PROGRAMS: [Program; 7] = [
    program("xlane-tests", TargetKind::Test, "devices", "device-suite"),
    program("xlane-tests", TargetKind::Test, "cuda", "cuda-suite"),
    program("xlane-tests", TargetKind::Test, "conformance", "transfer-suite"),
    program("xlane-tests", TargetKind::Test, "stream_collectives", "collective-suite"),
    // The suites look for this beside themselves.
    program("xlane-tests", TargetKind::Bin, "xlane-test-node", "xlane-test-node"),
    program("xlane", TargetKind::Bin, "xlane", "xlane"),
    program("xlane-device", TargetKind::Example, "bandwidth", "bandwidth"),
];

pub(crate) fn run(workspace: &Workspace) -> Result<()> {
    let folder = workspace.metadata.target_directory.as_std_path().join("gpu-test");
    // An old folder must not pass for the result of a build that fails.
    workspace.sh.remove_path(&folder)?;

    let selection: Vec<_> = (PROGRAMS.iter())
        .flat_map(|p| [format!("--package={}", p.package), format!("--{}={}", p.kind, p.target)])
        .collect();
    let mut args = vec!["--profile=packed", "--features=xlane-device/cuda"];
    args.extend(selection.iter().map(String::as_str));
    let artifacts = workspace.build(&args)?;

    let mut programs = Vec::new();
    for Program { package, kind, target, packed } in &PROGRAMS {
        let executable = (artifacts.iter())
            .filter(|built| workspace.package_of(built) == *package)
            .filter(|built| built.target.name == *target && built.target.kind.contains(kind))
            .find_map(|built| built.executable.as_ref())
            .with_context(|| format!("Cargo built no {kind} `{target}` for `{package}`"))?;
        programs.push((*packed, executable.as_std_path()));
    }
    let size = pack(&workspace.sh, &folder, &programs)?;
    eprintln!(
        "packed {:.1} MiB; copy {} to the machine, and there call its `run [cuda:N|ascend:N]`",
        size as f64 / MIB as f64,
        folder.display()
    );
    Ok(())
}

/// Fills `folder` with `programs` and the script that runs them, and returns its size.
fn pack(sh: &Shell, folder: &Path, programs: &[(&str, &Path)]) -> Result<u64> {
    let script = include_str!("run.sh");
    let mut size = script.len() as u64;
    for (_, path) in programs {
        size += fs::metadata(path).with_context(|| format!("cannot read {path:?}"))?.len();
    }
    ensure!(size < SIZE_LIMIT, "the folder would take {size} bytes, and must stay under 50 MiB");

    let bin = sh.create_dir(folder.join("bin"))?;
    for (name, path) in programs {
        sh.copy_file(path, bin.join(name))?;
    }
    let run = folder.join("run");
    sh.write_file(&run, script)?;
    fs::set_permissions(&run, Permissions::from_mode(0o755))?;
    Ok(size)
}
