//! The bytes of an export: a version, the back end's name, and what that back end needs.

use serde::Serialize;
use serde::de::DeserializeOwned;
use xlane_core::{Error, ErrorKind, Result};

const VERSION: u64 = 1;

pub(crate) fn encode(backend: &str, body: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(&(VERSION, backend, body)).expect("an export always encodes into a vector")
}

pub(crate) fn decode<T: DeserializeOwned>(backend: &str, bytes: &[u8]) -> Result<T> {
    let bad = |_| Error::new(ErrorKind::InvalidArgument, "these bytes are not a whole export");
    let (version, rest) = postcard::take_from_bytes(bytes).map_err(bad)?;
    if version != VERSION {
        return Err(Error::version_mismatch("exported memory", VERSION, version));
    }
    match postcard::take_from_bytes::<&str>(rest).map_err(bad)? {
        (theirs, body) if theirs == backend => postcard::from_bytes(body).map_err(bad),
        (theirs, _) => {
            let message = format_args!("{backend} cannot import memory that {theirs:?} exported");
            Err(Error::new(ErrorKind::Unsupported, message))
        }
    }
}
