//! Starting ranks on a target, and their buffers.

use std::io::{Write, stderr};
pub(crate) use std::sync::Arc;
pub(crate) use std::time::Duration;
use std::{env, thread};

pub(crate) use aiv_launch::{Buffer, Call, Collectives};
pub(crate) use macro_rules_attribute::apply;
pub(crate) use shmem_heap::{Collective, DType, Heap, Op, Rank, Symmetric, Team};
use shmem_heap::{Job, Secret, UniqueId};
use xlane_device::host::HostMemory;
pub(crate) use xlane_device::*;
pub(crate) use xlane_tests::stand_in::{ACL, CUDA, Control, Face, KernelObject};
use xlane_tests::stand_in::{Peer, Session};

const HEAP_BYTES: u64 = 16 << 20;

#[derive(Clone, Copy)]
pub(crate) struct Target {
    /// How many the ranks are told that they are on.
    pub(crate) hosts: u32,
    pub(crate) id: DeviceId,
    pub(crate) face: Option<&'static Face>,
}

/// One rank's process.
pub(crate) struct Member {
    pub(crate) heap: Heap,
    pub(crate) device: Arc<dyn Device>,
    pub(crate) rank: u32,
}

/// Memory to cut buffers from, and to read back.
#[derive(Clone)]
pub(crate) struct Arena {
    pub(crate) all: Buffer,
    memory: Arc<dyn Memory>,
    offset: u64,
    device: Arc<dyn Device>,
}

impl Target {
    pub(crate) fn host() -> Option<Self> {
        Some(Self { hosts: 1, id: DeviceId::HOST, face: None })
    }

    pub(crate) fn ascend() -> Option<Self> {
        Some(Self { hosts: 1, id: DeviceId::new("ascend", 0), face: Some(&ACL) })
    }

    pub(crate) fn cuda() -> Option<Self> {
        let target = Self { hosts: 1, id: DeviceId::new("cuda", 0), face: Some(&CUDA) };
        cfg!(feature = "cuda").then_some(target).or_else(|| skip("this build has no CUDA"))
    }

    pub(crate) fn hardware() -> Option<Self> {
        let name = env::var("XLANE_TEST_DEVICE").ok().filter(|name| !name.is_empty());
        let target = name.map(|name| Self { hosts: 1, id: name.parse().unwrap(), face: None });
        target.or_else(|| skip("XLANE_TEST_DEVICE names no device"))
    }

    pub(crate) fn reduces(&self) -> bool {
        self.id.backend != "ascend"
    }

    /// Runs `body` in a process of its own, which must break no rule and leak nothing.
    pub(crate) fn isolated(&self, body: impl FnOnce()) {
        self.face.map_or_else(Session::on_hardware, Session::on).isolated(|| {
            body();
            self.await_release();
        });
    }

    /// Runs `work` in a process for each rank.
    pub(crate) fn ranks(&self, ranks: u32, work: impl Fn(Member)) {
        self.ranks_losing(ranks, None, work);
    }

    /// As [`ranks`](Self::ranks), where one is not expected to return.
    pub(crate) fn ranks_losing(&self, ranks: u32, victim: Option<u32>, work: impl Fn(Member)) {
        self.isolated(|| {
            let play =
                |id: UniqueId, rank| work(self.join(Job::new(id, Rank(rank), ranks).unwrap()));
            let spawn = |rank: u32| {
                Peer::spawn(&rank.to_string(), |first| {
                    play(first.receive(), rank);
                    self.await_release();
                })
            };
            let (peers, id) =
                (Vec::from_iter((1..ranks).map(spawn)), UniqueId::generate().unwrap());
            peers.iter().for_each(|peer| peer.send(&id));
            play(id, 0);
            (1..).zip(peers).filter(|(rank, _)| Some(*rank) != victim).for_each(|it| it.1.join());
        });
    }

    fn join(&self, job: Job) -> Member {
        let rank = job.rank().0;
        // A stand-in has two devices, so ranks meet both on one and across the two.
        let id = self.face.map_or(self.id, |_| DeviceId::new(self.id.backend, rank % 2));
        let device = open(id).unwrap();
        let builder = Heap::builder()
            .job(job)
            .host_name((rank % self.hosts).to_string())
            .secret(Secret::new("test").unwrap());
        let mut builder = builder.host_bytes(HEAP_BYTES).timeout(Duration::from_secs(60));
        if id != DeviceId::HOST {
            builder = builder.device_heap(device.clone(), HEAP_BYTES);
        }
        Member { heap: builder.build().unwrap(), device, rank }
    }

