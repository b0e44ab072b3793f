//! What names a job, and says where its ranks meet.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use xlane_core::{Error, ErrorKind, Result};

use crate::{Address, random};

const PREFIX: &str = "xlane-job-v";
const VERSION: u64 = 1;

/// Names one job. One process makes it, and the application hands it to the others as text.
///
/// It is no secret, and holds nothing open: ranks may join in any order, and more than once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct UniqueId {
    pub(super) token: u128,
    /// Where rank 0 listens. Without it, that is a local socket named after the token.
    pub(super) address: Option<Address>,
}

impl UniqueId {
    /// A new id, for ranks on this host. They take no port.
    pub fn generate() -> Result<Self> {
        Ok(Self { token: u128::from_le_bytes(random()?), address: None })
    }

    /// A new id, for ranks that meet over TCP at `address`, where rank 0 will listen.
    pub fn generate_at(address: Address) -> Result<Self> {
        Self::generate()?.at(address)
    }

    /// The id that every process derives from the same `facts`.
    pub(super) fn derived(facts: &[impl AsRef<str>]) -> Self {
        let mut hasher = blake3::Hasher::new_derive_key("xlane job v1");
        for fact in facts {
            hasher.update(fact.as_ref().as_bytes()).update(&[0]);
        }
        let mut token = [0; 16];
        hasher.finalize_xof().fill(&mut token);
        Self { token: u128::from_le_bytes(token), address: None }
    }

    pub(super) fn at(self, address: Address) -> Result<Self> {
        if address.port() == 0 {
            let message = format_args!("ranks cannot find each other at {address}; name a port");
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        Ok(Self { address: Some(address), ..self })
    }
}

impl fmt::Display for UniqueId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}{VERSION}:{:032x}", self.token)?;
        self.address.iter().try_for_each(|address| write!(f, "@{address}"))
    }
}

impl FromStr for UniqueId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bad = || {
            let message = format_args!("{text:?} is not a job's unique id, or not all of one");
            Error::new(ErrorKind::InvalidArgument, message)
        };
        let versioned = text.trim().strip_prefix(PREFIX).and_then(|rest| rest.split_once(':'));
        let (version, rest) = versioned.ok_or_else(bad)?;
        match version.parse().map_err(|_| bad())? {
            VERSION => {}
            theirs => return Err(Error::version_mismatch("a job's unique id", VERSION, theirs)),
        }
        let (token, address) = rest.split_once('@').map_or((rest, None), |(t, a)| (t, Some(a)));
        let token = u128::from_str_radix(token, 16).ok().filter(|_| token.len() == 32);
        let id = Self { token: token.ok_or_else(bad)?, address: None };
        match address {
            Some(address) => id.at(address.parse()?),
            None => Ok(id),
        }
    }
}

impl TryFrom<String> for UniqueId {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<UniqueId> for String {
    fn from(id: UniqueId) -> Self {
        id.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_read_as_it_is_written() {
        let far = UniqueId::generate_at("[::1]:7000".parse().unwrap()).unwrap();
        for id in [UniqueId::generate().unwrap(), far] {
            assert_eq!(format!(" {id}\n").parse(), Ok(id));
        }
    }

    #[test]
    fn a_damaged_id_is_refused() {
        let whole = UniqueId::generate().unwrap().to_string();
        for cut in 0..whole.len() {
            assert!(whole[..cut].parse::<UniqueId>().is_err(), "{cut}");
        }
        let error = whole.replace("-v1", "-v2").parse::<UniqueId>().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::VersionMismatch);
        assert!(format!("{whole}@host:0").parse::<UniqueId>().is_err());
    }
}
