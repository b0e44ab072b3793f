//! Models of the lock-free protocols. The source that ships is compiled here against loom's
//! atomics, which try every interleaving and every stale read that the memory model allows.

#[path = "../src/lockfree/attendance.rs"]
mod attendance;
#[path = "../src/lockfree/generation.rs"]
mod generation;
#[path = "../src/lockfree/ring.rs"]
mod ring;

use loom::cell::Cell;
use loom::sync::atomic::{self as sync, AtomicU64, Ordering::Relaxed};
use loom::sync::{Arc, Condvar, Mutex};
use loom::thread;

use crate::attendance::Attendance;
use crate::ring::{Ring, Stretch};

fn model(scenario: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(scenario);
}

/// One end of a pipe: polling, or asleep until its bell is rung. Loom reports a sleep that never
/// ends as a deadlock.
struct End {
    polling: AtomicU64,
    rung: Mutex<bool>,
    bell: Condvar,
}

impl End {
    fn new() -> Self {
        Self { polling: AtomicU64::new(1), rung: Mutex::new(false), bell: Condvar::new() }
    }

    fn wake(&self) {
        if Attendance(&self.polling).needs_bell() {
            *self.rung.lock().unwrap() = true;
            self.bell.notify_one();
        }
    }

    fn sleep(&self) {
        let mut rung = self.rung.lock().unwrap();
        while !std::mem::take(&mut *rung) {
            rung = self.bell.wait(rung).unwrap();
        }
    }

    /// Goes to sleep the way a worker does, unless `step` finds work at the last moment.
    fn rest(&self, step: impl FnOnce() -> bool) {
        Attendance(&self.polling).leave();
        if !step() {
            self.sleep();
        }
        Attendance(&self.polling).arrive();
    }
}

struct Pipe {
    counters: [AtomicU64; 4],
    /// Loom fails any two accesses to one of these that the ring has not ordered.
    bytes: [Cell<u64>; 2],
    producer: End,
    consumer: End,
}

impl Pipe {
    fn new() -> Arc<Self> {
        let (counters, bytes) = Default::default();
        Arc::new(Self { counters, bytes, producer: End::new(), consumer: End::new() })
    }

    fn ring(&self) -> Ring<'_> {
        let [produced, consumed, starved, consumed_seen] = &self.counters;
        Ring { produced, consumed, starved, consumed_seen, capacity: self.bytes.len() as u64 }
    }

    fn cells(&self, stretch: Stretch) -> &[Cell<u64>] {
        &self.bytes[stretch.offset as usize..][..stretch.len as usize]
    }

    fn send(&self, unsent: &mut &[u64]) -> bool {
        let fill = |room: Stretch| {
            let pairs = self.cells(room).iter().zip(&unsent[room.moved as usize..]);
            pairs.map(|(cell, &byte)| cell.set(byte)).count() as u64
        };
        let sent = self.ring().produce(fill).unwrap();
        *unsent = &unsent[sent as usize..];
        if sent > 0 {
            self.consumer.wake();
        }
        sent > 0
    }

    fn receive(&self, received: &mut Vec<u64>) -> bool {
        let drain = |unread: Stretch| {
            received.extend(self.cells(unread).iter().map(Cell::get));
            unread.len
        };
        let took = self.ring().consume(drain).unwrap() > 0;
        if took && self.ring().relieves_producer() {
            self.producer.wake();
        }
        took
    }
}

#[test]
fn a_ring_delivers_every_byte_in_order_and_loses_no_wake_up() {
    const SENT: [u64; 3] = [1, 2, 3];
    model(|| {
        let pipe = Pipe::new();
        let theirs = pipe.clone();
        let producer = thread::spawn(move || {
            let mut unsent = &SENT[..];
            while !unsent.is_empty() {
                if !theirs.send(&mut unsent) {
                    theirs.producer.rest(|| theirs.send(&mut unsent));
                }
            }
        });
        let mut received = Vec::new();
        while received.len() < SENT.len() {
            if !pipe.receive(&mut received) {
                pipe.consumer.rest(|| pipe.receive(&mut received));
            }
        }
        producer.join().unwrap();
        assert_eq!(received, SENT);
    });
}

#[test]
fn a_sender_that_is_not_polling_is_woken_once_there_is_room() {
    model(|| {
        let pipe = Pipe::new();
        Attendance(&pipe.producer.polling).leave();
        assert!(pipe.send(&mut &[1, 2][..]));
        let theirs = pipe.clone();
        let consumer = thread::spawn(move || assert!(theirs.receive(&mut Vec::new())));
        if !pipe.send(&mut &[3][..]) {
            pipe.producer.sleep();
        }
        consumer.join().unwrap();
    });
}

#[test]
fn of_two_pollers_that_leave_one_sees_the_work_or_the_bell_rings() {
    model(|| {
        let words = Arc::new((AtomicU64::new(2), AtomicU64::new(0)));
        let pollers = [(); 2].map(|()| {
            let words = words.clone();
            thread::spawn(move || {
                Attendance(&words.0).leave();
                words.1.load(Relaxed) == 1
            })
        });
        words.1.store(1, Relaxed);
        let rang = Attendance(&words.0).needs_bell();
        let seen = pollers.map(|poller| poller.join().unwrap());
        assert!(rang || seen.contains(&true));
    });
}

#[test]
fn a_reader_never_accepts_bytes_stored_after_a_revocation() {
    const GENERATION: u64 = 7;
    model(|| {
        let memory = Arc::new((AtomicU64::new(GENERATION), [1, 1].map(AtomicU64::new)));
        let theirs = memory.clone();
        let owner = thread::spawn(move || {
            assert!(generation::revoke(&theirs.0, GENERATION));
            theirs.1.iter().for_each(|byte| byte.store(2, Relaxed));
        });
        let check = || if memory.0.load(Relaxed) == GENERATION { Ok(()) } else { Err(()) };
        let copied = generation::guarded(check, || memory.1.each_ref().map(|it| it.load(Relaxed)));
        owner.join().unwrap();
        assert!(matches!(copied, Err(()) | Ok([1, 1])), "accepted {copied:?}");
    });
}

#[test]
fn a_slot_is_freed_by_exactly_one_revocation() {
    model(|| {
        let word = Arc::new(AtomicU64::new(7));
        let theirs = word.clone();
        let other = thread::spawn(move || generation::revoke(&theirs, 7));
        assert_ne!(generation::revoke(&word, 7), other.join().unwrap());
    });
}
