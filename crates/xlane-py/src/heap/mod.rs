//! The symmetric heap.

mod blocks;
mod copy;
mod element;
mod team;
mod waiting;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use pyo3::prelude::*;
use shmem_heap::{Job, Rank, UniqueId};
use xlane_core::Deadline;

use self::blocks::Blocks;
use self::copy::Direction;
pub(crate) use self::element::Element;
pub(crate) use self::team::Team;
use self::waiting::{together, wait};
use crate::engine::{Credentials, secret};
use crate::errors::{Failure, Result};
use crate::memory::{Array, Operand};
use crate::owned::Owned;
use crate::waiting::aside;
use crate::words::seconds;

/// How long closing waits for other threads' calls. After that, the last of them leaves the job.
const CALLS_END_WITHIN: Duration = Duration::from_secs(10);

#[pyfunction]
pub(crate) fn unique_id(address: Option<&str>) -> Result<String> {
    let id = address.map_or_else(UniqueId::generate, |at| UniqueId::generate_at(at.parse()?));
    Ok(id?.to_string())
}

/// Each call holds this, so closing never takes the heap from under one.
struct Open {
    heap: shmem_heap::Heap,
    blocks: Blocks,
    /// Ends the waits that are under way.
    closing: Arc<AtomicBool>,
}

#[pyclass(frozen, module = "xlane._native")]
pub(crate) struct Heap {
    open: Owned<Mutex<Option<Arc<Open>>>>,
}

impl Heap {
    fn open(&self) -> Result<Arc<Open>> {
        self.open.get()?.lock().clone().ok_or_else(|| Failure::closed("the heap"))
    }
}

#[pymethods]
impl Heap {
    #[new]
    fn new(
        py: Python<'_>,
        job: Option<(String, u32, u32)>,
        nbytes: u64,
        device: Option<(String, u64)>,
        name: String,
        credentials: Credentials<'_>,
        timeout: Option<f64>,
    ) -> Result<Self> {
        let closing = Arc::new(AtomicBool::new(false));
        let job = match job {
            Some((id, rank, ranks)) => Job::new(id.parse()?, Rank(rank), ranks)?,
            None => Job::from_env()?,
        };
        let mut builder = shmem_heap::Heap::builder()
            .job(job)
            .name(name)
            .host_bytes(nbytes)
            .interrupt(waiting::interrupt(closing.clone()))
            .secret(secret(credentials)?);
        if let Some(timeout) = timeout {
            builder = builder.timeout(seconds(timeout)?);
        }
        let heap = aside(py, move || match device {
            Some((id, bytes)) => {
                builder.device_heap(xlane_device::open(id.parse()?)?, bytes).build()
            }
            None => builder.build(),
        })??;
        let open = Open { heap, blocks: Blocks::default(), closing };
        Ok(Self { open: Owned::new(Mutex::new(Some(Arc::new(open)))) })
    }

    fn world(this: &Bound<'_, Self>) -> Result<Team> {
        Ok(Team::new(this.clone().unbind(), this.get().open()?.heap.world().clone()))
    }

    fn team_of(this: &Bound<'_, Self>, members: Vec<u32>) -> Result<Team> {
        let (open, members) = (this.get().open()?, Vec::from_iter(members.into_iter().map(Rank)));
        let team = wait(this.py(), || open.heap.team_of(&members))?;
        Ok(Team::new(this.clone().unbind(), team))
    }

    fn survivors(&self) -> Result<Vec<u32>> {
        Ok(self.open()?.heap.survivors().into_iter().map(|rank| rank.0).collect())
    }

    fn neighbours(&self) -> Result<Vec<u32>> {
        Ok(self.open()?.heap.neighbours().iter().map(|rank| rank.0).collect())
    }

    fn allocate(
        &self,
        py: Python<'_>,
        description: &str,
        nbytes: usize,
        zeroed: bool,
        on_device: bool,
    ) -> Result<Array> {
        let Open { heap, blocks, .. } = &*self.open()?;
        let place = wait(py, || blocks.allocate(heap, description, (nbytes, zeroed, on_device)))?;
        place.array(heap, heap.rank())
    }

