//! How a job ends early: by misuse, by the death of a PE, or by `shmem_global_exit`.

use std::io::Write;
use std::os::fd::BorrowedFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{io, process, ptr};

use nix::sys::signal::SigSet;
use parking_lot::Mutex;
use shmem_heap::{Error, ErrorKind, Rank, Result};
use xlane_device::host::HostMemory;

use crate::life;
use crate::pe::Pe;

const WATCH_EVERY: Duration = Duration::from_millis(50);
/// Another thread may hold a stream's lock for good, as one that waits for input does.
const FLUSH_WITHIN: Duration = Duration::from_millis(300);
/// Lets the launcher see the PE that died before it sees those that follow it.
const LAUNCHERS_LEAD: Duration = Duration::from_millis(250);
/// In a global exit, how long the caller waits for the others to flush, and they for it to exit.
const EXIT_WITHIN: Duration = Duration::from_secs(1);

/// Prints one line, in one write, so that those of several PEs do not mix.
pub(crate) fn say(level: &str, error: &Error) {
    let who = life::job().map(|job| format!("PE {}: ", job.rank())).unwrap_or_default();
    let _ = io::stderr().write_all(format!("{level}: {who}{error}\n").as_bytes());
}

/// Ends this PE, which the others then notice. In a global exit, errors are to be expected.
pub(crate) fn fail(error: Error) -> ! {
    if let Some(status) = ordered_status() {
        end(status);
    }
    static HAS_FAILED: AtomicBool = AtomicBool::new(false);
    if HAS_FAILED.swap(true, Relaxed) {
        thread::sleep(EXIT_WITHIN);
        end(1);
    }
    say("error", &error);
    if error.kind() == ErrorKind::Disconnected {
        flush();
        thread::sleep(LAUNCHERS_LEAD);
    }
    end(1)
}

/// Runs no exit handlers, since other threads are still using what those would destroy.
fn end(status: i32) -> ! {
    flush();
    // SAFETY: this only ends the process.
    unsafe { libc::_exit(status) }
}

fn flush() {
    let (done, flushed) = mpsc::channel();
    // SAFETY: a null stream stands for all of them.
    let flush_all = move || done.send(unsafe { libc::fflush(ptr::null_mut()) });
    if thread::Builder::new().spawn(flush_all).is_ok() {
        let _ = flushed.recv_timeout(FLUSH_WITHIN);
    }
}

/// The symmetric words of a global exit. They are adopted memory, right after the globals, so that
/// they take nothing from the heap and can still be read while it is being finalised.
static BOARD: OnceLock<HostMemory> = OnceLock::new();
/// 0, or `ORDERED` and the status.
const ORDER: usize = 0;
const ORDERED: u64 = 1 << 32;
/// 1 once the PE has flushed its output.
const HAS_FLUSHED: usize = 1;

pub(crate) fn create_board() -> Result<BorrowedFd<'static>> {
    let memory = HostMemory::shared(size_of::<[u64; 2]>() as u64)?;
    Ok(BOARD.get_or_init(|| memory).export().expect("shared memory has a file"))
}

fn own_word(index: usize) -> Option<&'static AtomicU64> {
    BOARD.get()?.atomic((index * size_of::<u64>()) as u64)
}

fn ordered_status() -> Option<i32> {
    let order = own_word(ORDER)?.load(Acquire);
    (order & ORDERED != 0).then_some(order as i32)
}

static IS_EXITING: AtomicBool = AtomicBool::new(false);

/// Whether this PE has called `shmem_global_exit`.
pub(crate) fn is_exiting() -> bool {
    IS_EXITING.load(Relaxed)
}

/// A launcher ends a job when its first PE fails. So this one has the others flush their output,
/// and they then wait for it to go first.
pub(crate) fn exit_everywhere(pe: Option<&Pe>, status: i32) -> ! {
    IS_EXITING.store(true, Relaxed);
    // A PE that cannot be told notices the exit all the same.
    let _ = pe.map(|pe| order_exit(pe, status));
    process::exit(status)
}

fn order_exit(Pe { heap, globals, .. }: &Pe, status: i32) -> Result<()> {
    let board = heap.adopted(globals.len()).expect("the board is adopted").cast::<u64>()?;
    let mut flags = Vec::new();
    for rank in (0..heap.ranks()).map(Rank) {
        let order = ORDERED | u64::from(status as u32);
        // One that is gone must not keep the order from the rest.
        let _ = heap.atomic(board.at(ORDER)?, rank)?.compare_swap(0, order);
        flags.push(heap.atomic(board.at(HAS_FLUSHED)?, rank)?);
    }
    flush();
    flags[heap.rank().index()].store(1)?;
    let have_flushed = || flags.iter().all(|flag| flag.load() != Ok(0)).then_some(());
    heap.waiting().timeout(EXIT_WITHIN).until_some(have_flushed)
}

/// The thread that ends this PE when the job ends, whatever the program is doing.
pub(crate) struct Watcher {
    checks_ranks: Arc<Mutex<bool>>,
    stop: mpsc::Sender<()>,
    thread: JoinHandle<()>,
}

impl Watcher {
    pub(crate) fn start() -> Result<Self> {
        let (checks_ranks, (stop, stopped)) = (Arc::new(Mutex::new(true)), mpsc::channel());
        let thread = thread::Builder::new().name("xlane-watcher".into()).spawn({
            let checks_ranks = checks_ranks.clone();
            move || watch(&checks_ranks, &stopped)
        });
        let thread = thread.map_err(|cause| Error::io("cannot start a thread", cause))?;
        Ok(Self { checks_ranks, stop, thread })
    }

    /// On return, the watcher has let go of the heap.
    pub(crate) fn stop_checking_ranks(&self) {
        *self.checks_ranks.lock() = false;
    }

    pub(crate) fn stop(self) {
        drop(self.stop);
        let _ = self.thread.join();
    }
}

fn watch(checks_ranks: &Mutex<bool>, stopped: &mpsc::Receiver<()>) {
    // Signals are for the program's own threads.
    let _ = SigSet::all().thread_block();
    let mut ordered_at = None;
    while stopped.recv_timeout(WATCH_EVERY) == Err(RecvTimeoutError::Timeout) && !is_exiting() {
        if let Some(status) = ordered_status() {
            flush();
            own_word(HAS_FLUSHED).inspect(|flag| flag.store(1, Release));
            if ordered_at.get_or_insert_with(Instant::now).elapsed() > EXIT_WITHIN {
                end(status);
            }
        }
        let may_check = checks_ranks.lock();
        if *may_check && let Err(error) = life::running().and_then(|pe| pe.heap.check_ranks()) {
            fail(error);
        }
    }
}
