//! A network namespace that lasts as long as a pipe from the test.

use std::env;
use std::ffi::OsStr;
use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};

const UNSHARE: [&str; 2] = ["--net", "--uts"];

/// The default is the stand-in for one that another process holds.
#[derive(Debug, Default)]
pub(super) struct Namespace {
    /// A `cat` that lives there, and ends with its input.
    keeper: Option<Child>,
    /// Whether it belongs to a user namespace, in which any user is root.
    has_own_users: bool,
}

impl Namespace {
    pub(super) fn outermost() -> Result<Self, String> {
        let unshare = |flags: &[&str]| {
            let mut unshare = Command::new("unshare");
            Self::held_by(unshare.args(flags).args(UNSHARE), !flags.is_empty())
        };
        // Root needs no user namespace, and may be on a machine that forbids them.
        unshare(&["--user", "--map-root-user"]).or_else(|why| unshare(&[]).map_err(|_| why))
    }

    /// Another, under the same users, so that a wire can join the two.
    pub(super) fn nest(&self) -> Result<Self, String> {
        let mut nsenter = Command::new("nsenter");
        Self::held_by(nsenter.args(self.entry()).arg("unshare").args(UNSHARE), self.has_own_users)
    }

    fn held_by(unshare: &mut Command, has_own_users: bool) -> Result<Self, String> {
        unshare.arg("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut keeper = unshare.spawn().map_err(|cause| format!("{unshare:?}: {cause}"))?;
        let (input, output) = (keeper.stdin.as_mut().unwrap(), keeper.stdout.as_mut().unwrap());
        // Only an echo shows that it has left the machine's own network.
        if input.write_all(b"\n").and_then(|()| output.read_exact(&mut [0])).is_err() {
            return Err(text(&keeper.wait_with_output().unwrap().stderr));
        }
        Ok(Self { keeper: Some(keeper), has_own_users })
    }

    pub(super) fn pid(&self) -> u32 {
        self.keeper.as_ref().expect("only the test itself uses its hosts").id()
    }

    fn entry(&self) -> Vec<String> {
        let users = ["--user", "--preserve-credentials"].into_iter().filter(|_| self.has_own_users);
        let target = format!("--target={}", self.pid());
        UNSHARE.into_iter().chain(users).map(Into::into).chain([target]).collect()
    }

    pub(super) fn wrapper(&self) -> Vec<String> {
        let mortal = ["setpriv", "--pdeathsig=KILL"].map(Into::into);
        [vec!["nsenter".into()], self.entry(), mortal.into()].concat()
    }

    pub(super) fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let wrapper = self.wrapper();
        let mut command = Command::new(&wrapper[0]);
        command.args(&wrapper[1..]).arg(program);
        command
    }

    /// Runs a shell script there. Gives what it printed, or why it failed.
    pub(super) fn run(&self, script: &str) -> Result<String, String> {
        let path = format!("{}:/usr/sbin:/sbin", env::var("PATH").unwrap_or_default());
        let ran =
            self.command("timeout").args(["60", "sh", "-ec", script]).env("PATH", path).output();
        match ran {
            Ok(output) if output.status.success() => Ok(text(&output.stdout)),
            Ok(output) => Err(format!("`{script}`, {}: {}", output.status, text(&output.stderr))),
            Err(cause) => Err(format!("nsenter: {cause}")),
        }
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        if let Some(keeper) = &mut self.keeper {
            let _ = keeper.kill().and_then(|()| keeper.wait());
        }
    }
}

fn text(printed: &[u8]) -> String {
    String::from_utf8_lossy(printed).trim().to_owned()
}
