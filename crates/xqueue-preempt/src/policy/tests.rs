//! The policies and the ledger together, on a clock that jumps from one decision to the next.

use std::time::Duration;

use super::*;
use crate::queue::Activity::{self, Idle, Ready, Resting};

const MS: Duration = Duration::from_millis(1);

struct Machine {
    ledger: Ledger,
    policy: Box<dyn Policy>,
    now: Duration,
    until: Option<Duration>,
    ids: Vec<QueueId>,
}

impl Machine {
    /// With a queue for each process, device and hints.
    fn new(policy: impl Policy, queues: &[(u32, &str, Hints)]) -> Self {
        let (ledger, now, until, ids) = Default::default();
        let mut machine = Self { ledger, policy: Box::new(policy), now, until, ids };
        for (number, &(process, device, hints)) in (0..).zip(queues) {
            let id = QueueId { process, number };
            machine.ledger.join(now, id, String::new(), device.into());
            machine.ids.push(id);
            machine.change(number as usize, |report| report.hints = hints);
        }
        machine
    }

    fn of(policy: &str, hints: &[Hints]) -> Self {
        Self::new(
            policy.parse::<Builtin>().unwrap(),
            &Vec::from_iter(hints.iter().map(|&it| (1, "npu", it))),
        )
    }

    fn change(&mut self, queue: usize, change: impl FnOnce(&mut Report)) -> &mut Self {
        let mut report = self.ledger.report_of(self.ids[queue]).unwrap();
        change(&mut report);
        self.ledger.report(self.now, self.ids[queue], report);
        self.decide();
        self
    }

    fn set(&mut self, queues: impl IntoIterator<Item = usize>, activity: Activity) -> &mut Self {
        for queue in queues {
            self.change(queue, |report| report.activity = activity);
        }
        self
    }

    fn decide(&mut self) {
        self.until = self.ledger.decide(self.now, &*self.policy).1;
        assert!(self.until.is_none_or(|until| until > self.now), "the scheduler would spin");
    }

    fn pass(&mut self, time: Duration) -> &mut Self {
        let end = self.now + time;
        while let Some(until) = self.until.filter(|&until| until <= end) {
            self.now = until;
            self.decide();
        }
        self.now = end;
        self
    }

    fn states(&mut self) -> Vec<QueueState> {
        let mut states = self.ledger.queues(self.now).to_vec();
        states.sort_by_key(|state| state.id.number);
        states
    }

    /// The queues that are ready and not held.
    fn running(&mut self) -> Vec<u64> {
        self.states()
            .iter()
            .filter(|it| it.is_ready && !it.is_held)
            .map(|it| it.id.number)
            .collect()
    }

    /// The milliseconds that each queue is served in the next `time`.
    fn served_in(&mut self, time: Duration) -> Vec<u128> {
        let (before, after) = (self.states(), self.pass(time).states());
        before
            .iter()
            .zip(after)
            .map(|(before, after)| (after.served - before.served).as_millis())
            .collect()
    }
}

fn priority(priority: i32) -> Hints {
    Hints::new().priority(priority)
}

fn share(share: u32) -> Hints {
    Hints::new().share(share)
}

#[test]
fn the_highest_ready_priority_runs_and_hints_apply_at_once() {
    let machine =
        &mut Machine::of("priority", &[priority(-1), priority(5), priority(5), priority(9)]);
    assert_eq!(machine.set([0], Ready).running(), [0]);
    assert_eq!(machine.set([1, 2], Ready).running(), [1, 2]);
    assert!(!machine.states()[3].is_held, "an urgent queue must be free to launch at once");
    assert_eq!(machine.change(0, |report| report.hints.priority = 6).running(), [0]);
    assert_eq!(machine.set([0], Idle).running(), [1, 2]);
}

#[test]
fn priority_spans_devices_only_if_asked_to() {
    let queues = [(1, "b", priority(0)), (1, "a", priority(1)), (2, "b", priority(-1))];
    assert_eq!(Machine::new(Builtin::HighestPriority, &queues).set(0..3, Ready).running(), [0, 1]);
    assert_eq!(
        Machine::new(Builtin::HighestPriorityAcrossDevices, &queues).set(0..3, Ready).running(),
        [1]
    );
}

#[test]
fn shares_are_exact_and_an_idle_queues_goes_to_the_others() {
    let machine = &mut Machine::of("shares", &[share(60), share(20), share(20)]);
    assert_eq!(machine.set(0..3, Ready).served_in(1000 * MS), [600, 200, 200]);
    assert_eq!(machine.set([2], Idle).pass(20 * MS).served_in(1000 * MS), [750, 250, 0]);
    assert_eq!(machine.set([0], Idle).pass(MS).served_in(1000 * MS), [0, 1000, 0]);
    assert_eq!(machine.until, None);
}

