//! `cargo xtask kernels`: compiles kernels with the vendors' tools, and has `xlane` pack them.

mod ascend;
mod cuda;

use std::ffi::OsStr;
use std::path::{self, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use xshell::cmd;

use crate::workspace::Workspace;

const EXAMPLE: [&str; 2] = [
    "crates/aiv-launch/examples/own_kernel/scale.rs",
    "crates/aiv-launch/examples/own_kernel/scale.cu",
];

#[derive(Args)]
pub(crate) struct Options {
    /// One for each target: a source (.rs, .cu or .cce), or a ready-made object. With none, the
    /// built-in PTX is rewritten and the example is packed
    #[arg(value_name = "FILE")]
    inputs: Vec<PathBuf>,
    /// Where the bundle goes [default: target/kernels.xlk]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// State the bytes of arguments that an Ascend kernel takes
    #[arg(long, value_name = "KERNEL=BYTES")]
    arguments: Vec<String>,
    /// The cores that ccec compiles for
    #[arg(long, value_name = "ARCH", default_value = "dav-c220-vec")]
    ascend_arch: String,
}

pub(crate) fn run(Workspace { sh, metadata, .. }: &Workspace, options: Options) -> Result<()> {
    let Options { inputs, out, arguments, ascend_arch } = options;
    let default_out = || metadata.target_directory.join("kernels.xlk").into();
    let out = path::absolute(out.unwrap_or_else(default_out))?;
    let mut inputs = inputs.iter().map(path::absolute).collect::<Result<Vec<_>, _>>()?;
    if inputs.is_empty() {
        cuda::rewrite_built_in(sh)?;
        inputs.extend(EXAMPLE.map(|source| sh.current_dir().join(source)));
    }

    let scratch = sh.create_temp_dir()?;
    for (index, input) in inputs.iter_mut().enumerate() {
        let object = scratch.path().join(format!("{index}.o"));
        let compiled = match input.extension().and_then(OsStr::to_str) {
            Some("cu") => cuda::compile(sh, input).and_then(|ptx| Ok(sh.write_file(&object, ptx)?)),
            Some("cce") => ascend::compile(sh, input, &ascend_arch, &object),
            _ => continue,
        };
        compiled.with_context(|| format!("cannot compile {}", input.display()))?;
        *input = object;
    }
    // Linking the packer into this program would make every other task wait for its build.
    let pack =
        cmd!(sh, "cargo run --quiet --package xlane -- kernels pack --out {out} {inputs...}");
    let sizes = arguments.iter().map(|size| format!("--arguments={size}"));
    pack.args(sizes).quiet().run().ok().context("no bundle was written")
}
