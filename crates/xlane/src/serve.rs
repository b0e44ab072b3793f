//! `xlane serve`: offers a safetensors file until told to stop.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::cache;
use crate::flags::{Encryption, Link, Metrics, Transport};
use crate::offer::Offer;
use crate::output::say;
use crate::storage::Storage;

/// Offer a safetensors file to `xlane pull`, until interrupted
#[derive(Args)]
pub(crate) struct Serve {
    /// The file; it is loaded into memory once
    file: PathBuf,
    /// Where to listen; port 0 takes any free port
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0")]
    listen: String,
    /// The host, or host:port, by which others reach a wildcard listener
    #[arg(long, value_name = "ADDR")]
    advertise: Option<String>,
    /// How the bytes travel; XLANE_TRANSPORT sets the default
    #[arg(long, value_enum, default_value_t = Transport::of_variable())]
    transport: Transport,
    #[command(flatten)]
    storage: Storage,
    #[command(flatten)]
    encryption: Encryption,
    #[command(flatten)]
    metrics: Metrics,
}

impl Serve {
    pub(crate) fn run(self) -> Result<()> {
        let _metrics = self.metrics.serve()?;
        let (file, header) = cache::open(&self.file)?;
        self.storage.ensure_room(header.file_len(), 0, "serve a smaller file")?;
        let Self { transport, encryption, .. } = self;
        let mut builder =
            Link { transport, encryption, ..Link::default() }.engine().listen(&self.listen);
        if let Some(address) = &self.advertise {
            builder = builder.advertise(address);
        }
        let engine = builder.build()?;
        let _offer = Offer::new(&engine, self.storage, file, header.file_len())?;

        let mut stop = Signals::new([SIGINT, SIGTERM])?;
        say(format_args!("listening on {}", engine.address()))?;
        stop.forever().next();
        Ok(())
    }
}
