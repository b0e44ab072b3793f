//! The TLS handshake. It gives keys that are shared with whoever is at the other end, and says
//! nothing of who that is: the [proof of the secret](crate::handshake) does, by signing the binding.

use std::fmt;
use std::net::Ipv4Addr;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, LazyLock};

use ring::rand::SystemRandom;
use ring::signature::Ed25519KeyPair;
use rustls::client::Resumption;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::ring::{cipher_suite, kx_group, sign};
use rustls::crypto::{CryptoProvider, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::sign::CertifiedKey;
use rustls::version::TLS13;
use rustls::{
    ClientConfig, ClientConnection, Connection, DigitallySignedStruct, ServerConfig,
    ServerConnection, SignatureScheme,
};
use xlane_core::{Deadline, Error, ErrorKind, Result};

use super::TlsSession;
use super::inbound::{HEADER, open, record_len};
use crate::handshake::{Binding, Role};
use crate::socket::Wire;

/// That of RFC 9266.
const BINDING_LABEL: &[u8] = b"EXPORTER-Channel-Binding";

#[expect(deprecated, reason = "ring has no post-quantum key exchange, as the manual says")]
static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
    Arc::new(CryptoProvider {
        cipher_suites: vec![cipher_suite::TLS13_AES_128_GCM_SHA256],
        kx_groups: vec![kx_group::X25519],
        ..rustls::crypto::ring::default_provider()
    })
});

pub(crate) fn negotiate(
    socket: BorrowedFd<'_>,
    role: Role,
    deadline: Deadline,
) -> Result<(TlsSession, Binding)> {
    let mut connection = start(role).map_err(failed)?;
    converse(&mut connection, Wire::plain(socket, deadline))?;
    let binding = connection.export_keying_material([0; 32], BINDING_LABEL, None);
    Ok((TlsSession::new(connection), binding.map_err(failed)?))
}

fn start(role: Role) -> Result<Connection, rustls::Error> {
    match role {
        Role::Client => {
            let mut config = ClientConfig::builder_with_provider(PROVIDER.clone())
                .with_protocol_versions(&[&TLS13])?
                .dangerous()
                .with_custom_certificate_verifier(Arc::new(AnyKey))
                .with_no_client_auth();
            config.resumption = Resumption::disabled();
            // An IP address as the name keeps one out of the hello.
            let name = ServerName::from(Ipv4Addr::UNSPECIFIED);
            ClientConnection::new(config.into(), name).map(Into::into)
        }
        Role::Server => {
            let key = AlwaysResolvesServerRawPublicKeys::new(throw_away_key()?.into());
            let mut config = ServerConfig::builder_with_provider(PROVIDER.clone())
                .with_protocol_versions(&[&TLS13])?
                .with_no_client_auth()
                .with_cert_resolver(Arc::new(key));
            // No session is ever resumed.
            config.send_tls13_tickets = 0;
            ServerConnection::new(config.into()).map(Into::into)
        }
    }
}

/// Reads a record at a time, so that whatever follows the handshake stays in the socket.
fn converse(connection: &mut Connection, wire: Wire<'_>) -> Result<()> {
    loop {
        let mut flight = Vec::new();
        while connection.wants_write() {
            connection.write_tls(&mut flight).map_err(failed)?;
        }
        if !flight.is_empty() {
            wire.write_all(&flight)?;
        }
        if !connection.is_handshaking() {
            return Ok(());
        }
        let header = wire.read::<HEADER>()?;
        let mut record = header.to_vec();
        record.resize(record_len(&header)?, 0);
        wire.read_exact(&mut record[HEADER..])?;
        open(connection, &record, failed)?;
    }
}

/// TLS has a server sign its handshake, so each connection makes a key for that alone.
fn throw_away_key() -> Result<CertifiedKey, rustls::Error> {
    let document = Ed25519KeyPair::generate_pkcs8(&SystemRandom::new());
    let document = document.map_err(|_| rustls::Error::FailedToGetRandomBytes)?;
    let key = sign::any_eddsa_type(&document.as_ref().into())?;
    let public = key.public_key().expect("an Ed25519 key has a public half").to_vec();
    Ok(CertifiedKey::new(vec![public.into()], key))
}

fn failed(cause: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Protocol, format_args!("the TLS handshake failed: {cause}"))
}

/// Accepts any raw public key whose holder has signed the handshake.
#[derive(Debug)]
struct AnyKey;

impl ServerCertVerifier for AnyKey {
    fn verify_server_cert(
        &self,
        _key: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp_response: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _message: &[u8],
        _key: &CertificateDer<'_>,
        _signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(rustls::PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        key: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = &PROVIDER.signature_verification_algorithms;
        verify_tls13_signature_with_raw_key(message, &key.as_ref().into(), signature, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }

    fn requires_raw_public_keys(&self) -> bool {
        true
    }
}
