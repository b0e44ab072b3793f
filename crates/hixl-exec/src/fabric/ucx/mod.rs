//! UCX as a fabric, for host memory. It has run on its own TCP and shared-memory layers, and never
//! on an RDMA card.
//!
//! Where a layer has no get of its own, the source's worker answers by reading whatever address it
//! is given, and only destroying that worker stops it. So each link has a server to itself.

#![expect(unsafe_code)]

mod context;
mod declare;
mod endpoint;
mod gather;
#[cfg(test)]
mod headers;
mod layers;
mod library;
mod messages;
mod parcels;
mod server;
mod settings;
mod sys;
mod worker;

use std::sync::Arc;

use xlane_core::{Error, ErrorKind, Result};

use self::context::{Context, Mapping};
use self::endpoint::Endpoint;
use self::server::Server;
use super::{Bell, Client, Fabric, Registration};
use crate::Path;
use crate::memory::Backing;
use crate::wire::violation;

pub(crate) struct Ucx {
    context: Arc<Context>,
    segment_sizes: String,
}

impl Ucx {
    pub(crate) fn open() -> Result<Self> {
        Ok(Self { segment_sizes: settings::segment_sizes()?, context: Context::new()? })
    }
}

impl Fabric for Ucx {
    fn path(&self) -> Path {
        Path::Ucx
    }

    fn clients(&self, streams: usize) -> usize {
        streams
    }

    fn round_bytes(&self) -> u64 {
        4 << 20
    }

    fn register(&self, memory: &Backing, address: u64, size: u64) -> Result<Arc<dyn Registration>> {
        if let Backing::Device(_) = memory {
            let message = "the ucx transport carries only host memory; use auto, or copy it there";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        // SAFETY: this is a region's memory, and a region drops its registration first.
        Ok(Arc::new(unsafe { Mapping::new(&self.context, address, size) }?))
    }

    fn serve(&self, ready: &dyn Fn(&[u8]), stop: &Bell) -> Result<()> {
        let mut server = Server::new(&self.context)?;
        let card = postcard::to_stdvec(&(&self.segment_sizes, server.address()?));
        ready(&card.expect("text and bytes always encode into a vector"));
        server.run(stop)
    }

    fn connect(&self, server: &[u8]) -> Result<Box<dyn Client>> {
        let (theirs, address): (&str, &[u8]) = postcard::from_bytes(server).map_err(violation)?;
        if theirs != self.segment_sizes {
            let message = format_args!(
                "UCX needs the same segment sizes at both ends, but the destination sets {:?} and \
                 the source {theirs:?}",
                self.segment_sizes
            );
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        // SAFETY: the peer has proved the secret, and passes on what its worker gave it.
        Ok(Box::new(unsafe { Endpoint::connect(&self.context, address) }?))
    }
}
