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

use std::sync::Arc;
use std::time::Duration;

pub use call::{Buffer, Call};
use device::Workspace;
use meeting::Meeting;
use shmem_heap::{Heap, Rank, Symmetric, Team};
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
/// use aiv_launch::{Buffer, Call, Collectives};
/// use shmem_heap::{DType, Heap, Op};
/// use xlane_device::host::{Host, HostMemory};
/// use xlane_device::{Device, Priority};
///
/// let heap = Heap::builder().start()?;
/// let stream = Host::new().create_stream(Priority::Bulk)?;
/// let mut collectives = Collectives::on_host(&heap, heap.world(), stream)?;
///
/// let ones = Arc::new(HostMemory::from_buffer([1_u8; 4]));
/// let buffer = Buffer::whole(ones.clone());
/// collectives.run(Call::all_reduce(DType::U8, &buffer, &buffer, Op::Sum))?;
/// assert_eq!(ones.view().to_vec(), [heap.ranks() as u8; 4]);
/// # Ok::<(), shmem_heap::Error>(())
/// ```
#[derive(Debug)]
pub struct Collectives<'heap> {
    queue: Queue<'heap>,
    /// On a device, what the members read of each other.
    workspace: Option<Workspace>,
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
        Ok(Self { queue: Queue::new(heap, team, stream)?, workspace: None })
    }

    /// Collectives on the memory of the device that has the heap and the `stream`. This is a call
    /// of `team`.
    ///
    /// Ordinary buffers pass through `staging`, an array in the device heap, half of it at a time.
    /// A few MiB will do: with less, the members meet more often. Teams that have no member in
    /// common may share one array.
    pub fn on_device(
        heap: &'heap Heap,
        team: &Team,
        stream: Arc<dyn Stream>,
        staging: &'heap mut Symmetric<u8>,
    ) -> Result<Self> {
        let queue = Queue::new(heap, team, stream)?;
        let workspace = Workspace::new(&queue, staging.as_slice());
        queue.agree_on(workspace.as_ref().map(Workspace::describe).map_err(Clone::clone))?;
        Ok(Self { queue, workspace: Some(workspace?) })
    }

    /// Has every later AllGather launch `kernel`, which may run for `timeout`, in place of the copy
    /// engines. The first 2 MiB of the staging array become its control block. Collective.
    ///
    /// # Safety
    /// `kernel` must be HCCL's `HcclAllGatherAivKernel`, or keep to its protocol.
    #[expect(unsafe_code)]
    pub unsafe fn use_aiv_kernel(&mut self, kernel: Kernel, timeout: Duration) -> Result<()> {
        self.queue.drain()?;
        match &mut self.workspace {
            Some(workspace) => workspace.use_aiv_kernel(&mut self.queue, kernel, timeout),
            None => {
                self.queue.agree_on(Err(invalid("an AIV kernel needs collectives on a device")))
            }
        }
    }

    /// Queues `call` behind the stream's earlier commands, and gives the last of its own, to wait
    /// for. It does not wait for the other members, unless the stream is full. The commands hold
    /// the buffers, and the heap frees nothing until they have ended.
    ///
    /// A member's bad argument, a disagreement, and a member that dies or aborts all end the
    /// stream with an error, on every member. The destination is then undefined.
    pub fn submit(&mut self, call: Call) -> Result<Sequence> {
        let Some(workspace) = &mut self.workspace else {
            return self.queue.meet(move |team| host::run(team, &call));
        };
        match workspace.plan(&self.queue.team, &call) {
            Ok(plan) => {
                let agreement = Meeting::after_agreeing_on(plan.describe());
                workspace.submit(&mut self.queue, &plan, agreement)
            }
            Err(error) => self.queue.meet(|team| team.agree_on(Err(error))),
        }
    }

    /// Runs `call` behind the stream's earlier commands, and waits for it.
    ///
    /// After a bad argument or a disagreement, nothing has been written and the stream lives on.
    pub fn run(&mut self, call: Call) -> Result<()> {
        let queue = &mut self.queue;
        let Some(workspace) = &mut self.workspace else {
            queue.submit(Command::host_function(|| ()))?;
            return queue.drain().and_then(|()| host::run(queue.team.yielding(None), &call));
        };
        let plan = workspace.plan(&queue.team, &call);
        queue.drain()?;
        queue.agree_on(plan.as_ref().map(plan::Plan::describe).map_err(Clone::clone))?;
        workspace.submit(queue, &plan?, Meeting::default())?;
        queue.drain()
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
        self.team.yielding(None).agree_on(call)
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
