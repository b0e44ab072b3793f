use xlane_core::{CopyRange, Error, ErrorKind, Result};

use crate::memory::Bounds;
use crate::{Access, Piece};

/// Which way a transfer goes, as the end that asks for it sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Op {
    Read,
    Write,
}

impl Op {
    /// Orders the two ends of a transfer as source and destination.
    #[inline]
    pub(crate) fn source_first<T>(self, local: T, remote: T) -> (T, T) {
        match self {
            Self::Read => (remote, local),
            Self::Write => (local, remote),
        }
    }

    pub(crate) fn ranges(self, pieces: &[Piece]) -> impl ExactSizeIterator<Item = CopyRange> {
        pieces.iter().map(move |&Piece { local, remote, len }| {
            let (src, dst) = self.source_first(local, remote);
            CopyRange { src, dst, len }
        })
    }

    pub(crate) fn check_allowed(self, allowed: Access, of: &Bounds) -> Result<()> {
        let (needed, verb) = match self {
            Self::Read => (Access::READ, "read"),
            Self::Write => (Access::WRITE, "write"),
        };
        if allowed.contains(needed) {
            return Ok(());
        }
        let message = format_args!("the owner of {} does not let peers {verb} it", of.label);
        Err(Error::new(ErrorKind::PermissionDenied, message))
    }
}
