use std::sync::{Arc, mpsc};
use std::thread;

use xlane_core::{Device, Error, ErrorKind, Level, Priority, Result, Stream, limits, meter};

use crate::queue::{Log, Queue};
use crate::scheduler::{Enrolment, Identity};
use crate::{Hints, Scheduler, Window, XQueue};

/// Settings for an [`XQueue`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct XQueueBuilder {
    name: String,
    level: Option<Level>,
    window: Window,
    hints: Hints,
    scheduler: Option<Scheduler>,
    device: Option<Arc<dyn Device>>,
    device_name: Option<String>,
}

impl XQueueBuilder {
    /// What `xlane sched` calls the queue.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// How far a suspension reaches. The default is as far as the stream allows, and more is refused.
    pub fn level(self, level: Level) -> Self {
        Self { level: Some(level), ..self }
    }

    /// How many commands are in flight.
    pub fn window(self, window: Window) -> Self {
        Self { window, ..self }
    }

    /// What the scheduler goes by at first.
    pub fn hints(self, hints: Hints) -> Self {
        Self { hints, ..self }
    }

    /// Who suspends and resumes the queue. Without one, only its owner does.
    pub fn scheduler(self, scheduler: &Scheduler) -> Self {
        Self { scheduler: Some(scheduler.clone()), ..self }
    }

    /// What the scheduler calls the device, in place of its id. Queues compete if their names are
    /// the same, so give one where processes number their devices differently.
    pub fn device_name(self, name: impl Into<String>) -> Self {
        Self { device_name: Some(name.into()), ..self }
    }

    /// The device whose context the worker binds, for launch callbacks that call its driver.
    pub fn device(self, device: Arc<dyn Device>) -> Self {
        Self { device: Some(device), ..self }
    }

    /// A queue over a new stream of `device`.
    pub fn build(self, device: &Arc<dyn Device>) -> Result<XQueue> {
        self.device(device.clone()).wrap(device.create_stream(Priority::Bulk)?)
    }

    /// A queue over `stream`, which nothing else may use from now on.
    pub fn wrap(self, stream: Arc<dyn Stream>) -> Result<XQueue> {
        let (most, id) = (stream.level(), stream.device());
        let level = self.level.unwrap_or(most);
        if level > most {
            let (level, most) = (level as u8, most as u8);
            let message = format_args!("a stream of {id} has preemption level {most}, not {level}");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        if let Some(other) = self.device.as_ref().map(|it| it.id()).filter(|&other| other != id) {
            let message = format_args!("the stream is of {id}, and the device is {other}");
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        let device = self.device_name.unwrap_or_else(|| id.to_string());
        limits::NAME_BYTES.check(self.name.len().max(device.len()) as u64)?;
        self.hints.check()?;

        let (log, is_scheduled) = (Log::new(level, self.window)?, self.scheduler.is_some());
        let identity = Identity { name: self.name, device };
        let enrolment = Arc::new(Enrolment::new(identity, self.hints, self.scheduler));
        let reporter = enrolment.clone();
        let watcher =
            is_scheduled.then(|| Box::new(move |queue: &Queue| reporter.report(queue)) as _);
        let queue = Arc::new(Queue::new(stream, log, watcher));
        let worker = start_worker(queue.clone(), enrolment.clone(), self.device)?;
        Ok(XQueue { queue, level, enrolment, worker: Some(worker) })
    }
}

fn start_worker(
    queue: Arc<Queue>,
    enrolment: Arc<Enrolment>,
    device: Option<Arc<dyn Device>>,
) -> Result<thread::JoinHandle<()>> {
    let (report, reported) = mpsc::channel();
    let Identity { name, device: device_name, .. } = &enrolment.identity;
    let (theirs, names) = (queue.clone(), meter::admit([name, device_name]));
    let work = move || {
        // The worker lasts until the last command has ended, which the handle may not.
        let _metrics = meter::enrol(move |sheet| theirs.report(&names, sheet));
        let bound = device.as_ref().map_or(Ok(()), |device| device.bind_thread());
        if bound.is_ok() {
            enrolment.join(&queue);
        }
        if report.send(bound.clone()).is_ok() && bound.is_ok() {
            queue.work();
            enrolment.leave();
        }
    };
    let worker = thread::Builder::new().name("xlane-launch".into()).spawn(work);
    let worker = worker.map_err(|cause| Error::io("cannot start a queue's worker", cause))?;
    let panicked =
        |_| Err(Error::new(ErrorKind::Device, "a queue's worker panicked as it started"));
    reported.recv().unwrap_or_else(panicked).map(|()| worker)
}
