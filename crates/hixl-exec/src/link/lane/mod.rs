//! A lane: an urgent pipe and a bulk pipe that carry chunks, straight out of one region and into
//! another. Each chunk is a [header](crate::wire::ChunkHeader), its bytes, and a trailer.

mod lone;
mod receiver;
mod sender;
mod staging;

use std::sync::Arc;
use std::time::Duration;

use xlane_core::{Priority, Result};
use xlane_device::host::MAX_VECTORS;

pub(super) use self::lone::Reins;
use self::receiver::Receiver;
use self::sender::Sender;
use self::staging::Stager;
use super::Link;
use super::pipe::Pipe;
use crate::Transport;
use crate::device::Buffer;
use crate::runtime::{SPIN, Step, Task, Turns};

const LONGEST_CHUNK: u64 = 1 << 20;
/// Stands in for the bytes of a chunk whose job has ended, at either end.
const FILLER: usize = 4096;

const _: () = assert!(LONGEST_CHUNK as usize / FILLER + 2 <= MAX_VECTORS);
const _: () = assert!(LONGEST_CHUNK <= Buffer::BYTES);

pub(super) struct Lane {
    link: Arc<Link>,
    urgent: Flow,
    bulk: Flow,
    send_turns: Turns,
    receive_turns: Turns,
    broken: bool,
}

/// One pipe, and the chunk that is part of the way through it in each direction.
struct Flow {
    pipe: Pipe,
    sender: Sender,
    receiver: Receiver,
}

impl Lane {
    /// The link's lane number `index`.
    pub(super) fn new(link: Arc<Link>, index: usize, [urgent, bulk]: [Pipe; 2]) -> Self {
        let flow = |pipe, priority| {
            let stager = Stager::new(link.clone(), index);
            let sender = Sender::new(priority, stager.clone());
            Flow { pipe, sender, receiver: Receiver::new(stager) }
        };
        let (urgent, bulk) = (flow(urgent, Priority::Urgent), flow(bulk, Priority::Bulk));
        let (send_turns, receive_turns, broken) = Default::default();
        Self { link, urgent, bulk, send_turns, receive_turns, broken }
    }

    fn is_in_mid_chunk(&self) -> bool {
        [&self.urgent, &self.bulk].iter().any(|it| !it.sender.is_idle() || !it.receiver.is_idle())
    }

    fn turn(&mut self) -> Result<bool> {
        Ok(self.send()? | self.receive()?)
    }

    /// Turns are whole chunks. While an urgent one is stalled on a full pipe, bulk starts none out
    /// of turn, as that would only take its bandwidth.
    fn send(&mut self) -> Result<bool> {
        let Self { link, urgent, bulk, send_turns: turns, .. } = self;
        if urgent.sender.claim(link) {
            turns.urgent_went();
        }
        if (urgent.sender.is_idle() || turns.bulk_is_due()) && bulk.sender.claim(link) {
            turns.bulk_went();
        }
        Ok(urgent.send(link)? | bulk.send(link)?)
    }

    fn receive(&mut self) -> Result<bool> {
        let Self { link, urgent, bulk, receive_turns: turns, .. } = self;
        let busy = |step: Result<bool>| (step != Ok(false)).then_some(step);
        turns.take(|| busy(urgent.receive(link)), || busy(bulk.receive(link))).unwrap_or(Ok(false))
    }
}

impl Task for Lane {
    fn step(&mut self) -> Step {
        if self.link.is_released() {
            return Step::Finished;
        }
        match if self.broken { Ok(false) } else { self.turn() } {
            Ok(true) => Step::Worked,
            Ok(false) => Step::Idle,
            Err(why) => {
                self.broken = true;
                self.link.abandon_soon(why);
                Step::Idle
            }
        }
    }

    fn signalled(&mut self) {
        self.urgent.pipe.signalled();
        self.bulk.pipe.signalled();
    }

    fn attend(&mut self, polled: bool) {
        self.urgent.pipe.attend(polled);
        self.bulk.pipe.attend(polled);
    }

    /// A thread that sleeps on a socket is woken where its bytes are still in the cache, and one
    /// that spins is not.
    fn spin(&self) -> Duration {
        if self.link.transport == Transport::Tcp { Duration::ZERO } else { SPIN }
    }
}

impl Flow {
    fn send(&mut self, link: &Link) -> Result<bool> {
        self.sender.send(link, &self.pipe)
    }

    fn receive(&mut self, link: &Link) -> Result<bool> {
        self.receiver.receive(link, &self.pipe)
    }
}

fn filler(len: u64) -> impl Iterator<Item = u64> {
    (0..len).step_by(FILLER).map(move |at| (len - at).min(FILLER as u64))
}
