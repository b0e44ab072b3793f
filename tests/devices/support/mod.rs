//! What the tests are written in.

mod peer;
mod rig;
mod target;

pub(crate) use std::sync::Arc;
use std::sync::mpsc;
pub(crate) use std::thread;
pub(crate) use std::time::Duration;

pub(crate) use macro_rules_attribute::apply;
pub(crate) use peer::Peer;
pub(crate) use rig::{Flag, Rig};
pub(crate) use target::{ASCEND, Target, skip};
pub(crate) use xlane_device::host::HostMemory;
pub(crate) use xlane_device::*;
pub(crate) use xlane_tests::stand_in::{ACL, Control, KernelObject, Stall};

pub(crate) const KIB: u64 = 1 << 10;

/// A deadline that is not meant to pass.
pub(crate) fn patiently() -> Deadline {
    Deadline::after(Duration::from_secs(60))
}

/// A deadline that is meant to pass.
pub(crate) fn briefly() -> Deadline {
    Deadline::after(Duration::from_millis(20))
}

/// Waits for what another thread is bound to do.
#[track_caller]
pub(crate) fn eventually(what: &str, mut is_so: impl FnMut() -> bool) {
    let deadline = patiently();
    while !is_so() {
        assert!(!deadline.has_passed(), "it never came about that {what}");
        thread::sleep(Duration::from_millis(1));
    }
}

/// Bytes that differ for each seed.
pub(crate) fn noise(seed: u64, len: u64) -> Vec<u8> {
    let mut bytes = vec![0; len as usize];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

pub(crate) fn pageable(bytes: &[u8]) -> Arc<dyn Memory> {
    Arc::new(HostMemory::from_buffer(bytes.to_vec()))
}

/// The bytes of memory that is on the host.
pub(crate) fn host_bytes(memory: &Arc<dyn Memory>) -> Vec<u8> {
    HostMemory::of(&**memory).unwrap().view().to_vec()
}

pub(crate) fn whole(memory: &Arc<dyn Memory>) -> Vec<CopyRange> {
    vec![CopyRange { src: 0, dst: 0, len: memory.size() }]
}

pub(crate) fn copy(src: &Arc<dyn Memory>, dst: &Arc<dyn Memory>) -> Command {
    Command::copy(src.clone(), dst.clone(), whole(src)).unwrap()
}

pub(crate) fn fill(dst: &Arc<dyn Memory>, byte: u8) -> Command {
    Command::fill(dst.clone(), 0..dst.size(), byte).unwrap()
}

/// `count` pieces of `len` bytes, no two of which can be joined, since their order is reversed.
pub(crate) fn reversed(count: u64, len: u64) -> Vec<CopyRange> {
    (0..count).map(|n| CopyRange { src: n * len, dst: (count - 1 - n) * len, len }).collect()
}

/// What a copy is meant to do.
pub(crate) fn plain_copy(src: &[u8], dst: &mut [u8], ranges: &[CopyRange]) {
    for range in ranges {
        let len = range.len as usize;
        dst[range.dst as usize..][..len].copy_from_slice(&src[range.src as usize..][..len]);
    }
}

/// Asserts that `result` is an error of `kind` whose message has `words`, and gives it.
#[track_caller]
pub(crate) fn fails<T>(result: Result<T, impl Into<Error>>, kind: ErrorKind, words: &str) -> Error {
    let Err(error) = result.map_err(Into::<Error>::into) else { panic!("expected {kind:?}") };
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(words), "{words:?} is not in: {error}");
    error
}

pub(crate) trait StreamExt {
    /// Submits a command that must be accepted.
    fn push(&self, command: Command) -> Sequence;

    /// Submits a command, and waits for it.
    fn run(&self, command: Command) -> Result<()>;

    /// Holds the stream in a host function, until the result is dropped. A real driver may make an
    /// allocation or a release wait for the stream, so a test makes none meanwhile.
    fn hold(&self) -> mpsc::Sender<()>;
}

impl StreamExt for Arc<dyn Stream> {
    #[track_caller]
    fn push(&self, command: Command) -> Sequence {
        self.submit(command, patiently()).unwrap()
    }

    fn run(&self, command: Command) -> Result<()> {
        self.wait(self.submit(command, patiently())?, patiently())
    }

    fn hold(&self) -> mpsc::Sender<()> {
        let ((release, released), (enter, entered)) = (mpsc::channel(), mpsc::channel());
        self.push(Command::host_function(move || {
            enter.send(()).unwrap();
            released.recv().unwrap_err();
        }));
        entered.recv_timeout(patiently().remaining()).unwrap();
        release
    }
}
