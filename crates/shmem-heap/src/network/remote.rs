//! Puts, gets and atomics on a rank of another host.

use std::collections::{HashMap, VecDeque};
use std::iter;
use std::sync::Arc;
use std::time::Duration;

use hixl_exec::{Pending, Piece, Receipt, Region, RemoteRegion};
use parking_lot::{Mutex, RwLock};
use xlane_core::{CopyRange, Rank, Result, limits};
use xlane_device::host::{View, ViewMut};

use super::memory::{Request, region_name};
use super::{Network, encode, garbled, nothing};
use crate::Signal;
use crate::atomic::{Update, copy_whole_words};
use crate::rma::End;
use crate::symmetric::{Extent, Segment};

/// Up to here, copying bytes into a message and out again is quicker than setting up a transfer.
const MESSAGE_BYTES: u64 = 64 << 10;

/// One far rank, and how long it may take.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Remote<'a> {
    network: &'a Network,
    rank: Rank,
    timeout: Duration,
}

/// The far ranks' regions, each looked up when it is first needed.
#[derive(Debug, Default)]
pub(super) struct Directory(RwLock<HashMap<(Rank, u8), RemoteRegion>>);

/// Operations that nobody has waited for yet, oldest first, each with its rank.
#[derive(Debug, Default)]
pub(super) struct Started(Mutex<VecDeque<(Rank, Operation)>>);

#[derive(Debug)]
enum Operation {
    Request(Pending<Vec<u8>>),
    Transfer(Pending<Receipt>),
}

impl Started {
    pub(super) fn abandon(&self) {
        self.0.lock().clear();
    }
}

impl Operation {
    fn is_finished(&self) -> bool {
        match self {
            Self::Request(pending) => pending.is_finished(),
            Self::Transfer(pending) => pending.is_finished(),
        }
    }
}

impl Network {
    pub(crate) fn to(&self, rank: Rank, timeout: Duration) -> Remote<'_> {
        Remote { network: self, rank, timeout }
    }

    /// Waits for every operation that has been started, and gives the first one's error.
    pub(crate) fn complete(&self) -> Result<()> {
        // Locked throughout, or another thread would find the list empty too soon.
        let mut started = self.started.0.lock();
        started.drain(..).map(|it| self.finish(it)).fold(Ok(()), Result::and)
    }

    fn finish(&self, (rank, operation): (Rank, Operation)) -> Result<()> {
        let finished = match operation {
            Operation::Request(pending) => pending.wait().map(drop),
            Operation::Transfer(pending) => pending.wait().map(drop),
        };
        finished.map_err(|error| self.blame(rank, error))
    }
}

