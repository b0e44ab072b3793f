//! `xlane doctor`: what works on this machine, or between it and a peer, found by trying it.

mod machine;
mod peer;
mod reach;
mod speed;

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use hixl_exec::Address;
use serde::Serialize;
use serde_json::Value;

use self::peer::Examination;
use crate::flags::{self, Encryption, Link, Transport};

/// Try each back end and transport here, or test the engine at ADDR, and say why anything fails
#[derive(Args)]
pub(crate) struct Doctor {
    /// A running engine of any kind, as HOST:PORT; its memory and messages are left alone
    #[arg(value_name = "ADDR")]
    address: Option<Address>,
    /// How the bytes travel; XLANE_TRANSPORT sets the default
    #[arg(long, value_enum, default_value_t = Transport::of_variable(), requires = "address")]
    transport: Transport,
    /// The longest wait for any one step
    #[arg(long, default_value = "5s", value_parser = flags::timeout, requires = "address")]
    timeout: Duration,
    /// Encrypt TCP connections, as XLANE_TLS=1 does; both ends must
    #[arg(long, requires = "address")]
    tls: bool,
    /// Print a line of JSON for each finding
    #[arg(long)]
    json: bool,
}

impl Doctor {
    pub(crate) fn run(self) -> Result<()> {
        let Self { address, transport, timeout, tls, json } = self;
        let Some(address) = address else { return machine::examine(json) };
        let link = Link { transport, encryption: Encryption { tls }, ..Link::default() };
        Examination { address, link, timeout, json }.run()
    }
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Backend,
    Transport,
    Setting,
    Variable,
    Peer,
}

#[derive(Serialize)]
struct Finding {
    kind: Kind,
    name: String,
    works: bool,
    detail: String,
    /// More keys, for a program that would otherwise parse `detail`.
    #[serde(flatten)]
    facts: Value,
}

impl Finding {
    fn new(kind: Kind, name: &str, outcome: Result<String>) -> Self {
        let (name, works) = (name.to_owned(), outcome.is_ok());
        let detail = outcome.unwrap_or_else(|why| format!("{why:#}"));
        Self { kind, name, works, detail, facts: Value::Null }
    }

    fn verdict(&self) -> &'static str {
        if self.works { "ok" } else { "no" }
    }
}
