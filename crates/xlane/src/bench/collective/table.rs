//! The results, in the columns of nccl-tests or as JSON.

use anyhow::Result;
use serde::Serialize;

use super::flags::{Buffers, Flags};
use crate::bench::job::{Loops, Row};
use crate::flags::spelling;
use crate::output::{count, say, say_json};

const COLUMNS: &str = "\
#                                                               out-of-place                       in-place
#       size         count      type   redop    root      time   algbw   busbw #wrong      time   algbw   busbw #wrong
#        (B)    (elements)                                (us)  (GB/s)  (GB/s)             (us)  (GB/s)  (GB/s)";

#[derive(Serialize)]
pub(super) struct Line {
    #[serde(flatten)]
    pub(super) row: Row,
    /// The elements of one rank's input.
    pub(super) count: u64,
    #[serde(rename = "type")]
    pub(super) type_name: &'static str,
    pub(super) redop: &'static str,
    pub(super) buffers: Buffers,
    pub(super) in_place: bool,
    pub(super) algbw: f64,
    pub(super) busbw: f64,
    pub(super) wrong: u64,
}

pub(super) struct Table {
    json: bool,
    busbw: Vec<f64>,
    wrong: u64,
}

impl Table {
    pub(super) fn begin(op: &str, ranks: u32, flags: &Flags) -> Result<Self> {
        if !flags.json {
            let (ranks, buffers) = (count(ranks, "rank"), spelling(&flags.buffers));
            let Loops { warm_up, calls, runs } = flags.loops();
            let (calls, runs) = (count(calls, "call"), count(runs, "run"));
            say(format_args!(
                "# {op}: {ranks}, {buffers} buffers, {runs} of {calls} after {warm_up}\n#\n{COLUMNS}"
            ))?;
        }
        Ok(Self { json: flags.json, busbw: Vec::new(), wrong: 0 })
    }

    /// One size: out of place, and then in place.
    pub(super) fn add(&mut self, lines: &[Line; 2]) -> Result<()> {
        self.busbw.extend(lines.iter().map(|line| line.busbw));
        self.wrong += lines.iter().map(|line| line.wrong).sum::<u64>();
        if self.json {
            return lines.iter().try_for_each(say_json);
        }
        let [apart, in_place] =
            lines.each_ref().map(|Line { row, algbw, busbw, wrong, .. }| {
                format!("{:>9.2} {algbw:>7.2} {busbw:>7.2} {wrong:>6}", row.us)
            });
        let Line { row: Row { bytes, .. }, count, type_name, redop, .. } = &lines[0];
        say(format_args!(
            "{bytes:>12} {count:>13} {type_name:>9} {redop:>7} {:>7} {apart} {in_place}",
            -1
        ))
    }

    pub(super) fn end(self) -> Result<()> {
        if self.json {
            return Ok(());
        }
        let verdict = if self.wrong == 0 { "OK" } else { "FAILED" };
        say(format_args!("# Out of bounds values : {} {verdict}", self.wrong))?;
        let mean = self.busbw.iter().sum::<f64>() / self.busbw.len() as f64;
        say(format_args!("# Avg bus bandwidth    : {mean:.3}"))
    }
}
