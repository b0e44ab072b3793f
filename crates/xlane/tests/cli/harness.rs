//! Running the executable, and making files for it.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, BufReader, PipeWriter};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process};
use rustix::pty::{self, OpenptFlags};
use serde_json::Value;
use tempfile::TempDir;

pub(crate) const SECRET: &str = "the tests' secret";
pub(crate) const SAMPLE: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/smollm2-135m.kv.safetensors");

/// Each path, with the `--memory` of the source and the flags of the receiver that select it.
pub(crate) const PATHS: [(&str, &str, &str); 4] = [
    ("pooled", "pooled", "--transport shm"),
    ("cma", "caller", "--caller-path cma"),
    ("ring", "caller", "--caller-path ring"),
    ("tcp", "caller", "--transport tcp"),
];

/// The path that a request for `path` gets: Yama keeps a process from reading any but its children.
pub(crate) fn between_strangers(path: &str) -> &str {
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope");
    if path == "cma" && scope.is_ok_and(|scope| scope.trim() != "0") { "ring" } else { path }
}

/// The executable with these space-separated arguments, a secret, and no home directory.
pub(crate) fn xlane(args: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_xlane"));
    command.args(args.split_whitespace()).env_clear();
    command.env("HOME", "/dev/null").env("XLANE_SECRET", SECRET);
    // UCX would otherwise listen on every interface.
    command.env("UCX_NET_DEVICES", "lo");
    command
}

/// Whether UCX is installed. If not, the calling test is reported as skipped.
pub(crate) fn has_ucx() -> bool {
    let output = xlane("bench transfer --workload connect --transport ucx").output().unwrap();
    let complaint = String::from_utf8_lossy(&output.stderr);
    let is_missing = complaint.contains("cannot open UCX");
    if is_missing {
        let line = format!("\nSKIPPED {}: {complaint}", thread::current().name().unwrap());
        io::Write::write_all(&mut io::stderr(), line.as_bytes()).unwrap();
    }
    !is_missing
}

pub(crate) trait Run {
    /// Standard output, of a run that must succeed in silence.
    fn succeeds(&mut self) -> String;
    /// Checks for `code`, and for one line on standard error that holds `cause`.
    fn exits(&mut self, code: i32, cause: &str);

    #[track_caller]
    fn fails(&mut self, cause: &str) {
        self.exits(1, cause);
    }

    #[track_caller]
    fn rows(&mut self) -> Vec<Value> {
        self.succeeds().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

impl Run for Command {
    #[track_caller]
    fn succeeds(&mut self) -> String {
        let output = self.output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{self:?}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    fn exits(&mut self, code: i32, cause: &str) {
        let output = self.output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert_eq!((output.status.code(), message.lines().count()), (Some(code), 1), "{output:?}");
        assert_says(&message, cause);
    }
}

#[track_caller]
pub(crate) fn assert_says(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}

/// Checks the keys of `row` that `expected` has.
#[track_caller]
pub(crate) fn assert_has(row: &Value, expected: Value) {
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&row[key], value, "`{key}` of {row}");
    }
}

#[track_caller]
pub(crate) fn eventually<T>(mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(start.elapsed() < Duration::from_secs(30), "it never happened");
        thread::sleep(Duration::from_millis(1));
    }
}

/// A pipe whose reader has left.
pub(crate) fn closed_pipe() -> PipeWriter {
    io::pipe().unwrap().1
}

/// The user's side of a new terminal, and a program's.
pub(crate) fn terminal() -> (File, File) {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let screen = pty::openpt(flags).unwrap();
    pty::unlockpt(&screen).unwrap();
    let terminal = pty::ioctl_tiocgptpeer(&screen, flags).unwrap();
    (screen.into(), terminal.into())
}

/// A process that does not outlive its test.
pub(crate) struct Running(pub(crate) Child);

impl Running {
    pub(crate) fn start(command: &mut Command) -> Self {
        Self(command.stdout(Stdio::piped()).spawn().unwrap())
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    pub(crate) fn end_with(mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        self.0.wait().unwrap()
    }

    pub(crate) fn proc(&self, entry: &str) -> PathBuf {
        format!("/proc/{}/{entry}", self.0.id()).into()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub(crate) struct Server {
    pub(crate) process: Running,
    pub(crate) address: String,
}

impl Server {
    pub(crate) fn start(file: impl AsRef<OsStr>, flags: &str) -> Self {
        Self::run(xlane(&format!("serve {flags}")).arg(file))
    }

    pub(crate) fn run(serve: &mut Command) -> Self {
        let mut process = Running::start(serve);
        let line = BufReader::new(process.0.stdout.take().unwrap()).lines().next();
        let address = line.unwrap().unwrap().strip_prefix("listening on ").unwrap().to_owned();
        Self { process, address }
    }

    pub(crate) fn pull(&self, out: &Path, flags: &str) -> Command {
        let mut command = xlane(&format!("pull {} {flags} --out", self.address));
        command.arg(out);
        command
    }
}

pub(crate) struct Folder(TempDir);

impl Folder {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.path(name), bytes).unwrap();
        self.path(name)
    }

    pub(crate) fn names(&self) -> Vec<String> {
        let name = |entry: fs::DirEntry| entry.file_name().into_string().unwrap();
        let mut names: Vec<_> = fs::read_dir(&self.0).unwrap().flatten().map(name).collect();
        names.sort();
        names
    }
}

/// A safetensors file with exactly this header, and data that repeats at no power of two.
pub(crate) fn safetensors(header: &str, data_len: usize) -> Vec<u8> {
    let mut file = [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat();
    file.extend((0..=250).cycle().take(data_len));
    file
}

/// A file of `layers` tensors of `len` bytes each.
pub(crate) fn layered(layers: usize, len: usize) -> Vec<u8> {
    let tensor = |layer: usize| {
        let offsets = [layer * len, (layer + 1) * len];
        format!(r#""h.{layer}":{{"dtype":"U8","shape":[{len}],"data_offsets":{offsets:?}}}"#)
    };
    let tensors: Vec<_> = (0..layers).map(tensor).collect();
    safetensors(&format!("{{{}}}", tensors.join(",")), layers * len)
}
