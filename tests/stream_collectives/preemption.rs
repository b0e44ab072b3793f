//! Copies and collectives that know nothing of preemption, on an `XQueue`.

use std::sync::mpsc;
use std::thread;

use xlane_device::host::Unit;
use xqueue_preempt::{Builtin, Flags, Hints, Level, Scheduler, Status, XQueue};

use crate::cases::Case;
use crate::support::*;

const BLOCK: u64 = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
enum By {
    Hand,
    Priority,
}

/// A queue with default settings, and a more urgent one on its device.
struct Rivals {
    bulk: Arc<XQueue>,
    urgent: XQueue,
}

impl Rivals {
    fn new(stream: impl Fn() -> Result<Arc<dyn Stream>>) -> Self {
        let scheduler = Scheduler::new(Builtin::HighestPriority).unwrap();
        let [bulk, urgent] = [0, 1].map(|priority| {
            let builder = XQueue::builder().hints(Hints::new().priority(priority));
            builder.scheduler(&scheduler).wrap(stream().unwrap()).unwrap()
        });
        Self { bulk: Arc::new(bulk), urgent }
    }

    fn on(device: &Arc<dyn Device>) -> Self {
        Self::new(|| device.create_stream(Priority::Bulk))
    }

    fn with_bulk_suspended<T>(&self, by: By, meanwhile: impl FnOnce() -> T) -> T {
        let gate = (by == By::Priority).then(|| block(&self.urgent));
        if by == By::Hand {
            self.bulk.suspend(patiently()).unwrap();
        }
        eventually(|| self.bulk.is_suspended());
        let result = meanwhile();
        gate.map_or_else(|| self.bulk.resume(), drop);
        result
    }
}

/// Keeps `queue` busy until the result is dropped.
fn block(queue: &XQueue) -> mpsc::Sender<()> {
    let (gate, opened) = mpsc::channel();
    queue.submit(Command::host_function(move || _ = opened.recv()), patiently()).unwrap();
    gate
}

#[track_caller]
fn eventually(holds: impl Fn() -> bool) {
    let deadline = patiently();
    while !holds() {
        assert!(!deadline.has_passed());
        thread::sleep(Duration::from_millis(1));
    }
}

#[track_caller]
fn stays_unfinished(queue: &XQueue, last: Sequence) {
    fails(queue.wait(last, Deadline::after(Duration::from_millis(30))), ErrorKind::Timeout, "");
}

/// Bytes of which none is 0.
fn pattern(seed: u32) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(seed.into());
    Vec::from_iter((0..BLOCK).map(|_| random.u8(1..)))
}

#[apply(on_every_target!)]
fn copies_stop_while_their_queue_is_suspended(target: &Target) {
    const PIECE: u64 = BLOCK / 16;
    target.ranks(1, |member| {
        for by in [By::Hand, By::Priority] {
            let (rivals, arena) = (Rivals::on(&member.device), member.arena(2 * BLOCK, false));
            let (queue, copied) = (&*rivals.bulk, || arena.read(2 * BLOCK).split_off(BLOCK as _));
            arena.write(&[pattern(0), vec![0; BLOCK as usize]].concat());

            // The window is full when the suspension comes.
            let gate = block(queue);
            let copies = (0..BLOCK).step_by(PIECE as usize).map(|at| {
                queue.submit(
                    arena.copy(CopyRange { src: at, dst: BLOCK + at, len: PIECE }),
                    patiently(),
                )
            });
            let last = Vec::from_iter(copies).pop().unwrap().unwrap();
            let is_recalled = member.is_on_host() && by == By::Hand;
            let launched = if is_recalled { 0 } else { queue.threshold() as u64 - 1 };
            rivals.with_bulk_suspended(by, || {
                drop(gate);
                stays_unfinished(queue, last);
                let rest = copied().split_off((launched * PIECE) as usize);
                assert!(!rest.is_empty() && rest.iter().all(|&byte| byte == 0), "{by:?}");
            });
            queue.wait(last, patiently()).unwrap();
            assert!(copied() == pattern(0), "{by:?}");
        }
    });
}

