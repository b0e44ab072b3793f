//! KV caches in safetensors files.

mod header;
mod layers;

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};

pub(crate) use header::{Excerpt, Header, Shaped};
pub(crate) use layers::Layers;

/// Opens a safetensors file, and checks its header against its length.
pub(crate) fn open(path: &Path) -> Result<(File, Header)> {
    let checked = || {
        // Asked before opening, since opening a pipe would wait for a writer.
        ensure!(fs::metadata(path)?.is_file(), "not a regular file; name a safetensors file");
        let file = File::open(path)?;
        let header = Header::read(file.metadata()?.len(), |span| {
            let mut bytes = vec![0; (span.end - span.start) as usize];
            file.read_exact_at(&mut bytes, span.start)?;
            Ok(bytes)
        })?;
        Ok((file, header))
    };
    checked().with_context(|| format!("cannot read {}", path.display()))
}
