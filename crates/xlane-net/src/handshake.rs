//! The proof, in both directions, that two ends hold the same secret.
//!
//! Each end sends a hello: `xlane\r\n\0`, a little-endian `u32` version and a 32-byte nonce. The
//! client then signs both nonces, and only if that is right does the server. So a stranger who
//! dials in learns nothing to guess the secret from, and a recorded exchange is of no use again.

use std::os::fd::BorrowedFd;

use xlane_core::{Deadline, Error, ErrorKind, Result};

use crate::socket::{read_exact, write_all};
use crate::{Secret, random};

const MAGIC: [u8; 8] = *b"xlane\r\n\0";
const VERSION: u32 = 1;
/// What the server sends instead of its proof, so that the client can name the cause.
const REFUSAL: [u8; 32] = [0; 32];

type Nonce = [u8; 32];

/// One end of a handshake.
pub(crate) struct Handshake<'a> {
    pub(crate) socket: BorrowedFd<'a>,
    pub(crate) secret: &'a Secret,
    /// Signed too, so that a proof made for the network cannot be relayed to a local socket,
    /// where descriptors are handed out.
    pub(crate) local: bool,
    pub(crate) deadline: Deadline,
}

impl Handshake<'_> {
    pub(crate) fn as_client(&self) -> Result<()> {
        let ours = self.send_hello()?;
        self.expect_magic()?;
        let nonces = [ours, self.receive_nonce()?];
        self.write(self.proof(b"client", &nonces).as_bytes())?;
        self.expect_proof(b"server", &nonces)
    }

    pub(crate) fn as_server(&self) -> Result<()> {
        self.expect_magic()?;
        let ours = self.send_hello()?;
        let nonces = [self.receive_nonce()?, ours];
        self.expect_proof(b"client", &nonces).inspect_err(|_| drop(self.write(&REFUSAL)))?;
        self.write(self.proof(b"server", &nonces).as_bytes())
    }

    fn send_hello(&self) -> Result<Nonce> {
        let nonce = random()?;
        self.write(&[&MAGIC[..], &VERSION.to_le_bytes(), &nonce].concat())?;
        Ok(nonce)
    }

    fn expect_magic(&self) -> Result<()> {
        if self.read()? == MAGIC {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Protocol, "the other end is not xlane; check the port"))
    }

    fn receive_nonce(&self) -> Result<Nonce> {
        match u32::from_le_bytes(self.read()?) {
            VERSION => self.read(),
            theirs => Err(Error::version_mismatch("the handshake", VERSION.into(), theirs.into())),
        }
    }

    fn expect_proof(&self, role: &[u8; 6], nonces: &[Nonce; 2]) -> Result<()> {
        if self.proof(role, nonces) == self.read::<32>()? {
            return Ok(());
        }
        let message = "the two ends hold different secrets; give both the same XLANE_SECRET";
        Err(Error::new(ErrorKind::Unauthenticated, message))
    }

    fn proof(&self, role: &[u8; 6], nonces: &[Nonce; 2]) -> blake3::Hash {
        self.secret.sign(&[role, &[self.local.into()], nonces.as_flattened()])
    }

    fn write(&self, bytes: &[u8]) -> Result<()> {
        write_all(self.socket, bytes, self.deadline)
    }

    fn read<const N: usize>(&self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        read_exact(self.socket, &mut bytes, self.deadline)?;
        Ok(bytes)
    }
}
