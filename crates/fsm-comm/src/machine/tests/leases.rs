//! Leases on a clock that jumps.

use super::*;
use crate::wire::Ask;
use crate::{Fault, LeaseEnd};

const DURATION: Duration = Duration::from_secs(30);
const TICK: Duration = Duration::from_nanos(1);
const PULL: Exchange = Exchange::Ours(7);

fn key() -> Key {
    Key::request("chat")
}

impl Script {
    fn with_an_offer() -> Self {
        let mut script = Self::linked();
        script.lease(&key(), [2, 3], LeaseKind::Offer(Some(1)), DURATION);
        script
    }

    fn pull_the_offer(&mut self, exchange: Exchange) {
        self.say(exchange, Body::Request(request(Operation::Pull, Target::Key(key()))), &[]);
    }

    /// The lease lasts for just this much more `time`.
    #[track_caller]
    fn assert_expires_in(&mut self, time: Duration) {
        self.wait(time - TICK);
        assert!(self.seen.leases.is_empty());
        self.wait(TICK);
        assert_eq!(self.ends(), [LeaseEnd::Expired]);
    }

    fn ends(&self) -> Vec<LeaseEnd> {
        self.seen.leases.iter().map(|report| report.end.clone()).collect()
    }
}

#[test]
fn an_offer_expires_after_thirty_seconds_and_a_late_pull_hears_so() {
    let mut script = Script::with_an_offer();
    script.assert_expires_in(DURATION);
    script.pull_the_offer(PULL);
    assert_eq!(script.refusal(PULL).fault(), Some(Fault::Expired));
    script.assert_usable();
}

#[test]
fn a_renewal_starts_the_duration_again() {
    let mut script = Script::with_an_offer();
    script.wait(DURATION - TICK);
    script.say(PULL, Body::Ask(Ask::Renew(key())), &[]);
    assert_eq!(script.heard(PULL), Body::End(Ok(None)));
    script.assert_expires_in(DURATION);
}

#[test]
fn a_pull_under_way_may_finish_within_the_grace() {
    let mut script = Script::with_an_offer();
    script.pull_the_offer(PULL);
    script.wait(DURATION);
    script.pull_the_offer(Exchange::Ours(8));
    assert_eq!(script.outcome().unwrap_err().fault(), Some(Fault::Expired));
    script.wait(GRACE - TICK);
    script.say(PULL, Body::End(Ok(None)), &[]);
    assert_eq!((script.outcome(), script.ends()), (Ok(()), vec![LeaseEnd::Released]));
    script.assert_usable();
}

#[test]
fn a_pull_that_outlasts_the_grace_is_cut_off() {
    let mut script = Script::with_an_offer();
    script.pull_the_offer(PULL);
    script.wait(DURATION);
    script.assert_expires_in(GRACE);
    assert_eq!(script.refusal(PULL).fault(), Some(Fault::Expired));
    script.assert_usable();
}
