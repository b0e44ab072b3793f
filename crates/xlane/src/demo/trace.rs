//! One timeline for all of the demo's processes, in Chrome's trace event format.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::output::say;
use crate::pull::OutFile;
use crate::{cache, system};

/// Times in a timeline are readings of this clock.
pub(super) fn now() -> Duration {
    system::uptime().expect("the monotonic clock is never negative")
}

/// Where a timeline will go. It appears whole or not at all.
pub(super) struct TraceFile {
    path: PathBuf,
    file: OutFile,
}

impl TraceFile {
    pub(super) fn create(path: &Path) -> Result<Self> {
        let create = || {
            // As in `xlane demo --trace kv.safetensors`, where a name was forgotten.
            ensure!(cache::open(path).is_err(), "it holds a cache; name another file");
            OutFile::create(path)
        };
        Ok(Self { path: path.into(), file: create().with_context(|| cannot_write(path))? })
    }

    pub(super) fn write(self, timeline: &Timeline) -> Result<()> {
        let Self { path, mut file } = self;
        let text = serde_json::to_vec(&json!({"traceEvents": timeline.events}))?;
        file.append(&text).and_then(|()| file.commit()).with_context(|| cannot_write(&path))?;
        say(format_args!("\ntrace     {}; open it at https://ui.perfetto.dev", path.display()))
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write the trace to {}", path.display())
}

pub(super) struct Timeline {
    start: Duration,
    events: Vec<Value>,
    /// The last number given to a process, a track or an arrow. Two hosts may have the same pids.
    last_id: u32,
}

/// A row of slices, which must not overlap.
#[derive(Clone, Copy)]
pub(super) struct Track {
    process: u32,
    thread: u32,
}

/// A point inside a slice, by which an arrow finds it.
#[derive(Clone, Copy)]
pub(super) struct Anchor(Track, u64);

impl Timeline {
    pub(super) fn since(start: Duration) -> Self {
        Self { start, events: Vec::new(), last_id: 0 }
    }

    /// Adds a process, and gives its tracks.
    pub(super) fn process<const N: usize>(&mut self, name: &str, tracks: [&str; N]) -> [Track; N] {
        let process = self.next_id();
        let named = |what, name| json!({"ph": "M", "name": what, "args": {"name": name}});
        self.push(Track { process, thread: process }, 0, named("process_name", name));
        tracks.map(|name| {
            let track = Track { process, thread: self.next_id() };
            self.push(track, 0, named("thread_name", name));
            track
        })
    }

    pub(super) fn slice(
        &mut self,
        track: Track,
        name: &str,
        time: Range<Duration>,
        details: Value,
    ) -> Anchor {
        let start = self.micros(time.start);
        let len = self.micros(time.end).saturating_sub(start);
        self.push(track, start, json!({"ph": "X", "name": name, "dur": len, "args": details}));
        Anchor(track, start + len / 2)
    }

    pub(super) fn instant(&mut self, track: Track, name: &str, time: Duration) {
        self.push(track, self.micros(time), json!({"ph": "i", "s": "t", "name": name}));
    }

    pub(super) fn arrow(&mut self, from: Anchor, to: Anchor) {
        let id = self.next_id();
        for (phase, Anchor(track, time)) in [("s", from), ("f", to)] {
            let event = json!({"ph": phase, "bp": "e", "cat": "cache", "name": "layer", "id": id});
            self.push(track, time, event);
        }
    }

    fn push(&mut self, Track { process, thread }: Track, time: u64, mut event: Value) {
        (event["pid"], event["tid"], event["ts"]) = (process.into(), thread.into(), time.into());
        self.events.push(event);
    }

    /// Whole ones, since a viewer's rounding of fractions could make neighbours overlap.
    fn micros(&self, time: Duration) -> u64 {
        time.saturating_sub(self.start).as_micros() as u64
    }

    fn next_id(&mut self) -> u32 {
        self.last_id += 1;
        self.last_id
    }
}
