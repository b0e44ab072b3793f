//! Builds and runs programs with an installation, as its user would.

use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::Instant;
use std::{env, fs, process};

use shmem_heap::{Job, Rank, UniqueId};

pub(crate) fn installed(file: &str) -> PathBuf {
    let prefix = env::var_os("XLANE_TEST_SHMEM_PREFIX")
        .expect("XLANE_TEST_SHMEM_PREFIX names no installation");
    Path::new(&prefix).join(file)
}

pub(crate) struct Program(PathBuf);

impl Program {
    pub(crate) fn build(source: &str, flags: &[&str]) -> Self {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("openshmem");
        fs::create_dir_all(&folder).unwrap();
        let executable = folder.join(format!("{source}{}.out", flags.concat()));
        let compiler = if source.ends_with(".cpp") { "bin/oshc++" } else { "bin/oshcc" };
        let mut build = Command::new(installed(compiler));
        build.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/openshmem/c"));
        build.args(["-Wall", "-Wextra", "-Werror", source]).args(flags).arg("-o").arg(&executable);
        let built = Ending::of(&mut build);
        assert_eq!(built.status, Some(0), "{}", built.stderr);
        Self(executable)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }

    pub(crate) fn oshrun(&self, pes: usize) -> Command {
        let mut command = bounded(&installed("bin/oshrun"));
        command.args(["-np", &pes.to_string()]).arg(&self.0);
        command
    }

    pub(crate) fn alone(&self) -> Command {
        bounded(&self.0)
    }

    /// Runs the PEs as a launcher would that leaves the rest alone when one fails. Returns how each
    /// ended, and when that was seen; `first` is waited for first.
    pub(crate) fn unsupervised(
        &self,
        pes: usize,
        argument: &str,
        first: usize,
    ) -> Vec<(Ending, Instant)> {
        let id = UniqueId::generate().unwrap();
        let start = |pe: usize| {
            let mut command = self.alone();
            command.arg(argument).stdout(Stdio::piped()).stderr(Stdio::piped());
            let job = Job::new(id.clone(), Rank(pe as u32), pes as u32).unwrap();
            command.envs(job.variables()).spawn().unwrap()
        };
        let running: Vec<_> = (0..pes).map(|place| start((first + place) % pes)).collect();
        let wait = |pe: process::Child| (pe.wait_with_output().unwrap().into(), Instant::now());
        let mut endings: Vec<_> = running.into_iter().map(wait).collect();
        endings.rotate_right(first);
        endings
    }
}

/// A job that hangs fails its test, and is not left behind.
fn bounded(program: &Path) -> Command {
    let mut command = Command::new("timeout");
    command.arg("60").arg(program);
    command
}

#[derive(Debug)]
pub(crate) struct Ending {
    pub(crate) status: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Ending {
    pub(crate) fn of(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    #[track_caller]
    pub(crate) fn assert_passed(&self, pes: usize) {
        let outcome = (self.status, self.stdout.matches("passed").count(), &*self.stderr);
        assert_eq!(outcome, (Some(0), pes, ""), "{self:?}");
    }

    /// Some one line of the errors has all of `parts`.
    #[track_caller]
    pub(crate) fn assert_failed(&self, status: i32, parts: &[&str]) {
        let said = self.stderr.lines().any(|line| parts.iter().all(|part| line.contains(part)));
        assert!(said && self.status == Some(status), "expected {status} and {parts:?}: {self:?}");
    }
}

impl From<Output> for Ending {
    fn from(Output { status, stdout, stderr }: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { status: status.code(), stdout: text(stdout), stderr: text(stderr) }
    }
}
