//! The life of a link, and its races.

use LinkState::{Destroyed, Idle, Init, Link, Serving, Unlink};

use super::*;
use crate::ErrorKind;
use crate::wire::Ask;

const SECOND: Duration = Duration::from_secs(1);
const LEAVE: Body = Body::Ask(Ask::Unlink { force: false });
const HANG_UP: Body = Body::Ask(Ask::Unlink { force: true });

impl Script {
    fn dial_out(&mut self, timeout: Duration) -> CallId {
        self.call(|machine| machine.link(ADDRESS.into(), timeout)).unwrap()
    }

    /// The machine's last dial succeeds, and the peer speaks on that connection from now on.
    fn pick_up(&mut self) {
        let link = self.seen.dialled.pop().expect("a dial");
        self.link = link;
        self.call(|machine| machine.connected(link));
    }

    fn lose(&mut self, link: LinkId) {
        self.call(|machine| machine.lost(link, Error::new(ErrorKind::Disconnected, "it is gone")));
    }

    /// The replies since this was last called.
    fn replies(&mut self) -> Vec<(CallId, Result<ClusterId, ErrorKind>)> {
        let replies = self.seen.replies.drain(..);
        replies.map(|(call, result)| (call, result.map_err(|error| error.kind()))).collect()
    }
}

#[test]
fn a_link_goes_through_every_state() {
    let (mut script, mut states) = (Script::unlinked(), Vec::new());
    let mut note = |script: &Script| states.push(script.machine.links()[0].state);
    let link = script.dial_out(MINUTE);
    note(&script);
    script.pick_up();
    note(&script);
    script.say(Exchange::LINK, Body::Hello(peers_card(1)), &[]);
    note(&script);
    let push = script.start(Operation::Push, [2, 3], false);
    note(&script);

    let unlink = script.call(|machine| machine.unlink(PEER, MINUTE)).unwrap();
    assert_eq!(script.heard(Exchange::Theirs(0)), LEAVE);
    script.say(push, Body::Accept(span().extent), &[]);
    script.say(push, Body::End(Ok(None)), &[]);
    assert_eq!(script.outcome(), Ok(()));
    note(&script);
    script.say(Exchange::Theirs(0), Body::End(Ok(None)), &[]);
    assert_eq!(script.heard(Exchange::Theirs(0)), HANG_UP);
    note(&script);

    let second = script.dial_in(peers_card(1));
    script.lose(second);
    note(&script);
    let relink = script.dial_out(MINUTE);
    script.pick_up();
    script.say(Exchange::LINK, Body::Hello(peers_card(2)), &[]);
    note(&script);

    assert_eq!(states, [Init, Link, Idle, Serving, Unlink, Destroyed, LinkState::Error, Idle]);
    assert_eq!(script.seen.states, [Idle, Unlink, Destroyed, Idle, LinkState::Error, Idle]);
    assert_eq!(script.replies(), [link, unlink, relink].map(|call| (call, Ok(PEER))));
    script.assert_usable();
}

#[test]
fn a_greeting_of_another_version_is_turned_away() {
    let mut script = Script::unlinked();
    let mut hello = wire::encode(Exchange::LINK, &Body::Hello(peers_card(1)), &[]);
    hello[8] = 2;
    script.link = script.machine.accept(ADDRESS.into());
    script.say_bytes(&hello);
    assert_eq!(script.refusal(Exchange::Theirs(0)).kind(), ErrorKind::VersionMismatch);
    assert!(script.machine.links().is_empty());
}

#[test]
fn calls_that_share_a_dial_keep_their_own_timeouts() {
    let mut script = Script::unlinked();
    let [first, patient, hasty] = [2, 9, 1].map(|seconds| script.dial_out(seconds * SECOND));
    assert_eq!(script.seen.dialled.len(), 2);
    for call in [hasty, first] {
        script.wait(SECOND);
        assert_eq!(script.replies(), [(call, Err(ErrorKind::Timeout))]);
    }
    script.pick_up();
    script.say(Exchange::LINK, Body::Hello(peers_card(1)), &[]);
    assert_eq!(script.replies(), [(patient, Ok(PEER))]);
    script.assert_usable();
}

