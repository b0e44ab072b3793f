//! The chunks that arrive through one pipe.

use std::sync::Arc;

use arrayvec::ArrayVec;
use xlane_core::{Error, ErrorKind, Result};
use xlane_device::host::{MAX_VECTORS, Stores, ViewMut};
use zerocopy::FromBytes;

use super::staging::Stager;
use super::{FILLER, LONGEST_CHUNK, filler};
use crate::device::Buffer;
use crate::link::pipe::Pipe;
use crate::link::{Link, Request};
use crate::memory::Reach;
use crate::outcome::Stop;
use crate::plan::{Chunk, Cursor};
use crate::transfer::Job;
use crate::wire::{ChunkHeader, TRAILER_BYTES, VALID, violation};

pub(super) struct Receiver {
    stager: Arc<Stager>,
    current: Option<Incoming>,
    /// The trailer of the current chunk and the header of the next, read with the same call.
    tail: [u8; TRAILER_BYTES + size_of::<ChunkHeader>()],
    tail_filled: usize,
}

struct Incoming {
    /// `None` if the request had ended before this chunk came.
    job: Option<Arc<Job>>,
    whole: Chunk,
    rest: Chunk,
    /// For device memory.
    buffer: Option<Arc<Buffer>>,
}

impl Receiver {
    pub(super) fn new(stager: Arc<Stager>) -> Self {
        // No trailer comes before the first header.
        Self { stager, current: None, tail: [0; _], tail_filled: TRAILER_BYTES }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.current.is_none()
    }

    pub(super) fn receive(&mut self, link: &Link, pipe: &Pipe) -> Result<bool> {
        if self.current.as_mut().is_some_and(|incoming| !incoming.find_room(&self.stager)) {
            return Ok(false);
        }
        let tail = ViewMut::from(&mut self.tail[self.tail_filled..]);
        let mut received = match &self.current {
            None => pipe.receive(&[tail], Stores::Cached)?,
            Some(incoming) => incoming.receive(pipe, tail)?,
        };
        if received == 0 {
            return Ok(false);
        }
        link.life.hear();
        if let Some(Incoming { job, rest, .. }) = &mut self.current {
            let of_chunk = received.min(rest.len);
            if let Some(job) = job {
                job.plan.advance(&mut rest.start, of_chunk);
            }
            (rest.len, received) = (rest.len - of_chunk, received - of_chunk);
        }
        self.tail_filled += received as usize;

        let trailer = self.tail[0];
        if let Some(Incoming { job: Some(job), whole, buffer, .. }) =
            self.current.take_if(|_| self.tail_filled > 0)
        {
            match (trailer, buffer.zip(job.station())) {
                (VALID, Some((buffer, station))) => {
                    self.stager.upload(station, &job, whole, buffer)
                }
                (VALID, None) => job.moved(whole.len, link.stream_path()),
                _ => job.stop_soon(withdrawn()),
            }
        }
        if self.tail_filled == self.tail.len() {
            let (_, header) = ChunkHeader::read_from_suffix(&self.tail).expect("the tail has room");
            self.current = Some(Incoming::begin(header, link)?);
            self.tail_filled = 0;
        }
        Ok(true)
    }
}

impl Incoming {
    fn begin(header: ChunkHeader, link: &Link) -> Result<Self> {
        let start = Cursor { piece: header.piece as usize, offset: header.offset };
        let whole = Chunk { start, len: header.len.into() };
        if whole.len > LONGEST_CHUNK {
            return Err(violation(format_args!("it sent a chunk of {} bytes", whole.len)));
        }
        let job = match link.request(header.id) {
            Some(Request::Fetch(job)) => job.plan.check(whole).map(|()| Some(job))?,
            _ => None,
        };
        Ok(Self { job, whole, rest: whole, buffer: None })
    }

    /// Gets a buffer if the chunk is for a device. Says whether its bytes have somewhere to go.
    fn find_room(&mut self, stager: &Stager) -> bool {
        let Some(job) = self.job.as_ref().filter(|_| self.buffer.is_none()) else { return true };
        match job.station() {
            Some(_) if job.has_ended() => self.job = None,
            Some(_) if !stager.has_room() => return false,
            Some(station) => match station.buffer() {
                Ok(buffer) => self.buffer = Some(buffer),
                Err(why) => self.job.take().into_iter().for_each(|it| it.stop_soon(why.clone())),
            },
            None => {}
        }
        true
    }

    /// Receives into the destination while that is allowed, and into nowhere after.
    fn receive(&self, pipe: &Pipe, tail: ViewMut<'_>) -> Result<u64> {
        let Self { job, whole, rest, buffer } = self;
        if let Some(buffer) = buffer {
            let room = buffer.view().slice(whole.len - rest.len, rest.len);
            return pipe.receive(&[room, tail], Stores::Cached);
        }
        let mut nowhere;
        let open = job.as_ref().and_then(|job| Some((job, job.hold().ok()?)));
        let mut parts = ArrayVec::<ViewMut<'_>, MAX_VECTORS>::new();
        let stores = if let Some((job, held)) = &open
            && let Reach::Host(dst) = held.reach()
        {
            parts.extend(job.plan.ranges_of(*rest).map(|at| dst.slice(at.dst, at.len)));
            job.stores()
        } else {
            nowhere = [0; FILLER];
            let nowhere = ViewMut::from(&mut nowhere[..]);
            parts.extend(filler(rest.len).map(|len| nowhere.slice(0, len)));
            Stores::Cached
        };
        parts.push(tail);
        pipe.receive(&parts, stores)
    }
}

fn withdrawn() -> Error {
    Error::new(ErrorKind::Revoked, "the source was withdrawn in flight")
}
