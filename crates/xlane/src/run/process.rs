//! A rank as Linux sees it: a process group that cannot outlive the launcher.

use std::ffi::c_int;
use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{io, mem, ptr};

use rustix::io::Errno;
use rustix::process::{
    Pid, Signal, getpid, getppid, kill_process, kill_process_group,
    set_parent_process_death_signal, test_kill_process_group,
};
use rustix::thread::{CpuSet, sched_setaffinity};

/// The same on every architecture that xlane runs on, and missing from the `libc` crate.
const F_SETSIG: c_int = 10;

/// A process and all that it starts. Dropping it kills them.
pub(super) struct Group {
    leader: Pid,
    _tripwire: [OwnedFd; 2],
}

impl Group {
    /// The leader dies with the calling thread.
    ///
    /// It has no controlling terminal. So the keyboard's signals reach only the launcher, and the
    /// rank may read the terminal although its group is not in the foreground. A new session would
    /// do the same, but the scheduler may give each its own queue, where yielding helps nobody.
    pub(super) fn start(command: &mut Command, core: Option<usize>) -> io::Result<Self> {
        let launcher = getpid();
        let terminal = File::open("/dev/tty").ok();
        let prepare = move || {
            set_parent_process_death_signal(Some(Signal::KILL))?;
            if getppid() != Some(launcher) {
                return Err(Errno::SRCH.into());
            }
            if let Some(terminal) = &terminal {
                // SAFETY: the descriptor is open, and the request has no argument.
                unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCNOTTY) };
            }
            if let Some(core) = core {
                let mut only = CpuSet::new();
                only.set(core);
                sched_setaffinity(None, &only)?;
            }
            Ok(())
        };
        // SAFETY: `prepare` only makes system calls: it neither allocates nor locks.
        unsafe { command.pre_exec(prepare) };

        let ends = io::pipe().map(|(reader, writer)| [reader.into(), writer.into()])?;
        let leader = Pid::from_child(&command.process_group(0).spawn()?);
        ends.iter().try_for_each(|end| kill_on_hang_up(end, leader))?;
        Ok(Self { leader, _tripwire: ends })
    }

    pub(super) fn leader(&self) -> Pid {
        self.leader
    }

    /// It is no error if all have gone.
    pub(super) fn signal(&self, signal: Signal) {
        let _ = kill_process_group(self.leader, signal);
    }

    /// For a leader that has not been reaped, and may have moved to another group.
    pub(super) fn kill_leader(&self) {
        let _ = kill_process(self.leader, Signal::KILL);
    }

    pub(super) fn is_empty(&self) -> bool {
        test_kill_process_group(self.leader).is_err()
    }
}

/// Has the kernel kill `group` when the other end of this pipe closes. The launcher holds both, so
/// this happens however it ends; a parent-death signal would spare the rank's own children.
fn kill_on_hang_up(end: &OwnedFd, group: Pid) -> io::Result<()> {
    let settings = [
        (libc::F_SETOWN, -group.as_raw_pid()),
        (F_SETSIG, libc::SIGKILL),
        (libc::F_SETFL, libc::O_ASYNC),
    ];
    for (setting, value) in settings {
        // SAFETY: the descriptor is open, and each of these commands takes one integer.
        if unsafe { libc::fcntl(end.as_raw_fd(), setting, value) } == -1 {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(())
}

/// Whether this process was told to ignore `signal`, as by `nohup`.
pub(super) fn is_ignored(signal: Signal) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal.as_raw(), ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

/// The child that a `SIGCHLD` is about. Of several that end at once, it is the first.
pub(super) fn child_in(info: &libc::siginfo_t) -> Option<Pid> {
    // SAFETY: the kernel fills in the whole structure, and any bits are an integer.
    let pid = unsafe { info.si_pid() };
    Pid::from_raw(pid.max(0))
}
