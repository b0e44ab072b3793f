//! The chunks that leave through one pipe.

use std::sync::Arc;

use arrayvec::ArrayVec;
use xlane_core::{Priority, Result};
use xlane_device::host::{MAX_VECTORS, View};
use zerocopy::IntoBytes;

use super::staging::{Download, Stager};
use super::{FILLER, LONGEST_CHUNK, filler};
use crate::Transport;
use crate::link::Link;
use crate::link::pipe::Pipe;
use crate::memory::Reach;
use crate::plan::Chunk;
use crate::transfer::Job;
use crate::wire::{ChunkHeader, TRAILER_BYTES, VALID};

/// A fraction of the ring, so that the two ends' copies overlap.
const RING_CHUNK_BYTES: u64 = 128 << 10;

pub(super) struct Sender {
    priority: Priority,
    stager: Arc<Stager>,
    current: Option<Outgoing>,
    /// Claimed early while `current` is from a device, so that the device has the next to do.
    next: Option<Outgoing>,
    /// What did not fit of the last trailer. Its chunk is done, so this can wait for the next.
    padding_owed: u64,
}

struct Outgoing {
    job: Arc<Job>,
    header: ChunkHeader,
    header_sent: usize,
    rest: Chunk,
    /// For device memory.
    download: Option<Download>,
}

impl Sender {
    pub(super) fn new(priority: Priority, stager: Arc<Stager>) -> Self {
        Self { priority, stager, current: None, next: None, padding_owed: 0 }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.current.is_none()
    }

    /// Takes the next chunk to send unless one is under way, and says whether it did.
    pub(super) fn claim(&mut self, link: &Link) -> bool {
        let is_void = |out: &mut Outgoing| out.header_sent == 0 && out.job.has_ended();
        self.current.take_if(is_void);
        self.next.take_if(is_void);
        let was_idle = self.is_idle();
        if was_idle {
            self.current = self.next.take().or_else(|| self.take_chunk(link));
        }
        if self.current.as_ref().is_some_and(|out| out.download.is_some()) && self.next.is_none() {
            self.next = self.take_chunk(link);
        }
        was_idle && !self.is_idle()
    }

    fn take_chunk(&self, link: &Link) -> Option<Outgoing> {
        let most = |job: &Job| match (link.transport, job.station()) {
            (Transport::Shm, None) => RING_CHUNK_BYTES,
            _ => LONGEST_CHUNK,
        };
        let (job, rest) = link.feeds(self.priority).lock().claim(most)?;
        let (offset, piece, len) = (rest.start.offset, rest.start.piece as u32, rest.len as u32);
        let download = job.station().map(|station| self.stager.download(station, &job, rest));
        let header = ChunkHeader { id: job.id, offset, piece, len, padding: [0; _] };
        Some(Outgoing { job, header, header_sent: 0, rest, download })
    }

    pub(super) fn send(&mut self, link: &Link, pipe: &Pipe) -> Result<bool> {
        if self.padding_owed > 0 && !self.is_idle() {
            let sent = pipe.send(&[[0; TRAILER_BYTES][..self.padding_owed as usize].into()])?;
            self.padding_owed -= sent;
            return Ok(sent > 0);
        }
        let is_ready =
            |out: &mut Outgoing| out.download.as_ref().is_none_or(|it| it.get().is_some());
        let Some(mut out) = self.current.take_if(is_ready) else { return Ok(false) };
        let sent = out.send(pipe)?;
        let of_header = sent.min((size_of::<ChunkHeader>() - out.header_sent) as u64);
        if sent - of_header > out.rest.len {
            self.padding_owed = of_header + out.rest.len + TRAILER_BYTES as u64 - sent;
            out.job.moved(out.header.len.into(), link.stream_path());
        } else {
            out.header_sent += of_header as usize;
            out.rest.len -= out.job.plan.advance(&mut out.rest.start, sent - of_header).len;
            self.current = Some(out);
        }
        Ok(sent > 0)
    }
}

impl Outgoing {
    fn send(&self, pipe: &Pipe) -> Result<u64> {
        let Self { job, header, rest, .. } = self;
        // While this is held the source cannot be withdrawn, so the trailer can go with it.
        let held = job.hold().ok();
        let staged = self.download.as_ref().and_then(|download| download.get());
        let mut parts = ArrayVec::<View<'_>, MAX_VECTORS>::new();
        parts.push(header.as_bytes()[self.header_sent..].into());
        let trailer = match (held.as_ref().map(|held| held.reach()), staged) {
            (Some(Reach::Host(src)), _) => {
                parts.extend(job.plan.ranges_of(*rest).map(|at| src.view().slice(at.src, at.len)));
                &[VALID; TRAILER_BYTES]
            }
            (Some(Reach::Device(_)), Some(buffer)) => {
                parts.push(buffer.view().slice(u64::from(header.len) - rest.len, rest.len).view());
                &[VALID; TRAILER_BYTES]
            }
            _ => {
                let zeros = View::from(&[0; FILLER][..]);
                parts.extend(filler(rest.len).map(|len| zeros.slice(0, len)));
                &[!VALID; TRAILER_BYTES]
            }
        };
        parts.push(trailer[..].into());
        pipe.send(&parts)
    }
}
