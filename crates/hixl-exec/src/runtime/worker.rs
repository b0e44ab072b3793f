//! A thread that polls its tasks while they are busy, and sleeps in `epoll` when none is.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam::queue::SegQueue;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Registry, Token, Waker};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use xlane_core::{Error, Result};

use super::pacer::{OFFER_EVERY, Pacer, SPIN, leave_crowded_core};
use crate::lockfree::attendance::Attendance;

const WAKER: Token = Token(0);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Step {
    Worked,
    /// Nothing can be done until a descriptor signals, or the task is kicked.
    Idle,
    Finished,
}

/// Work that never blocks.
pub(crate) trait Task: Send {
    /// Does a short, bounded amount of work.
    fn step(&mut self) -> Step;

    /// One of the task's descriptors has signalled.
    fn signalled(&mut self) {}

    /// Whether the task is now being polled, and so needs no signal.
    fn attend(&mut self, _polled: bool) {}

    /// How long the task is still polled after its last work.
    fn spin(&self) -> Duration {
        SPIN
    }
}

enum Order {
    Spawn(Token, Box<dyn Task>),
    Kick(Token),
}

struct Shared {
    orders: SegQueue<Order>,
    stopped: AtomicBool,
    awake: AtomicU64,
    next_token: AtomicUsize,
    registry: Registry,
    waker: Waker,
}

impl Shared {
    fn order(&self, order: Order) {
        self.orders.push(order);
        if Attendance(&self.awake).needs_bell() {
            // Adding to an eventfd cannot fail.
            let _ = self.waker.wake();
        }
    }

    fn is_stopped(&self) -> bool {
        self.stopped.load(Ordering::SeqCst)
    }

    fn discard_orders(&self) {
        while self.orders.pop().is_some() {}
    }
}

pub(crate) struct Worker {
    shared: Arc<Shared>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Worker {
    pub(super) fn start(name: &str) -> Result<Self> {
        let start = || -> std::io::Result<Self> {
            let poll = Poll::new()?;
            let shared = Arc::new(Shared {
                orders: SegQueue::new(),
                stopped: AtomicBool::new(false),
                awake: AtomicU64::new(1),
                next_token: AtomicUsize::new(WAKER.0 + 1),
                registry: poll.registry().try_clone()?,
                waker: Waker::new(poll.registry(), WAKER)?,
            });
            let theirs = shared.clone();
            let thread = thread::Builder::new().name(name.into());
            let thread = thread.spawn(move || run(&theirs, poll))?;
            Ok(Self { shared, thread: Mutex::new(Some(thread)) })
        };
        start().map_err(|cause| Error::io("cannot start the engine's threads", cause))
    }

    /// A place for a task. It exists before the task, which may therefore hold its own handle.
    pub(crate) fn reserve(&self) -> TaskHandle {
        let token = Token(self.shared.next_token.fetch_add(1, Ordering::Relaxed));
        TaskHandle { shared: self.shared.clone(), token }
    }

    /// Ends the thread, which drops its tasks.
    pub(super) fn stop(&self) {
        self.shared.stopped.store(true, Ordering::SeqCst);
        let _ = self.shared.waker.wake();
        // A future's waker can drop the last handle of an engine on the engine's own thread.
        let thread = self.thread.lock().take();
        if let Some(thread) = thread.filter(|it| it.thread().id() != thread::current().id()) {
            let _ = thread.join();
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.stop();
    }
}

pub(crate) struct TaskHandle {
    shared: Arc<Shared>,
    token: Token,
}

impl TaskHandle {
    /// Has the task signalled at each edge of `interest` on `descriptor`, until that is closed.
    pub(crate) fn listen(&self, descriptor: BorrowedFd<'_>, interest: Interest) -> Result<()> {
        let source = &mut SourceFd(&descriptor.as_raw_fd());
        let registered = self.shared.registry.register(source, self.token, interest);
        registered.map_err(|cause| Error::io("cannot watch a descriptor", cause))
    }

    pub(crate) fn spawn(&self, task: impl Task + 'static) {
        self.shared.order(Order::Spawn(self.token, Box::new(task)));
        if self.shared.is_stopped() {
            self.shared.discard_orders();
        }
    }

    /// Has the task stepped soon.
    pub(crate) fn kick(&self) {
        if !self.shared.is_stopped() {
            self.shared.order(Order::Kick(self.token));
        }
    }
}

/// A worker's tasks. Each is in one of the two collections.
#[derive(Default)]
struct Tasks {
    resting: FxHashMap<Token, Box<dyn Task>>,
    polled: Vec<Polled>,
}

struct Polled {
    token: Token,
    task: Box<dyn Task>,
    until: Instant,
}

impl Tasks {
    fn wake(&mut self, token: Token) -> Option<&mut Box<dyn Task>> {
        if let Some(mut task) = self.resting.remove(&token) {
            task.attend(true);
            self.polled.push(Polled { token, task, until: Instant::now() });
        }
        self.polled.iter_mut().rfind(|it| it.token == token).map(|it| &mut it.task)
    }

    /// Steps each polled task once, and says when the last that had work was done.
    fn step(&mut self, now: Instant) -> Option<Instant> {
        let (mut index, mut worked) = (0, None);
        while let Some(Polled { task, until, .. }) = self.polled.get_mut(index) {
            let mut step = task.step();
            let tired = step == Step::Idle && now >= *until;
            if tired {
                // Work that arrived just before this would come with no signal.
                task.attend(false);
                step = task.step();
            }
            match step {
                Step::Worked => {
                    if tired {
                        task.attend(true);
                    }
                    *until = *worked.insert(Instant::now()) + task.spin();
                    index += 1;
                }
                Step::Idle if tired => {
                    let Polled { token, task, .. } = self.polled.swap_remove(index);
                    self.resting.insert(token, task);
                }
                Step::Idle => index += 1,
                Step::Finished => drop(self.polled.swap_remove(index)),
            }
        }
        worked
    }
}

fn run(shared: &Shared, mut poll: Poll) {
    let (mut tasks, mut events) = (Tasks::default(), Events::with_capacity(256));
    let mut next_poll = Instant::now();
    let mut pacer = Pacer::new(next_poll);
    while !shared.is_stopped() {
        // Finding the queue empty is much cheaper this way than by `pop`.
        while !shared.orders.is_empty()
            && let Some(order) = shared.orders.pop()
        {
            match order {
                Order::Kick(token) => drop(tasks.wake(token)),
                Order::Spawn(token, mut task) => {
                    // Its descriptors may have signalled before it was here to be told.
                    task.signalled();
                    tasks.resting.insert(token, task);
                    tasks.wake(token);
                }
            }
        }
        let now = Instant::now();
        match tasks.step(now) {
            Some(finished) => pacer.worked(now, finished),
            None if tasks.polled.is_empty() || pacer.idle(now) => {}
            None => tasks.polled.iter_mut().for_each(|polled| polled.until = now),
        }
        leave_crowded_core();

        // The only failure is an interruption, after which there are simply no events.
        if tasks.polled.is_empty() {
            Attendance(&shared.awake).leave();
            let _ = poll.poll(&mut events, (!shared.orders.is_empty()).then_some(Duration::ZERO));
            Attendance(&shared.awake).arrive();
        } else if now >= next_poll {
            let _ = poll.poll(&mut events, Some(Duration::ZERO));
            next_poll = now + OFFER_EVERY;
        } else {
            continue;
        }
        for event in &events {
            if let Some(task) = tasks.wake(event.token()) {
                task.signalled();
            }
        }
    }
    shared.discard_orders();
}