    fn realloc(&self, array: &Bound<'_, PyAny>, description: &str, nbytes: usize) -> Result<Array> {
        let (py, open) = (array.py(), self.open()?);
        let Open { heap, blocks, .. } = &*open;
        let old = together(py, heap.world(), open.whole(array))?;
        let description = format!("realloc of allocation {} to {description}", old.allocation());
        let from = together(py, heap.world(), old.slice())?;
        let wish = (nbytes, false, from.space() == shmem_heap::Space::Device);
        let new = wait(py, || blocks.allocate(heap, &description, wish))?;
        let (to, kept) = (new.slice()?, ..from.len().min(nbytes));
        let copy = || heap.put(to.slice(kept)?, from.slice(kept)?, heap.rank());
        wait(py, || heap.world().agree_on(copy().map(|()| description)))?;
        old.free();
        new.array(heap, heap.rank())
    }

    fn free(&self, array: &Bound<'_, PyAny>) -> Result<()> {
        let (py, open) = (array.py(), self.open()?);
        let place = together(py, open.heap.world(), open.whole(array))?;
        let description = format!("free of allocation {}", place.allocation());
        wait(py, || open.heap.world().agree_on(Ok(description))).map(|()| place.free())
    }

    /// The bytes of `array` on `rank`.
    fn view(&self, array: &Bound<'_, PyAny>, rank: &Bound<'_, PyAny>) -> Result<Array> {
        let (open, array) = (self.open()?, Operand::readable("array", array)?.contiguous()?);
        // Another rank's device memory cannot be kept alive from here.
        array.view()?;
        open.blocks.find(&array)?.array(&open.heap, rank_of("rank", rank)?)
    }

    fn put(
        &self,
        dst: &Bound<'_, PyAny>,
        src: &Bound<'_, PyAny>,
        rank: &Bound<'_, PyAny>,
    ) -> Result<()> {
        self.open()?.copy(Direction::Put, dst, src, rank_of("rank", rank)?)
    }

    fn get(
        &self,
        dst: &Bound<'_, PyAny>,
        src: &Bound<'_, PyAny>,
        rank: &Bound<'_, PyAny>,
    ) -> Result<()> {
        self.open()?.copy(Direction::Get, dst, src, rank_of("rank", rank)?)
    }

    fn fence(&self, py: Python<'_>) -> Result<()> {
        let open = self.open()?;
        Ok(py.detach(|| open.heap.fence())?)
    }

    fn quiet(&self, py: Python<'_>) -> Result<()> {
        let open = self.open()?;
        Ok(py.detach(|| open.heap.quiet())?)
    }

    fn barrier(&self, py: Python<'_>) -> Result<()> {
        let open = self.open()?;
        wait(py, || open.heap.barrier())
    }

    /// Leaves the job: `together` with the other ranks, or else at once.
    fn close(&self, py: Python<'_>, together: bool) -> Result<()> {
        let Some(open) = self.open.if_ours().and_then(|open| open.lock().take()) else {
            return Ok(());
        };
        open.closing.store(true, Ordering::Relaxed);
        if waiting::is_in_handler() {
            // The wait that was interrupted may hold the heap, and cannot end before this does.
            return Ok(());
        }
        wait(py, || {
            let deadline = Deadline::after(CALLS_END_WITHIN);
            while Arc::strong_count(&open) > 1 && !deadline.has_passed() {
                thread::sleep(Duration::from_millis(1));
            }
            let Some(open) = Arc::into_inner(open).filter(|_| together) else { return Ok(()) };
            open.closing.store(false, Ordering::Relaxed);
            open.heap.finalize()
        })
    }
}

impl Open {
    /// Runs a brief operation on `rank`, with the interpreter lock unless it crosses the network.
    fn reaching<T: Send>(&self, py: Python<'_>, rank: Rank, work: impl FnOnce() -> T + Send) -> T {
        let is_near = self.heap.neighbours().binary_search(&rank).is_ok();
        if is_near { work() } else { py.detach(work) }
    }

    fn whole(&self, array: &Bound<'_, PyAny>) -> Result<blocks::Place> {
        self.blocks.find_whole(&Operand::readable("array", array)?.contiguous()?)
    }
}

/// Checked here, as Python's check would be much of a small put's time.
fn rank_of(name: &str, rank: &Bound<'_, PyAny>) -> Result<Rank> {
    rank.extract().map(Rank).map_err(|_| match rank.hasattr("__index__") {
        Ok(true) => Failure::invalid(format_args!("there is no rank {rank}")),
        _ => Failure::wrong_type(&format!("{name} must be an integer"), rank),
    })
}
