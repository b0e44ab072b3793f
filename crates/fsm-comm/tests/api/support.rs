use std::time::Duration;

use fsm_comm::{
    Access, Cache, CacheId, CacheSpec, Cluster, ClusterId, DType, Engine, Event, Events, Fault,
    Key, Part, Remote, Report, Result, Role, Tensor,
};
use hixl_exec::Secret;

/// Only a test that has failed waits this long.
pub(crate) const LONG: Duration = Duration::from_secs(60);
pub(crate) const PREFILL: ClusterId = ClusterId(1);
pub(crate) const DECODE: ClusterId = ClusterId(2);
pub(crate) const KV: CacheId = CacheId(0);
pub(crate) const HEADS: Tensor = Tensor::new(DType::F16, 2, 4);

pub(crate) fn engine() -> Engine {
    Engine::builder().secret(Secret::new("tests").unwrap()).threads(1).build().unwrap()
}

pub(crate) fn cluster(id: ClusterId, role: Role) -> Cluster {
    Cluster::new(&engine(), id, role).unwrap()
}

/// Three layers of two tensors, in eight blocks of four tokens and 64 bytes.
pub(crate) fn spec() -> CacheSpec {
    CacheSpec::paged(3, [HEADS; 2], 8, 4)
}

pub(crate) fn key() -> Key {
    Key::request("r")
}

/// Two linked clusters, each with a cache that is open to the other.
pub(crate) struct Pair {
    pub(crate) source: Cache,
    pub(crate) destination: Cache,
    pub(crate) prefill: Cluster,
    pub(crate) decode: Cluster,
}

impl Pair {
    pub(crate) fn new() -> Self {
        Self::of(spec(), spec())
    }

    pub(crate) fn of(source: CacheSpec, destination: CacheSpec) -> Self {
        let (prefill, decode) = (cluster(PREFILL, Role::Prompt), cluster(DECODE, Role::Decoder));
        let source = prefill.alloc(KV, source).unwrap();
        let destination = decode.alloc(KV, destination).unwrap();
        source.allow(Access::READ);
        destination.allow(Access::WRITE);
        assert_eq!(decode.link(prefill.address(), LONG), Ok(PREFILL));
        Self { source, destination, prefill, decode }
    }

    pub(crate) fn pull(&self, from: Remote, into: Part<'_>) -> Result<u64> {
        self.decode.pull_blocks(from, into, LONG).map(|receipt| receipt.bytes)
    }

    pub(crate) fn push(&self, from: Part<'_>, to: Remote) -> Result<u64> {
        self.prefill.push_blocks(from, to, LONG).map(|receipt| receipt.bytes)
    }

    /// Pulls the offer of [`key`] into one block.
    pub(crate) fn pull_key(&self) -> Result<u64> {
        self.pull(Remote::key(PREFILL, key()), self.destination.blocks([0]))
    }
}

#[track_caller]
pub(crate) fn assert_fault<T: std::fmt::Debug>(result: Result<T>, fault: Fault, words: &str) {
    let error = result.unwrap_err();
    assert_eq!(error.fault(), Some(fault), "{error}");
    assert!(error.to_string().contains(words), "{error}");
}

/// The first event that `pick` takes.
#[track_caller]
pub(crate) fn await_event<T>(events: &Events, pick: impl FnMut(Event) -> Option<T>) -> T {
    std::iter::from_fn(|| events.recv(LONG)).find_map(pick).expect("the event never came")
}

#[track_caller]
pub(crate) fn await_report(events: &Events) -> Report {
    await_event(
        events,
        |event| if let Event::Finished(report) = event { Some(report) } else { None },
    )
}

#[track_caller]
pub(crate) fn await_acceptance(events: &Events) -> fsm_comm::Request {
    await_event(
        events,
        |event| if let Event::Accepted(request) = event { Some(request) } else { None },
    )
}
