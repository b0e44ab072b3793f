//! Running other processes on a stand-in.

use std::ffi::OsString;
use std::fs;
use std::sync::LazyLock;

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
    face: Option<&'static Face>,
    controls: Vec<Control>,
    variables: Vec<(String, OsString)>,
    /// Made on first use. A process that runs a test again passes its sessions, and never drops them.
    report: LazyLock<NamedTempFile>,
}

impl Session {
    /// A session on the stand-in for ACL.
    pub fn new() -> Self {
        Self::on(&ACL)
    }

    /// A session on any stand-in.
    pub fn on(face: &'static Face) -> Self {
        Self { face: Some(face), ..Self::on_hardware() }
    }

    /// A session on this machine's own drivers. Its report stays empty.
    pub fn on_hardware() -> Self {
        let report: LazyLock<_> = LazyLock::new(|| NamedTempFile::new().unwrap());
        Self { face: None, controls: Vec::new(), variables: Vec::new(), report }
    }

    /// Sets a variable for each process, even one that the session would set otherwise.
    #[must_use]
    pub fn with_variable(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    /// Has each process start with `control` set.
    #[must_use]
    pub fn with(mut self, control: Control) -> Self {
        self.controls.push(control);
        self
    }

    /// The variables that a process needs.
    pub fn environment(&self) -> Vec<(String, OsString)> {
        let Some(face) = self.face else { return self.variables.clone() };
        let controls = self.controls.iter().map(Control::to_variable);
        let own = controls.map(|(name, value)| (name, value.into()));
        own.chain([("REPORT", self.report.path().into())])
            .map(|(name, value)| (format!("{}_{name}", face.prefix), value))
            .chain(face.library_variables.iter().map(|&name| (name.into(), face.location().into())))
            .chain(self.variables.clone())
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
