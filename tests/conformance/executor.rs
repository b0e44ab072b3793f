//! The keyed executor over three real ranks, one of which is frozen, killed and restarted.

use hixl_exec::Rank;

use crate::support::*;

const KEYS: u64 = 12;
const KEY_BYTES: u64 = 128 * KIB;
/// Rank 0 puts keys from the start of its region, and gets them back to here.
const GOT_AT: u64 = SIZE / 4;
/// Every rank, rank 0 too, keeps its keys from here on.
const KEPT_AT: u64 = SIZE / 2;
const TROUBLED: Rank = Rank(2);

struct Job {
    ranks: [Node; 3],
}

impl Job {
    /// Three ranks, over which rank 0 has spread its keys.
    fn new(route: Route) -> Self {
        let job = Self { ranks: [(); 3].map(|()| node(route)) };
        let addresses = job.ranks.iter().map(|rank| rank.address().into()).collect();
        job.ranks[0].start_executor(addresses, SIZE, 4);
        job.ranks[0].fill_range(Sent, 0..GOT_AT);
        job.assert_round_trip(&[0, 1, 2]);
        job
    }

    fn troubled(&mut self) -> &mut Node {
        &mut self.ranks[TROUBLED.index()]
    }

    fn run(&self, op: Op, tasks: Vec<Task>) -> Result<u64, TaskError> {
        self.ranks[0].wait_for_batch(self.ranks[0].start_batch(op, tasks))
    }

    /// Asserts that the keys of `ranks` can be put there and got back.
    #[track_caller]
    fn assert_round_trip(&self, ranks: &[u32]) {
        self.ranks[0].fill_range(Blank, GOT_AT..KEPT_AT);
        let bytes = keys(ranks).count() as u64 * KEY_BYTES;
        assert_eq!(self.run(Op::Write, tasks(Op::Write, ranks)), Ok(bytes));
        assert_eq!(self.run(Op::Read, tasks(Op::Read, ranks)), Ok(bytes));
        for (rank, at) in keys(ranks) {
            let landed_at = |start| [Run { from: at, to: start + at, len: KEY_BYTES }];
            self.ranks[rank.index()].assert_has(Sent, &landed_at(KEPT_AT));
            self.ranks[0].assert_has(Sent, &landed_at(GOT_AT));
        }
    }

    #[track_caller]
    fn assert_blames_the_troubled(&self, result: Result<u64, TaskError>, kinds: &[ErrorKind]) {
        let TaskError { key, rank, address, error } = result.unwrap_err();
        assert_eq!(rank, TROUBLED);
        assert_eq!(address.as_deref(), Some(self.ranks[rank.index()].address()));
        assert!(tasks(Op::Read, &[rank.0]).iter().any(|task| task.key == key), "{key} is not its");
        assert!(kinds.contains(&error.kind()), "{error:?}");
    }
}

/// The owner and the offset of each key that one of `ranks` owns. Keys are placed round-robin.
fn keys(ranks: &[u32]) -> impl Iterator<Item = (Rank, u64)> {
    let all = (0..KEYS).map(|key| (Rank(key as u32 % 3), key * KEY_BYTES));
    all.filter(|(rank, _)| ranks.contains(&rank.0))
}

fn tasks(op: Op, ranks: &[u32]) -> Vec<Task> {
    let (from, to) = if op == Op::Write { (0, KEPT_AT) } else { (KEPT_AT, GOT_AT) };
    let task = |(rank, at)| {
        let runs = vec![Run { from: from + at, to: to + at, len: KEY_BYTES }];
        Task { key: format!("key at {at}"), rank, runs, timeout: PATIENCE }
    };
    keys(ranks).map(task).collect()
}

#[apply(on_every_path)]
fn a_frozen_rank_fails_its_batch_by_name_and_recovers(route: Route) {
    let mut job = Job::new(route);
    job.troubled().freeze();
    let mut batch = tasks(Op::Write, &[0, 1, 2]);
    batch.iter_mut().filter(|task| task.rank == TROUBLED).for_each(|task| task.timeout = BRIEF);
    job.assert_blames_the_troubled(job.run(Op::Write, batch), &[ErrorKind::Unconfirmed]);

    job.troubled().resume();
    job.assert_round_trip(&[0, 1, 2]);
}

#[apply(on_every_path)]
fn a_frozen_rank_holds_up_no_other_batch(route: Route) {
    let mut job = Job::new(route);
    job.troubled().freeze();
    // It has as many tasks as there are workers.
    let stalled = job.ranks[0].start_batch(Op::Write, tasks(Op::Write, &[TROUBLED.0]));
    linger();
    job.assert_round_trip(&[0, 1]);
    assert!(!job.ranks[0].is_batch_finished(stalled));

    job.troubled().resume();
    assert_eq!(job.ranks[0].wait_for_batch(stalled), Ok(KEYS / 3 * KEY_BYTES));
}

#[apply(on_every_path)]
fn a_rank_that_is_killed_and_restarted_has_lost_its_keys_until_a_refresh(route: Route) {
    let mut job = Job::new(route);
    job.troubled().freeze();
    let in_flight = job.ranks[0].start_batch(Op::Write, tasks(Op::Write, &[0, 1, 2]));
    linger();
    job.troubled().kill();
    let kinds = [ErrorKind::Unconfirmed, ErrorKind::Disconnected, ErrorKind::Unreachable];
    job.assert_blames_the_troubled(job.ranks[0].wait_for_batch(in_flight), &kinds);

    let get_all = |job: &Job| job.run(Op::Read, tasks(Op::Read, &[0, 1, 2]));
    job.assert_blames_the_troubled(get_all(&job), &[ErrorKind::Unreachable]);
    job.assert_round_trip(&[0, 1]);

    restart(job.troubled(), route);
    job.troubled().fill(Later);
    job.assert_blames_the_troubled(get_all(&job), &[ErrorKind::Stale]);
    assert!(!job.ranks[0].contains(Later));

    job.ranks[0].refresh(TROUBLED);
    job.assert_round_trip(&[0, 1, 2]);
}
