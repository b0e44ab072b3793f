//! System calls that read and write views directly, with no staging buffer.

use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};

use arrayvec::ArrayVec;

use super::{View, ViewMut};

/// The most parts that one call takes: the kernel's `IOV_MAX`.
pub const MAX_VECTORS: usize = 1024;

/// Sends as much of `parts` as `socket` takes now, and returns how much that was.
pub fn send(socket: BorrowedFd<'_>, parts: &[View<'_>]) -> io::Result<u64> {
    let (socket, flags) = (socket.as_raw_fd(), libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL);
    if let [only] = parts {
        // SAFETY: a view's bytes are readable.
        return count(unsafe { libc::send(socket, only.as_ptr().cast(), only.len() as _, flags) });
    }
    let message = message(parts.as_ptr().cast(), parts.len());
    // SAFETY: a `View` is laid out as an `iovec`, and its bytes are readable.
    count(unsafe { libc::sendmsg(socket, &raw const message, flags) })
}

/// Receives what `socket` has now into `parts`, and returns how much that was: 0 at its end.
pub fn receive(socket: BorrowedFd<'_>, parts: &[ViewMut<'_>]) -> io::Result<u64> {
    let (socket, flags) = (socket.as_raw_fd(), libc::MSG_DONTWAIT);
    if let [only] = parts {
        let (start, len) = (only.as_mut_ptr().cast(), only.view().len() as _);
        // SAFETY: the view's bytes are writable.
        return count(unsafe { libc::recv(socket, start, len, flags) });
    }
    let mut message = message(parts.as_ptr().cast(), parts.len());
    // SAFETY: a `ViewMut` is laid out as an `iovec`, and its bytes are writable. The kernel does
    // not change the list itself.
    count(unsafe { libc::recvmsg(socket, &raw mut message, flags) })
}

/// Has `socket` count as readable only once it holds `bytes`. [`receive`] still takes less.
pub fn set_low_water(socket: BorrowedFd<'_>, bytes: u32) -> io::Result<()> {
    let (bytes, size) =
        (libc::c_int::try_from(bytes).unwrap_or(libc::c_int::MAX), size_of::<libc::c_int>() as _);
    let (socket, value) = (socket.as_raw_fd(), (&raw const bytes).cast());
    // SAFETY: the option is an `int`, and the pointer and size are those of one.
    count(unsafe { libc::setsockopt(socket, libc::SOL_SOCKET, libc::SO_RCVLOWAT, value, size) } as _)
        .map(drop)
}

/// Whether `socket` may have bytes to receive. Unlike asking for them, this does not take the lock
/// that the kernel needs in order to deliver some. It does not notice the end of the stream.
pub fn has_input(socket: BorrowedFd<'_>) -> bool {
    // The first of the counters is the memory that received packets take.
    let (mut queued, mut size) = (1u32, size_of::<u32>() as libc::socklen_t);
    let (socket, value) = (socket.as_raw_fd(), (&raw mut queued).cast());
    // SAFETY: the kernel writes at most `size` bytes there.
    unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_MEMINFO, value, &raw mut size) };
    queued > 0
}

/// Reads the addresses `remote` of process `pid` into `local`, and returns the bytes read.
///
/// At most [`MAX_VECTORS`] of each are used, and the count is short at the first bad address.
pub fn read_process(
    pid: u32,
    remote: impl Iterator<Item = Range<u64>>,
    local: &[ViewMut<'_>],
) -> io::Result<u64> {
    let vector = |range: Range<u64>| libc::iovec {
        iov_base: std::ptr::without_provenance_mut(range.start as usize),
        iov_len: range.end.saturating_sub(range.start) as usize,
    };
    let remote: ArrayVec<_, MAX_VECTORS> = remote.take(MAX_VECTORS).map(vector).collect();
    let (locals, remotes) = (local.len().min(MAX_VECTORS) as _, remote.len() as _);
    // SAFETY: a `ViewMut` is laid out as an `iovec`, and its bytes are writable. The remote
    // addresses are only read, by the kernel, which checks them.
    count(unsafe {
        libc::process_vm_readv(pid as _, local.as_ptr().cast(), locals, remote.as_ptr(), remotes, 0)
    })
}

fn message(parts: *const libc::iovec, len: usize) -> libc::msghdr {
    // SAFETY: a `msghdr` is integers and pointers, for which zero is valid.
    let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
    message.msg_iov = parts.cast_mut();
    message.msg_iovlen = len.min(MAX_VECTORS) as _;
    message
}

fn count(returned: isize) -> io::Result<u64> {
    u64::try_from(returned).map_err(|_| io::Error::last_os_error())
}
