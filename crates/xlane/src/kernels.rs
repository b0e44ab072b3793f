//! `xlane kernels`: showing and making bundles.

use std::fs;
use std::path::{Path, PathBuf};

use aiv_launch::{Bundle, KernelInfo, Object, Target};
use anyhow::{Context, Result};
use clap::Subcommand;
use serde::Serialize;

use crate::output::{count, say, say_json, say_table};

/// Show or make a bundle of kernels
#[derive(Subcommand)]
pub(crate) enum Kernels {
    /// Check a bundle or a bare object, and show its kernels; nothing in it is run
    List {
        /// A bundle, a shared object for the host, an ELF object for Ascend, or PTX
        file: PathBuf,
        /// Print a line of JSON for each kernel
        #[arg(long)]
        json: bool,
    },
    /// Pack an object for each target into one bundle
    Pack {
        /// Objects, bundles, or a .rs file of host kernels, which rustc compiles
        #[arg(value_name = "FILE", required = true)]
        inputs: Vec<PathBuf>,
        /// Where the bundle goes
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
        /// State the bytes of arguments that an Ascend kernel takes
        #[arg(long, value_name = "KERNEL=BYTES", value_parser = argument_size)]
        arguments: Vec<(String, u32)>,
    },
}

#[derive(Serialize)]
struct Row<'a> {
    kernel: &'a str,
    target: String,
    engine: String,
    argument_bytes: Option<u32>,
    object_bytes: usize,
    digest: String,
}

impl Kernels {
    pub(crate) fn run(self) -> Result<()> {
        match self {
            Self::List { file, json } => list(&Bundle::open(file)?, json),
            Self::Pack { inputs, out, arguments } => pack(&inputs, &arguments, &out),
        }
    }
}

fn list(bundle: &Bundle, json: bool) -> Result<()> {
    let objects = bundle.objects().iter();
    let mut rows =
        objects.flat_map(|object| object.kernels().iter().map(|it| Row::new(object, it)));
    if json {
        return rows.try_for_each(|row| say_json(&row));
    }
    let header = ["kernel", "target", "engine", "argument bytes", "object bytes", "digest"];
    say_table([header.map(String::from)].into_iter().chain(rows.map(Row::cells)))
}

fn pack(inputs: &[PathBuf], sizes: &[(String, u32)], out: &Path) -> Result<()> {
    let mut objects = Vec::new();
    for input in inputs {
        if input.extension().is_some_and(|extension| extension == "rs") {
            objects.push(Object::compile_rust(input)?);
        } else {
            objects.extend_from_slice(Bundle::open(input)?.objects());
        }
    }
    for (name, size) in sizes {
        let ascend = objects.iter_mut().find(|object| object.target() == Target::Ascend);
        ascend.context("--arguments needs an Ascend object")?.declare_arguments(name, *size)?;
    }
    let kernels = count(objects.iter().map(|it| it.kernels().len()).sum::<usize>(), "kernel");
    let targets = count(objects.len(), "target");
    let bytes = Bundle::new(objects)?.to_bytes()?;
    fs::write(out, bytes).with_context(|| format!("cannot write {}", out.display()))?;
    say(format_args!("packed {kernels} for {targets} into {}", out.display()))
}

fn argument_size(text: &str) -> Result<(String, u32)> {
    let (name, size) = text.split_once('=').context("write it as KERNEL=BYTES")?;
    Ok((name.into(), size.parse()?))
}

impl<'a> Row<'a> {
    fn new(object: &Object, kernel: &'a KernelInfo) -> Self {
        Self {
            kernel: &kernel.name,
            target: object.target().to_string(),
            engine: kernel.cores.to_string(),
            argument_bytes: kernel.argument_size,
            object_bytes: object.bytes().len(),
            digest: object.digest().to_string(),
        }
    }

    fn cells(self) -> [String; 6] {
        let arguments = self.argument_bytes.map_or("unknown".into(), |size| size.to_string());
        let (size, digest) = (self.object_bytes.to_string(), format!("{:.16}", self.digest));
        [self.kernel.into(), self.target, self.engine, arguments, size, digest]
    }
}
