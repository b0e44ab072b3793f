//! Merges the ranks' output, so that no line holds the bytes of two. It performs no I/O.

use std::time::{Duration, Instant};

use xlane_core::Rank;

/// How long an unfinished line waits for its end, before it is taken for a prompt and shown.
const PATIENCE: Duration = Duration::from_millis(100);
/// An unfinished line is shown once it is this long.
const LONGEST_LINE: usize = 1 << 20;
/// The C library cuts its output into multiples of this, with no regard for lines.
const STDIO_BUFFER: usize = 4096;

/// What one stream of one rank has written, and has not been shown yet.
#[derive(Default)]
pub(super) struct Held {
    bytes: Vec<u8>,
    due: Option<Instant>,
}

impl Held {
    /// Adds `bytes`, and returns what may be shown at once.
    pub(super) fn push(&mut self, bytes: &[u8], now: Instant) -> Vec<u8> {
        let whole = bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
        let mut ready = Vec::new();
        if whole > 0 || self.bytes.len() >= LONGEST_LINE {
            ready = self.take();
            ready.extend_from_slice(&bytes[..whole]);
        }
        self.bytes.extend_from_slice(&bytes[whole..]);
        let may_be_prompt = !self.bytes.is_empty() && !bytes.len().is_multiple_of(STDIO_BUFFER);
        self.due = may_be_prompt.then(|| self.due.unwrap_or(now + PATIENCE));
        ready
    }

    /// When to [`take`](Self::take) the rest, if no more comes.
    pub(super) fn due(&self) -> Option<Instant> {
        self.due
    }

    pub(super) fn take(&mut self) -> Vec<u8> {
        std::mem::take(self).bytes
    }
}

/// The state of a file that several ranks write to.
#[derive(Default)]
pub(super) struct Page {
    /// Whose line is unfinished.
    open: Option<Rank>,
}

impl Page {
    /// What to write so that `bytes` are on lines of `rank`'s own.
    pub(super) fn lay_out(&mut self, rank: Rank, bytes: &[u8], tagged: bool) -> Vec<u8> {
        let mut text = Vec::with_capacity(bytes.len());
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            if self.open.take_if(|open| *open != rank).is_some() {
                text.push(b'\n');
            }
            if tagged && self.open.is_none() {
                text.extend_from_slice(format!("[{rank}] ").as_bytes());
            }
            text.extend_from_slice(line);
            self.open = (!line.ends_with(b"\n")).then_some(rank);
        }
        text
    }

    pub(super) fn is_mid_line(&self) -> bool {
        self.open.is_some()
    }
}
