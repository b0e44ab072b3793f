//! Collectives in order on a stream, over host memory or a device's.

#[expect(unsafe_code)]
mod aiv;
mod call;
mod device;
mod host;
mod meeting;
mod plan;
#[expect(unsafe_code)]
mod reduce;
mod relay;

use std::sync::Arc;
use std::time::Duration;

pub use call::{Buffer, Call};
use device::Workspace;
use meeting::Meeting;
use relay::Relay;
use shmem_heap::{Heap, Rank, Space, Symmetric, Team};
use xlane_core::{Command, Deadline, Error, ErrorKind, Result, Sequence, Stream};

use crate::{Kernel, invalid};

/// How long work that has overrun its deadline is given to stop.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

/// One rank's end of a team's collectives on one stream.
///
/// Members make the same calls in the same order, each by [`submit`](Self::submit) or
/// [`run`](Self::run). These do not count as calls of the team itself, which stays free for
/// others. Waits for a member have the team's timeout.
///
/// ```
/// use std::sync::Arc;
/// use aiv_launch::shmem_heap::{Heap, Op};
/// use aiv_launch::xlane_device::host::{Host, HostMemory};
/// use aiv_launch::xlane_device::{Device, Priority};
/// use aiv_launch::{Buffer, Call, Collectives, DType};
///
/// let heap = Heap::builder().build()?;
/// let stream = Host::new().create_stream(Priority::Bulk)?;
/// let mut collectives = Collectives::on_host(&heap, heap.world(), stream)?;
///
/// let ones = Arc::new(HostMemory::from_buffer([1_u8; 4]));
/// let buffer = Buffer::whole(ones.clone());
/// collectives.run(Call::all_reduce(DType::U8, &buffer, &buffer, Op::Sum))?;
/// assert_eq!(ones.view().to_vec(), [heap.ranks() as u8; 4]);
/// # Ok::<(), aiv_launch::Error>(())
/// ```
#[derive(Debug)]
pub struct Collectives<'heap> {
    queue: Queue<'heap>,
    site: Site,
}

/// Where the buffers are.
#[derive(Debug)]
enum Site {
    Host,
    /// On devices that can read each other's memory.
    Device(Box<Workspace>),
    /// On the devices of several hosts.
    Scattered(Relay),
}

/// A stream, with a team whose steps are taken in that stream's order alone.
#[derive(Debug)]
struct Queue<'heap> {
    heap: &'heap Heap,
    team: Team,
    stream: Arc<dyn Stream>,
    /// The last command that was submitted here.
    last: Sequence,
}

impl<'heap> Collectives<'heap> {
    /// Collectives on host memory, with the heap's own algorithms. The `stream` may be any
    /// device's. This is a call of `team`.
    pub fn on_host(heap: &'heap Heap, team: &Team, stream: Arc<dyn Stream>) -> Result<Self> {
        Ok(Self { queue: Queue::new(heap, team, stream)?, site: Site::Host })
    }

    /// Collectives on the memory of the device that has the heap and the `stream`. This is a call
    /// of `team`.
    ///
    /// Ordinary buffers pass through `staging`, an array in the device heap, half of it at a time.
    /// A few MiB will do: with less, the members meet more often. Teams that have no member in
    /// common may share one array. A team on several hosts passes all through pinned memory instead.
    pub fn on_device(
        heap: &'heap Heap,
        team: &Team,
        stream: Arc<dyn Stream>,
        staging: &'heap mut Symmetric<u8>,
    ) -> Result<Self> {
        let queue = Queue::new(heap, team, stream)?;
        let site = Site::on_device(&queue, staging);
        let describe = |site: &Site| match site {
            Site::Device(workspace) => workspace.describe(),
            _ => "devices on several hosts".into(),
        };
        queue.agree_on(site.as_ref().map(describe).map_err(Clone::clone))?;
        Ok(Self { queue, site: site? })
    }

    /// Has every later AllGather launch `kernel`, which may run for `timeout`, in place of the copy
    /// engines. The first 2 MiB of the staging array become its control block. Collective.
    ///
    /// # Safety
    /// `kernel` must be HCCL's `HcclAllGatherAivKernel`, or keep to its protocol.
    #[expect(unsafe_code)]
    pub unsafe fn use_aiv_kernel(&mut self, kernel: Kernel, timeout: Duration) -> Result<()> {
        self.queue.drain()?;
        let needed = match &mut self.site {
            Site::Device(it) => return it.use_aiv_kernel(&mut self.queue, kernel, timeout),
            Site::Host => "collectives on a device",
            Site::Scattered(_) => "a team on one host",
        };
        self.queue.agree_on(Err(invalid(format_args!("an AIV kernel needs {needed}"))))
    }

