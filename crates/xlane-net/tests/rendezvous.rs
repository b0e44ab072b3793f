//! Ranks as threads, which meet exactly as processes do.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::net::TcpListener;
use std::os::fd::AsFd;
use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use xlane_core::{Deadline, Error, ErrorKind, Rank, Result};
use xlane_net::Secret;
use xlane_net::rendezvous::{Job, Rendezvous, UniqueId};

fn patient() -> Deadline {
    Deadline::after(Duration::from_secs(30))
}

fn hasty() -> Deadline {
    Deadline::after(Duration::from_millis(300))
}

fn join(id: &UniqueId, rank: u32, ranks: u32, deadline: Deadline) -> Result<Rendezvous> {
    join_named(id, "test", rank, ranks, deadline)
}

fn join_named(id: &UniqueId, name: &str, rank: u32, of: u32, by: Deadline) -> Result<Rendezvous> {
    Rendezvous::join(&Job::new(id.clone(), Rank(rank), of)?, name, &Secret::new("test")?, by)
}

fn each<T: Send>(threads: u32, work: impl Fn(u32) -> T + Sync) -> Vec<T> {
    let work = &work;
    thread::scope(|scope| {
        let threads = Vec::from_iter((0..threads).map(|index| scope.spawn(move || work(index))));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn meet<T: Send>(ranks: u32, work: impl Fn(Rendezvous) -> T + Sync) -> Vec<T> {
    let id = UniqueId::generate().unwrap();
    each(ranks, |rank| work(join(&id, rank, ranks, patient()).unwrap()))
}

fn over_tcp() -> UniqueId {
    let free = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    UniqueId::generate_at(free.into()).unwrap()
}

#[track_caller]
fn assert_error<T>(outcome: &Result<T>, kind: ErrorKind, text: &str) {
    let Err(error) = outcome else { panic!("no error") };
    assert!(error.kind() == kind && error.to_string().contains(text), "{error:?}");
}

#[test]
fn one_id_serves_meeting_after_meeting() {
    for id in [UniqueId::generate().unwrap(), over_tcp()] {
        each(4, |rank| {
            for round in 0..5 {
                let mut meeting = join(&id, rank, 4, patient()).unwrap();
                meeting.barrier(patient()).unwrap();
                let all = meeting.all_gather(&(round, rank), patient()).unwrap();
                assert_eq!(all, [0, 1, 2, 3].map(|rank| (round, rank)));
            }
        });
    }
}

#[test]
fn meetings_at_the_same_time_are_told_apart_by_name() {
    for id in [UniqueId::generate().unwrap(), over_tcp()] {
        each(6, |thread| {
            let name = ["a", "b"][thread as usize % 2].to_owned();
            let mut meeting = join_named(&id, &name, thread / 2, 3, patient()).unwrap();
            assert_eq!(meeting.all_gather(&name, patient()).unwrap(), [&*name; 3]);
        });
    }
}

#[test]
fn parts_may_outgrow_a_frame_together_but_not_alone() {
    meet(4, |mut meeting| {
        let part = |rank: u32| rank.to_string().repeat(400_000);
        let all = meeting.all_gather(&part(meeting.rank().0), patient()).unwrap();
        assert!(all == [0, 1, 2, 3].map(part));
        let refused = meeting.all_gather(&"x".repeat(500_000), patient());
        assert_error(&refused, ErrorKind::LimitExceeded, "from one rank");
    });
}

#[test]
fn a_descriptor_reaches_every_rank() {
    let files = meet(3, |mut meeting| {
        let mut file = tempfile::tempfile().unwrap();
        write!(file, "from {}", meeting.rank()).unwrap();
        File::from(meeting.broadcast_descriptor(Rank(2), Some(file.as_fd()), patient()).unwrap())
    });
    for mut file in files {
        let mut text = String::new();
        file.rewind().and_then(|()| file.read_to_string(&mut text)).unwrap();
        assert_eq!(text, "from 2");
    }
}

#[test]
fn one_failure_is_everyones() {
    for outcome in meet(3, |mut meeting| {
        let full = Error::new(ErrorKind::OutOfMemory, "no room");
        meeting.agree(if meeting.rank() == Rank(1) { Err(full) } else { Ok(7) }, patient())
    }) {
        assert_error(&outcome, ErrorKind::OutOfMemory, "rank 1: no room");
    }
}

#[test]
fn a_rank_that_leaves_is_named_now_and_later() {
    for leaver in [Rank(0), Rank(2)] {
        meet(4, |mut meeting| {
            for _ in (0..2).filter(|_| meeting.rank() != leaver).collect::<Vec<_>>() {
                let outcome = meeting.barrier(patient());
                assert_error(&outcome, ErrorKind::Disconnected, &format!("rank {leaver} has"));
            }
        });
    }
}

#[test]
fn a_deadline_names_who_is_late() {
    let id = UniqueId::generate().unwrap();
    assert_error(&join(&id, 1, 2, hasty()), ErrorKind::Timeout, "rank 0 did not join");
    assert_error(&join(&id, 0, 4, hasty()), ErrorKind::Timeout, "ranks 1-3 did not join");

    let over = Barrier::new(2);
    let outcomes = meet(2, |mut meeting| {
        let outcome = (meeting.rank() == Rank(1)).then(|| meeting.barrier(hasty()));
        over.wait();
        outcome.unwrap_or_else(|| meeting.barrier(patient()))
    });
    for outcome in outcomes {
        assert_error(&outcome, ErrorKind::Timeout, "rank 0 did not reach");
    }
}

#[test]
fn ranks_that_disagree_on_the_job_are_told() {
    let id = UniqueId::generate().unwrap();
    for outcome in each(2, |rank| join(&id, rank, 2 + rank, patient())) {
        assert_error(&outcome, ErrorKind::Mismatch, "rank 1 counts 3 ranks");
    }
    for outcome in each(3, |thread| join(&id, thread.min(1), 3, patient())) {
        assert_error(&outcome, ErrorKind::Mismatch, "two processes say that they are rank 1");
    }
}

#[test]
fn a_stranger_cannot_join_or_spoil_a_meeting() {
    let id = UniqueId::generate().unwrap();
    each(2, |rank| {
        if rank == 1 {
            let job = Job::new(id.clone(), Rank(1), 2).unwrap();
            let refused = Rendezvous::join(&job, "test", &Secret::new("guess").unwrap(), patient());
            assert_error(&refused, ErrorKind::Unauthenticated, "secrets");
        }
        join(&id, rank, 2, patient()).unwrap().barrier(patient()).unwrap();
    });
}

#[test]
#[cfg(feature = "tls")]
fn ranks_meet_under_tls_and_both_are_told_if_only_one_has_it_on() {
    let join = |id: &UniqueId, rank, tls, deadline| {
        let secret = Secret::new("test")?.with_tls(tls);
        Rendezvous::join(&Job::new(id.clone(), Rank(rank), 2)?, "test", &secret, deadline)
    };
    let id = over_tcp();
    let gather = |rank| join(&id, rank, true, patient())?.all_gather(&rank, patient());
    assert_eq!(each(2, gather), [Ok(vec![0, 1]), Ok(vec![0, 1])]);

    // Rank 0 cannot know that the caller was a rank, so it waits for its deadline.
    let (id, deadline) = (over_tcp(), Deadline::after(Duration::from_secs(2)));
    let outcomes = each(2, |rank| join(&id, rank, rank == 0, deadline));
    assert_error(&outcomes[0], ErrorKind::Timeout, "this end requires TLS and the peer has it off");
    assert_error(&outcomes[1], ErrorKind::Unsupported, "the peer requires TLS");
}
