use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};
use std::time::Duration;

use hixl_exec::{
    Access, Engine, Error, ErrorKind, Executor, ExecutorBuilder, Path, Priority, Rank, RankInfo,
    Region, Result, Task,
};
use xlane_core::{
    Capabilities, CopyRange, Device, DeviceId, Event, Importer, Memory, MemoryKind, Stream,
};
use xlane_device::host::Host;

use crate::fixture::{LONG, contents, kind, pattern, piece, settings};

const KEY: u64 = 1000;
const KEYS: u64 = 30;

/// Three ranks with a pool each, and rank 0's buffer of all the keys.
struct Job {
    engines: [Engine; 3],
    pools: Vec<Region>,
    buffer: Region,
}

impl Job {
    fn new() -> Self {
        let engines = [(); 3].map(|()| settings().build().unwrap());
        let pool = |engine: &Engine| engine.alloc("pool", KEYS * KEY, Access::READ_WRITE).unwrap();
        let pools = engines.iter().map(pool).collect();
        let buffer = engines[0].alloc("buffer", KEYS * KEY, Access::empty()).unwrap();
        buffer.write_at(0, &pattern(KEYS * KEY)).unwrap();
        Self { engines, pools, buffer }
    }

    fn executor(&self, own_rank: u32) -> ExecutorBuilder {
        let info = |engine: &Engine| RankInfo::new(engine.address(), "pool", KEYS * KEY);
        let ranks = self.engines.iter().map(info).collect();
        Executor::builder(&self.engines[own_rank as usize], Rank(own_rank), ranks)
    }
}

fn task(key: u64) -> Task {
    Task::new(
        format!("key-{key}"),
        Rank(key as u32 % 3),
        vec![piece(key * KEY, key / 3 * KEY, KEY)],
    )
}

fn tasks() -> Vec<Task> {
    (0..KEYS).map(task).collect()
}

#[test]
fn what_one_rank_puts_the_others_get_in_batches_at_once() {
    let job = Job::new();
    let put = job.executor(0).build().unwrap().write(&job.buffer, tasks()).unwrap();
    assert_eq!((put.tasks, put.bytes), (KEYS, KEYS * KEY));

    let executor = job.executor(1).build().unwrap();
    thread::scope(|scope| {
        for name in ["a", "b", "c", "d"] {
            let (buffer, executor) =
                (job.engines[1].alloc(name, KEYS * KEY, Access::empty()), &executor);
            scope.spawn(move || {
                executor.read(buffer.as_ref().unwrap(), tasks()).unwrap();
                assert!(contents(&buffer.unwrap()) == pattern(KEYS * KEY));
            });
        }
    });
}

#[test]
fn own_tasks_are_local_copies_unless_told_otherwise() {
    for (local_copies, linked_bytes) in [(true, 0), (false, KEY)] {
        let job = Job::new();
        let executor = job.executor(0).local_copies(local_copies).build().unwrap();
        executor.write(&job.buffer, vec![task(0)]).unwrap();
        assert_eq!(contents(&job.pools[0])[..KEY as usize], pattern(KEY));
        assert_eq!(job.engines[0].stats().bytes_written, linked_bytes);
        assert_eq!(job.engines[0].stats().bytes_by(Path::Local), KEY - linked_bytes);
    }
}

#[test]
fn the_first_error_names_its_task_and_cancels_the_rest() {
    let mut job = Job::new();
    job.pools.pop().unwrap().close().unwrap();
    let executor = job.executor(0).workers(1).build().unwrap();
    let failure = executor.write(&job.buffer, tasks()).unwrap_err();

    let address = job.engines[2].address().to_string();
    assert!(failure.to_string().starts_with(&format!("key \"key-2\" on rank 2 at {address}: ")));
    assert_eq!((failure.kind(), failure.rank), (ErrorKind::NotFound, Rank(2)));
    assert_eq!(job.engines[1].stats().bytes_received, KEY);
    assert_eq!(executor.write(&job.buffer, vec![task(4)]).unwrap().tasks, 1);
}

#[test]
fn a_bad_batch_moves_nothing() {
    let job = Job::new();
    let executor = job.executor(0).build().unwrap();
    for (bad, expected) in [
        (Task::new("bad", Rank(3), Vec::new()), ErrorKind::InvalidArgument),
        (Task::new("bad", Rank(1), vec![piece(0, KEYS * KEY, 1)]), ErrorKind::OutOfBounds),
    ] {
        let failure = executor.write(&job.buffer, [tasks(), vec![bad]].concat()).unwrap_err();
        assert_eq!((failure.kind(), &*failure.key), (expected, "bad"));
    }
    assert!(job.pools.iter().all(|pool| contents(pool).iter().all(|&byte| byte == 0)));
    assert_eq!(executor.read(&job.buffer, Vec::new()).unwrap().tasks, 0);
}

