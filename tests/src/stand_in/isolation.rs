//! Running part of a test in a process of its own, by running the test again.

use std::cell::Cell;
use std::path::PathBuf;
use std::process::{self, Command, ExitStatus, Stdio};
use std::time::Duration;
use std::{env, thread};

use rustix::process::{Signal, set_parent_process_death_signal};

use super::{Report, Session};

/// In a child: which of the test's isolated bodies it is to run.
const BODY_VARIABLE: &str = "STAND_IN_TEST_BODY";

/// How a child says that its body returned. It would exit with 0 if it found no such test.
pub(super) const RETURNED: i32 = 42;

/// Longer than any test takes, so that only a hang meets it.
const TIME_LIMIT: Duration = Duration::from_secs(300);

/// How an isolated body ended.
#[derive(Debug)]
pub struct Outcome {
    /// The child's.
    pub status: ExitStatus,
    /// What the stand-in saw, in the child and in the processes that it started.
    pub report: Report,
}

impl Outcome {
    /// Whether the body returned, rather than panicking or being killed.
    pub fn returned(&self) -> bool {
        self.status.code() == Some(RETURNED)
    }
}

/// As [`Session::isolated`], on the stand-in for ACL as it comes.
#[track_caller]
pub fn isolated(body: impl FnOnce()) {
    Session::new().isolated(body);
}

impl Session {
    /// Runs `body` in a child process with a fresh stand-in. Panics unless it returns, breaks no
    /// rule and leaks nothing.
    ///
    /// The child runs the same test again as far as this call, so call it on the test's own thread
    /// and keep side effects inside bodies. A test may have several, even in a loop.
    #[track_caller]
    pub fn isolated(&self, body: impl FnOnce()) {
        if let Some(outcome) = self.observe(body) {
            assert!(outcome.returned(), "the isolated body failed: {outcome:#?}");
            outcome.report.assert_clean();
        }
    }

    /// As [`Self::isolated`], but leaves the judging to the caller. It gives `None` in a child
    /// that is on its way to a later body.
    pub fn observe(&self, body: impl FnOnce()) -> Option<Outcome> {
        thread_local!(static BODIES: Cell<u32> = const { Cell::new(0) });
        let index = BODIES.replace(BODIES.get() + 1).to_string();
        match env::var(BODY_VARIABLE) {
            Ok(wanted) if wanted == index => run_as_child(body),
            Ok(_) => None,
            Err(_) => {
                let mut child = this_test(Command::new);
                child.envs(self.environment()).env(BODY_VARIABLE, index).stdin(Stdio::null());
                let process::Output { status, stdout, stderr } = child.output().unwrap();
                let stdout = String::from_utf8_lossy(&stdout);
                // Passed on through the macros, which the test harness captures.
                print!("{}", stdout.strip_prefix("\nrunning 1 test\n").unwrap_or(&stdout));
                eprint!("{}", String::from_utf8_lossy(&stderr));
                Some(Outcome { status, report: self.report() })
            }
        }
    }
}

pub(super) fn this_test(run: impl FnOnce(PathBuf) -> Command) -> Command {
    let thread = thread::current();
    let name = thread.name().expect("the harness names a test's thread after the test");
    let mut command = run(env::current_exe().unwrap());
    command.args([name, "--exact", "--include-ignored", "--nocapture", "--quiet"]);
    command
}

fn run_as_child(body: impl FnOnce()) -> ! {
    set_parent_process_death_signal(Some(Signal::KILL)).unwrap();
    thread::spawn(|| {
        thread::sleep(TIME_LIMIT);
        eprintln!("the isolated body has hung for {TIME_LIMIT:?}");
        process::abort();
    });
    body();
    process::exit(RETURNED)
}
