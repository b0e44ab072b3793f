//! Preemptible queues.

mod commands;
mod open;
mod scheduler;

use std::sync::Arc;

use parking_lot::Mutex;
use pyo3::prelude::*;
use xqueue_preempt::{Hints, Level, Sequence, Stream, Window, XQueue};

use self::open::Open;
pub(crate) use self::scheduler::Scheduler;
use crate::errors::{Failure, Result};
use crate::memory::Operand;
use crate::owned::Owned;
use crate::words::{seconds, snake_case};

/// A priority, a share, a deadline and a laxity.
type PlainHints = (i32, u32, Option<f64>, Option<f64>);

#[pyclass(frozen, module = "xlane._native")]
pub(crate) struct Queue {
    open: Owned<Mutex<Option<Arc<Open>>>>,
    #[pyo3(get)]
    id: String,
    #[pyo3(get)]
    device: String,
    #[pyo3(get)]
    level: u8,
}

impl Queue {
    fn open(&self) -> Result<Arc<Open>> {
        self.open.get()?.lock().clone().ok_or_else(|| Failure::closed("the queue"))
    }
}

#[pymethods]
impl Queue {
    #[new]
    fn new(
        device: &str,
        name: String,
        level: Option<u8>,
        scheduler: Option<&Scheduler>,
        delay: Option<f64>,
        fixed: Option<(u32, u32)>,
        hints: &Bound<'_, PyAny>,
    ) -> Result<Self> {
        let window = match (fixed, delay) {
            (Some((threshold, batch)), _) => Window::Fixed { threshold, batch },
            (_, Some(delay)) => Window::Adaptive { delay: seconds(delay)? },
            _ => Window::default(),
        };
        let (py, hints) = (hints.py(), hints_of(hints.extract()?)?);
        let mut builder = XQueue::builder().name(name).window(window).hints(hints);
        if let Some(level) = level {
            builder = builder.level(level_of(level)?);
        }
        if let Some(scheduler) = scheduler {
            builder = builder.scheduler(scheduler.0.get()?);
        }
        let queue = py.detach(|| builder.build(&xlane_device::open(device.parse()?)?))?;
        let (id, device) = (queue.id().to_string(), queue.device().to_string());
        let (level, open) = (queue.preemption_level() as u8, Arc::new(Open::new(queue)));
        Ok(Self { open: Owned::new(Mutex::new(Some(open))), id, device, level })
    }

    fn copy(&self, dst: &Bound<'_, PyAny>, src: &Bound<'_, PyAny>, timeout: f64) -> Result<u64> {
        let (py, open) = (dst.py(), self.open()?);
        let (dst, src) = (Operand::writable("dst", dst)?, Operand::readable("src", src)?);
        open.submit(py, commands::copy(open.queue.device(), &open.loans, dst, src)?, timeout)
    }

    fn call(&self, py: Python<'_>, function: Py<PyAny>, timeout: f64) -> Result<u64> {
        let open = self.open()?;
        open.submit(py, open.calls.command(function), timeout)
    }

    fn status(&self, py: Python<'_>, number: u64) -> Result<String> {
        let open = self.open()?;
        let status = py.detach(|| open.queue.status(Sequence(number)))?;
        open.loans.recover();
        Ok(snake_case(status))
    }

    fn wait(&self, py: Python<'_>, number: u64, timeout: f64) -> Result<()> {
        let open = self.open()?;
        // A wrong number is not the queue's failure.
        self.status(py, number).and(open.calls.check_outside())?;
        open.retry(py, timeout, |queue, deadline| queue.wait(Sequence(number), deadline))
    }

    fn wait_all(&self, py: Python<'_>, timeout: f64) -> Result<()> {
        let open = self.open()?;
        open.calls.check_outside()?;
        open.retry(py, timeout, XQueue::wait_all)
    }

    fn suspend(&self, py: Python<'_>, timeout: f64) -> Result<()> {
        self.open()?.retry(py, timeout, XQueue::suspend)
    }

    fn resume(&self, py: Python<'_>) -> Result<()> {
        self.open().map(|open| py.detach(|| open.queue.resume()))
    }

    fn resume_and_drop(&self, py: Python<'_>, timeout: f64) -> Result<()> {
        self.open()?.retry(py, timeout, XQueue::resume_and_drop)
    }

    fn is_suspended(&self, py: Python<'_>) -> Result<bool> {
        self.open().map(|open| py.detach(|| open.queue.is_suspended()))
    }

    fn hints(&self, py: Python<'_>) -> Result<PlainHints> {
        let hints = self.open().map(|open| py.detach(|| open.queue.hints()))?;
        let [deadline, laxity] = [hints.deadline, hints.laxity].map(|it| Some(it?.as_secs_f64()));
        Ok((hints.priority, hints.share, deadline, laxity))
    }

    fn set_hints(&self, py: Python<'_>, hints: PlainHints) -> Result<()> {
        let (open, hints) = (self.open()?, hints_of(hints)?);
        Ok(py.detach(|| open.queue.set_hints(hints))?)
    }

    fn is_closed(&self) -> bool {
        self.open().is_err()
    }

    /// What it does not drain, because it is not told to or is interrupted, it drops.
    fn close(&self, py: Python<'_>, drains: bool) -> Result<()> {
        let Ok(open) = self.open() else { return Ok(()) };
        open.calls.check_outside()?;
        let drained = if drains { open.drain(py) } else { Ok(()) };
        let taken = self.open.get()?.lock().take();
        drop(taken);
        py.detach(|| open.end(!drains || drained.is_err()))?;
        drained
    }
}

fn level_of(number: u8) -> Result<Level> {
    let level = [Level::One, Level::Two, Level::Three].into_iter().find(|&it| it as u8 == number);
    level.ok_or_else(|| Failure::invalid(format_args!("level must be 1, 2 or 3, not {number}")))
}

fn hints_of((priority, share, deadline, laxity): PlainHints) -> Result<Hints> {
    let mut hints = Hints::new().priority(priority).share(share);
    hints.deadline = deadline.map(seconds).transpose()?;
    hints.laxity = laxity.map(seconds).transpose()?;
    Ok(hints)
}
