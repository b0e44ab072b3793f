//! The test's side of a node: starting, calling, freezing and killing the process.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, ExitStatus};
use std::thread;
use std::time::Duration;

use hixl_exec::Result;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Settings, frame};

/// Longer than any timeout that a test gives a node, so that only a hang meets it.
const REPLY_TIMEOUT: Duration = Duration::from_secs(120);

/// A child process that holds one engine, and takes one command at a time.
///
/// It is killed when this is dropped, and by the kernel if the thread that started it ends first.
#[derive(Debug)]
pub struct Node {
    child: Child,
    stdio: UnixStream,
    address: String,
    ended_on_purpose: bool,
}

impl Node {
    /// Runs `command`, which must end up in [`serve`](crate::serve). An error is the engine's.
    pub fn spawn(mut command: Command, settings: &Settings) -> Result<Self> {
        // Unlike a pipe, a socket can have a timeout.
        let (stdio, theirs) = UnixStream::pair().unwrap();
        stdio.set_read_timeout(Some(REPLY_TIMEOUT)).unwrap();
        stdio.set_write_timeout(Some(REPLY_TIMEOUT)).unwrap();
        let theirs = OwnedFd::from(theirs);
        let child = command.stdin(theirs.try_clone().unwrap()).stdout(theirs).spawn().unwrap();
        drop(command);

        let mut node = Self { child, stdio, address: String::new(), ended_on_purpose: false };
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
    }

    /// Sends `SIGCONT`.
    pub fn resume(&self) {
        kill_process(Pid::from_child(&self.child), Signal::CONT).unwrap();
    }

    /// Sends `SIGKILL`, and returns once the process is gone.
    pub fn kill(&mut self) {
        self.ended_on_purpose = true;
        // Neither fails but for a process that has already been reaped.
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }

    /// Has the node drop its engine and return from `main`.
    pub fn exit(&mut self) -> ExitStatus {
        self.ended_on_purpose = true;
        self.stdio.shutdown(std::net::Shutdown::Write).unwrap();
        let silence = frame::receive(&self.stdio).unwrap_err();
        assert_eq!(silence.kind(), std::io::ErrorKind::UnexpectedEof, "the node did not exit");
        self.child.wait().unwrap()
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
        let crash = self.child.try_wait().ok().flatten().filter(|_| !self.ended_on_purpose);
        self.kill();
        if let (Some(status), false) = (crash, thread::panicking()) {
            panic!("the node at {} died by itself: {status}", self.address);
        }
    }
}
