//! Runs a program under a deadline, in a network namespace that has only loopback.
//!
//! The peers listen on every interface, and the namespace keeps that from mattering.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use xshell::{Shell, TempDir};

use crate::namespace;
use crate::prerequisite::TIMEOUT;

/// What a program left behind.
pub(super) struct Outcome {
    pub(super) stdout: String,
    /// Why it did not succeed, if it did not.
    pub(super) failure: Option<String>,
}

pub(super) struct Sandbox {
    /// The words that go before a program's own.
    wrapper: Vec<&'static str>,
    scratch: TempDir,
}

impl Sandbox {
    pub(super) fn new(sh: &Shell) -> Result<Self> {
        TIMEOUT.check(sh)?;
        Ok(Self { wrapper: namespace::wrapper(sh)?, scratch: sh.create_temp_dir()? })
    }

    pub(super) fn run(&self, words: &[OsString], deadline: Duration) -> Result<Outcome> {
        // Files, because a pipe would stay open for as long as any orphan lives.
        let [stdout, stderr] = ["stdout", "stderr"].map(|name| self.scratch.path().join(name));
        let start = Instant::now();
        // `timeout` kills the whole process group, which takes in a frozen target.
        let status = Command::new("timeout")
            .args(["--signal=KILL", &deadline.as_secs_f64().to_string()])
            .args(&self.wrapper)
            .args(words)
            .env_clear()
            .envs(std::env::vars_os().filter(|(name, _)| !tunes_a_peer(&name.to_string_lossy())))
            .stdin(Stdio::null())
            .stdout(File::create(&stdout)?)
            .stderr(File::create(&stderr)?)
            .status()
            .context("cannot start `timeout`")?;

        let read = |path| fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let failure = if status.success() {
            None
        } else if status.signal().is_some() && start.elapsed() >= deadline {
            Some(format!("killed after {deadline:?}"))
        } else {
            Some(match read(&stderr)?.lines().rfind(|line| !line.trim().is_empty()) {
                Some(last_words) => format!("{status}: {last_words}"),
                None => status.to_string(),
            })
        };
        Ok(Outcome { stdout: read(&stdout)?, failure })
    }
}

/// The drivers let the environment override their tuning, so a stray variable could weaken a peer.
fn tunes_a_peer(variable: &str) -> bool {
    let prefixes = ["UCX_", "NIXL_", "MC_", "OMPI_", "OSHMEM_", "PMIX_", "PRTE_", "SHMEM_", "SMA_"];
    prefixes.iter().any(|prefix| variable.starts_with(prefix))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(script: &str, deadline: Duration) -> Outcome {
        let scratch = Shell::new().unwrap().create_temp_dir().unwrap();
        let unisolated = Sandbox { wrapper: Vec::new(), scratch };
        unisolated.run(&["sh", "-c", script].map(OsString::from), deadline).unwrap()
    }

    #[test]
    fn a_failure_keeps_the_output_and_the_last_words() {
        let outcome =
            run("echo row; echo noise >&2; echo cause >&2; exit 3", Duration::from_secs(60));
        assert_eq!(outcome.stdout, "row\n");
        assert_eq!(outcome.failure.unwrap(), "exit status: 3: cause");
    }

    #[test]
    fn a_program_that_overstays_is_killed() {
        let outcome = run("sleep 60 & wait", Duration::from_millis(100));
        assert_eq!(outcome.failure.unwrap(), "killed after 100ms");
    }
}
