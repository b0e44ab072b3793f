//! Kernels on the host: one function, run once for each block.

use std::any::Any;
use std::fmt;
use std::num::NonZero;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use xlane_core::{Command, DeviceId, Error, ErrorKind, Launch, Result, YieldPoint, limits};

use super::brake::Brake;
use super::crew::Crew;
use super::{Host, run_foreign};
use crate::accelerator::LaunchConfig;

static CORES: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get));

/// One of the blocks of a launch on the host.
///
/// As a [`YieldPoint`] it also fails once the launch has timed out, or another block has failed.
pub struct Block<'a> {
    index: u32,
    grid: &'a Grid,
    brake: &'a Brake,
}

type Kernel = Box<dyn Fn(&Block<'_>) -> Result<()> + Send + Sync>;

pub(super) struct HostLaunch {
    kernel: Kernel,
    blocks: u32,
    threads: usize,
    timeout: Option<Duration>,
}

/// A launch that is running, as its threads share it.
pub(super) struct Grid {
    launch: HostLaunch,
    next_block: AtomicU64,
    failure: OnceLock<Error>,
    /// If there is a timeout: when the launch started, and how long the stream had been parked.
    start: Option<(Instant, Duration)>,
}

impl Host {
    /// A command, for a host stream, that calls `kernel` once for each block. The blocks share a
    /// thread for each core; with `all_cores_at_once` each has its own, so they may wait for one
    /// another. The first error ends the stream, and the blocks that have not started never do.
    ///
    /// The timeout is looked at between blocks and at yield points. Parked time does not count.
    pub fn launch(
        &self,
        config: &LaunchConfig,
        kernel: impl Fn(&Block<'_>) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Command> {
        check(config)?;
        let (blocks, timeout) = (config.blocks, config.timeout);
        let most = if config.all_cores_at_once { usize::MAX } else { *CORES };
        let threads = most.min(blocks as usize);
        Ok(Command::launch(HostLaunch { kernel: Box::new(kernel), blocks, threads, timeout }))
    }
}

fn check(config: &LaunchConfig) -> Result<()> {
    config.check()?;
    let unsupported = [
        ("threads_per_block", config.threads_per_block != 1),
        ("dynamic_buffer", config.dynamic_buffer != 0),
        ("engine", config.engine.is_some()),
        ("block_offset", config.block_offset != 0),
        ("block_prefetch", config.block_prefetch),
        ("dump", config.dump),
        ("profile", config.profile),
    ];
    if let Some((name, _)) = unsupported.iter().find(|(_, is_set)| *is_set) {
        let message = format_args!("the host cannot launch with `{name}`");
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    if config.all_cores_at_once {
        let fits = limits::THREADS.check(config.blocks.into());
        fits.map_err(|error| error.context("`all_cores_at_once` needs a thread for each block"))?;
    }
    Ok(())
}

impl HostLaunch {
    /// Refuses a launch that another back end made.
    pub(super) fn vet(launch: &dyn Launch) -> Result<()> {
        if (launch as &dyn Any).is::<Self>() {
            return Ok(());
        }
        let theirs = launch.device();
        let message = format_args!("the host cannot run {launch:?}, which was loaded on {theirs}");
        Err(Error::new(ErrorKind::InvalidArgument, message))
    }

    /// Runs a [vetted](Self::vet) launch, on this thread and as many of `crew` as it can use.
    pub(super) fn run(launch: Box<dyn Launch>, brake: &Brake, crew: &mut Crew) -> Result<()> {
        let launch: Self = *(launch as Box<dyn Any>).downcast().expect("the launch was vetted");
        let start = launch.timeout.map(|_| (Instant::now(), brake.parked_for()));
        let grid = Grid { launch, next_block: AtomicU64::new(0), failure: OnceLock::new(), start };
        if grid.launch.threads == 1 {
            grid.run_blocks(brake);
            return grid.check_failure();
        }
        let grid = Arc::new(grid);
        crew.run(&grid, grid.launch.threads - 1)?;
        grid.check_failure()
    }
}

impl Grid {
    /// Takes blocks and runs them, until none is left or the launch has failed.
    pub(super) fn run_blocks(&self, brake: &Brake) {
        let take = || u32::try_from(self.next_block.fetch_add(1, Ordering::Relaxed)).ok();
        while let Some(index) = take().filter(|&index| index < self.launch.blocks) {
            let block = Block { index, grid: self, brake };
            let run = || block.pass().and_then(|()| (self.launch.kernel)(&block));
            if let Err(error) = run_foreign("a kernel", run) {
                self.failure.get_or_init(|| error);
                return;
            }
        }
    }

    fn check_failure(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    fn check_timeout(&self, brake: &Brake) -> Result<()> {
        if let Some((timeout, (started, parked_before))) = self.launch.timeout.zip(self.start)
            && let elapsed = started.elapsed()
            && elapsed > timeout
            && elapsed.saturating_sub(brake.parked_for() - parked_before) > timeout
        {
            let message = format_args!("a kernel ran past its timeout of {timeout:?}");
            return Err(Error::new(ErrorKind::Device, message));
        }
        Ok(())
    }
}

impl Block<'_> {
    /// Which block this is, from 0.
    pub fn index(&self) -> u32 {
        self.index
    }

    /// How many blocks the launch has.
    pub fn count(&self) -> u32 {
        self.grid.launch.blocks
    }
}

impl YieldPoint for Block<'_> {
    fn pass(&self) -> Result<()> {
        self.brake.pass()?;
        self.grid.check_failure()?;
        self.grid.check_timeout(self.brake)
    }
}

impl Launch for HostLaunch {
    fn device(&self) -> DeviceId {
        DeviceId::HOST
    }
}

impl fmt::Debug for HostLaunch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Launch(a host kernel in {} blocks)", self.blocks)
    }
}

impl fmt::Debug for Block<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Block({} of {})", self.index, self.count())
    }
}
