//! Printing that survives a closed pipe.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use comfy_table::{Row, Table, presets};
use serde::Serialize;

/// Prints a line of results. A reader that has left changes neither the work nor the exit status.
pub(crate) fn say(line: impl Display) -> Result<()> {
    match writeln!(io::stdout(), "{line}") {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

pub(crate) fn say_json(row: &impl Serialize) -> Result<()> {
    say(serde_json::to_string(row)?)
}

pub(crate) fn say_table(rows: impl IntoIterator<Item = impl Into<Row>>) -> Result<()> {
    say(Table::new().load_style(presets::NOTHING).add_rows(rows).trim_fmt())
}

/// Prints exactly one line on standard error, whatever a file name brings into it.
pub(crate) fn note(message: impl Display) {
    let line = message.to_string().replace(char::is_control, " ");
    let _ = writeln!(io::stderr(), "xlane: {line}");
}

/// A time in the unit that suits it.
pub(crate) fn time(duration: Duration) -> String {
    format!("{duration:.1?}")
}

pub(crate) fn count(number: impl Display, noun: &str) -> String {
    let number = number.to_string();
    let plural = if number == "1" { "" } else { "s" };
    format!("{number} {noun}{plural}")
}

/// What follows the name of a path or a transport.
pub(crate) fn encryption(is_encrypted: bool) -> &'static str {
    if is_encrypted { " with TLS" } else { "" }
}
