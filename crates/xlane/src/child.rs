//! Other processes of this executable, driven by lines of JSON on their standard streams.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::marker::PhantomData;
use std::process::{self, ChildStdout, Command, Stdio};
use std::sync::OnceLock;
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Error, Result, anyhow};
use hixl_exec::Secret;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Signal, set_parent_process_death_signal};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use xlane_core::Deadline;

pub(crate) const SUBCOMMAND: &str = "child";
pub(crate) const SECRET_VARIABLE: &str = xlane_core::settings::SECRET.name;

/// How long a child has to close its engine and its device in order, before it is killed.
const GRACE: Duration = Duration::from_secs(5);

static PROGRAM: OnceLock<Vec<OsString>> = OnceLock::new();
static ARGUMENTS: OnceLock<Vec<OsString>> = OnceLock::new();

/// Sets the words that start this command, where it is not an executable of its own, and those
/// that it was given.
pub(crate) fn start_with(program: Vec<OsString>, arguments: Vec<OsString>) {
    PROGRAM.get_or_init(|| program);
    ARGUMENTS.get_or_init(|| arguments);
}

/// This command, with the arguments that it was given.
pub(crate) fn this_command_again() -> io::Result<Command> {
    let mut command = this_command()?;
    command.args(ARGUMENTS.get().into_iter().flatten());
    Ok(command)
}

fn this_command() -> io::Result<Command> {
    let Some((program, arguments)) = PROGRAM.get().and_then(|words| words.split_first()) else {
        return env::current_exe().map(Command::new);
    };
    let mut command = Command::new(program);
    command.args(arguments);
    Ok(command)
}

/// A part that a child plays: it is set up once, then answers requests in order.
pub(crate) trait Role: Sized {
    /// The word after [`SUBCOMMAND`] that starts it.
    const NAME: &str;
    type Setup: Serialize + DeserializeOwned;
    type Request: Serialize + DeserializeOwned;

    fn start(setup: Self::Setup, secret: Secret) -> Result<Self>;
    fn answer(&mut self, request: Self::Request) -> Result<Value>;
}

/// A parent and its children. They share a secret of their own, so they need no home directory.
pub(crate) struct Family {
    secret: String,
}

impl Family {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self { secret: Secret::generate()? })
    }

    pub(crate) fn secret(&self) -> Result<Secret> {
        Ok(Secret::new(&self.secret)?)
    }

    /// Starts a child, which sets itself up while the caller goes on. It dies with this thread.
    pub(crate) fn spawn<R: Role>(&self, label: &str, setup: &R::Setup) -> Result<Child<R>> {
        let mut command = this_command()?;
        crate::settings::hush(&mut command);
        let mut process = command
            .args([SUBCOMMAND, R::NAME])
            .env(SECRET_VARIABLE, &self.secret)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .with_context(|| format!("cannot start {label}"))?;
        let replies = BufReader::new(process.stdout.take().context("a child has no pipes")?);
        let mut child = Child { label: label.to_owned(), process, replies, role: PhantomData };
        child.post(setup)?;
        Ok(child)
    }
}

/// A running child. Dropping it ends the process.
pub(crate) struct Child<R> {
    label: String,
    process: process::Child,
    replies: BufReader<ChildStdout>,
    role: PhantomData<R>,
}

impl<R: Role> Child<R> {
    pub(crate) fn ask<T: DeserializeOwned>(&mut self, request: &R::Request) -> Result<T> {
        self.post(request)?;
        self.reply()
    }

    /// Has all of `children` work on a request at the same time.
    pub(crate) fn ask_all<T: DeserializeOwned>(
        children: &mut [Self],
        request: &R::Request,
    ) -> Result<Vec<T>> {
        children.iter_mut().try_for_each(|child| child.post(request))?;
        children.iter_mut().map(Self::reply).collect()
    }

    /// The first half of an [`ask`](Self::ask), for a caller with work to do meanwhile.
    pub(crate) fn post(&mut self, message: &impl Serialize) -> Result<()> {
        let line = line_of(message)?;
        let requests = self.process.stdin.as_mut().context("a child has ended")?;
        requests.write_all(&line).map_err(|_| self.ended())
    }

    pub(crate) fn reply<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut line = String::new();
        if self.replies.read_line(&mut line)? == 0 {
            return Err(self.ended());
        }
        let reply: Result<T, String> = serde_json::from_str(&line)?;
        reply.map_err(|failure| anyhow!("{}: {failure}", self.label))
    }

    /// Whether [`reply`](Self::reply) has something to say.
    pub(crate) fn has_replied(&self) -> bool {
        let mut replies = [PollFd::new(self.replies.get_ref(), PollFlags::IN)];
        !self.replies.buffer().is_empty() || poll(&mut replies, Some(&Timespec::default())) == Ok(1)
    }

    /// Ends it now, with no grace.
    pub(crate) fn kill(&mut self) {
        let _ = self.process.kill();
    }

    fn ended(&mut self) -> Error {
        let status =
            self.process.wait().map_or_else(|error| error.to_string(), |end| end.to_string());
        anyhow!(
            "{} ended early ({status}); if nobody killed it, memory may have run out",
            self.label
        )
    }
}

impl<R> Drop for Child<R> {
    fn drop(&mut self) {
        drop(self.process.stdin.take());
        let deadline = Deadline::after(GRACE);
        while matches!(self.process.try_wait(), Ok(None)) && !deadline.has_passed() {
            thread::sleep(Duration::from_millis(1));
        }
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// The whole life of a child. It prints no failure itself: each goes back to the parent as a reply.
pub(crate) fn play<R: Role>() -> Result<()> {
    // Had the parent died before this line, its pipe would be closed, which ends the loop below.
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let mut lines = io::stdin().lines();
    let Some(setup) = lines.next() else { return Ok(()) };
    let mut role = R::start(serde_json::from_str(&setup?)?, Secret::load()?);
    for line in lines {
        let request = serde_json::from_str(&line?)?;
        let reply = match &mut role {
            Ok(role) => role.answer(request).map_err(|failure| format!("{failure:#}")),
            Err(failure) => Err(format!("{failure:#}")),
        };
        if io::stdout().write_all(&line_of(&reply)?).is_err() {
            break;
        }
    }
    Ok(())
}

fn line_of(message: &impl Serialize) -> Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}
