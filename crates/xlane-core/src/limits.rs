//! Every bound that a caller can meet. A call that passes one is refused before it allocates.
//! A later release may raise any of them.

use crate::{Error, ErrorKind, Result};

/// A named upper bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit {
    max: u64,
    counts: &'static str,
}

impl Limit {
    /// A bound of `max` on what it `counts`, such as "pieces in a transfer".
    #[doc(hidden)]
    pub const fn new(max: u64, counts: &'static str) -> Self {
        Self { max, counts }
    }

    /// The largest value that is allowed.
    pub const fn max(self) -> u64 {
        self.max
    }

    /// Refuses a `value` past the limit, with [`ErrorKind::LimitExceeded`].
    #[inline]
    pub fn check(self, value: u64) -> Result<()> {
        let Self { max, counts } = self;
        if value <= max {
            return Ok(());
        }
        let message = format_args!("{value} {counts} is past the limit of {max}");
        Err(Error::new(ErrorKind::LimitExceeded, message))
    }
}

/// Pieces in one transfer, before merging; also ranges in one grant.
pub const PIECES: Limit = Limit::new(1 << 22, "pieces in a transfer");
/// Bytes in one region.
pub const REGION_BYTES: Limit = Limit::new(1 << 40, "bytes in a region");
/// Bytes in a region's name.
pub const NAME_BYTES: Limit = Limit::new(1024, "bytes in a name");
/// Links of one engine, those it made and those it accepted together.
pub const PEERS: Limit = Limit::new(4096, "peers");
/// Ranks in one job.
pub const RANKS: Limit = Limit::new(4096, "ranks");
/// Teams that one rank of a symmetric heap is in at once, the world included.
pub const TEAMS: Limit = Limit::new(256, "teams");
/// Regions, grants, links and pending writes of one engine, together.
pub const GRANTS: Limit = Limit::new(1 << 22, "regions, grants, links and pending writes");
/// Bytes in one notification or message.
pub const MESSAGE_BYTES: Limit = Limit::new(1 << 20, "bytes in a notification or message");
/// Threads that an engine or an executor starts.
pub const THREADS: Limit = Limit::new(256, "threads");
/// Bulk TCP streams in one link.
pub const TCP_STREAMS: Limit = Limit::new(16, "TCP streams in a link");
/// Transfers that one end has under way on a link. At the limit, the next one waits for room.
pub const PENDING_TRANSFERS: Limit = Limit::new(1 << 16, "pending transfers on a link");
/// Unread bytes that a link holds for notifications, and for each channel, counting 64 extra for
/// each message. At the limit, the sender waits for room.
pub const UNREAD_BYTES: Limit = Limit::new(4 << 20, "unread bytes from a peer");
/// Commands that wait in a stream. At the limit, the submitter waits for room.
pub const STREAM_DEPTH: Limit = Limit::new(1 << 12, "commands in a stream");
/// Commands under way in an accelerator's stream: few enough to fit in the driver's own queue,
/// where a wait for room would have no deadline.
pub const ACCELERATOR_STREAM_DEPTH: Limit = Limit::new(256, "commands in an accelerator's stream");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_includes_its_maximum() {
        assert_eq!(PEERS.check(4096), Ok(()));
        let error = PEERS.check(4097).unwrap_err();
        assert_eq!(error.to_string(), "4097 peers is past the limit of 4096");
    }
}