#[test]
fn linking_again_checks_the_connection_that_requests_use() {
    let mut script = Script::linked();
    let [first, second] = [script.link, script.dial_in(peers_card(1))];
    let call = script.dial_out(MINUTE);
    assert_eq!(script.seen.sent.pop().unwrap().0, first);
    script.lose(first);
    let (link, check) = script.seen.sent.pop().unwrap();
    assert_eq!((link, script.seen.dialled.len()), (second, 0));
    script.say(check.exchange, Body::End(Ok(None)), &[]);
    assert_eq!(script.replies(), [(call, Ok(PEER))]);
}

#[test]
fn an_unlink_ends_by_its_earliest_timeout_whatever_the_peer_has_answered() {
    let mut script = Script::linked();
    script.dial_in(peers_card(1));
    script.start(Operation::Push, [2, 3], true);
    let calls = [SECOND, MINUTE].map(|time| script.call(|it| it.unlink(PEER, time)).unwrap());
    script.say(Exchange::Theirs(0), Body::End(Ok(None)), &[]);
    script.wait(SECOND);
    assert_eq!(script.replies(), calls.map(|call| (call, Err(ErrorKind::Timeout))));
    assert_eq!(script.outcome().unwrap_err().kind(), ErrorKind::Disconnected);
    assert_eq!((script.state(), script.machine.leftovers()), (Destroyed, vec![]));
}

#[test]
fn a_new_connection_outlives_the_last_words_that_it_has_overtaken() {
    for last_words in [&[HANG_UP][..], &[LEAVE, HANG_UP], &[LEAVE]] {
        let mut script = Script::linked();
        let [old, new] = [script.link, script.dial_in(peers_card(1))];
        script.link = old;
        last_words.iter().for_each(|body| script.say(Exchange::LINK, body.clone(), &[]));
        script.lose(old);
        script.link = new;
        script.assert_usable();
    }
}

#[test]
fn a_peer_with_two_connections_leaves_once() {
    let mut script = Script::linked();
    let links = [script.link, script.dial_in(peers_card(1))];
    for body in [LEAVE, HANG_UP] {
        for link in links {
            script.link = link;
            script.say(Exchange::LINK, body.clone(), &[]);
        }
    }
    assert_eq!(script.seen.states, [Unlink, Destroyed]);
}

#[test]
fn a_connection_that_lags_and_is_lost_leaves_no_stale_role() {
    let mut script = Script::linked();
    let [lagging, _] = [script.link, script.dial_in(peers_card(1))];
    script.say(Exchange::LINK, Body::Role(Role::Prompt), &[]);
    script.say(Exchange::LINK, Body::Role(Role::Decoder), &[]);
    script.link = lagging;
    script.say(Exchange::LINK, Body::Role(Role::Prompt), &[]);
    script.lose(lagging);
    assert_eq!(script.machine.link_info(PEER).unwrap().role, Some(Role::Decoder));
}

#[test]
fn a_second_holder_of_an_id_is_turned_away_even_during_an_unlink() {
    let mut script = Script::linked();
    script.start(Operation::Push, [2, 3], false);
    script.call(|machine| machine.unlink(PEER, MINUTE)).unwrap();
    script.dial_in(Card { address: "other:1".into(), ..peers_card(2) });
    assert_eq!(script.refusal(Exchange::Theirs(0)).kind(), ErrorKind::AlreadyExists);
    assert_eq!((script.state(), script.seen.reports.len()), (Unlink, 0));
}

#[test]
fn a_restart_that_was_not_noticed_fails_the_old_lifes_requests() {
    let mut script = Script::linked();
    script.start(Operation::Pull, [2, 3], false);
    script.dial_in(peers_card(2));
    assert_eq!(script.outcome().unwrap_err().to_string(), "cluster 2 has restarted");
    script.assert_usable();
}
