//! A cluster in each of several processes.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use fsm_comm::{
    Cache, CacheId, CacheSpec, Cluster, ClusterId, DType, Device, Engine, Event, Events, Key, Path,
    Report, Role, Tensor,
};
use hixl_exec::{EngineBuilder, Secret, Transport};
use xlane_tests::stand_in::{self, Channel, Peer};

/// Only a test that has failed waits this long.
pub(crate) const LONG: Duration = Duration::from_secs(60);
pub(crate) const PREFILL: ClusterId = ClusterId(1);
pub(crate) const DECODE: ClusterId = ClusterId(2);
pub(crate) const KV: CacheId = CacheId(0);
pub(crate) const TENSORS: [Tensor; 2] =
    [Tensor::new(DType::BF16, 4, 64), Tensor::new(DType::F8E4M3, 4, 32)];

/// Four layers, in twelve blocks of 16 tokens.
pub(crate) fn spec() -> CacheSpec {
    CacheSpec::paged(4, TENSORS, 12, 16)
}

pub(crate) fn key() -> Key {
    Key::request("chat")
}

/// Makes a test of each function for each [`Setting`].
macro_rules! everywhere {
    ($($test:ident),+ $(,)?) => {
        $(mod $test {
            $crate::workers::everywhere!(@ $test, shm_host, Shm, "host");
            $crate::workers::everywhere!(@ $test, tcp_host, Tcp, "host");
            $crate::workers::everywhere!(@ $test, shm_ascend, Shm, "ascend:0");
            $crate::workers::everywhere!(@ $test, tcp_ascend, Tcp, "ascend:0");
        })+
    };
    (@ $test:ident, $name:ident, $transport:ident, $device:literal) => {
        #[test]
        fn $name() {
            let transport = hixl_exec::Transport::$transport;
            super::$test($crate::workers::Setting { transport, device: $device });
        }
    };
}
pub(crate) use everywhere;

#[derive(Clone, Copy)]
pub(crate) struct Setting {
    pub(crate) transport: Transport,
    pub(crate) device: &'static str,
}

impl Setting {
    /// Runs two linked workers, each in a process of its own. The stand-in fails the test if either
    /// breaks a rule of the device or leaks.
    pub(crate) fn pair(
        self,
        prefill: impl FnOnce(&Worker, &Partner),
        decode: impl FnOnce(&Worker, &Partner),
    ) {
        stand_in::isolated(|| {
            let other = self.spawn_worker(PREFILL, prefill);
            let worker = self.worker(DECODE, Role::Decoder);
            let partner = worker.link_with(&other);
            decode(&worker, &partner);
            partner.meet();
            drop(worker);
            other.join();
        });
    }

    /// A process that starts in the prompt role. It runs `body` once it is linked, and then waits
    /// to be met.
    pub(crate) fn spawn_worker(self, id: ClusterId, body: impl FnOnce(&Worker, &Partner)) -> Peer {
        self.spawn(&id.to_string(), id, body)
    }

    pub(crate) fn spawn(
        self,
        name: &str,
        id: ClusterId,
        body: impl FnOnce(&Worker, &Partner),
    ) -> Peer {
        Peer::spawn(name, |channel| {
            let worker = self.worker(id, Role::Prompt);
            channel.send(&worker.address().to_string());
            let partner = Partner(channel);
            partner.meet();
            body(&worker, &partner);
            partner.meet();
        })
    }

    pub(crate) fn worker(self, id: ClusterId, role: Role) -> Worker {
        self.worker_with(Engine::builder(), id, role)
    }

    pub(crate) fn worker_with(self, engine: EngineBuilder, id: ClusterId, role: Role) -> Worker {
        let engine = engine.secret(Secret::new("tests").unwrap());
        let cluster =
            Cluster::new(&engine.transport(self.transport).build().unwrap(), id, role).unwrap();
        let device = xlane_device::open(self.device.parse().unwrap()).unwrap();
        Worker { events: cluster.events(), cluster, device, setting: self }
    }
}

pub(crate) struct Worker {
    cluster: Cluster,
    pub(crate) events: Events,
    pub(crate) device: Arc<dyn Device>,
    setting: Setting,
}

impl Deref for Worker {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Worker {
    pub(crate) fn link_with<'a>(&self, peer: &'a Peer) -> Partner<'a> {
        self.link(peer.receive::<String>(), LONG).unwrap();
        let partner = Partner(peer);
        partner.meet();
        partner
    }

    pub(crate) fn cache(&self, spec: CacheSpec) -> Cache {
        self.alloc_on(&self.device, KV, spec).unwrap()
    }

    /// Shows that a test ran on the transport that it is named for.
    #[track_caller]
    pub(crate) fn assert_came_by(&self, path: Option<Path>) {
        let expected: &[Path] = match (self.setting.transport, self.setting.device) {
            (Transport::Tcp, _) => &[Path::Tcp],
            (_, "host") => &[Path::Pooled],
            _ => &[Path::Ipc, Path::Ring],
        };
        assert!(expected.contains(&path.unwrap()), "{path:?}");
    }

    #[track_caller]
    pub(crate) fn await_event<T>(&self, pick: impl FnMut(Event) -> Option<T>) -> T {
        std::iter::from_fn(|| self.events.recv(LONG)).find_map(pick).expect("the event never came")
    }

    #[track_caller]
    pub(crate) fn await_report(&self) -> Report {
        self.await_event(
            |event| if let Event::Finished(report) = event { Some(report) } else { None },
        )
    }
}

/// The other process.
pub(crate) struct Partner<'a>(&'a Channel);

impl Partner<'_> {
    /// Waits until the other process has come as far.
    #[track_caller]
    pub(crate) fn meet(&self) {
        self.0.send(&true);
        assert!(self.0.receive::<bool>());
    }
}
