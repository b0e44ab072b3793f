//! What takes the place of TLS in a build without it, so that no other code has two forms.

use std::os::fd::BorrowedFd;

use xlane_core::{Deadline, Result};

use crate::handshake::{Binding, Role};

/// The encryption of one connection. This build lacks the `tls` feature, so there is never one.
#[derive(Debug)]
pub enum TlsSession {}

#[expect(missing_docs, reason = "none can be called")]
impl TlsSession {
    pub fn send(&self, _: BorrowedFd<'_>, _: usize, _: impl FnMut(&mut [u8])) -> Result<usize> {
        match *self {}
    }

    pub fn flush(&self, _: BorrowedFd<'_>) -> Result<bool> {
        match *self {}
    }

    pub fn receive(&self, _: BorrowedFd<'_>, _: usize, _: impl FnMut(&[u8])) -> Result<usize> {
        match *self {}
    }

    pub(crate) fn read(&self, _: BorrowedFd<'_>, _: &mut [u8]) -> Result<usize> {
        match *self {}
    }
}

pub(crate) fn negotiate(_: BorrowedFd<'_>, _: Role, _: Deadline) -> Result<(TlsSession, Binding)> {
    Err(crate::encryption::not_built())
}