/// Only rank 0 is suspended, and rank 1 joins the call while it is.
#[apply(on_every_target!)]
fn an_all_gather_stops_while_its_queue_is_suspended(target: &Target) {
    target.ranks(2, |member| {
        let (team, mut staging) = (member.heap.world(), member.malloc(8 << 10));
        let (rivals, arena) = (Rivals::on(&member.device), member.arena(3 * BLOCK, false));
        let (queue, gathered) = (&*rivals.bulk, || arena.read(3 * BLOCK).split_off(BLOCK as _));
        let mut collectives = member.collectives_on(team, &mut staging, rivals.bulk.clone());
        let call = Call::all_gather(DType::U8, &arena.at(0, BLOCK), &arena.at(BLOCK, 2 * BLOCK));
        for by in [By::Hand, By::Priority] {
            arena.write(&[pattern(member.rank), vec![0; 2 * BLOCK as usize]].concat());
            let mut submit = || collectives.submit(call.clone()).unwrap();
            let last = if member.rank == 1 {
                team.barrier().unwrap();
                submit()
            } else {
                // A scheduler does not hold a host stream that is waiting for its peers.
                let under_way = (by == By::Hand || !member.is_on_host()).then(&mut submit);
                if under_way.is_some() && member.is_on_host() {
                    eventually(|| queue.is_resting());
                }
                rivals.with_bulk_suspended(by, || {
                    let last = under_way.unwrap_or_else(submit);
                    team.barrier().unwrap();
                    stays_unfinished(queue, last);
                    assert!(gathered().ends_with(&[0; BLOCK as usize / 2]), "{by:?}");
                    last
                })
            };
            queue.wait(last, patiently()).unwrap();
            assert!(gathered() == [pattern(0), pattern(1)].concat(), "{by:?}");
        }
    });
}

#[apply(on_the_host!)]
fn a_collective_that_waits_for_its_peers_lets_a_lower_priority_run(target: &Target) {
    target.ranks(2, |member| {
        let (team, mut staging, unit) = (member.heap.world(), member.malloc(256), Unit::new());
        let (Rivals { bulk, urgent }, [arena, other]) = (
            Rivals::new(|| unit.create_stream()),
            [4 * BLOCK, 8].map(|it| member.arena(it, false)),
        );
        let urgent = Arc::new(urgent);
        let mut collectives = member.collectives_on(team, &mut staging, urgent.clone());
        Case::new(Collective::AllGather, DType::U8, 50_000).check(team, &arena, |call| {
            if member.rank == 1 {
                team.barrier()?;
                return submitted(&mut collectives, &*urgent, call);
            }
            let last = collectives.submit(call)?;
            bulk.wait(bulk.submit(other.fill(0, 8, 7), patiently())?, patiently())?;
            assert_eq!((other.read(8), urgent.status(last)?), (vec![7; 8], Status::InFlight));
            team.barrier()?;
            urgent.wait(last, patiently())
        });
    });
}

#[apply(on_accelerators!)]
fn an_accelerator_refuses_levels_2_and_3(target: &Target) {
    target.isolated(|| {
        let device = open(target.id).unwrap();
        assert_eq!(XQueue::builder().build(&device).unwrap().preemption_level(), Level::One);
        for (level, words) in [(Level::Two, "level 1, not 2"), (Level::Three, "level 1, not 3")] {
            fails(XQueue::builder().level(level).build(&device), ErrorKind::Unsupported, words);
        }
    });
}

#[apply(on_the_stand_ins!)]
fn a_launch_callback_has_the_context_of_its_device(target: &Target) {
    target.isolated(|| {
        let backend = target.id.backend;
        let devices = [0, 1].map(|ordinal| open(DeviceId::new(backend, ordinal)).unwrap());
        let in_callbacks = devices.each_ref().map(|device| {
            let (queue, (tell, told)) = (XQueue::builder().build(device).unwrap(), mpsc::channel());
            let ask = move |_: &dyn Stream| {
                tell.send(current_context(backend)).unwrap();
                Ok(())
            };
            queue.submit_callback(Flags::default(), patiently(), ask).unwrap();
            queue.close(patiently()).unwrap();
            told.recv().unwrap()
        });
        let bound =
            devices.each_ref().map(|it| it.bind_thread().map(|()| current_context(backend)));
        assert_eq!(in_callbacks.map(Ok), bound);
        assert_ne!(in_callbacks[0], in_callbacks[1]);
    });
}

/// Asks the driver itself.
#[expect(unsafe_code)]
fn current_context(backend: &str) -> usize {
    let mut context = 0_usize;
    let out = &raw mut context;
    // SAFETY: a device is open, so its driver is loaded, and `out` has room for a pointer.
    let status = unsafe {
        match backend {
            "cuda" => cudarc::driver::sys::cuCtxGetCurrent(out.cast()) as i32,
            _ => acl_sys::Acl::load().unwrap().aclrtGetCurrentContext(out.cast()),
        }
    };
    assert_eq!(status, 0);
    context
}

/// The stream takes far longer to stop than a queue waits on it at a time.
#[apply(on_the_ascend_stand_in!)]
fn a_wait_gives_a_failed_device_until_its_deadline_to_let_go(target: &Target) {
    target.isolated(|| {
        let queue = XQueue::builder().build(&open(target.id).unwrap()).unwrap();
        let fail = Command::try_host_function(|_| Err(Error::new(ErrorKind::NotFound, "no luck")));
        let failed = queue.submit(fail, patiently()).unwrap();
        fails(queue.wait(failed, patiently()), ErrorKind::NotFound, "no luck");
    });
}