    /// Queues `call` behind the stream's earlier commands, and gives the last of its own, to wait
    /// for. It does not wait for the other members, unless the stream is full. The commands hold
    /// the buffers, and the heap frees nothing until they have ended.
    ///
    /// A member's bad argument, a disagreement, and a member that dies or aborts all end the
    /// stream with an error, on every member. The destination is then undefined.
    pub fn submit(&mut self, call: Call) -> Result<Sequence> {
        let queue = &mut self.queue;
        let error = match &mut self.site {
            Site::Host => return queue.meet(move |team| host::run(team, &call)),
            Site::Device(workspace) => match workspace.plan(&queue.team, &call) {
                Ok(plan) => {
                    let agreement = Meeting::after_agreeing_on(plan.describe());
                    return workspace.submit(queue, &plan, agreement);
                }
                Err(error) => error,
            },
            Site::Scattered(relay) => match relay.plan(queue, &call) {
                Ok(trip) => return trip.submit(queue).inspect_err(|it| queue.withdraw(it)),
                Err(error) => error,
            },
        };
        queue.meet(|team| team.agree_on(Err(error)))
    }

    /// Runs `call` behind the stream's earlier commands, and waits for it.
    ///
    /// After a bad argument or a disagreement, nothing has been written and the stream lives on.
    pub fn run(&mut self, call: Call) -> Result<()> {
        let queue = &mut self.queue;
        let workspace = match &mut self.site {
            Site::Device(workspace) => workspace,
            Site::Host => return queue.run_on_host(Ok(&call)),
            Site::Scattered(relay) => return relay.run(queue, &call),
        };
        let plan = workspace.plan(&queue.team, &call);
        queue.drain()?;
        queue.agree_on(plan.as_ref().map(plan::Plan::describe).map_err(Clone::clone))?;
        workspace.submit(queue, &plan?, Meeting::default())?;
        queue.drain()
    }
}

impl Site {
    fn on_device(queue: &Queue<'_>, staging: &Symmetric<u8>) -> Result<Self> {
        let (Queue { heap, team, stream, .. }, staging) = (queue, staging.as_slice());
        let device = heap.accelerator().filter(|_| staging.space() == Space::Device);
        let device = device.ok_or_else(|| invalid("the staging must be in the device heap"))?;
        if stream.device() != device.id() {
            let (id, theirs) = (device.id(), stream.device());
            return Err(invalid(format_args!("the heap is on {id}, and the stream on {theirs}")));
        }
        Ok(match team.members().iter().all(|member| heap.neighbours().contains(member)) {
            true => Self::Device(Box::new(Workspace::new(queue, device, staging)?)),
            false => Self::Scattered(Relay::new(device.clone())),
        })
    }
}

impl<'heap> Queue<'heap> {
    fn new(heap: &'heap Heap, team: &Team, stream: Arc<dyn Stream>) -> Result<Self> {
        let twin = team.split_strided(Rank(0), 1, team.ranks())?;
        let team = twin.expect("a team of all the members has this one");
        Ok(Self { heap, team, stream, last: Sequence(0) })
    }

    /// Takes a step now. The stream must have none pending.
    fn agree_on(&self, call: Result<String>) -> Result<()> {
        self.team.agree_on(call)
    }

    /// Runs `call` on this thread, behind the stream's commands, or gives the members its error.
    fn run_on_host(&mut self, call: Result<&Call>) -> Result<()> {
        self.submit(Command::host_function(|| ()))?;
        self.drain()?;
        call.map_or_else(|it| self.agree_on(Err(it)), |it| host::run(self.team.yielding(None), it))
    }

    fn submit(&mut self, command: Command) -> Result<Sequence> {
        self.last = self.heap.submit(&self.stream, command).inspect_err(|it| self.withdraw(it))?;
        Ok(self.last)
    }

    /// Waits for all that was submitted. A stream that stands still for too long is aborted.
    fn drain(&self) -> Result<()> {
        // A step gives up after one timeout, with an error that names who is missing.
        let patience = self.team.timeout().saturating_mul(2);
        let drained = loop {
            let before = self.stream.completed();
            match self.stream.wait(self.last, Deadline::after(patience)) {
                Err(error) if error.kind() != ErrorKind::Timeout => break Err(error),
                Err(_) if self.stream.completed() > before => {}
                Err(error) => {
                    break self.stream.abort(Deadline::after(STOP_TIMEOUT)).and(Err(error));
                }
                Ok(()) => break Ok(()),
            }
        };
        drained.inspect_err(|error| self.withdraw(error))
    }

    /// Spares the other members the wait for steps that will never be taken.
    fn withdraw(&self, error: &Error) {
        self.team.withdraw(error.clone());
    }
}
