//! Printing that survives a closed pipe, and in which no peer or file can steer the terminal.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use comfy_table::{Table, presets};
use serde::Serialize;
use xlane_core::Escaped;

/// Prints lines of results. All but the breaks between them is escaped, so a name that could hold
/// one must be [`Escaped`] already.
pub(crate) fn say(lines: impl Display) -> Result<()> {
    write(String::from_iter(lines.to_string().split('\n').map(|it| format!("{}\n", Escaped(it)))))
}

pub(crate) fn clear_screen() -> Result<()> {
    write("\x1b[H\x1b[2J")
}

/// A reader that has left changes neither the work nor the exit status.
fn write(text: impl AsRef<[u8]>) -> Result<()> {
    match io::stdout().write_all(text.as_ref()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

pub(crate) fn say_json(row: &impl Serialize) -> Result<()> {
    say(serde_json::to_string(row)?)
}

pub(crate) fn say_table(
    rows: impl IntoIterator<Item = impl IntoIterator<Item = impl Display>>,
) -> Result<()> {
    let rows = rows.into_iter().map(|row| Vec::from_iter(row.into_iter().map(Escaped)));
    say(Table::new().load_style(presets::NOTHING).add_rows(rows).trim_fmt())
}

/// Prints exactly one line on standard error, whatever a file name brings into it.
pub(crate) fn note(message: impl Display) {
    let _ = io::stderr().write_all(format!("xlane: {}\n", Escaped(message)).as_bytes());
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
