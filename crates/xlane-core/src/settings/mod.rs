//! Every `XLANE_*` variable. This module is for xlane's own crates; `docs/settings.md` is what
//! users are promised, and a test keeps the two alike.
//!
//! An engine's variable is named after its builder's method, and a heap's has `HEAP_` before that.

mod strays;
#[cfg(test)]
mod tests;

use std::ffi::{OsStr, OsString};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;
use std::{env, fmt};

pub use self::strays::{Stray, claim_strays, report_strays};
use crate::{Error, ErrorKind, Result, limits};

/// The silence after which an engine gives up on a peer, by default.
pub const USUAL_PEER_TIMEOUT: Duration = Duration::from_secs(10);
/// The least that it can be set to.
pub const SHORTEST_PEER_TIMEOUT: Duration = Duration::from_millis(100);

macro_rules! variables {
    ($($name:ident: $type:ty = $parse:expr, $allowed:literal;)+) => {
        $(
            #[doc = concat!("`XLANE_", stringify!($name), "`: ", $allowed, ".")]
            pub const $name: Variable<$type> = Variable {
                name: concat!("XLANE_", stringify!($name)),
                allowed: $allowed,
                parse: $parse,
            };
        )+

        /// All of them, for checking and listing.
        pub const ALL: &[Variable<()>] = &[$(Variable {
            name: $name.name,
            allowed: $allowed,
            parse: |value| ($name.parse)(value).map(drop),
        }),+];
    };
}

variables! {
    SECRET: OsString = secret, "any text that is not blank";
    TLS: bool = switch, "1 or 0";
    LOG: String = text, "a level such as debug, or a list such as hixl_exec=trace";
    ALLOW_UNKNOWN: String = text, "names with commas between";

    TRANSPORT: &str = transport, "auto, shm, tcp, ucx or hixl";
    THREADS: usize = |it| count(it, limits::THREADS), "a number from 1 to 256";
    TCP_STREAMS: usize = |it| count(it, limits::TCP_STREAMS), "a number from 1 to 16";
    PEER_TIMEOUT: Duration = |it| time(it, SHORTEST_PEER_TIMEOUT), "a time of 100ms or more, such as 30s";
    HIXL_ENDPOINTS: String = text, "entries such as device=0,address=192.0.2.10";

    HEAP_TIMEOUT: Duration = |it| time(it, Duration::from_nanos(1)), "a time such as 30s or 10min";
    HEAP_HOST_NAME: String = text, "any name";
    HEAP_FIRST_PORT: u16 = |it| number(it, 1..=u16::MAX), "a port from 1 to 65535";

    RANK: u32 = |it| number(it, 0..=MOST_RANKS - 1), "a number from 0 to 4095";
    RANKS: u32 = |it| number(it, 1..=MOST_RANKS), "a number from 1 to 4096";
    JOB: String = text, "a job's unique id";
    RENDEZVOUS: String = text, "HOST:PORT";

    SCHED_SOCKET: PathBuf = path, "a path";
    ACL_LIBRARY: PathBuf = path, "a path";
    HIXL_LIBRARY: PathBuf = path, "a path";
    UCX_LIBRARY: PathBuf = path, "a path";
    CC: PathBuf = path, "a command";
    CXX: PathBuf = path, "a command";
}

const MOST_RANKS: u32 = limits::RANKS.max() as u32;

/// A variable whose value is a `T`.
#[derive(Debug)]
pub struct Variable<T> {
    /// Its whole name.
    pub name: &'static str,
    /// What follows "set it to" in an error.
    allowed: &'static str,
    parse: fn(&OsStr) -> Option<T>,
}

impl<T> Variable<T> {
    /// Its value, if it has one. The first such call in a process also [reports](report_strays)
    /// the names that are unknown, since one of them may have been meant for this.
    pub fn get(&self) -> Result<Option<T>> {
        report_strays();
        self.interpret(env::var_os(self.name))
    }

    /// Its value, if it has one, as it may be printed.
    pub fn shown(&self) -> Option<String> {
        let value = env::var_os(self.name).filter(|value| !value.is_empty())?;
        Some(if self.name == SECRET.name { "set, and not shown".into() } else { lossy(&value) })
    }

    /// An empty value is what a template leaves when its own variable is missing. It counts as
    /// none, unless to go on without it would be unsafe.
    fn interpret(&self, value: Option<OsString>) -> Result<Option<T>> {
        let is_guard = [SECRET.name, TLS.name].contains(&self.name);
        let value = value.filter(|value| is_guard || !value.is_empty());
        value.map(|value| (self.parse)(&value).ok_or_else(|| self.refusal(&value, ""))).transpose()
    }

    fn refusal(&self, value: &OsStr, cause: impl fmt::Display) -> Error {
        let Self { name, allowed, .. } = self;
        let message = format_args!("{name} is {value:?}{cause}; set it to {allowed}, or unset it");
        Error::new(ErrorKind::InvalidArgument, message)
    }
}

impl Variable<String> {
    /// Its value, in a syntax that only a crate above this one knows.
    pub fn get_with<T, E: fmt::Display>(
        &self,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>> {
        let Some(text) = self.get()? else { return Ok(None) };
        parse(&text).map(Some).map_err(|why| self.refusal(text.as_ref(), format_args!(" ({why})")))
    }
}

/// Refuses a bad value in any variable, whether or not the caller is going to need it.
pub fn check() -> Result<()> {
    ALL.iter().try_for_each(|variable| variable.get().map(drop))
}

fn lossy(text: &OsStr) -> String {
    text.to_string_lossy().into()
}

fn text(value: &OsStr) -> Option<String> {
    value.to_str().map(Into::into)
}

fn path(value: &OsStr) -> Option<PathBuf> {
    Some(value.into())
}

fn secret(value: &OsStr) -> Option<OsString> {
    (!value.as_encoded_bytes().trim_ascii().is_empty()).then(|| value.into())
}

fn one_of(value: &OsStr, words: &[&'static str]) -> Option<&'static str> {
    let value = value.to_str()?.trim();
    words.iter().copied().find(|word| word.eq_ignore_ascii_case(value))
}

fn switch(value: &OsStr) -> Option<bool> {
    let is_on = one_of(value, &["1", "true", "on"]).map(|_| true);
    is_on.or(one_of(value, &["0", "false", "off"]).map(|_| false))
}

fn transport(value: &OsStr) -> Option<&'static str> {
    one_of(value, &["auto", "shm", "tcp", "ucx", "hixl"])
}

fn number<T: FromStr + PartialOrd>(value: &OsStr, range: RangeInclusive<T>) -> Option<T> {
    value.to_str()?.trim().parse().ok().filter(|number| range.contains(number))
}

fn count(value: &OsStr, limit: limits::Limit) -> Option<usize> {
    number(value, 1..=limit.max() as usize)
}

fn time(value: &OsStr, least: Duration) -> Option<Duration> {
    humantime::parse_duration(value.to_str()?).ok().filter(|&time| time >= least)
}