#[test]
fn a_queue_that_is_idle_for_a_moment_keeps_its_turn() {
    for policy in ["shares", "fair"] {
        let machine = &mut Machine::of(policy, &[share(75), share(25)]);
        assert_eq!(machine.set([0], Ready).pass(MS).set([1], Ready).running(), [0], "{policy}");
        let holder = machine.running()[0] as usize;
        assert!(machine.set([holder], Idle).pass(MS / 4).running().is_empty(), "{policy}");
        assert_eq!(machine.pass(MS / 4).running(), [1 - holder as u64], "{policy}");
    }
}

#[test]
fn a_process_gains_nothing_by_having_more_queues() {
    let queues = [(1, "npu", share(30)), (1, "npu", share(30)), (2, "npu", share(10))];
    let machine = &mut Machine::new(Builtin::ProcessShares(20 * MS), &queues);
    assert_eq!(machine.set(0..3, Ready).served_in(1000 * MS), [750, 750, 250]);
}

#[test]
fn the_k_earliest_deadlines_run_counted_from_when_work_came() {
    let due = |millis| Hints::new().deadline(millis * MS);
    let machine = &mut Machine::of(
        "deadline:2",
        &[due(10), due(3), due(8), Hints::new(), Hints::new().deadline(Duration::MAX)],
    );
    assert_eq!(machine.set([0, 3], Ready).running(), [0, 3]);
    assert_eq!(machine.pass(5 * MS).set([4, 2], Ready).running(), [0, 2]);
    assert_eq!(machine.set([1], Ready).running(), [0, 1]);
}

#[test]
fn a_queue_goes_first_once_its_laxity_is_spent() {
    let machine = &mut Machine::of("laxity", &[priority(1), priority(0).laxity(10 * MS)]);
    machine.set([0, 1], Ready).pass(6 * MS).set([0], Idle).pass(50 * MS).set([0], Ready);
    assert_eq!(machine.served_in(20 * MS), [4, 16]);
    assert_eq!(machine.set([1], Idle).set([1], Ready).running(), [0]);
}

#[test]
fn fair_follows_the_shares_and_gives_no_credit_for_sleeping() {
    let machine = &mut Machine::of("fair:1", &[share(3), share(1)]);
    machine.set([0], Ready).pass(10_000 * MS).set([1], Ready);
    let served = machine.served_in(400 * MS);
    assert!(served[0].abs_diff(300) <= 1 && served[1].abs_diff(100) <= 1, "{served:?}");
}

#[test]
fn feedback_puts_short_work_first_and_starves_nobody() {
    let machine = &mut Machine::of("feedback", &[Hints::new(); 3]);
    assert_eq!(
        machine.set([0], Ready).pass(100 * MS).set([1], Ready).served_in(14 * MS),
        [0, 14, 0]
    );
    let served = machine.served_in(400 * MS);
    assert!(served[0].abs_diff(served[1]) <= 16, "{served:?}");

    let before = machine.set([1], Idle).states()[0].served;
    for short in [1, 2].repeat(100) {
        machine.set([short], Ready).set([3 - short], Idle).pass(MS);
    }
    assert!((2..20).contains(&(machine.states()[0].served - before).as_millis()));
}

#[test]
fn a_waiting_queue_lends_its_turn_along_a_chain_and_round_a_loop() {
    let machine =
        &mut Machine::of("priority", &[priority(0), priority(1), priority(2), priority(3)]);
    machine.set(0..4, Ready).change(1, |report| report.waits_for = Some(0));
    assert_eq!(machine.running(), [3]);
    assert_eq!(machine.change(3, |report| report.waits_for = Some(1)).running(), [0, 1, 3]);
    assert_eq!(machine.change(0, |report| report.waits_for = Some(3)).running(), [0, 1, 3]);
    assert_eq!(machine.change(3, |report| report.waits_for = None).running(), [3]);
}

#[test]
fn a_resting_queue_yields_the_device_and_is_not_held() {
    let machine = &mut Machine::of("shares", &[share(99), share(1)]);
    assert_eq!(machine.set(0..2, Ready).set([0], Resting).served_in(100 * MS), [0, 100]);
    assert!(!machine.states()[0].is_held);
}

#[test]
fn a_policy_that_panics_holds_nobody() {
    struct Fragile;

    impl Policy for Fragile {
        fn decide(&self, _: Duration, queues: &[QueueState]) -> Decision {
            assert!(!queues[0].is_ready, "on purpose");
            Decision::new([false])
        }
    }

    let machine = &mut Machine::new(Fragile, &[(1, "npu", Hints::new())]);
    assert!(machine.states()[0].is_held);
    assert_eq!(machine.set([0], Ready).running(), [0]);
}

#[test]
fn a_policy_is_read_as_it_is_written() {
    for text in [
        "priority",
        "global-priority",
        "shares:7",
        "process-shares:1",
        "deadline:3",
        "laxity",
        "fair:9",
        "feedback:2",
    ] {
        assert_eq!(text.parse::<Builtin>().unwrap().to_string(), text);
    }
    for text in ["", "Priority", "priority:1", "shares:0", "fair:", "fair:1ms"] {
        assert!(
            text.parse::<Builtin>().unwrap_err().to_string().contains("use priority"),
            "{text}"
        );
    }
}
