//! A lane: an urgent pipe and a bulk pipe that carry chunks, straight out of one region and into
//! another. Each chunk is a [header](ChunkHeader), its bytes, and a one-byte trailer.

use std::sync::Arc;
use std::time::Duration;

use arrayvec::ArrayVec;
use xlane_core::{Error, ErrorKind, Priority, Result};
use xlane_device::host::{MAX_VECTORS, Stores, View, ViewMut};
use zerocopy::IntoBytes;

use super::pipe::Pipe;
use super::{Link, Request};
use crate::Transport;
use crate::outcome::Stop;
use crate::plan::{Chunk, Cursor};
use crate::runtime::{SPIN, Step, Task, Turns};
use crate::transfer::Job;
use crate::wire::{ChunkHeader, VALID, violation};

/// A fraction of the ring, so that the two ends' copies overlap.
const RING_CHUNK_BYTES: u64 = 128 << 10;
const TCP_CHUNK_BYTES: u64 = 1 << 20;
const HEADER: usize = size_of::<ChunkHeader>();
/// Stands in for the bytes of a chunk whose job has ended, at either end.
const FILLER: usize = 4096;

const _: () = assert!(TCP_CHUNK_BYTES as usize / FILLER + 2 <= MAX_VECTORS);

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
    priority: Priority,
    outgoing: Option<Outgoing>,
    incoming: Option<Incoming>,
    /// The trailer of the incoming chunk and the header of the next, read with the same call.
    tail: [u8; 1 + HEADER],
    tail_filled: usize,
}

struct Outgoing {
    job: Arc<Job>,
    header: ChunkHeader,
    header_sent: usize,
    rest: Chunk,
}

struct Incoming {
    /// `None` if the request had ended before this chunk came.
    job: Option<Arc<Job>>,
    len: u64,
    rest: Chunk,
}

impl Lane {
    pub(super) fn new(link: Arc<Link>, [urgent, bulk]: [Pipe; 2]) -> Self {
        let flow = |pipe, priority| {
            let (outgoing, incoming, tail) = Default::default();
            // No trailer comes before the first header.
            Flow { pipe, priority, outgoing, incoming, tail, tail_filled: 1 }
        };
        let (urgent, bulk) = (flow(urgent, Priority::Urgent), flow(bulk, Priority::Bulk));
        let (send_turns, receive_turns, broken) = Default::default();
        Self { link, urgent, bulk, send_turns, receive_turns, broken }
    }

    fn turn(&mut self) -> Result<bool> {
        Ok(self.send()? | self.receive()?)
    }

