use std::time::Duration;

use xlane_core::Priority;

use crate::wire::Terms;

/// How a request or a copy is carried out. A bare [`Duration`] gives the defaults.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Options(pub(super) Terms);

impl Options {
    /// A request that fails if it has not finished after `timeout`. For a layer-wise push, that
    /// includes the time to compute the layers.
    pub const fn new(timeout: Duration) -> Self {
        let priority = Priority::Bulk;
        Self(Terms { timeout, priority, reshard: false, by_layer: false, keep_lease: false })
    }

    /// An urgent request overtakes the bulk ones on its link.
    pub const fn priority(self, priority: Priority) -> Self {
        Self(Terms { priority, ..self.0 })
    }

    /// Lets the two ends differ in block size, order and tensor-parallel shard. The heads that
    /// both hold are moved; [`CacheSpec::sources`](crate::CacheSpec::sources) says which peers
    /// have the rest.
    ///
    /// Without this such a difference is refused, since it is usually a mistake, and since a
    /// change of order moves each token and head as a piece of its own.
    pub const fn reshard(self) -> Self {
        Self(Terms { reshard: true, ..self.0 })
    }

    /// Reports each layer as it arrives, rather than all at the end, for one read per layer.
    pub const fn by_layer(self) -> Self {
        Self(Terms { by_layer: true, ..self.0 })
    }

    /// Keeps a successful pull from releasing its lease, because more pulls will follow.
    pub const fn keep_lease(self) -> Self {
        Self(Terms { keep_lease: true, ..self.0 })
    }
}

impl From<Duration> for Options {
    fn from(timeout: Duration) -> Self {
        Self::new(timeout)
    }
}
