use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use xlane_core::{Error, ErrorKind, RangeSet, limits, span};

/// The offsets that one end of a transfer allows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Bounds {
    /// What errors call the memory, such as `region "kv"`.
    pub(crate) label: Cow<'static, str>,
    pub(crate) size: u64,
    /// For a grant: the only offsets below `size` that it covers.
    pub(crate) granted: Option<RangeSet>,
}

impl Bounds {
    pub(crate) fn whole(label: impl Into<Cow<'static, str>>, size: u64) -> Self {
        Self { label: label.into(), size, granted: None }
    }

    /// The peer's end of its own request, which it has checked more closely itself.
    pub(crate) fn peers(size: u64) -> Self {
        Self::whole("the requester's region", size)
    }

    #[inline]
    pub(crate) fn allow(&self, offset: u64, len: u64) -> bool {
        // The size may be a peer's word.
        span(offset, len, self.size.min(limits::REGION_BYTES.max()))
            .is_ok_and(|range| self.granted.as_ref().is_none_or(|set| set.contains(&range)))
    }

    /// Why a range is not allowed.
    #[cold]
    pub(crate) fn refusal(&self, offset: u64, len: u64) -> Error {
        let error = span(offset, len, self.size).err().map(Error::from).unwrap_or_else(|| {
            let message = format_args!("{len} bytes at offset {offset} are not all granted");
            Error::new(ErrorKind::OutOfBounds, message)
        });
        error.context(&self.label)
    }
}
