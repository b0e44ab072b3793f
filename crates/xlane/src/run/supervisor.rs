//! Waits for the ranks, passes signals on to them, and ends them all when one fails.

use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};
use std::{fmt, io, thread};

use anyhow::Result;
use rustix::process::{
    Pid, Signal, WaitOptions, WaitStatus, getpid, kill_process, set_child_subreaper, wait, waitpid,
};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
use signal_hook::low_level::signal_name;
use xlane_core::Rank;

use super::process::{self, Group};
use super::relay::{Relay, Relayed};

const FORWARDED: [Signal; 7] = [
    Signal::INT,
    Signal::TERM,
    Signal::HUP,
    Signal::QUIT,
    Signal::USR1,
    Signal::USR2,
    Signal::TSTP,
];

/// How a job is ended: each signal follows a wait. The first wait outlasts the second in which
/// ranks notice a death, so that they can say what it interrupted.
const ENDING: [(Duration, Signal); 2] =
    [(Duration::from_millis(1500), Signal::TERM), (Duration::from_secs(2), Signal::KILL)];

/// The first rank of a job to fail.
#[derive(Debug)]
pub(crate) struct Failure {
    rank: Rank,
    pid: Pid,
    status: WaitStatus,
    /// Nobody was reading the output any more, which is no news to whoever closed the pipe.
    pub(crate) is_closed_pipe: bool,
}

impl Failure {
    /// The rank's status, as a shell would give it.
    pub(crate) fn status(&self) -> u8 {
        let signalled = self.status.terminating_signal().map(|signal| 128 + signal);
        signalled.or(self.status.exit_status()).map_or(u8::MAX, |status| status as u8)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {} (pid {}) ", self.rank, self.pid.as_raw_pid())?;
        match self.status.terminating_signal().map(|signal| (signal, signal_name(signal))) {
            Some((_, Some(name))) => write!(f, "was killed by {name}"),
            Some((signal, None)) => write!(f, "was killed by signal {signal}"),
            None => write!(f, "exited with status {}", self.status()),
        }
    }
}

impl std::error::Error for Failure {}

enum Event {
    ChildEnded(Option<Pid>),
    Signal(Signal),
    Relayed(Relayed),
}

struct Member {
    rank: Rank,
    group: Group,
    /// Whether the rank's own process has yet to end. Its children may outlast it.
    is_running: bool,
}

pub(super) struct Supervisor {
    /// The ranks of which any process is left.
    members: Vec<Member>,
    failure: Option<Failure>,
    relayed: Option<Relayed>,
    events: Receiver<Event>,
    sender: Sender<Event>,
}

impl Supervisor {
    /// Signals are kept from here on, for [`watch`](Self::watch).
    pub(super) fn new() -> io::Result<Self> {
        // Orphans come to us, so the end of a group's last process is an event like any other.
        set_child_subreaper(Some(getpid()))?;
        let heeded = FORWARDED.into_iter().filter(|&signal| !process::is_ignored(signal));
        let mut signals =
            SignalsInfo::<WithRawSiginfo>::new(heeded.chain([Signal::CHILD]).map(Signal::as_raw))?;
        let (sender, events) = mpsc::channel();
        let to_supervisor = sender.clone();
        thread::Builder::new().name("signals".into()).spawn(move || {
            signals.forever().try_for_each(|info| {
                let forwarded = FORWARDED.into_iter().find(|known| known.as_raw() == info.si_signo);
                let ended = || Event::ChildEnded(process::child_in(&info));
                to_supervisor.send(forwarded.map_or_else(ended, Event::Signal)).ok()
            })
        })?;
        Ok(Self { members: Vec::new(), failure: None, relayed: None, events, sender })
    }

    pub(super) fn adopt(&mut self, rank: Rank, group: Group) {
        self.members.push(Member { rank, group, is_running: true });
    }

    /// Returns once every process has ended, and its output has been passed on.
    pub(super) fn watch(mut self, relay: Relay) -> Result<()> {
        let sender = self.sender.clone();
        let relaying = relay.start(move |relayed| drop(sender.send(Event::Relayed(relayed))))?;
        while self.failure.is_none() && self.members.iter().any(|member| member.is_running) {
            self.handle(self.events.recv()?);
        }
        self.end_the_rest();
        drop(relaying);
        self.verdict()
    }

    fn end_the_rest(&mut self) {
        for (patience, signal) in ENDING {
            self.wait_for_all(patience);
            self.signal(signal);
        }
        let running = self.members.iter().filter(|member| member.is_running);
        running.for_each(|member| member.group.kill_leader());
        // Only a process that is stuck in a driver takes long over this.
        self.wait_for_all(Duration::from_secs(10));
    }

    fn wait_for_all(&mut self, patience: Duration) {
        let deadline = Instant::now() + patience;
        while !self.members.is_empty()
            && let Some(left) = deadline.checked_duration_since(Instant::now())
            && let Ok(event) = self.events.recv_timeout(left)
        {
            self.handle(event);
        }
    }

    fn verdict(mut self) -> Result<()> {
        let relayed = loop {
            if let Some(relayed) = self.relayed.take() {
                break relayed;
            }
            match self.events.recv()? {
                // No rank is left to take it, and a stalled reader must not make us unkillable.
                Event::Signal(signal @ (Signal::INT | Signal::TERM | Signal::QUIT)) => {
                    signal_hook::low_level::emulate_default_handler(signal.as_raw())?;
                }
                event => self.handle(event),
            }
        };
        if relayed.errors_end_mid_line && (self.failure.is_some() || relayed.outcome.is_err()) {
            let _ = io::Write::write_all(&mut io::stderr(), b"\n");
        }
        relayed.outcome?;
        let Some(mut failure) = self.failure else { return Ok(()) };
        let pipe_status = 128 + Signal::PIPE.as_raw();
        failure.is_closed_pipe = relayed.reader_left && i32::from(failure.status()) == pipe_status;
        Err(failure.into())
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::ChildEnded(first) => self.reap(first),
            Event::Signal(Signal::TSTP) => {
                self.signal(Signal::STOP);
                let _ = kill_process(getpid(), Signal::STOP);
                self.signal(Signal::CONT);
            }
            Event::Signal(signal) => self.signal(signal),
            Event::Relayed(relayed) => self.relayed = Some(relayed),
        }
    }

    fn signal(&self, signal: Signal) {
        self.members.iter().for_each(|member| member.group.signal(signal));
    }

    /// Takes `first` before the others, which may have failed only because it did.
    fn reap(&mut self, first: Option<Pid>) {
        if let Ok(Some((pid, status))) = waitpid(first, WaitOptions::NOHANG) {
            self.record(pid, status);
        }
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            self.record(pid, status);
        }
        // An empty group's number is free for a stranger's, so it must not be signalled again.
        self.members.retain(|member| member.is_running || !member.group.is_empty());
    }

    fn record(&mut self, pid: Pid, status: WaitStatus) {
        let Some(member) = self.members.iter_mut().find(|member| member.group.leader() == pid)
        else {
            return;
        };
        member.is_running = false;
        if status.exit_status() != Some(0) {
            let rank = member.rank;
            self.failure.get_or_insert(Failure { rank, pid, status, is_closed_pipe: false });
        }
    }
}
