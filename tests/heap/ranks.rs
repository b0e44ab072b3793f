//! A job whose ranks are processes, and the test that watches them.

use std::time::{Duration, Instant};
use std::{fs, thread};

use shmem_heap::{Error, ErrorKind, Heap, HeapBuilder, Job, Rank, Secret, UniqueId};
use xlane_tests::hosts::Network;
use xlane_tests::stand_in::{Channel, Peer};

pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// What a rank's process is given.
pub(crate) struct Me<'a> {
    pub(crate) rank: u32,
    job: Job,
    test: &'a Channel,
}

impl Me<'_> {
    pub(crate) fn builder(&self) -> HeapBuilder {
        let builder = Heap::builder().job(self.job.clone()).secret(Secret::new("test").unwrap());
        builder.host_bytes(16 << 20).timeout(PATIENCE)
    }

    /// Tells the test that this rank has come this far.
    pub(crate) fn ready(&self) {
        self.test.send(&());
    }

    /// Says that this rank is ready, and waits until the test lets it go on, or kills it.
    pub(crate) fn pause(&self) {
        self.ready();
        self.test.receive::<()>();
    }

    /// Says that this rank is ready, and then reports how `call` failed.
    pub(crate) fn fail_in<T>(&self, call: impl FnOnce() -> Result<T, Error>) {
        self.ready();
        self.test.send(&call().err());
    }
}

pub(crate) struct Ranks(Vec<Option<Peer>>);

impl Ranks {
    /// Starts `count` processes, each of which must leave nothing behind once `body` returns.
    pub(crate) fn start(count: u32, body: impl Fn(&Me<'_>)) -> Self {
        Self::start_with(count, UniqueId::generate().unwrap(), body, |rank, run| {
            Peer::spawn(&rank.to_string(), run)
        })
    }

    /// As [`start`](Self::start), with a rank on each of the `places` in `network`.
    pub(crate) fn start_on(network: &Network, places: &[usize], body: impl Fn(&Me<'_>)) -> Self {
        let address = format!("{}:7000", network[places[0]].address());
        let id = UniqueId::generate_at(address.parse().unwrap()).unwrap();
        Self::start_with(places.len() as u32, id, body, |rank, run| {
            Peer::spawn_on(&network[places[rank as usize]], &rank.to_string(), run)
        })
    }

    fn start_with(
        count: u32,
        id: UniqueId,
        body: impl Fn(&Me<'_>),
        spawn: impl Fn(u32, &dyn Fn(&Channel)) -> Peer,
    ) -> Self {
        let run = |rank, test: &Channel| {
            let (job, before) =
                (Job::new(test.receive(), Rank(rank), count).unwrap(), Usage::now());
            body(&Me { rank, job, test });
            before.await_return();
        };
        let peers = Vec::from_iter((0..count).map(|rank| spawn(rank, &|test| run(rank, test))));
        peers.iter().for_each(|peer| peer.send(&id));
        Self(peers.into_iter().map(Some).collect())
    }

    pub(crate) fn rank(&self, rank: u32) -> &Peer {
        self.0[rank as usize].as_ref().unwrap()
    }

    fn living(&self) -> impl Iterator<Item = &Peer> {
        self.0.iter().flatten()
    }

    pub(crate) fn await_ready(&self) {
        self.living().for_each(|peer| peer.receive());
    }

    pub(crate) fn resume(&self) {
        self.living().for_each(|peer| peer.send(&()));
    }

    /// Once all are ready, kills `victim`. Every other must then fail with `text` within a second.
    pub(crate) fn kill_and_expect(&mut self, victim: u32, text: &str) {
        self.await_ready();
        // Long enough for most to be asleep, which is the slow way to find out.
        thread::sleep(Duration::from_millis(40));
        self.0[victim as usize].take().unwrap().kill();
        let killed = Instant::now();
        for peer in self.living() {
            assert_error(peer.receive::<Option<Error>>(), ErrorKind::Disconnected, text);
        }
        assert!(killed.elapsed() < Duration::from_secs(1), "{:?}", killed.elapsed());
    }

    pub(crate) fn join(self) {
        self.0.into_iter().flatten().for_each(Peer::join);
    }
}

#[track_caller]
pub(crate) fn assert_error(error: Option<Error>, kind: ErrorKind, text: &str) {
    let error = error.unwrap_or_else(|| panic!("no error, where {text:?} was due"));
    assert!(error.kind() == kind && error.to_string().contains(text), "{error:?}");
}

/// What this process holds, of the kinds that a heap takes.
#[derive(Debug)]
pub(crate) struct Usage {
    descriptors: usize,
    threads: usize,
    shared_mappings: usize,
}

impl Usage {
    pub(crate) fn now() -> Self {
        let count = |folder| fs::read_dir(folder).unwrap().count();
        let shared_mappings =
            fs::read_to_string("/proc/self/maps").unwrap().matches("memfd:xlane").count();
        Self {
            descriptors: count("/proc/self/fd"),
            threads: count("/proc/self/task"),
            shared_mappings,
        }
    }

    /// A thread takes a moment to end, and a device heap waits for the other ranks to let go.
    pub(crate) fn await_return(&self) {
        let start = Instant::now();
        loop {
            let now = Self::now();
            // A thread may have been about to end when it was counted.
            if now.descriptors <= self.descriptors
                && now.threads <= self.threads
                && now.shared_mappings <= self.shared_mappings
            {
                return;
            }
            assert!(start.elapsed() < PATIENCE, "{self:?} has grown to {now:?}");
            thread::sleep(Duration::from_millis(2));
        }
    }
}