#[test]
fn a_task_has_its_own_timeout() {
    let job = Job::new();
    let endless = Task::new("slow", Rank(1), vec![piece(0, 0, KEYS * KEY); 1 << 20]);
    let tasks = vec![endless.timeout(Duration::from_millis(50))];
    let executor = job.executor(0).task_timeout(LONG).build().unwrap();
    assert_eq!(kind(executor.read(&job.buffer, tasks)), ErrorKind::Timeout);
}

#[test]
fn a_lost_link_is_made_again_but_a_replaced_pool_is_refused() {
    let mut job = Job::new();
    let executor = job.executor(0).build().unwrap();
    let hang_up = |job: &Job| job.engines[0].peers()[0].disconnect(LONG).unwrap();
    executor.write(&job.buffer, vec![task(2)]).unwrap();
    hang_up(&job);
    executor.read(&job.buffer, vec![task(2)]).unwrap();

    job.pools.pop();
    job.pools.push(job.engines[2].alloc("pool", KEYS * KEY, Access::READ).unwrap());
    assert_eq!(kind(executor.read(&job.buffer, vec![task(2)])), ErrorKind::Revoked);
    hang_up(&job);
    assert_eq!(kind(executor.read(&job.buffer, vec![task(2)])), ErrorKind::Stale);
    executor.refresh(Rank(2)).unwrap();
    executor.read(&job.buffer, vec![task(2)]).unwrap();
}

/// The host, except that only so many threads can bind it.
#[derive(Debug)]
struct FewContexts {
    contexts: usize,
    bound: Mutex<HashSet<ThreadId>>,
}

impl Device for FewContexts {
    fn bind_thread(&self) -> Result<()> {
        let mut bound = self.bound.lock().unwrap();
        if bound.len() == self.contexts {
            return Err(Error::new(ErrorKind::Device, "out of contexts"));
        }
        bound.insert(thread::current().id());
        Ok(())
    }

    fn id(&self) -> DeviceId {
        Host::new().id()
    }

    fn capabilities(&self) -> Capabilities {
        Host::new().capabilities()
    }

    fn alloc(&self, kind: MemoryKind, size: u64) -> Result<Arc<dyn Memory>> {
        Host::new().alloc(kind, size)
    }

    fn create_stream(&self, priority: Priority) -> Result<Arc<dyn Stream>> {
        Host::new().create_stream(priority)
    }

    fn create_event(&self) -> Result<Arc<dyn Event>> {
        Host::new().create_event()
    }

    fn pin(&self, memory: Arc<dyn Memory>) -> Result<Arc<dyn Memory>> {
        Host::new().pin(memory)
    }

    fn copy(&self, src: &Arc<dyn Memory>, dst: &Arc<dyn Memory>, what: &[CopyRange]) -> Result<()> {
        Host::new().copy(src, dst, what)
    }

    fn importer(&self) -> Result<Importer> {
        Host::new().importer()
    }

    fn export(&self, memory: &Arc<dyn Memory>, importer: Importer) -> Result<Vec<u8>> {
        Host::new().export(memory, importer)
    }

    fn import(&self, exported: &[u8]) -> Result<Arc<dyn Memory>> {
        Host::new().import(exported)
    }
}

#[test]
fn every_worker_binds_the_device_before_the_constructor_returns() {
    let job = Job::new();
    let device = |contexts| Arc::new(FewContexts { contexts, bound: Mutex::default() });
    let enough = device(5);
    let _executor = job.executor(0).workers(5).device(enough.clone()).build().unwrap();
    assert_eq!(enough.bound.lock().unwrap().len(), 5);

    let error = job.executor(0).workers(5).device(device(3)).build().unwrap_err();
    assert_eq!(error.to_string(), "worker 3 cannot bind its device: out of contexts");
}

#[test]
fn each_key_is_traced() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber =
        tracing_subscriber::fmt().with_ansi(false).with_max_level(tracing::Level::DEBUG);
    subscriber.with_writer(Mutex::new(log.reopen().unwrap())).init();

    let job = Job::new();
    let traced = Task::new("traced", Rank(1), vec![piece(0, 0, 77)]);
    job.executor(0).build().unwrap().read(&job.buffer, vec![traced]).unwrap();
    let log = std::fs::read_to_string(log).unwrap();
    let line =
        log.lines().find(|line| line.contains(r#"key="traced" rank=1"#) && line.contains("done"));
    assert!(
        line.is_some_and(|line| line.contains("bytes=77") && line.contains("path=pooled")),
        "{log}"
    );
}
