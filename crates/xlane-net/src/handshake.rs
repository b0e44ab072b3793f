//! The proof, in both directions, that two ends hold the same secret.
//!
//! Each end sends a hello: `xlane\r\n\0`, a little-endian `u32` version, a byte for its
//! [stance](Stance) on TLS and a 32-byte nonce. If both want TLS, its handshake comes next, and
//! all else is inside it. The client then signs both nonces, and only if that is right does the
//! server. So a stranger who dials in learns nothing to guess the secret from, and a recorded
//! exchange is of no use again.

use std::os::fd::BorrowedFd;

use xlane_core::{Deadline, Error, ErrorKind, Result};

use crate::encryption::Stance;
use crate::socket::Wire;
use crate::{Secret, TlsSession, random, tls};

const MAGIC: [u8; 8] = *b"xlane\r\n\0";
const VERSION: u32 = 2;
/// What the server sends instead of its proof, so that the client can name the cause.
const REFUSAL: [u8; 32] = [0; 32];

type Nonce = [u8; 32];
/// What the two ends of one TLS session share, and no other two do. It is signed with the nonces,
/// so a relay that has a session with each end cannot pass on their proofs.
pub(crate) type Binding = [u8; 32];

#[derive(Clone, Copy)]
pub(crate) enum Role {
    Client,
    Server,
}

/// One end of a handshake.
pub(crate) struct Handshake<'a> {
    pub(crate) socket: BorrowedFd<'a>,
    pub(crate) secret: &'a Secret,
    /// Signed too, so that a proof made for the network cannot be relayed to a local socket,
    /// where descriptors are handed out. Nothing local is encrypted.
    pub(crate) local: bool,
    pub(crate) deadline: Deadline,
}

impl Handshake<'_> {
    pub(crate) fn run(&self, role: Role) -> Result<Option<TlsSession>> {
        let stance = Stance::new(self.secret.wants_tls() && !self.local)?;
        let nonces = self.greet(role, stance)?;
        let negotiate = || tls::negotiate(self.socket, role, self.deadline);
        let (session, binding) = (stance == Stance::On).then(negotiate).transpose()?.unzip();

        let binding = binding.as_ref().map_or(&[][..], |binding| binding);
        let proof = |role: &[u8; 6]| {
            self.secret.sign(&[role, &[self.local.into()], nonces.as_flattened(), binding])
        };
        let (client, server) = (proof(b"client"), proof(b"server"));
        let wire = Wire { tls: session.as_ref(), ..self.wire() };
        match role {
            Role::Client => {
                wire.write_all(client.as_bytes())?;
                expect_proof(wire, server)?;
            }
            Role::Server => {
                expect_proof(wire, client).inspect_err(|_| drop(wire.write_all(&REFUSAL)))?;
                wire.write_all(server.as_bytes())?;
            }
        }
        Ok(session)
    }

    /// Swaps hellos, and gives the client's nonce and then the server's.
    fn greet(&self, role: Role, stance: Stance) -> Result<[Nonce; 2]> {
        let (wire, ours) = (self.wire(), random()?);
        let hello = [&MAGIC[..], &VERSION.to_le_bytes(), &[stance as u8], &ours].concat();
        match role {
            Role::Client => {
                wire.write_all(&hello)?;
                expect_magic(wire)?;
                Ok([ours, rest_of_hello(wire, stance)?])
            }
            Role::Server => {
                expect_magic(wire)?;
                wire.write_all(&hello)?;
                Ok([rest_of_hello(wire, stance)?, ours])
            }
        }
    }

    fn wire(&self) -> Wire<'_> {
        Wire::plain(self.socket, self.deadline)
    }
}

fn expect_magic(wire: Wire<'_>) -> Result<()> {
    if wire.read()? == MAGIC {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Protocol, "the other end is not xlane; check the port"))
}

fn rest_of_hello(wire: Wire<'_>, ours: Stance) -> Result<Nonce> {
    match u32::from_le_bytes(wire.read()?) {
        VERSION => {
            let [theirs, nonce @ ..] = wire.read::<33>()?;
            ours.agree(theirs).map(|()| nonce)
        }
        theirs => Err(Error::version_mismatch("the handshake", VERSION.into(), theirs.into())),
    }
}

fn expect_proof(wire: Wire<'_>, proof: blake3::Hash) -> Result<()> {
    if proof == wire.read::<32>()? {
        return Ok(());
    }
    let relay = if wire.tls.is_some() { ", and let no proxy end their TLS" } else { "" };
    let message =
        format_args!("the two ends hold different secrets; give both the same XLANE_SECRET{relay}");
    Err(Error::new(ErrorKind::Unauthenticated, message))
}
