//! A process's link to the machine's scheduler. It remembers what it has said, to say it again to
//! the next one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;

use parking_lot::{Condvar, Mutex};
use xlane_core::meter::{self, Metric, Sheet};
use xlane_core::{Deadline, Error, ErrorKind, Result};
use xlane_net::Connection;

use super::Socket;
use super::wire::{HEARTBEAT, Reply, Request, SILENCE, send_or_hang_up};
use crate::QueueId;
use crate::policy::Report;
use crate::scheduler::{Authority, Identity, Member};

const LINKS: Metric = Metric::new(
    "xlane_scheduler_links",
    "Links with the machine's scheduler. While one is down, its queues run unscheduled.",
);

pub(super) struct Client {
    shared: Arc<Shared>,
    _metrics: meter::Enrolled,
}

struct Shared {
    socket: Socket,
    state: Mutex<State>,
    closed: Condvar,
}

#[derive(Default)]
struct State {
    connection: Option<Connection>,
    queues: BTreeMap<u64, Enrolled>,
    is_closed: bool,
}

struct Enrolled {
    identity: Identity,
    report: Report,
    member: Arc<dyn Member>,
}

impl State {
    fn send(&mut self, request: &Request) {
        self.connection.iter_mut().for_each(|connection| send_or_hang_up(connection, request));
    }
}

impl Client {
    pub(super) fn start(socket: Socket) -> Result<Self> {
        let shared = Arc::new(Shared { socket, state: Mutex::default(), closed: Condvar::new() });
        let first = match shared.connect() {
            Ok(connection) => Some(connection),
            Err(error) if is_absence(&error) => {
                tracing::warn!("queues run unscheduled for now: {error}");
                None
            }
            Err(error) => return Err(error),
        };
        let (theirs, thread) = (shared.clone(), thread::Builder::new().name("xlane-sched".into()));
        let started = thread.spawn(move || theirs.stay_joined(first));
        started.map_err(|cause| Error::io("cannot join a scheduler", cause))?;
        let theirs = shared.clone();
        Ok(Self { shared, _metrics: meter::enrol(move |sheet| theirs.report(sheet)) })
    }
}

fn is_absence(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Unreachable | ErrorKind::Timeout | ErrorKind::Disconnected)
}

impl Shared {
    fn report(&self, sheet: &mut Sheet) {
        let is_up = self.state.lock().connection.is_some();
        sheet.gauge(LINKS, &[("state", "up")], is_up.into());
        sheet.gauge(LINKS, &[("state", "down")], (!is_up).into());
    }

    /// Dials, and tells of every queue. Gives the end to read from.
    fn connect(&self) -> Result<Connection> {
        let reader = self.socket.dial(Deadline::after(SILENCE))?;
        let (mut writer, mut state) = (reader.try_clone()?, self.state.lock());
        for (&number, Enrolled { identity, report, .. }) in &state.queues {
            send_or_hang_up(&mut writer, &Request::Join(number, identity.clone()));
            send_or_hang_up(&mut writer, &Request::Report(number, *report));
        }
        if state.is_closed {
            writer.hang_up();
        }
        state.connection = Some(writer);
        Ok(reader)
    }

    fn stay_joined(&self, mut reader: Option<Connection>) {
        loop {
            if let Some(Err(error)) = reader.map(|reader| self.obey(reader)) {
                self.release_all(&error);
            }
            let mut state = self.state.lock();
            self.closed.wait_while_for(&mut state, |state| !state.is_closed, HEARTBEAT);
            if state.is_closed {
                return;
            }
            drop(state);
            reader = self.connect().ok();
        }
    }

    /// Does as the scheduler says, until it is lost.
    fn obey(&self, mut reader: Connection) -> Result<()> {
        let (mut ping_at, mut lost_at) = (Deadline::after(HEARTBEAT), Deadline::after(SILENCE));
        loop {
            if ping_at.has_passed() {
                self.state.lock().send(&Request::Ping);
                ping_at = Deadline::after(HEARTBEAT);
            }
            if !reader.wait_readable(ping_at.min(lost_at)) && !lost_at.has_passed() {
                continue;
            }
            let reply = reader.receive(lost_at)?;
            lost_at = Deadline::after(SILENCE);
            let member = |number| self.state.lock().queues.get(&number).map(|it| it.member.clone());
            match reply {
                Reply::Hold(number, is_held) => {
                    member(number).iter().for_each(|it| it.hold(is_held))
                }
                Reply::Adopt(number, hints) => member(number).iter().for_each(|it| it.adopt(hints)),
                _ => {}
            }
        }
    }

    fn release_all(&self, why: &Error) {
        let mut state = self.state.lock();
        state.connection.take().inspect(Connection::hang_up);
        if !state.is_closed {
            tracing::warn!("the scheduler is lost, and queues run unscheduled: {why}");
        }
        let members = Vec::from_iter(state.queues.values().map(|queue| queue.member.clone()));
        drop(state);
        members.iter().for_each(|member| member.hold(false));
    }
}

impl Authority for Client {
    fn join(&self, QueueId { number, .. }: QueueId, identity: &Identity, member: Arc<dyn Member>) {
        let mut state = self.shared.state.lock();
        let enrolled = Enrolled { identity: identity.clone(), report: Report::default(), member };
        state.queues.insert(number, enrolled);
        state.send(&Request::Join(number, identity.clone()));
    }

    fn report(&self, QueueId { number, .. }: QueueId, report: Report) {
        let mut state = self.shared.state.lock();
        if let Some(queue) = state.queues.get_mut(&number) {
            queue.report = report;
            state.send(&Request::Report(number, report));
        }
    }

    fn leave(&self, QueueId { number, .. }: QueueId) {
        let mut state = self.shared.state.lock();
        state.queues.remove(&number);
        state.send(&Request::Leave(number));
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let mut state = self.shared.state.lock();
        state.is_closed = true;
        state.connection.take().inspect(Connection::hang_up);
        self.shared.closed.notify_all();
    }
}
