use std::thread;
use std::time::Duration;

use shmem_heap::{Error, ErrorKind, Heap, HeapBuilder, Job, Rank, Secret, UniqueId};

pub(crate) const SHORT: Duration = Duration::from_millis(50);

/// Runs `work` on a thread for each rank, with the settings that join them.
pub(crate) fn with_builders<T: Send>(
    ranks: u32,
    work: impl Fn(u32, HeapBuilder) -> T + Sync,
) -> Vec<T> {
    let (id, work) = (UniqueId::generate().unwrap(), &work);
    thread::scope(|scope| {
        let start = |rank| {
            let job = Job::new(id.clone(), Rank(rank), ranks).unwrap();
            let builder = Heap::builder().job(job).secret(Secret::new("test").unwrap());
            let builder = builder.host_bytes(32 << 20).timeout(Duration::from_secs(60));
            scope.spawn(move || work(rank, builder))
        };
        let threads = Vec::from_iter((0..ranks).map(start));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Runs `work` on every rank of a heap, which must still be in step afterwards. The ranks are dealt
/// out to `hosts` in turn.
pub(crate) fn on_hosts<T: Send>(
    hosts: u32,
    ranks: u32,
    work: impl Fn(&Heap, u32) -> T + Sync,
) -> Vec<T> {
    with_builders(ranks, |rank, builder| {
        let heap = builder.host_name((rank % hosts).to_string()).build().unwrap();
        let outcome = work(&heap, rank);
        heap.finalize().unwrap();
        outcome
    })
}

/// Runs `work` with the ranks on one host, and again on several. Gives each run's results.
pub(crate) fn on_ranks<T: Send>(ranks: u32, work: impl Fn(&Heap, u32) -> T + Sync) -> Vec<Vec<T>> {
    let several = (ranks > 1).then_some(if ranks > 4 { 3 } else { 2 });
    [1].into_iter().chain(several).map(|hosts| on_hosts(hosts, ranks, &work)).collect()
}

/// `count`, or a tenth of it where each turn of a loop crosses the network.
pub(crate) fn turns(heap: &Heap, count: u32) -> u32 {
    if heap.neighbours().len() == heap.ranks() as usize { count } else { count / 10 }
}

pub(crate) fn next(heap: &Heap) -> Rank {
    Rank((heap.rank().0 + 1) % heap.ranks())
}

pub(crate) fn previous(heap: &Heap) -> u32 {
    (heap.rank().0 + heap.ranks() - 1) % heap.ranks()
}

#[track_caller]
pub(crate) fn assert_error<T>(outcome: Result<T, impl Into<Error>>, kind: ErrorKind, text: &str) {
    let Err(error) = outcome.map_err(Into::into) else {
        panic!("no error, where {text:?} was due")
    };
    assert!(error.kind() == kind && error.to_string().contains(text), "{error:?}");
}
