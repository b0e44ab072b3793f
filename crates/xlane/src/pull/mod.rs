//! `xlane pull`: fetches a served file, or some of its layers.

mod download;
mod out_file;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use bytesize::ByteSize;
use clap::Args;
use hixl_exec::{Error, ErrorKind, Path};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use self::download::Download;
pub(crate) use self::out_file::OutFile;
use crate::cache::{Excerpt, Header, Layers};
use crate::flags::{self, Link, Metrics};
use crate::offer;
use crate::output::{self, count, say};
use crate::storage::Device;

/// Fetch the safetensors file that `xlane serve` offers
#[derive(Args)]
pub(crate) struct Pull {
    /// The address that `xlane serve` printed
    #[arg(value_name = "ADDR")]
    address: String,
    /// The file to write; it appears only when complete
    #[arg(long, short, value_name = "FILE")]
    out: PathBuf,
    /// Only the tensors whose first number is at least A and below B; either may be left out
    #[arg(long, value_name = "A..B", allow_hyphen_values = true)]
    layers: Option<Layers>,
    #[command(flatten)]
    link: Link,
    /// Where the bytes land on their way to the file: host, ascend:N or cuda:N
    #[arg(long, default_value_t)]
    device: Device,
    /// The longest wait for any one step, not for the whole file
    #[arg(long, default_value = "5s", value_parser = flags::timeout)]
    timeout: Duration,
    #[command(flatten)]
    metrics: Metrics,
}

impl Pull {
    pub(crate) fn run(self) -> Result<()> {
        let _metrics = self.metrics.serve()?;
        self.pull().map_err(|failure| match failure.downcast_ref().map(Error::kind) {
            Some(ErrorKind::Timeout) => {
                anyhow!("{failure:#}; if the server is only slow, raise --timeout")
            }
            _ => failure,
        })
    }

    fn pull(&self) -> Result<()> {
        let start = Instant::now();
        let (builder, device) = (self.link.engine(), self.device.open()?);
        let mut out = OutFile::create(&self.out).with_context(|| self.cannot_write())?;
        let engine = builder.peer_timeout(flags::peer_timeout(self.timeout)?).build()?;
        let peer = engine.connect(&self.address, self.timeout)?;
        let tls = output::encryption(peer.is_encrypted());
        let source = offer::find(&peer, self.timeout).with_context(|| self.cannot_pull())?;
        let download = Download::new(&engine, &device, peer, source, self.timeout)?;

        let (header, header_path) = read_header(&download).with_context(|| self.cannot_pull())?;
        let excerpt = match self.layers {
            Some(layers) => header.select(layers).with_context(|| self.cannot_pull())?,
            None => header.whole(),
        };
        let path = self.save(&download, &excerpt, &mut out)?.or(header_path);
        out.commit().with_context(|| self.cannot_write())?;

        let all = count(header.tensor_count(), "tensor");
        let part = self.layers.map(|_| format!("{} of ", excerpt.tensors)).unwrap_or_default();
        let by = path.map(|path| format!(", path {path}{tls}")).unwrap_or_default();
        let (size, time) = (ByteSize(excerpt.len()), output::time(start.elapsed()));
        say(format_args!("pulled {part}{all} ({size}) to {} in {time}{by}", self.out.display()))
    }

    fn save(
        &self,
        download: &Download,
        excerpt: &Excerpt,
        out: &mut OutFile,
    ) -> Result<Option<Path>> {
        out.reserve(excerpt.len()).with_context(|| self.cannot_write())?;
        let progress = progress_bar(excerpt.len())?;
        let mut append = |bytes: &[u8]| {
            progress.inc(bytes.len() as u64);
            out.append(bytes).with_context(|| self.cannot_write())
        };
        append(&excerpt.head)?;
        download.stream(&excerpt.spans, append).context("the pull stopped, and nothing was saved")
    }

    fn cannot_pull(&self) -> String {
        format!("cannot pull from {}", self.address)
    }

    fn cannot_write(&self) -> String {
        format!("cannot write {}", self.out.display())
    }
}

fn read_header(download: &Download) -> Result<(Header, Option<Path>)> {
    let mut path = None;
    let header = Header::read(download.source_len(), |span| {
        let mut bytes = Vec::new();
        path = download.stream(&[span], |part| {
            bytes.extend_from_slice(part);
            Ok(())
        })?;
        Ok(bytes)
    })?;
    Ok((header, path))
}

/// Draws on standard error, and only if that is a terminal.
fn progress_bar(len: u64) -> Result<ProgressBar> {
    let style =
        ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}")?;
    Ok(ProgressBar::new(len).with_style(style).with_finish(ProgressFinish::AndClear))
}
