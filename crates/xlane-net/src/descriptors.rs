//! Passing open descriptors over a [local](crate::Connection::is_local) connection, each with a
//! number that says what it is.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::event::PollFlags;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use xlane_core::{Deadline, Error, ErrorKind, Result};

use crate::socket::{closed, when_ready};

const SPACE: usize = rustix::cmsg_space!(ScmRights(1));

/// Sends `descriptor` with its `label`. With a deadline that has passed, this tries once.
pub fn send(
    socket: BorrowedFd<'_>,
    label: u64,
    descriptor: BorrowedFd<'_>,
    deadline: Deadline,
) -> Result<()> {
    let (label, rights) = (label.to_le_bytes(), [descriptor]);
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&rights));
    let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
    let attempt = || sendmsg(socket, &[IoSlice::new(&label)], &mut control, flags);
    when_ready(socket, PollFlags::OUT, deadline, attempt).map(drop)
}

/// Receives a label and its descriptor. With a deadline that has passed, this tries once.
pub fn receive(socket: BorrowedFd<'_>, deadline: Deadline) -> Result<(u64, OwnedFd)> {
    let mut label = [0; 8];
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
    let attempt = || recvmsg(socket, &mut [IoSliceMut::new(&mut label)], &mut control, flags);
    let received = when_ready(socket, PollFlags::IN, deadline, attempt)?;
    let descriptor = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut rights) => rights.next(),
        _ => None,
    });
    match (received.bytes, descriptor) {
        (0, _) => Err(closed()),
        (8, Some(descriptor)) => Ok((u64::from_le_bytes(label), descriptor)),
        (8, None) => {
            let message =
                "a descriptor from the peer was dropped; raise the limit with `ulimit -n`";
            Err(Error::new(ErrorKind::LimitExceeded, message))
        }
        _ => Err(Error::new(ErrorKind::Protocol, "the peer sent a descriptor with a short label")),
    }
}
