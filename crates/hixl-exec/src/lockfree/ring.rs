//! The counters of a byte ring with one producer and one consumer. The bytes are the caller's.

use super::sync::{AtomicU64, Ordering, fence};

#[derive(Clone, Copy)]
pub(crate) struct Ring<'a> {
    /// Bytes ever produced. The producer's release of it publishes them.
    pub(crate) produced: &'a AtomicU64,
    /// Bytes ever consumed. The consumer's release of it frees their room.
    pub(crate) consumed: &'a AtomicU64,
    /// 1 once the producer has found the ring full, until the consumer notices.
    pub(crate) starved: &'a AtomicU64,
    /// The producer's last sight of `consumed`, which spares it a cache miss while there is room.
    pub(crate) consumed_seen: &'a AtomicU64,
    /// A power of two.
    pub(crate) capacity: u64,
}

/// The other process left counters that no ring can have.
#[derive(Debug)]
pub(crate) struct Corrupt;

/// A stretch of the ring that does not wrap.
#[derive(Clone, Copy)]
pub(crate) struct Stretch {
    pub(crate) offset: u64,
    pub(crate) len: u64,
    /// How many bytes this call moved before it.
    pub(crate) moved: u64,
}

impl Ring<'_> {
    /// Offers the free room to `fill`, which returns how much it used, and publishes that.
    pub(crate) fn produce(self, fill: impl FnMut(Stretch) -> u64) -> Result<u64, Corrupt> {
        let produced = self.produced.load(Ordering::Relaxed);
        let room_now = || {
            let consumed = self.consumed.load(Ordering::Acquire);
            self.consumed_seen.store(consumed, Ordering::Relaxed);
            self.between(consumed, produced).map(|used| self.capacity - used)
        };
        let mut room = match self.between(self.consumed_seen.load(Ordering::Relaxed), produced) {
            Ok(used) if used < self.capacity / 2 => self.capacity - used,
            _ => room_now()?,
        };
        if room == 0 {
            self.starved.swap(1, Ordering::Relaxed);
            // Pairs with `relieves_producer`: we see the room, or the consumer sees the flag.
            fence(Ordering::SeqCst);
            room = room_now()?;
        }
        Ok(self.advance(self.produced, produced, room, fill))
    }

    /// Offers the unread bytes to `drain`, which returns how many it took, and frees those.
    pub(crate) fn consume(self, drain: impl FnMut(Stretch) -> u64) -> Result<u64, Corrupt> {
        let consumed = self.consumed.load(Ordering::Relaxed);
        let unread = self.between(consumed, self.produced.load(Ordering::Acquire))?;
        Ok(self.advance(self.consumed, consumed, unread, drain))
    }

    /// After consuming: whether the producer was waiting for that room.
    pub(crate) fn relieves_producer(self) -> bool {
        fence(Ordering::SeqCst);
        self.starved.load(Ordering::Relaxed) == 1 && self.starved.swap(0, Ordering::Relaxed) == 1
    }

    fn between(self, consumed: u64, produced: u64) -> Result<u64, Corrupt> {
        Some(produced.wrapping_sub(consumed)).filter(|&used| used <= self.capacity).ok_or(Corrupt)
    }

    fn advance(
        self,
        counter: &AtomicU64,
        from: u64,
        available: u64,
        mut visit: impl FnMut(Stretch) -> u64,
    ) -> u64 {
        if available == 0 {
            return 0;
        }
        let offset = from & (self.capacity - 1);
        let len = available.min(self.capacity - offset);
        let mut moved = visit(Stretch { offset, len, moved: 0 });
        if moved == len && len < available {
            moved += visit(Stretch { offset: 0, len: available - len, moved });
        }
        counter.store(from.wrapping_add(moved), Ordering::Release);
        moved
    }
}
