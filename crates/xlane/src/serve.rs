//! `xlane serve`: offers a safetensors file until told to stop.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use hixl_exec::Engine;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::flags::Memory;
use crate::offer::Offer;
use crate::output::say;
use crate::{cache, system};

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
    /// Whose memory holds the file
    #[arg(long, value_enum, default_value_t)]
    memory: Memory,
}

impl Serve {
    pub(crate) fn run(self) -> Result<()> {
        let (file, header) = cache::open(&self.file)?;
        system::ensure_room(header.file_len(), "serve a smaller file")?;
        let mut builder = Engine::builder().listen(&self.listen);
        if let Some(address) = &self.advertise {
            builder = builder.advertise(address);
        }
        let engine = builder.build()?;
        let _offer = Offer::new(&engine, self.memory, file, header.file_len())?;

        let mut stop = Signals::new([SIGINT, SIGTERM])?;
        say(format_args!("listening on {}", engine.address()))?;
        stop.forever().next();
        Ok(())
    }
}
