//! Copies and fills, and the rules on where their bytes may be.

use std::sync::Arc;

use device_sim::memory::{Access, AddressSpace, Class, Span, space};
use device_sim::stream::{Piece, Stream as Queue, Task, Transfer};

use crate::prelude::*;
use crate::stream::queue;

type Kind = aclrtMemcpyKind;

const INVALID: aclError = ACL_ERROR_RT_PARAM_INVALID;

/// Pieces that have been checked, and how they will be copied.
pub(crate) struct Copier {
    device: Device,
    /// None for a synchronous copy.
    queue: Option<Arc<Queue>>,
    pieces: Vec<Piece>,
}

/// One copy, as the caller gave it.
pub(crate) struct Request {
    pub(crate) to: Pointer,
    pub(crate) room: usize,
    pub(crate) from: ConstPointer,
    pub(crate) len: usize,
    pub(crate) kind: Kind,
}

impl Copier {
    pub(crate) fn new(stream: Option<Pointer>) -> Result<Self> {
        let (queue, device) = match stream {
            Some(stream) => queue(stream).map(|(queue, device)| (Some(queue), device))?,
            None => (None, runtime().device()?),
        };
        Ok(Self { device, queue, pieces: Vec::new() })
    }

    /// Checks a copy, and gives the pieces that it came to.
    pub(crate) fn add(&mut self, space: &AddressSpace, request: Request) -> Result<&[Piece]> {
        let Request { to, room, from, len, kind } = request;
        require!(len <= room, INVALID, "{len} bytes do not fit in a destination of {room}");
        let (to, from, first) =
            (to.expose_provenance(), from.expose_provenance(), self.pieces.len());
        let mut done = 0;
        while done < len {
            // SAFETY: ACL's caller vouches for host memory, and the call blocks if it is pageable.
            let (to, from) = unsafe {
                let to = space.any_span(self.device, to + done, len - done, Access::Write)?;
                (to, space.any_span(self.device, from + done, len - done, Access::Read)?)
            };
            let size = to.size().min(from.size());
            let piece = Piece { to: to.part(0, size), from: from.part(0, size) };
            self.check(space, &piece, kind)?;
            self.pieces.push(piece);
            done += size;
        }
        Ok(&self.pieces[first..])
    }

    fn check(&self, space: &AddressSpace, Piece { to, from }: &Piece, kind: Kind) -> Result {
        let (source, destination) = (from.device(), to.device());
        let fits = match (source, destination) {
            _ if kind == Kind::ACL_MEMCPY_DEFAULT => true,
            (None, None) => kind == Kind::ACL_MEMCPY_HOST_TO_HOST,
            (Some(_), None) => kind == Kind::ACL_MEMCPY_DEVICE_TO_HOST,
            (None, Some(_)) => matches!(
                kind,
                Kind::ACL_MEMCPY_HOST_TO_DEVICE | Kind::ACL_MEMCPY_HOST_TO_BUF_TO_DEVICE
            ),
            _ if kind == Kind::ACL_MEMCPY_DEVICE_TO_DEVICE => true,
            _ if source == destination => kind == Kind::ACL_MEMCPY_INNER_DEVICE_TO_DEVICE,
            _ => kind == Kind::ACL_MEMCPY_INTER_DEVICE_TO_DEVICE,
        };
        require!(fits, INVALID, "{kind:?} from {} to {}", from.class().name(), to.class().name());
        require!(!to.overlaps(from), INVALID, "the source and the destination overlap");
        require!(
            self.queue.is_none() || source.or(destination).is_some(),
            ACL_ERROR_RT_FEATURE_NOT_SUPPORT,
            "a copy from host to host cannot be asynchronous"
        );

        if to.is_imported_from_peer() || from.is_imported_from_peer() {
            let broken = [
                (source.and(destination).is_none(), "a copy with the host"),
                (kind == Kind::ACL_MEMCPY_DEFAULT, "an inferred kind of copy"),
                (self.queue.is_none() && source == destination, "a synchronous copy in one device"),
            ];
            for (is_broken, what) in broken {
                require!(!is_broken, INVALID, "{what}, on memory imported from another device");
            }
        }
        // The address space has checked the way there. This is the way back.
        let mut own = [to, from].into_iter().filter(|span| span.class() == Class::Allocated);
        let check = |owner| space.check_peer_access(owner, self.device);
        Ok(own.try_for_each(|span| span.device().map_or(Ok(()), check))?)
    }

    /// Copies from the last piece to the first, to show up a caller who relies on their order.
    pub(crate) fn run(mut self) -> Result {
        self.pieces.reverse();
        let is_pageable = |span: &Span| span.class() == Class::Pageable;
        let blocks = self.pieces.iter().any(|it| is_pageable(&it.to) || is_pageable(&it.from));
        let transfer = Transfer(self.pieces);
        Ok(match self.queue {
            None => transfer.run_now(),
            Some(queue) if blocks => queue.submit_and_wait(Task::copy(transfer)),
            Some(queue) => queue.submit(Task::copy(transfer)),
        }?)
    }
}

fn copy(stream: Option<Pointer>, request: Request) -> Result {
    let mut copier = Copier::new(stream)?;
    copier.add(&space(), request)?;
    copier.run()
}

#[apply(export)]
fn aclrtMemcpy(to: Pointer, room: usize, from: ConstPointer, len: usize, kind: Kind) -> Result {
    copy(None, Request { to, room, from, len, kind })
}

#[apply(export)]
fn aclrtMemcpyAsync(
    to: Pointer,
    room: usize,
    from: ConstPointer,
    len: usize,
    kind: Kind,
    stream: Pointer,
) -> Result {
    copy(Some(stream), Request { to, room, from, len, kind })
}

#[apply(export)]
fn aclrtMemset(to: Pointer, room: usize, value: i32, len: usize) -> Result {
    let device = runtime().device()?;
    spans_to_fill(device, to, room, len)?.iter().for_each(|span| span.fill(value as u8));
    Ok(())
}

#[apply(export)]
fn aclrtMemsetAsync(to: Pointer, room: usize, value: i32, len: usize, stream: Pointer) -> Result {
    let (queue, device) = queue(stream)?;
    Ok(queue.submit(Task::fill(spans_to_fill(device, to, room, len)?, value as u8))?)
}

fn spans_to_fill(device: Device, to: Pointer, room: usize, len: usize) -> Result<Vec<Span>> {
    require!(len <= room, INVALID, "{len} bytes do not fit in a destination of {room}");
    let (space, mut spans, mut done) = (space(), Vec::new(), 0);
    while done < len {
        let span = space.leading_span(device, to.addr() + done, len - done, Access::Write)?;
        done += span.size();
        spans.push(span);
    }
    Ok(spans)
}
