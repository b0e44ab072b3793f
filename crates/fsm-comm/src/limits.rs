//! The bounds that this crate adds to [`xlane_core::limits`].

pub use xlane_core::limits::Limit;

/// Blocks, or batch slots, in one cache.
pub const CACHE_BLOCKS: Limit = Limit::new(1 << 24, "blocks or slots in a cache");
/// Tensors in one cache, over all its layers.
pub const CACHE_TENSORS: Limit = Limit::new(2048, "tensors in a cache");
/// Heads in one tensor, over all ranks.
pub const HEADS: Limit = Limit::new(1024, "heads in a tensor");
/// Blocks that one end of a request, or one lease, names.
pub const REQUEST_BLOCKS: Limit = Limit::new(1 << 17, "blocks in a request or a lease");
/// Requests under way with one peer, its own and ours together.
pub const OPEN_REQUESTS: Limit = Limit::new(1 << 16, "open requests with a peer");
/// Leases that one cluster holds at a time.
pub const LEASES: Limit = Limit::new(1 << 20, "leases");
/// Ended leases that are remembered. A request for an older one fails as an unknown key instead
/// of as expired.
pub const ENDED_KEYS: Limit = Limit::new(1 << 16, "remembered keys");
/// Events that wait to be read. Past the limit no event is dropped, but new requests and leases
/// are refused.
pub const UNREAD_EVENTS: Limit = Limit::new(1 << 20, "unread events");
