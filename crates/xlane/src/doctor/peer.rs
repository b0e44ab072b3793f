//! The steps of making a link to a peer, one at a time, as far as they succeed.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, anyhow};
use hixl_exec::{Address, Engine, ErrorKind, Peer, Secret, Transport, checkup};
use serde_json::{Value, json};
use xlane_core::{Deadline, Escaped};
use xlane_net::Connection;

use super::{Finding, Kind, machine, reach, speed};
use crate::flags::{self, Link};
use crate::output::{self, say, say_json};

const RELEASE: &str = env!("CARGO_PKG_VERSION");

pub(super) struct Examination {
    pub(super) address: Address,
    pub(super) link: Link,
    pub(super) timeout: Duration,
    pub(super) json: bool,
}

/// What a step found, in words and as JSON's keys.
pub(super) type Found = (String, Value);

impl Examination {
    pub(super) fn run(&self) -> Result<()> {
        let listener = self.require("reach", reach::listener(&self.address, self.timeout))?;
        let secret = self.require("secret", Secret::load().map_err(Into::into))?;
        let tls = self.link.encryption.tls || secret.wants_tls();
        self.greet(listener, &secret.with_tls(tls))?;

        let (engine, peer) = self.require("path", self.connect(listener))?;
        self.report("path", self.path(&peer))?;
        self.report("latency", self.require("latency", speed::latency(&peer, self.timeout))?)?;
        let bandwidth = speed::bandwidth(&engine, &peer, self.timeout);
        self.report("bandwidth", self.require("bandwidth", bandwidth)?)
    }

    /// The first exchanges settle several steps, and the kind of a failure says which it was.
    fn greet(&self, listener: SocketAddr, secret: &Secret) -> Result<()> {
        let (timeout, deadline) = (self.timeout, Deadline::after(self.timeout));
        let dialled = Connection::dial(&listener.into(), secret, deadline);
        let greeted = dialled.map(|connection| release_of(connection, deadline));
        let reached = || {
            let detail = format!("xlane answers at {listener}");
            self.report("reach", (detail, json!({"address": listener})))
        };
        let tls = secret.wants_tls();
        let agreed = || {
            let detail = format!("{} at both ends", if tls { "on" } else { "off" });
            reached().and_then(|()| self.report("tls", (detail, json!({"tls": tls}))))
        };

        let release = match greeted {
            Ok(release) => release,
            Err(why) => {
                // The step's name says this much.
                let cause = why.to_string().replace(&format!("cannot connect to {listener}: "), "");
                let source = machine::secret_source()?;
                let (passed, step, cause) = match why.kind() {
                    ErrorKind::VersionMismatch => (reached(), "versions", cause),
                    ErrorKind::Unsupported => (reached(), "tls", cause),
                    ErrorKind::Unauthenticated => {
                        (agreed(), "secret", format!("{cause}; this end's is {source}"))
                    }
                    kind => (Ok(()), "reach", not_xlane(listener, kind, &cause, timeout)),
                };
                return passed.and_then(|()| self.require(step, Err(anyhow!(cause))));
            }
        };
        agreed()?;
        let detail = format!("both ends hold the one {}", machine::secret_source()?);
        self.report("secret", (detail, Value::Null))?;
        let (release, protocol) = (self.require("versions", release)?, checkup::PROTOCOL);
        let detail = format!(
            "xlane {} there and {RELEASE} here; protocol {protocol}",
            release.escape_debug()
        );
        self.report("versions", (detail, json!({"release": release, "protocol": protocol})))
    }

    fn connect(&self, listener: SocketAddr) -> Result<(Engine, Peer)> {
        let engine = self.link.engine().peer_timeout(flags::peer_timeout(self.timeout)?).build()?;
        let peer = engine.connect(listener, self.timeout)?;
        Ok((engine, peer))
    }

    fn path(&self, peer: &Peer) -> Found {
        let (transport, advertised) = (peer.transport(), peer.address());
        let why = match transport {
            Transport::Tcp => checkup::why_tcp(peer, Deadline::after(self.timeout)),
            Transport::Shm => match checkup::try_cross_memory(peer) {
                Ok(()) => "the peer's pools are mapped, and its own memory is read by cma".into(),
                Err(why) => {
                    let is_refused = why.kind() == ErrorKind::PermissionDenied;
                    let why =
                        if is_refused { machine::why_no_cross_memory() } else { why.to_string() };
                    format!("the peer's own memory takes the ring, which is slower, since {why}")
                }
            },
            _ => "both ends ask for it".into(),
        };
        let mut detail = format!("{transport}{}: {why}", output::encryption(peer.is_encrypted()));
        if *advertised != self.address {
            detail += &format!("; it tells others to dial {advertised}");
        }
        (detail, json!({"transport": transport.to_string(), "advertised": advertised}))
    }

    fn report(&self, step: &str, (detail, facts): Found) -> Result<()> {
        self.print(&Finding { facts, ..Finding::new(Kind::Peer, step, Ok(detail)) })
    }

    /// Reports a failure, which ends the examination.
    fn require<T>(&self, step: &str, outcome: Result<T>) -> Result<T> {
        outcome.or_else(|why| {
            let finding = Finding::new(Kind::Peer, step, Err(why));
            self.print(&finding)?;
            Err(anyhow!("{} failed at the step `{step}`: {}", self.address, finding.detail))
        })
    }

    /// A later step may take its whole timeout, so each is printed as it ends.
    fn print(&self, finding: &Finding) -> Result<()> {
        let Finding { name, detail, .. } = finding;
        match self.json {
            true => say_json(finding),
            false => say(format_args!("{name:9}  {}  {}", finding.verdict(), Escaped(detail))),
        }
    }
}

fn release_of(connection: Connection, deadline: Deadline) -> Result<String> {
    checkup::release(connection, deadline).map_err(|why| match why.kind() {
        ErrorKind::Protocol | ErrorKind::Disconnected => {
            anyhow!("the peer is xlane but no engine, perhaps a job's rendezvous; check the port")
        }
        _ => why.into(),
    })
}

fn not_xlane(listener: SocketAddr, kind: ErrorKind, cause: &str, timeout: Duration) -> String {
    let but = match kind {
        ErrorKind::Timeout => &format!(
            "has said nothing in {timeout:?}; it is stopped, overloaded or not xlane, so check \
             the process and the port"
        ),
        ErrorKind::Disconnected => {
            "closes them unanswered; it is not xlane, or is a proxy with nothing behind it"
        }
        _ => cause,
    };
    format!("{listener} takes connections, but {but}")
}
