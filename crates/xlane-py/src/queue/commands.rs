//! Commands made of Python's arrays and callables.

use std::sync::Arc;
use std::thread::{self, ThreadId};

use parking_lot::Mutex;
use pyo3::prelude::*;
use xlane_core::{Command, CopyRange, DeviceId, Error, ErrorKind, limits};

use crate::errors::{Failure, Result};
use crate::memory::{Loans, Operand};

/// A copy that a stream of `device` will accept, since a refusal would end the queue.
pub(super) fn copy(device: DeviceId, loans: &Loans, dst: Operand, src: Operand) -> Result<Command> {
    for operand in [&dst, &src] {
        let (name, place) = (operand.name(), operand.device());
        if place != device && place != DeviceId::HOST {
            let message = format_args!("{name} is on {place}, and the queue on {device}");
            return Err(Failure::invalid(message));
        }
    }
    let runs = src.runs_to(&dst)?;
    limits::PIECES.check(runs.len() as u64)?;
    let ranges = Vec::from_iter(runs);
    if ranges.is_empty() {
        return Ok(Command::host_function(|| ()));
    } else if overlap(&src, &dst, &ranges) {
        return Err(Failure::invalid("src and dst overlap"));
    }
    Ok(Command::copy(loans.lend(src)?, loans.lend(dst)?, ranges)?)
}

/// Whether any byte is both read and written by `ranges`, which are all of one length.
fn overlap(src: &Operand, dst: &Operand, ranges: &[CopyRange]) -> bool {
    let (from, to) = (src.span(), dst.span());
    if src.device() != dst.device() || from.end <= to.start || to.end <= from.start {
        return false;
    }
    let ends = |range: &CopyRange| [(from.start + range.src, false), (to.start + range.dst, true)];
    let mut starts = Vec::from_iter(ranges.iter().flat_map(ends));
    starts.sort_unstable();
    starts.windows(2).any(|pair| pair[0].1 != pair[1].1 && pair[1].0 - pair[0].0 < ranges[0].len)
}

/// What a queue knows of its callables.
#[derive(Default)]
pub(super) struct Calls {
    running_on: Mutex<Option<ThreadId>>,
    /// What ended the queue. It is locked only under the interpreter lock.
    raised: Mutex<Option<PyErr>>,
}

impl Calls {
    pub(super) fn command(self: &Arc<Self>, function: Py<PyAny>) -> Command {
        let calls = self.clone();
        Command::try_host_function(move |_| {
            let exiting = || Err(Error::new(ErrorKind::Cancelled, "the interpreter is exiting"));
            Python::try_attach(|py| calls.run(function.into_bound(py))).unwrap_or_else(exiting)
        })
    }

    fn run(&self, function: Bound<'_, PyAny>) -> xlane_core::Result<()> {
        *self.running_on.lock() = Some(thread::current().id());
        let outcome = function.call0();
        *self.running_on.lock() = None;
        outcome.map(drop).map_err(|raised| {
            let error = Error::new(ErrorKind::Device, format_args!("a callable raised {raised}"));
            *self.raised.lock() = Some(raised);
            error
        })
    }

    /// Refuses a wait that could never end.
    pub(super) fn check_outside(&self) -> Result<()> {
        if *self.running_on.lock() == Some(thread::current().id()) {
            return Err(Failure::unsupported("a callable cannot wait for its own queue"));
        }
        Ok(())
    }

    /// The exception behind `error`, if there is one.
    pub(super) fn explain(&self, py: Python<'_>, error: Error) -> Failure {
        match &*self.raised.lock() {
            Some(raised) if error.kind() == ErrorKind::Device => raised.clone_ref(py).into(),
            _ => error.into(),
        }
    }
}
