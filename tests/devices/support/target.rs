//! What a test runs on, and the process that it runs in.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::process::{self, Command};
use std::{env, fmt};

use rustix::process::{Signal, set_parent_process_death_signal};
use xlane_tests::stand_in::{Face, Report, Session};

use super::*;

const HARDWARE_VARIABLE: &str = "XLANE_TEST_DEVICE";
/// Names the file from which `cargo xtask ci` learns what ran.
const RECORD_VARIABLE: &str = "XLANE_TEST_RECORD";
/// Tells a process that a test started what to be, and on which device.
const ROLE_VARIABLE: &str = "XLANE_TEST_ROLE";
/// Longer than any test takes, so that only a hang meets it.
const TIME_LIMIT: Duration = Duration::from_secs(300);

pub(crate) const ASCEND: Target = Target::StandIn("ascend", &ACL);

pub(crate) enum Target {
    Host,
    /// A back end's first device, over a stand-in for its library.
    StandIn(&'static str, &'static Face),
    Hardware,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Role {
    Test,
    Peer,
}

impl Target {
    /// Runs `test` in a process of its own, which must break no rule and leak nothing.
    pub(crate) fn isolate(&self, test: impl FnOnce(DeviceId)) {
        self.isolate_with(|_, _| (), test);
    }

    /// As [`isolate`](Self::isolate), once `prepare` has seen the command and a folder for files.
    pub(crate) fn isolate_with(
        &self,
        prepare: impl FnOnce(&mut Command, &Path),
        test: impl FnOnce(DeviceId),
    ) {
        let report = self.observe(prepare, |id| {
            test(id);
            // A dropped stream is seen out by a thread, which the process must not outrun.
            if let Self::StandIn(_, face) = self {
                eventually("all was released", || {
                    let report = face.report();
                    report.live.is_empty() || !report.violations.is_empty()
                });
            } else if id != DeviceId::HOST {
                let device = Arc::downgrade(&open(id).unwrap());
                eventually("the device was let go", || device.strong_count() == 0);
                // Opening waits for another thread to finish closing.
                open(id).unwrap();
            }
        });
        report.inspect(Report::assert_clean);
    }

    /// Gives what the stand-in saw, in the process that started the test.
    pub(crate) fn observe(
        &self,
        prepare: impl FnOnce(&mut Command, &Path),
        test: impl FnOnce(DeviceId),
    ) -> Option<Report> {
        if let Some((role, id)) = role() {
            limit_life();
            match role {
                Role::Test => test(id),
                Role::Peer => peer::serve(&Rig::open(id)),
            }
            return None;
        }
        let (id, session) = self.find().map_err(skip).ok()?;
        let (mut child, folder) = (rerun(Role::Test, id), tempfile::tempdir().unwrap());
        prepare(child.envs(session.iter().flat_map(Session::environment)), folder.path());
        let process::Output { status, stdout, stderr } = child.output().unwrap();
        let [out, err] = [&stdout, &stderr].map(|bytes| String::from_utf8_lossy(bytes));
        let report = session.map(|session| session.report());
        let seen = report.as_ref().map(|report| (&report.violations, &report.live));
        assert!(status.success() && out.contains(" 1 passed"), "{status}\n{err}\n{seen:#?}");
        let skips = Vec::from_iter(err.lines().filter(|line| line.starts_with("SKIPPED")));
        skips.iter().copied().for_each(tell);
        self.record(id, skips.first().and_then(|line| Some(line.split_once(": ")?.1)));
        report
    }

    /// Notes that a test passed on `id`, or why some of it was skipped.
    fn record(&self, id: DeviceId, skipped: Option<&str>) {
        let Some(path) = env::var_os(RECORD_VARIABLE) else { return };
        let target = match self {
            Self::StandIn(backend, _) => format!("{backend} stand-in"),
            Self::Host | Self::Hardware => id.to_string(),
        };
        let line = skipped.map_or(format!("{target}\n"), |why| format!("{target}\t{why}\n"));
        File::options().append(true).open(path).unwrap().write_all(line.as_bytes()).unwrap();
    }

    /// The device, or why there is none.
    fn find(&self) -> Result<(DeviceId, Option<Session>), String> {
        match *self {
            Self::Host => Ok((DeviceId::HOST, None)),
            Self::StandIn(backend, face) if is_where_cargo_built_it() => {
                Ok((DeviceId::new(backend, 0), Some(Session::on(face))))
            }
            Self::StandIn(backend, _) => Err(format!("this program has no stand-in for {backend}")),
            Self::Hardware => match env::var_os(HARDWARE_VARIABLE).filter(|it| !it.is_empty()) {
                Some(name) => Ok((name.to_string_lossy().parse().unwrap(), None)),
                None => Err(format!("{HARDWARE_VARIABLE} names no device")),
            },
        }
    }
}

/// This program, set to run only the present test.
pub(super) fn rerun(role: Role, id: DeviceId) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([&test_name(), "--exact", "--nocapture", "--color=never"]);
    command.env(ROLE_VARIABLE, format!("{role:?} {id}"));
    command
}

/// The stand-ins are there too. A copy that was packed for another machine has none.
fn is_where_cargo_built_it() -> bool {
    env::current_exe().unwrap().parent().is_some_and(|folder| folder.ends_with("deps"))
}

fn role() -> Option<(Role, DeviceId)> {
    let value = env::var(ROLE_VARIABLE).ok()?;
    let (role, id) = value.split_once(' ').unwrap();
    Some((if role == "Peer" { Role::Peer } else { Role::Test }, id.parse().unwrap()))
}

fn limit_life() {
    set_parent_process_death_signal(Some(Signal::KILL)).unwrap();
    thread::spawn(|| {
        thread::sleep(TIME_LIMIT);
        eprintln!("the test has hung for {TIME_LIMIT:?}");
        process::abort();
    });
}

fn test_name() -> String {
    thread::current().name().expect("a test's thread has its name").into()
}

/// Says why a test, or part of one, checks nothing here.
pub(crate) fn skip(why: impl fmt::Display) {
    tell(&format!("SKIPPED {}: {why}", test_name()));
}

/// Writes past the test runner's capture of output.
fn tell(line: &str) {
    io::stderr().write_all(format!("\n{line}\n").as_bytes()).unwrap();
}