    /// Turns are whole chunks. While an urgent one is stalled on a full pipe, bulk starts none out
    /// of turn, as that would only take its bandwidth.
    fn send(&mut self) -> Result<bool> {
        let Self { link, urgent, bulk, send_turns: turns, .. } = self;
        if urgent.claim(link) {
            turns.urgent_went();
        }
        if (urgent.outgoing.is_none() || turns.bulk_is_due()) && bulk.claim(link) {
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
    /// Takes the next chunk to send unless one is under way, and says whether it did.
    fn claim(&mut self, link: &Link) -> bool {
        self.outgoing.take_if(|out| out.header_sent == 0 && out.job.has_ended());
        if self.outgoing.is_some() {
            return false;
        }
        let most =
            if link.transport == Transport::Tcp { TCP_CHUNK_BYTES } else { RING_CHUNK_BYTES };
        self.outgoing = link.feeds(self.priority).lock().claim(most).map(|(job, rest)| {
            let (offset, piece, len) =
                (rest.start.offset, rest.start.piece as u32, rest.len as u32);
            Outgoing {
                header: ChunkHeader { id: job.id, offset, piece, len },
                job,
                header_sent: 0,
                rest,
            }
        });
        self.outgoing.is_some()
    }

    fn send(&mut self, link: &Link) -> Result<bool> {
        let Some(mut out) = self.outgoing.take() else { return Ok(false) };
        let header = &out.header.as_bytes()[out.header_sent..];
        let sent = {
            // While this is held the source cannot be withdrawn, so the trailer can go with it.
            let held = out.job.hold().ok();
            let mut parts = ArrayVec::<View<'_>, MAX_VECTORS>::new();
            parts.push(header.into());
            if let Some(held) = &held {
                let src = held.view().view();
                parts.extend(out.job.plan.ranges_of(out.rest).map(|at| src.slice(at.src, at.len)));
                parts.push([VALID][..].into());
            } else {
                let zeros = View::from(&[0; FILLER][..]);
                parts.extend(filler(out.rest.len).map(|len| zeros.slice(0, len)));
                parts.push([!VALID][..].into());
            }
            self.pipe.send(&parts)?
        };

        let of_header = sent.min(header.len() as u64);
        if sent - of_header > out.rest.len {
            out.job.moved(out.header.len.into(), link.stream_path());
        } else {
            out.header_sent += of_header as usize;
            out.rest.len -= out.job.plan.advance(&mut out.rest.start, sent - of_header).len;
            self.outgoing = Some(out);
        }
        Ok(sent > 0)
    }

    fn receive(&mut self, link: &Link) -> Result<bool> {
        let tail = ViewMut::from(&mut self.tail[self.tail_filled..]);
        let mut received = match &self.incoming {
            None => self.pipe.receive(&[tail], Stores::Cached)?,
            Some(incoming) => incoming.receive(&self.pipe, tail)?,
        };
        if received == 0 {
            return Ok(false);
        }
        link.life.hear();
        if let Some(Incoming { job, rest, .. }) = &mut self.incoming {
            let of_chunk = received.min(rest.len);
            if let Some(job) = job {
                job.plan.advance(&mut rest.start, of_chunk);
            }
            (rest.len, received) = (rest.len - of_chunk, received - of_chunk);
        }
        self.tail_filled += received as usize;

        let [trailer, header @ ..] = self.tail;
        if let Some(Incoming { job: Some(job), len, .. }) =
            self.incoming.take_if(|_| self.tail_filled > 0)
        {
            match trailer {
                VALID => job.moved(len, link.stream_path()),
                _ => job.stop(Error::new(ErrorKind::Revoked, "the source was withdrawn in flight")),
            }
        }
        if self.tail_filled == self.tail.len() {
            self.incoming = Some(Incoming::begin(zerocopy::transmute!(header), link)?);
            self.tail_filled = 0;
        }
        Ok(true)
    }
}

impl Incoming {
    fn begin(header: ChunkHeader, link: &Link) -> Result<Self> {
        let start = Cursor { piece: header.piece as usize, offset: header.offset };
        let rest = Chunk { start, len: header.len.into() };
        if rest.len > TCP_CHUNK_BYTES {
            return Err(violation(format_args!("it sent a chunk of {} bytes", rest.len)));
        }
        let job = match link.request(header.id) {
            Some(Request::Fetch(job)) => job.plan.check(rest).map(|()| Some(job))?,
            _ => None,
        };
        Ok(Self { job, len: rest.len, rest })
    }

    /// Receives into the destination while that is allowed, and into nowhere after.
    fn receive(&self, pipe: &Pipe, tail: ViewMut<'_>) -> Result<u64> {
        let mut nowhere;
        let open = self.job.as_ref().and_then(|job| Some((job, job.hold().ok()?)));
        let mut parts = ArrayVec::<ViewMut<'_>, MAX_VECTORS>::new();
        let stores = if let Some((job, held)) = &open {
            let dst = held.view();
            parts.extend(job.plan.ranges_of(self.rest).map(|at| dst.slice(at.dst, at.len)));
            job.stores()
        } else {
            nowhere = [0; FILLER];
            let nowhere = ViewMut::from(&mut nowhere[..]);
            parts.extend(filler(self.rest.len).map(|len| nowhere.slice(0, len)));
            Stores::Cached
        };
        parts.push(tail);
        pipe.receive(&parts, stores)
    }
}

fn filler(len: u64) -> impl Iterator<Item = u64> {
    (0..len).step_by(FILLER).map(move |at| (len - at).min(FILLER as u64))
}
