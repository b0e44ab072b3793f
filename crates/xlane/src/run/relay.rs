//! Passes the ranks' output on, from a thread of its own: a slow reader delays no signal.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{
    OptionalActions, OutputModes, tcgetattr, tcgetwinsize, tcsetattr, tcsetwinsize,
};
use xlane_core::Rank;

use super::lines::{Held, Page};

/// What a pipe holds.
const READ_SIZE: usize = 64 << 10;
/// Enough reads to empty any pipe or terminal. Only a daemon that a rank left can write more.
const LAST_READS: usize = 256;

/// Our standard output or standard error.
struct Sink {
    name: &'static str,
    file: File,
    page: Page,
    failure: Option<io::Error>,
}

/// A rank's end of one sink.
struct Source {
    rank: Rank,
    sink: usize,
    file: File,
    held: Held,
}

pub(super) struct Relay {
    /// Standard output, and then standard error unless it is the same file.
    sinks: Vec<Sink>,
    sources: Vec<Source>,
    tagged: bool,
}

/// How the relay ended.
pub(super) struct Relayed {
    pub(super) outcome: Result<()>,
    pub(super) reader_left: bool,
    pub(super) errors_end_mid_line: bool,
}

impl Relay {
    pub(super) fn new(tagged: bool) -> io::Result<Self> {
        let output = Sink::new("standard output", io::stdout())?;
        let errors = Sink::new("standard error", io::stderr())?;
        let same = output.identity()? == errors.identity()?;
        let sinks = if same { vec![output] } else { vec![output, errors] };
        Ok(Self { sinks, sources: Vec::new(), tagged })
    }

    /// Takes the output of `command`. Where our two streams are one, so are its, which keeps their
    /// order.
    pub(super) fn attach(&mut self, rank: Rank, command: &mut Command) -> io::Result<()> {
        let output = self.open(rank, 0)?;
        let errors = if self.sinks.len() == 1 { output.try_clone() } else { self.open(rank, 1) }?;
        command.stdout(output).stderr(errors);
        Ok(())
    }

    fn open(&mut self, rank: Rank, sink: usize) -> io::Result<OwnedFd> {
        let (ours, theirs) = self.sinks[sink].channel()?;
        self.sources.push(Source { rank, sink, file: ours.into(), held: Held::default() });
        Ok(theirs)
    }

    /// Once the result is dropped, the relay passes on what has been written, and calls `done`.
    pub(super) fn start(
        mut self,
        done: impl FnOnce(Relayed) + Send + 'static,
    ) -> io::Result<PipeWriter> {
        let (stop, running) = io::pipe()?;
        thread::Builder::new().name("relay".into()).spawn(move || {
            let outcome = self.relay(&stop).context("cannot wait for the ranks' output");
            done(self.finish(outcome));
        })?;
        Ok(running)
    }

    fn relay(&mut self, stop: &PipeReader) -> io::Result<()> {
        let mut buffer = vec![0; READ_SIZE];
        let mut last_reads = LAST_READS;
        loop {
            let (readable, stopping) = self.wait(stop)?;
            last_reads -= usize::from(stopping);
            let is_last = stopping && (last_reads == 0 || !readable.contains(&true));
            let now = Instant::now();
            let mut readable = readable.into_iter();
            self.sources.retain_mut(|source| {
                let (ready, is_open) = match readable.next() {
                    _ if is_last => (source.held.take(), false),
                    Some(true) => source.read(&mut buffer),
                    _ if source.held.due().is_some_and(|due| due <= now) => {
                        (source.held.take(), true)
                    }
                    _ => return true,
                };
                let sink = &mut self.sinks[source.sink];
                sink.show(source.rank, &ready, self.tagged);
                // The rank then finds its pipe closed, as it would with no launcher in between.
                is_open && sink.failure.is_none()
            });
            if is_last {
                return Ok(());
            }
        }
    }

    /// Which sources can be read, and whether it is time to stop.
    fn wait(&self, stop: &PipeReader) -> io::Result<(Vec<bool>, bool)> {
        let files = self.sources.iter().map(|source| source.file.as_fd()).chain([stop.as_fd()]);
        let mut polled: Vec<_> =
            files.map(|file| PollFd::from_borrowed_fd(file, PollFlags::IN)).collect();
        let due = self.sources.iter().filter_map(|source| source.held.due()).min();
        let left: Option<Duration> = due.map(|due| due.saturating_duration_since(Instant::now()));
        let timeout = left.and_then(|left| Timespec::try_from(left).ok());
        retry_on_intr(|| poll(&mut polled, timeout.as_ref()))?;
        let mut ready: Vec<_> = polled.iter().map(|file| !file.revents().is_empty()).collect();
        let stopping = ready.pop() == Some(true);
        Ok((ready, stopping))
    }

    fn finish(self, mut outcome: Result<()>) -> Relayed {
        let errors_end_mid_line = self.sinks.last().is_some_and(|sink| sink.page.is_mid_line());
        let mut reader_left = false;
        for Sink { name, failure, .. } in self.sinks {
            match failure {
                Some(error) if error.kind() == ErrorKind::BrokenPipe => reader_left = true,
                Some(error) => outcome = Err(error).context(format!("cannot write to {name}")),
                None => {}
            }
        }
        Relayed { outcome, reader_left, errors_end_mid_line }
    }
}

impl Source {
    /// What may be shown now, and whether more can come.
    fn read(&mut self, buffer: &mut [u8]) -> (Vec<u8>, bool) {
        match self.file.read(buffer) {
            // A terminal reports its end as an error.
            Ok(0) | Err(_) => (self.held.take(), false),
            Ok(len) => (self.held.push(&buffer[..len], Instant::now()), true),
        }
    }
}

impl Sink {
    fn new(name: &'static str, stream: impl AsFd) -> io::Result<Self> {
        let file = stream.as_fd().try_clone_to_owned()?.into();
        Ok(Self { name, file, page: Page::default(), failure: None })
    }

    fn identity(&self) -> io::Result<(u64, u64)> {
        self.file.metadata().map(|file| (file.dev(), file.ino()))
    }

    /// Our end and a rank's. It is a terminal if the sink is one, or the rank would buffer its
    /// output until it ended.
    fn channel(&self) -> io::Result<(OwnedFd, OwnedFd)> {
        if self.file.is_terminal()
            && let Ok(ends) = self.terminal()
        {
            return Ok(ends);
        }
        io::pipe().map(|(ours, theirs)| (ours.into(), theirs.into()))
    }

    fn terminal(&self) -> Result<(OwnedFd, OwnedFd), Errno> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let ours = openpt(flags)?;
        unlockpt(&ours)?;
        let theirs = ioctl_tiocgptpeer(&ours, flags)?;
        let mut modes = tcgetattr(&theirs)?;
        modes.output_modes.remove(OutputModes::OPOST);
        tcsetattr(&theirs, OptionalActions::Now, &modes)?;
        tcsetwinsize(&theirs, tcgetwinsize(&self.file)?)?;
        Ok((ours, theirs))
    }

    fn show(&mut self, rank: Rank, bytes: &[u8], tagged: bool) {
        if self.failure.is_none() {
            let text = self.page.lay_out(rank, bytes, tagged);
            self.failure = self.write(&text).err();
        }
    }

    /// As `write_all`, but the file may have been left non-blocking by whoever shares it.
    fn write(&mut self, mut text: &[u8]) -> io::Result<()> {
        while !text.is_empty() {
            match self.file.write(text) {
                Ok(len) => text = &text[len..],
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    retry_on_intr(|| poll(&mut [PollFd::new(&self.file, PollFlags::OUT)], None))?;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
