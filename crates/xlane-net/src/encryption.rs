//! Whether a connection is encrypted. Each end decides for itself and never gives way, so nothing
//! on the network can talk one out of it.

use xlane_core::{Error, ErrorKind, Result, settings};

const VARIABLE: &str = settings::TLS.name;
const IS_BUILT: bool = cfg!(feature = "tls");

/// What one end says of TLS in its hello.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stance {
    Off = 0,
    On = 1,
    NotBuilt = 2,
}

impl Stance {
    pub(crate) fn new(wants_tls: bool) -> Result<Self> {
        match (wants_tls, IS_BUILT) {
            (true, true) => Ok(Self::On),
            (true, false) => Err(not_built()),
            (false, true) => Ok(Self::Off),
            (false, false) => Ok(Self::NotBuilt),
        }
    }

    /// Checks the byte that the peer sent for its own.
    pub(crate) fn agree(self, theirs: u8) -> Result<()> {
        let known = [Self::Off, Self::On, Self::NotBuilt];
        let Some(theirs) = known.into_iter().find(|&stance| stance as u8 == theirs) else {
            let message = format_args!("the peer's hello has the unknown TLS setting {theirs}");
            return Err(Error::new(ErrorKind::Protocol, message));
        };
        let (on, off, without) = match (self, theirs) {
            (Self::On, Self::Off | Self::NotBuilt) => ("this end", "the peer", theirs),
            (Self::Off | Self::NotBuilt, Self::On) => ("the peer", "this end", self),
            _ => return Ok(()),
        };
        let cause = match without {
            Self::NotBuilt => "was built without it; rebuild that with the `tls` feature, and",
            _ => "has it off;",
        };
        let message =
            format_args!("{on} requires TLS and {off} {cause} set {VARIABLE}=1 at both ends");
        Err(Error::new(ErrorKind::Unsupported, message))
    }
}

pub(crate) fn not_built() -> Error {
    let message = "TLS was asked for, and this build lacks it; rebuild with the `tls` feature";
    Error::new(ErrorKind::Unsupported, message)
}
