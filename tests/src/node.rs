//! The test's side of a node: starting, calling, freezing and killing the process.

use std::cell::RefCell;
use std::collections::HashSet;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::thread;
use std::time::{Duration, Instant};

use hixl_exec::Result;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::stand_in::Session;
use crate::{Settings, TestDevice, frame};

/// Longer than any timeout that a test gives a node, so that only a hang meets it.
const REPLY_TIMEOUT: Duration = Duration::from_secs(120);
/// How long a node that has closed everything gets to give its device's resources back.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(30);

thread_local! {
    /// This test's nodes that are frozen. Others cannot free what one of these has imported.
    static FROZEN: RefCell<HashSet<u32>> = RefCell::default();
}

/// Gives a process that may be frozen a process group of its own. The kernel hangs up on all of a
/// group that is orphaned with a stopped member, and this one is not orphaned while the test lives.
pub(crate) fn stand_apart(command: &mut Command) {
    command.process_group(0);
}

/// A child process that holds one engine, and takes one command at a time.
///
/// It is killed when this is dropped, and by the kernel if the thread that started it ends first.
/// On the stand-in, a rule that it broke then fails the test. If no node is frozen it is first made
/// to exit, and so does a leak.
#[derive(Debug)]
pub struct Node {
    child: Child,
    stdio: UnixStream,
    address: String,
    ended_on_purpose: bool,
    stand_in: Option<Session>,
}

impl Node {
    /// Runs `command`, which must end up in [`serve`](crate::serve). An error is the engine's.
    pub fn spawn(mut command: Command, settings: &Settings) -> Result<Self> {
        // Unlike a pipe, a socket can have a timeout.
        let (stdio, theirs) = UnixStream::pair().unwrap();
        stdio.set_read_timeout(Some(REPLY_TIMEOUT)).unwrap();
        stdio.set_write_timeout(Some(REPLY_TIMEOUT)).unwrap();
        let theirs = OwnedFd::from(theirs);
        let stand_in = (settings.device == Some(TestDevice::StandIn)).then(Session::new);
        command.envs(stand_in.iter().flat_map(Session::environment));
        stand_apart(&mut command);
        if let Some(layers) = &settings.ucx_layers {
            let is_on_a_host = command.get_program() == "nsenter";
            let device = if is_on_a_host { "wire" } else { "lo" };
            command.env("UCX_TLS", layers).env("UCX_NET_DEVICES", device);
        }
        let child = command.stdin(theirs.try_clone().unwrap()).stdout(theirs).spawn().unwrap();
        drop(command);

        let mut node =
            Self { child, stdio, address: String::new(), ended_on_purpose: false, stand_in };
        let built: Result<String> = node.call("build", settings);
        node.ended_on_purpose = built.is_err();
        node.address = built?;
        Ok(node)
    }

    /// The address that the engine advertises.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// The id of the process that was started.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Sends `SIGSTOP`, and returns once every thread has stopped.
    pub fn freeze(&self) {
        let pid = Pid::from_child(&self.child);
        kill_process(pid, Signal::STOP).unwrap();
        let (_, status) = waitpid(Some(pid), WaitOptions::UNTRACED).unwrap().unwrap();
        assert!(status.stopped(), "the node at {} died: {status:?}", self.address);
        FROZEN.with_borrow_mut(|frozen| frozen.insert(self.pid()));
    }

    /// Sends `SIGCONT`.
    pub fn resume(&self) {
        kill_process(Pid::from_child(&self.child), Signal::CONT).unwrap();
        FROZEN.with_borrow_mut(|frozen| frozen.remove(&self.pid()));
    }

    /// Sends `SIGKILL`, and returns once the process is gone.
    pub fn kill(&mut self) {
        self.ended_on_purpose = true;
        // Neither fails but for a process that has already been reaped.
        let _ = self.child.kill().and_then(|()| self.child.wait());
        FROZEN.with_borrow_mut(|frozen| frozen.remove(&self.pid()));
    }

    /// Has the node drop its engine and return from `main`.
    pub fn exit(&mut self) -> ExitStatus {
        self.ended_on_purpose = true;
        self.stdio.shutdown(std::net::Shutdown::Write).unwrap();
        let silence = frame::receive(&self.stdio).unwrap_err();
        assert_eq!(silence.kind(), std::io::ErrorKind::UnexpectedEof, "the node did not exit");
        let status = self.child.wait().unwrap();
        if let Some(stand_in) = self.stand_in_unless_frozen() {
            stand_in.report().assert_clean();
        }
        status
    }

    fn stand_in_unless_frozen(&self) -> Option<&Session> {
        self.stand_in.as_ref().filter(|_| FROZEN.with_borrow(HashSet::is_empty))
    }

    /// An [`exit`](Self::exit) that a busy host cannot hurry into leaking.
    fn retire(&mut self) {
        self.close_all();
        let started = Instant::now();
        while !self.report().live.is_empty() && started.elapsed() < RELEASE_TIMEOUT {
            thread::sleep(Duration::from_micros(500));
        }
        let live = self.report().live;
        assert!(live.is_empty(), "a closed engine at {} still holds {live:?}", self.address);
        assert!(self.exit().success());
    }

    #[track_caller]
    pub(crate) fn call<T: DeserializeOwned>(&self, command: &str, arguments: &impl Serialize) -> T {
        let sent = frame::send(&self.stdio, &frame::encode(&(command, arguments)));
        match sent.and_then(|()| frame::receive(&self.stdio)) {
            Ok(reply) => frame::decode(&reply),
            Err(cause) => panic!("the node at {} died or hung in {command}: {cause}", self.address),
        }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if thread::panicking() {
            return self.kill();
        }
        if !self.ended_on_purpose {
            let crash = self.child.try_wait().ok().flatten();
            assert_eq!(crash, None, "the node at {} died by itself", self.address);
            if self.stand_in_unless_frozen().is_some() {
                self.retire();
            }
        }
        self.kill();
        let violations = self.stand_in.as_ref().map(|it| it.report().violations);
        assert_eq!(violations.unwrap_or_default(), [""; 0], "the stand-in's rules were broken");
    }
}
