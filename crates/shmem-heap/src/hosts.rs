//! Which ranks share a host. Those are *near* each other, and the rest are *far*.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use xlane_core::{Error, Rank, Result};

/// The same for processes that can share memory, and are meant to.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Locality {
    /// Those that have this in common compete for cores, whatever else parts them.
    pub(crate) kernel: String,
    network_namespace: u64,
    name: String,
}

impl Locality {
    /// That of this process, on the host that it was told to call `name`. Ranks that met on a local
    /// socket share all else.
    pub(crate) fn here(name: String, met_locally: bool) -> Result<Self> {
        if met_locally {
            return Ok(Self { kernel: String::new(), network_namespace: 0, name });
        }
        let failed = |cause: std::io::Error| Error::io("cannot tell which host this is", cause);
        let kernel = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").map_err(failed)?;
        let namespace = rustix::fs::stat("/proc/self/ns/net").map_err(|e| failed(e.into()))?;
        Ok(Self { kernel, network_namespace: namespace.st_ino, name })
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Hosts {
    /// Each rank's host, which goes by its first rank.
    of_rank: Box<[Rank]>,
    own: Rank,
    /// The ranks of this host, in order.
    pub(crate) near: Box<[Rank]>,
}

impl Hosts {
    pub(crate) fn new<'a>(me: Rank, localities: impl Iterator<Item = &'a Locality>) -> Self {
        let mut first = HashMap::new();
        let host = |(locality, rank)| *first.entry(locality).or_insert(Rank(rank));
        let of_rank: Box<[Rank]> = localities.zip(0..).map(host).collect();
        let own = of_rank[me.index()];
        let near = (0..).zip(&of_rank).filter(|it| *it.1 == own).map(|it| Rank(it.0)).collect();
        Self { of_rank, own, near }
    }

    pub(crate) fn of(&self, rank: Rank) -> Rank {
        self.of_rank[rank.index()]
    }

    /// Whether `rank` exists, and is on another host.
    #[inline]
    pub(crate) fn is_far(&self, rank: Rank) -> bool {
        self.of_rank.get(rank.index()).is_some_and(|&host| host != self.own)
    }

    pub(crate) fn are_several(&self) -> bool {
        self.near.len() < self.of_rank.len()
    }

    /// The place of `rank` among those of this host, if it is one.
    pub(crate) fn place(&self, rank: Rank) -> Option<usize> {
        self.near.binary_search(&rank).ok()
    }

    /// A list by rank, of `values` for the ranks of this host.
    pub(crate) fn spread<T>(&self, values: impl IntoIterator<Item = T>) -> Vec<Option<T>> {
        let mut values = values.into_iter();
        let value = |&host: &Rank| (host == self.own).then(|| values.next()).flatten();
        self.of_rank.iter().map(value).collect()
    }
}
