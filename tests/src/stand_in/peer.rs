//! Further processes for an isolated test.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{self, Child, Command, Stdio};
use std::{env, io};

use rustix::process::{
    Pid, Signal, WaitOptions, kill_process, set_parent_process_death_signal, waitpid,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::isolation::{RETURNED, this_test};
use crate::frame;
use crate::hosts::Host;
use crate::node::stand_apart;

/// In a peer: its name.
const PEER_VARIABLE: &str = "STAND_IN_TEST_PEER";

/// Whether this process is a [`Peer`], in its body or on the way there.
pub(crate) fn is_peer() -> bool {
    env::var_os(PEER_VARIABLE).is_some()
}

/// One end of the connection between a test and a peer.
#[derive(Debug)]
pub struct Channel(UnixStream);

impl Channel {
    /// Sends a value.
    pub fn send(&self, value: &impl Serialize) {
        frame::send(&self.0, &frame::encode(value)).expect("the other process has ended");
    }

    /// Waits for a value.
    #[track_caller]
    pub fn receive<T: DeserializeOwned>(&self) -> T {
        frame::decode(&frame::receive(&self.0).expect("the other process has ended"))
    }
}

/// A second process on the same stand-in, which adds to the same report. It dereferences to its
/// [`Channel`], and is killed when it is dropped.
#[derive(Debug)]
pub struct Peer {
    /// None in another peer, which is on its way to its own body.
    child: Option<Child>,
    channel: Channel,
}

impl Peer {
    /// Runs `body` in a new process. That runs the test again as far as this call, so an isolated
    /// body spawns all its peers, each under its own `name`, before it does anything else.
    pub fn spawn(name: &str, body: impl FnOnce(&Channel)) -> Self {
        Self::spawn_with(Command::new, name, body)
    }

    /// As [`Self::spawn`], on one of the hosts that the test has made before it.
    pub fn spawn_on(host: &Host, name: &str, body: impl FnOnce(&Channel)) -> Self {
        Self::spawn_with(|program| host.command(program), name, body)
    }

    fn spawn_with(
        run: impl FnOnce(PathBuf) -> Command,
        name: &str,
        body: impl FnOnce(&Channel),
    ) -> Self {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let child = match env::var(PEER_VARIABLE) {
            Ok(wanted) if wanted == name => {
                set_parent_process_death_signal(Some(Signal::KILL)).unwrap();
                body(&Channel(io::stdin().as_fd().try_clone_to_owned().unwrap().into()));
                process::exit(RETURNED)
            }
            Ok(_) => None,
            Err(_) => {
                let mut peer = this_test(run);
                stand_apart(&mut peer);
                peer.env(PEER_VARIABLE, name).stdin(OwnedFd::from(theirs)).stdout(Stdio::null());
                Some(peer.spawn().unwrap())
            }
        };
        Self { child, channel: Channel(ours) }
    }

    /// The id of the process.
    pub fn pid(&self) -> u32 {
        self.child.as_ref().expect("peers are spawned first").id()
    }

    /// Sends `SIGSTOP`, and returns once every thread has stopped.
    pub fn freeze(&self) {
        let pid = self.signal(Signal::STOP);
        let (_, status) = waitpid(Some(pid), WaitOptions::UNTRACED).unwrap().unwrap();
        assert!(status.stopped(), "the peer died: {status:?}");
    }

    /// Sends `SIGCONT`.
    pub fn resume(&self) {
        self.signal(Signal::CONT);
    }

    /// Sends `SIGKILL`, and returns once the process is gone.
    pub fn kill(self) {}

    /// Waits for the process to end, and panics unless its body returned.
    #[track_caller]
    pub fn join(mut self) {
        let status = self.child.as_mut().expect("peers are spawned first").wait().unwrap();
        assert_eq!(status.code(), Some(RETURNED), "the peer failed: {status}");
    }

    fn signal(&self, signal: Signal) -> Pid {
        let pid = Pid::from_raw(self.pid() as i32).unwrap();
        kill_process(pid, signal).unwrap();
        pid
    }
}

impl std::ops::Deref for Peer {
    type Target = Channel;

    fn deref(&self) -> &Channel {
        &self.channel
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child {
            // Neither fails but for a process that has already been reaped.
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}
