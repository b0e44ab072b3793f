//! Queues the crates' `tracing` events for `xlane._logs`.

use std::fmt::{self, Write};
use std::os::fd::RawFd;
use std::sync::Arc;

use parking_lot::RwLock;
use pyo3::prelude::*;
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::prelude::*;
use xlane_core::Escaped;

use crate::bell::Mailbox;
use crate::errors::Result;

/// Past this many unread records, as when the interpreter is busy for long, new ones are dropped.
const MOST_UNREAD: usize = 10_000;

/// A level as `logging` numbers them, a crate, and a message.
type Record = (u8, &'static str, String);

/// A forked child replaces its parent's.
static RECORDS: RwLock<Option<Arc<Mailbox<Record>>>> = RwLock::new(None);

#[pyclass(frozen, module = "xlane._native")]
pub(crate) struct Logs(Arc<Mailbox<Record>>);

#[pymethods]
impl Logs {
    #[new]
    fn new() -> Result<Self> {
        let records = Mailbox::new()?;
        // In a child, a thread that no longer exists may hold the lock; it then has no logs.
        if let Some(mut current) = RECORDS.try_write() {
            *current = Some(records.clone());
        }
        // It fails in a child too, which has its parent's subscriber.
        let _ =
            tracing::subscriber::set_global_default(tracing_subscriber::registry().with(Forward));
        Ok(Self(records))
    }

    fn fileno(&self) -> RawFd {
        self.0.fileno()
    }

    fn take(&self) -> Vec<Record> {
        self.0.take()
    }
}

/// A warning for each unknown `XLANE_*` variable, which the crates then leave to the caller.
#[pyfunction]
pub(crate) fn unknown_variables() -> Vec<String> {
    xlane_core::settings::claim_strays().iter().map(ToString::to_string).collect()
}

struct Forward;

impl<S: Subscriber> Layer<S> for Forward {
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        metadata.is_event() && *metadata.level() <= Level::DEBUG
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let records = RECORDS.try_read().and_then(|records| records.clone());
        let Some(records) = records.filter(|records| records.len() < MOST_UNREAD) else { return };
        let level = match *event.metadata().level() {
            Level::ERROR => 40,
            Level::WARN => 30,
            Level::INFO => 20,
            _ => 10,
        };
        let mut line = Line::default();
        event.record(&mut line);
        let source = event.metadata().target().split("::").next().unwrap_or_default();
        records.post((level, source, Escaped(line.message + &line.fields).to_string()));
    }
}

#[derive(Default)]
struct Line {
    message: String,
    fields: String,
}

impl Visit for Line {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let _infallible = match field.name() {
            "message" => write!(self.message, "{value:?}"),
            name => write!(self.fields, " {name}={value:?}"),
        };
    }
}