    /// Streams and slices are seen out by threads, which the process must not outrun.
    fn await_release(&self) {
        let deadline = patiently();
        while self.face.is_some_and(|face| !face.report().live.is_empty()) && !deadline.has_passed()
        {
            thread::sleep(Duration::from_millis(1));
        }
    }
}

impl Member {
    pub(crate) fn is_on_host(&self) -> bool {
        self.device.id() == DeviceId::HOST
    }

    pub(crate) fn malloc(&self, bytes: u64) -> Symmetric<u8> {
        let allocator = if self.is_on_host() { self.heap.host() } else { self.heap.device() };
        allocator.malloc(bytes as usize).unwrap()
    }

    /// Collectives of `team`, on a new stream.
    pub(crate) fn collectives<'a>(
        &'a self,
        team: &Team,
        staging: &'a mut Symmetric<u8>,
    ) -> (Collectives<'a>, Arc<dyn Stream>) {
        let stream = self.device.create_stream(Priority::Bulk).unwrap();
        (self.collectives_on(team, staging, stream.clone()), stream)
    }

    pub(crate) fn collectives_on<'a>(
        &'a self,
        team: &Team,
        staging: &'a mut Symmetric<u8>,
        stream: Arc<dyn Stream>,
    ) -> Collectives<'a> {
        let collectives = match self.is_on_host() {
            true => Collectives::on_host(&self.heap, team, stream),
            false => Collectives::on_device(&self.heap, team, stream, staging),
        };
        collectives.unwrap()
    }

    /// Collective, if it is symmetric.
    pub(crate) fn arena(&self, bytes: u64, is_symmetric: bool) -> Arena {
        let device = self.device.clone();
        if !is_symmetric {
            let memory = device.alloc(MemoryKind::Device, bytes).unwrap();
            return Arena { all: Buffer::whole(memory.clone()), memory, offset: 0, device };
        }
        let array = self.malloc(bytes);
        let (memory, offset) = self.heap.memory(&array, self.heap.rank()).unwrap();
        Arena { all: Buffer::symmetric(&self.heap, &array).unwrap(), memory, offset, device }
    }
}

impl Arena {
    pub(crate) fn at(&self, start: u64, len: u64) -> Buffer {
        self.all.slice(start..start + len).unwrap()
    }

    pub(crate) fn write(&self, bytes: &[u8]) {
        let host: Arc<dyn Memory> = Arc::new(HostMemory::from_buffer(bytes.to_vec()));
        let range = CopyRange { src: 0, dst: self.offset, len: host.size() };
        self.device.copy(&host, &self.memory, &[range]).unwrap();
    }

    pub(crate) fn read(&self, len: u64) -> Vec<u8> {
        let host: Arc<dyn Memory> = Arc::new(HostMemory::from_buffer(vec![0; len as usize]));
        self.device
            .copy(&self.memory, &host, &[CopyRange { src: self.offset, dst: 0, len }])
            .unwrap();
        HostMemory::of(&*host).unwrap().view().to_vec()
    }

    pub(crate) fn fill(&self, start: u64, len: u64, byte: u8) -> Command {
        let start = self.offset + start;
        Command::fill(self.memory.clone(), start..start + len, byte).unwrap()
    }

    /// A copy from one part of it to another.
    pub(crate) fn copy(&self, CopyRange { src, dst, len }: CopyRange) -> Command {
        let range = CopyRange { src: self.offset + src, dst: self.offset + dst, len };
        Command::copy(self.memory.clone(), self.memory.clone(), vec![range]).unwrap()
    }

    /// How many references there are to the memory.
    pub(crate) fn holders(&self) -> usize {
        Arc::strong_count(&self.memory)
    }
}

pub(crate) fn patiently() -> Deadline {
    Deadline::after(Duration::from_secs(60))
}

/// Submits `call`, and waits for it.
pub(crate) fn submitted(it: &mut Collectives<'_>, stream: &dyn Stream, call: Call) -> Result<()> {
    stream.wait(it.submit(call)?, patiently())
}

#[track_caller]
pub(crate) fn fails<T>(result: Result<T>, kind: ErrorKind, words: &str) {
    let Err(error) = result else { panic!("expected {kind:?}: {words}") };
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}

pub(crate) fn skip<T>(why: &str) -> Option<T> {
    let line = format!("\nSKIPPED {}: {why}\n", thread::current().name().unwrap());
    stderr().write_all(line.as_bytes()).unwrap();
    None
}
