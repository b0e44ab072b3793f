//! What clusters, caches, requests and leases are called.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use xlane_core::limits::NAME_BYTES;

use crate::Result;

/// Names a [`Cluster`](crate::Cluster) among its peers. Its user chooses it, and a restarted
/// worker may take it again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ClusterId(pub u64);

/// Names a [`Cache`](crate::Cache) within its cluster. Its user chooses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CacheId(pub u64);

/// Names a request within one cluster, which never uses it again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RequestId(pub u64);

impl fmt::Display for ClusterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cluster {}", self.0)
    }
}

impl fmt::Display for CacheId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cache {}", self.0)
    }
}

/// What a cluster does, which decides the way that data may flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Role {
    /// Computes caches: it pushes, and is pulled from.
    Prompt,
    /// Takes caches in: it pulls, and is pushed to.
    Decoder,
    /// Does both.
    Mix,
}

/// Names leased blocks, so that a peer need not know where they are.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Key {
    name: Arc<str>,
    /// Only prefixes have one.
    model: Option<Arc<str>>,
}

impl Key {
    /// The cache of one inference request. A successful pull releases its lease.
    pub fn request(name: impl fmt::Display) -> Self {
        Self { name: name.to_string().into(), model: None }
    }

    /// A prefix that many requests to `model` share. Its lease outlasts its readers.
    pub fn prefix(name: impl fmt::Display, model: impl fmt::Display) -> Self {
        Self { model: Some(model.to_string().into()), ..Self::request(name) }
    }

    /// The name of the request or the prefix.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The model of a prefix; `None` for a request.
    pub fn model(&self) -> Option<&str> {
        self.model.as_deref()
    }

    pub(crate) fn check(&self) -> Result<()> {
        let longest = self.name.len().max(self.model().map_or(0, str::len));
        Ok(NAME_BYTES.check(longest as u64)?)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.model {
            None => write!(f, "request {:?}", self.name),
            Some(model) => write!(f, "prefix {:?} of model {model:?}", self.name),
        }
    }
}
