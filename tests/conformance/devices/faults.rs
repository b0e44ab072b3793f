//! Failing each call, and each task, of a transfer in turn.

use super::*;

/// A batch that fills the first chunk, and a lone copy in a second.
const RUNS: [Run; 2] =
    [Run { from: 0, to: MIB, len: 64 * KIB }, Run { from: 64 * KIB, to: 0, len: MIB - KIB }];
const REGION: u64 = MIB + 64 * KIB;

/// With no delay there is little polling, each call of which has to be failed too.
fn hasty_node(route: Route) -> Node {
    let node = bare_node(&settings(route));
    node.steer(Control::MaxDelay(Duration::ZERO));
    stocked(node, FIRST, REGION)
}

/// One end's trials. Each has a new process there, so that it also fails what is done only once.
struct Trials {
    pair: Pair,
    side: Side,
}

impl Trials {
    fn at_each_end(route: Route) -> impl Iterator<Item = Self> {
        let ends = Side::BOTH.into_iter().flat_map(|side| [(side, Op::Read), (side, Op::Write)]);
        let pair = move |op| Pair::of(route, op, hasty_node(route), hasty_node(route));
        ends.map(move |(side, op)| Self { pair: pair(op), side })
    }

    fn renew(&mut self) {
        let pair = &mut self.pair;
        *pair.node_mut(self.side) = hasty_node(pair.route);
        if self.side == Side::Source {
            pair.source.fill(Sent);
            pair.destination.fill(Blank);
        }
        pair.relink();
    }

    /// It is urgent, since filling the region has already made a stream for bulk.
    fn transfer(&self) -> hixl_exec::Result<Receipt> {
        self.pair.run(Transfer { priority: Priority::Urgent, ..self.pair.announced(&RUNS) })
    }

    /// The functions that a transfer calls.
    fn functions(&self) -> Vec<String> {
        let before = self.pair.node(self.side).report();
        self.transfer().unwrap();
        self.pair.target().notifications(Duration::ZERO);
        let calls = self.pair.node(self.side).report().calls.into_iter();
        calls.filter(|(name, count)| *count > before.calls_to(name)).map(|(name, _)| name).collect()
    }

    /// Makes a transfer under `fault`, and checks the outcome. Says whether the fault struck.
    fn strikes(&mut self, fault: Control) -> bool {
        println!("{fault:?} at the {:?}", self.side);
        self.renew();
        let (pair, node) = (&self.pair, self.pair.node(self.side));
        node.steer(fault);
        let result = self.transfer();
        node.steer(Control::FailCall(0));
        node.steer(Control::FailTask(0));
        let struck = node.report().injected > 0;

        let notifications = pair.target().notifications(Duration::ZERO).len();
        assert_eq!(notifications, usize::from(result.is_ok()));
        match result {
            Err(why) => {
                assert!(struck, "{why}");
                assert!(
                    ![ErrorKind::Timeout, ErrorKind::Unconfirmed, ErrorKind::Stuck]
                        .contains(&why.kind()),
                    "{why}"
                );
            }
            done => pair.assert_done(done, Sent, &RUNS),
        }
        pair.destination.fill(Blank);
        pair.assert_done(self.transfer(), Sent, &RUNS);
        assert_eq!(pair.target().notifications(Duration::ZERO), [b"done"]);
        struck
    }

    /// Tries the first, the second and so on, until there is none left to fail. Gives their count.
    fn fail_each(&mut self, fault: impl Fn(u64) -> Control) -> usize {
        (1..).take_while(|&nth| self.strikes(fault(nth))).count()
    }
}

/// By function, since the amount of polling would shift any one count of all the calls.
#[apply(on_every_device_path)]
fn failing_any_call_gives_an_error_or_the_right_bytes(route: Route) {
    if !has_stand_in() {
        return;
    }
    for mut trials in Trials::at_each_end(route) {
        let functions = trials.functions().into_iter();
        let failed: usize = functions
            .map(|name| trials.fail_each(|nth| Control::FailCallTo(name.clone(), nth)))
            .sum();
        assert!(failed >= 2, "only {failed} calls were failed");
    }
}

#[apply(on_every_device_path)]
fn failing_any_task_gives_an_error_or_the_right_bytes(route: Route) {
    if !has_stand_in() {
        return;
    }
    for mut trials in Trials::at_each_end(route) {
        let only_lends = route == Route::DeviceIpc && trials.side == Side::Source;
        assert_eq!(trials.fail_each(Control::FailTask), if only_lends { 0 } else { 2 });
    }
}
