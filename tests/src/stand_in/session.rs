//! Running other processes on a stand-in.

use std::ffi::OsString;
use std::fs;

use tempfile::NamedTempFile;

use super::{ACL, Control, Face, Report};

/// An environment for any number of processes, and the one report that they all add to.
///
/// ```no_run
/// # use xlane_tests::stand_in::{Control, Session};
/// let session = Session::new().with(Control::CopyRate(1 << 30));
/// std::process::Command::new("xlane").arg("demo").envs(session.environment()).status().unwrap();
/// session.report().assert_clean();
/// ```
#[derive(Debug)]
pub struct Session {
    face: &'static Face,
    controls: Vec<Control>,
    report: NamedTempFile,
}

impl Session {
    /// A session on the stand-in for ACL.
    pub fn new() -> Self {
        Self::on(&ACL)
    }

    /// A session on any stand-in.
    pub fn on(face: &'static Face) -> Self {
        Self { face, controls: Vec::new(), report: NamedTempFile::new().unwrap() }
    }

    /// Has each process start with `control` set.
    #[must_use]
    pub fn with(mut self, control: Control) -> Self {
        self.controls.push(control);
        self
    }

    /// The variables that a process needs.
    pub fn environment(&self) -> Vec<(String, OsString)> {
        let controls = self.controls.iter().map(Control::to_variable);
        let own = controls.map(|(name, value)| (name, value.into()));
        own.chain([("REPORT", self.report.path().into())])
            .map(|(name, value)| (format!("{}_{name}", self.face.prefix), value))
            .chain([(self.face.library_variable.into(), self.face.library().into())])
            .collect()
    }

    /// Every violation so far, and the calls and leaks of the processes that have exited. One that
    /// was killed adds only its violations.
    pub fn report(&self) -> Report {
        fs::read_to_string(self.report.path()).unwrap().parse().unwrap()
    }
}

impl Default for Session {
    fn default() -> Self {
        Self::new()
    }
}