impl Remote<'_> {
    /// Copies `src` to `dst`, which is as long, and then raises the `signal` on its word.
    pub(crate) fn put(
        self,
        dst: Extent,
        src: End<View<'_>>,
        signal: Option<(Extent, Signal)>,
    ) -> Result<()> {
        let signal = signal.map(|(word, signal)| (word, signal.into()));
        if let Some(bytes) = in_message(dst, &src) {
            let signal = signal.map(|(word, update)| (word.into(), update));
            return self.ask(&Request::Put { to: dst.into(), signal }, bytes).map(drop);
        }
        self.write(dst, src, whole(dst))?;
        signal.map_or(Ok(()), |(word, update)| self.update(word, update).map(drop))
    }

    /// Copies `src` to `dst`, which is as long.
    pub(crate) fn get(self, dst: End<ViewMut<'_>>, src: Extent) -> Result<()> {
        let Some(dst) = in_message(src, &dst) else { return self.get_ranges(dst, src, whole(src)) };
        let bytes = self.ask(&Request::Get(src.into()), nothing())?;
        if bytes.len() as u64 != src.bytes {
            return Err(garbled("an answer has the wrong length"));
        }
        copy_whole_words(bytes[..].into(), dst);
        Ok(())
    }

    /// Gives the value before.
    #[inline(never)]
    pub(crate) fn update(self, word: Extent, update: Update<u64>) -> Result<u64> {
        let before = self.ask(&Request::Update(word.into(), update), nothing())?;
        before[..].try_into().map(u64::from_le_bytes).map_err(garbled)
    }

    /// A put that may still be under way on return. So may the reading of `src`, if it `stays`.
    pub(crate) fn start_put(self, dst: Extent, src: End<View<'_>>, stays: bool) -> Result<()> {
        let (network, peer) = (self.network, self.network.peer(self.rank));
        if let Some(bytes) = in_message(dst, &src) {
            let message = encode(&Request::Put { to: dst.into(), signal: None }, bytes);
            let started = network.memory_channel.start_call(peer, &message, self.timeout);
            return self.keep(started.map(Operation::Request));
        }
        let Some((region, local)) = self.symmetric(&src, |it| it)?.filter(|_| stays) else {
            return self.put(dst, src, None);
        };
        let piece = [Piece { local, remote: dst.offset, len: dst.bytes }];
        let started = peer.start_write(&region, &self.region(dst)?, &piece, self.timeout);
        self.keep(started.map(Operation::Transfer))
    }

    /// A get that may still be under way on return, if `dst` is symmetric.
    pub(crate) fn start_get(self, dst: End<ViewMut<'_>>, src: Extent) -> Result<()> {
        // A transfer may move a word in parts.
        let is_long = src.bytes > size_of::<u64>() as u64;
        let Some((region, local)) = self.symmetric(&dst, ViewMut::view)?.filter(|_| is_long) else {
            return self.get(dst, src);
        };
        let (peer, piece) =
            (self.network.peer(self.rank), [Piece { local, remote: src.offset, len: src.bytes }]);
        let started = peer.start_read(&region, &self.region(src)?, &piece, self.timeout);
        self.keep(started.map(Operation::Transfer))
    }

    /// Puts single elements, for any of which the rank may be waiting.
    pub(crate) fn put_ranges(
        self,
        dst: Extent,
        src: End<View<'_>>,
        ranges: impl Iterator<Item = CopyRange>,
    ) -> Result<()> {
        self.write(dst, src, ranges)?;
        let (channel, peer) = (&self.network.memory_channel, self.network.peer(self.rank));
        // If this cannot be sent, the waiter looks again by itself.
        let _ = channel.send(peer, &encode(&Request::Wake, nothing()), Duration::ZERO);
        Ok(())
    }

    fn write(
        self,
        dst: Extent,
        src: End<View<'_>>,
        ranges: impl Iterator<Item = CopyRange>,
    ) -> Result<()> {
        let (network, ranges) = (self.network, ranges.map(|it| (it.src, it.dst, it.len)));
        let write = |local: &Region, remote: &RemoteRegion, pieces: &[Piece]| {
            network.peer(self.rank).write(local, remote, pieces, self.timeout)
        };
        match (self.symmetric(&src, |it| it)?, src) {
            (Some((region, start)), _) => self.transfer((&region, start), dst, ranges, write),
            (None, End::Host(src)) if !src.is_empty() => {
                self.transfer((&*network.lend(src)?, 0), dst, ranges, write)
            }
            (None, _) => Ok(()),
        }
    }

    pub(crate) fn get_ranges(
        self,
        dst: End<ViewMut<'_>>,
        src: Extent,
        ranges: impl Iterator<Item = CopyRange>,
    ) -> Result<()> {
        let (network, ranges) = (self.network, ranges.map(|it| (it.dst, it.src, it.len)));
        let read = |local: &Region, remote: &RemoteRegion, pieces: &[Piece]| {
            network.peer(self.rank).read(local, remote, pieces, self.timeout)
        };
        match (self.symmetric(&dst, ViewMut::view)?, dst) {
            (Some((region, start)), _) => self.transfer((&region, start), src, ranges, read),
            (None, End::Host(dst)) if !dst.view().is_empty() => {
                self.transfer((&*network.lend_mut(dst)?, 0), src, ranges, read)
            }
            (None, _) => Ok(()),
        }
    }

    /// Has `run` move `ranges`: each a local offset from `start`, one in `there`, and a length.
    fn transfer(
        self,
        (local, start): (&Region, u64),
        there: Extent,
        ranges: impl Iterator<Item = (u64, u64, u64)>,
        run: impl Fn(&Region, &RemoteRegion, &[Piece]) -> Result<Receipt>,
    ) -> Result<()> {
        let piece = |(at, far, len)| Piece { local: start + at, remote: there.offset + far, len };
        let (remote, mut pieces) = (self.region(there)?, ranges.map(piece).peekable());
        while pieces.peek().is_some() {
            let batch = Vec::from_iter(pieces.by_ref().take(limits::PIECES.max() as usize));
            self.outcome(run(local, &remote, &batch))?;
        }
        Ok(())
    }

    /// The region that has this rank's `end` of a copy, if that is symmetric, and its offset.
    fn symmetric<'v, V: Copy>(
        self,
        end: &End<V>,
        view: impl FnOnce(V) -> View<'v>,
    ) -> Result<Option<(Arc<Region>, u64)>> {
        let exposed = &self.network.exposed;
        Ok(match *end {
            End::Host(bytes) => exposed.locate(view(bytes)),
            End::Device(place) => Some((exposed.segment(Segment::DEVICE)?, place.offset)),
        })
    }

    /// The far rank's region that has `extent`.
    fn region(self, Extent { segment, .. }: Extent) -> Result<RemoteRegion> {
        let (Directory(known), key) = (&self.network.directory, (self.rank, segment.0));
        if let Some(region) = known.read().get(&key) {
            return Ok(region.clone());
        }
        let found = self.network.peer(self.rank).region(&region_name(segment), self.timeout);
        self.outcome(found).inspect(|region| drop(known.write().insert(key, region.clone())))
    }

    fn ask(self, request: &Request, bytes: View<'_>) -> Result<Vec<u8>> {
        let (channel, peer) = (&self.network.memory_channel, self.network.peer(self.rank));
        self.outcome(channel.call(peer, &encode(request, bytes), self.timeout))
    }

    /// Lists an operation, and takes off the list the oldest ones that have ended.
    fn keep(self, operation: Result<Operation>) -> Result<()> {
        let operation = self.outcome(operation)?;
        let mut started = self.network.started.0.lock();
        started.push_back((self.rank, operation));
        while let Some(oldest) = started.pop_front_if(|(_, it)| it.is_finished()) {
            self.network.finish(oldest)?;
        }
        Ok(())
    }

    fn outcome<T>(self, outcome: Result<T>) -> Result<T> {
        outcome.map_err(|error| self.network.blame(self.rank, error))
    }
}

/// This rank's end of a copy with `there`, if its bytes should travel in a message.
fn in_message<V: Copy>(there: Extent, here: &End<V>) -> Option<V> {
    let End::Host(here) = *here else { return None };
    (there.segment != Segment::DEVICE && there.bytes <= MESSAGE_BYTES).then_some(here)
}

fn whole(extent: Extent) -> impl Iterator<Item = CopyRange> {
    iter::once(CopyRange { src: 0, dst: 0, len: extent.bytes })
}
