//! Messages that the public interface cannot send. Each has its own error, and spares the link.

use xlane_core::limits::{MESSAGE_BYTES, NAME_BYTES};

use super::*;
use crate::wire::Ask;
use crate::{ErrorKind, Fault, RegionRange};

const ASKED: Exchange = Exchange::Ours(7);

fn pull() -> Vec<u8> {
    wire::encode(ASKED, &Body::Request(request(Operation::Pull, BY_ID)), &[0, 1])
}

#[track_caller]
fn refusal_of(bytes: &[u8], exchange: Exchange) -> Error {
    let mut script = Script::linked();
    script.say_bytes(bytes);
    let error = script.refusal(exchange);
    script.assert_usable();
    error
}

#[test]
fn a_request_that_is_cut_anywhere_is_answered() {
    let bytes = pull();
    for len in 0..bytes.len() {
        // With less than its first word, it cannot be told which request it was.
        let error = refusal_of(&bytes[..len], if len < 8 { Exchange::LINK } else { ASKED });
        let fault = if len < bytes.len() - 8 { Fault::ShortRequest } else { Fault::SlotCount };
        assert_eq!(error.fault(), Some(fault), "{len} bytes: {error}");
    }
}

#[test]
fn a_count_of_blocks_must_agree_with_the_length() {
    for count in [0, 1, 3, u32::MAX] {
        let mut bytes = pull();
        bytes[16..20].copy_from_slice(&count.to_le_bytes());
        let error = refusal_of(&bytes, ASKED);
        assert_eq!(error.fault(), Some(Fault::SlotCount));
        assert!(error.to_string().contains(&format!("counts {count} blocks")), "{error}");
    }
}

#[test]
fn another_version_is_refused_by_naming_both() {
    let mut bytes = pull();
    bytes[8] = 9;
    let error = refusal_of(&bytes, ASKED);
    assert_eq!(error.kind(), ErrorKind::VersionMismatch);
    assert!(["version 9", "version 1"].iter().all(|words| error.to_string().contains(words)));
}

#[test]
fn an_unknown_kind_of_message_is_answered() {
    let mut bytes = pull();
    bytes[20] = 99;
    let error = refusal_of(&bytes, ASKED);
    assert_eq!((error.kind(), error.fault()), (ErrorKind::Protocol, None));
}

#[test]
fn a_peers_extent_is_checked_before_it_is_used() {
    type Damage = fn(&mut crate::layout::Extent);
    let cases: [(Damage, Fault); 7] = [
        (|extent| extent.spec.tensors = Arc::new([]), Fault::NoTensors),
        (|extent| extent.spec.layers = 0, Fault::Layer),
        (|extent| extent.spec.block_tokens = 0, Fault::Shape),
        (|extent| extent.spec.shard.ranks = 0, Fault::Layout),
        (|extent| extent.layers.end = 3, Fault::Layer),
        (|extent| extent.tokens.start = 9, Fault::Size),
        (|extent| extent.tokens.end = u64::MAX, Fault::Size),
    ];
    for (damage, fault) in cases {
        let ranges = Target::Ranges(vec![RegionRange::new("pool", 0, 64)]);
        for (operation, target) in [(Operation::Pull, BY_ID), (Operation::Push, ranges)] {
            let mut request = request(operation, target);
            damage(&mut request.extent);
            let bytes = wire::encode(ASKED, &Body::Request(request), &[0, 1]);
            assert_eq!(refusal_of(&bytes, ASKED).fault(), Some(fault));
        }

        let (mut script, mut extent) = (Script::linked(), span().extent);
        damage(&mut extent);
        let push = script.start(Operation::Push, [2, 3], false);
        script.say(push, Body::Accept(extent), &[]);
        assert_eq!(script.refusal(push).fault(), Some(fault));
        assert_eq!(script.outcome().unwrap_err().fault(), Some(fault));
        script.assert_usable();
    }
}

#[test]
fn a_damaged_source_fails_its_pull_before_any_read() {
    type Damage = fn(&mut Source, &mut Vec<u32>);
    let cases: [(Damage, Fault); 8] = [
        (|source, _| source.extent.spec.tensors = Arc::new([]), Fault::NoTensors),
        (|source, _| source.places = source.places[1..].into(), Fault::TensorCount),
        (|source, _| source.tickets.clear(), Fault::Overflow),
        (|source, _| Arc::make_mut(&mut source.places)[0].offset = u64::MAX, Fault::Overflow),
        (|source, _| Arc::make_mut(&mut source.places)[3].strides.head = 1 << 63, Fault::Overflow),
        (|source, _| source.extent.tokens.end = 3, Fault::Size),
        (|_, blocks| blocks[1] = 16, Fault::Block),
        (|_, blocks| blocks.truncate(1), Fault::Size),
    ];
    for (damage, fault) in cases {
        let (mut script, mut source, mut blocks) = (Script::linked(), source(true), vec![0, 1]);
        damage(&mut source, &mut blocks);
        let pull = script.start(Operation::Pull, [2, 3], false);
        script.say(pull, Body::Source(source), &blocks);
        assert_eq!(script.refusal(pull).fault(), Some(fault));
        assert_eq!(script.seen.reports[0].untrusted_blocks(), [2, 3]);
        assert!(script.seen.fetches.is_empty());
        script.assert_usable();
    }
}

#[test]
fn a_push_must_bring_the_source_that_was_accepted() {
    let (mut script, mut source) = (Script::linked(), source(true));
    script.say(ASKED, Body::Request(request(Operation::Push, BY_ID)), &[2, 3]);
    (source.extent.layers, source.extent.layers_stated) = (0..1, true);
    script.say(ASKED, Body::Source(source), &[0, 1]);
    assert!(script.refusal(ASKED).to_string().contains("not the one that was accepted"));
    script.assert_usable();
}

#[test]
fn a_message_out_of_turn_fails_only_its_request() {
    let (accept, source) = (Body::Accept(span().extent), Body::Source(source(false)));
    let (success, ready) = (Body::End(Ok(None)), Body::Ready(0..1));
    let again = Body::Request(request(Operation::Pull, BY_ID));
    let cases = [
        (Operation::Pull, vec![&accept], "an acceptance"),
        (Operation::Pull, vec![&ready], "layers"),
        (Operation::Pull, vec![&source, &source], "a source"),
        (Operation::Pull, vec![&source, &ready, &success], "a success"),
        (Operation::Pull, vec![&again], "a message"),
        (Operation::Push, vec![&source], "a source"),
        (Operation::Push, vec![&success], "a success"),
        (Operation::Push, vec![&accept, &accept], "an acceptance"),
        (Operation::Push, vec![&accept, &ready], "layers"),
        (Operation::Push, vec![&accept, &success], "a success"),
    ];
    for (operation, bodies, what) in cases {
        let mut script = Script::linked();
        let exchange = script.start(operation, [2, 3], operation == Operation::Push);
        bodies.into_iter().for_each(|body| script.say(exchange, body.clone(), &[0, 1]));
        let error = script.refusal(exchange);
        assert_eq!(error.to_string(), format!("the peer sent {what} out of turn"));
        assert_eq!(script.outcome(), Err(error));
        script.assert_usable();
    }
}

#[test]
fn layers_must_be_in_range_and_new() {
    for layers in [0..1, 0..2, 1..1, 1..3, Range { start: 2, end: 1 }] {
        let mut script = Script::linked();
        let pull = script.start(Operation::Pull, [2, 3], false);
        script.say(pull, Body::Source(source(false)), &[0, 1]);
        script.say(pull, Body::Ready(0..1), &[]);
        script.say(pull, Body::Ready(layers), &[]);
        assert_eq!(script.refusal(pull).fault(), Some(Fault::Layer));
        assert_eq!(script.seen.fetches.len(), 1);
        script.assert_usable();
    }
}

#[test]
fn a_complaint_never_reads_as_the_end_of_the_link() {
    let pull = Body::Request(request(Operation::Pull, BY_ID));
    for body in [Body::Hello(peers_card(1)), pull, Body::Ask(Ask::Check)] {
        let error = refusal_of(&wire::encode(Exchange::Theirs(0), &body, &[]), Exchange::LINK);
        assert!(error.to_string().contains("out of turn"), "{error}");
    }
}

#[test]
fn last_words_and_late_ones_are_never_answered() {
    let mut script = Script::linked();
    for body in [Body::End(Ok(None)), Body::Source(source(true)), Body::Ready(0..1)] {
        script.say(ASKED, body, &[]);
    }
    let mut damaged_end = wire::encode(ASKED, &Body::End(Ok(None)), &[]);
    damaged_end.pop();
    script.say_bytes(&damaged_end);
    assert_eq!(script.seen.sent, []);
    script.assert_usable();
}

/// An answer that is too long to send would cost the link.
#[test]
fn an_overlong_name_is_not_quoted_back() {
    let name = "\0".repeat(NAME_BYTES.max() as usize + 1);
    let ranges = Target::Ranges(vec![RegionRange::new(&name, 0, 64); 2]);
    let key = Key::request(name);
    for body in [
        Body::Request(request(Operation::Push, ranges)),
        Body::Request(request(Operation::Pull, Target::Key(key.clone()))),
        Body::Ask(Ask::Renew(key.clone())),
        Body::Ask(Ask::Release(key)),
    ] {
        let error = refusal_of(&wire::encode(ASKED, &body, &[]), ASKED);
        assert_eq!(error.kind(), ErrorKind::LimitExceeded);
    }
}

#[test]
fn a_source_that_is_too_long_to_send_fails_only_its_request() {
    let mut script = Script::linked();
    let (link, request) = (script.link, script.machine.next_request_on(script.link).unwrap());
    script.call(|machine| {
        machine.received(link, &pull());
        machine.lent(request, vec![vec![0; MESSAGE_BYTES.max() as usize]]);
    });
    assert_eq!(script.refusal(ASKED).kind(), ErrorKind::LimitExceeded);
    script.assert_usable();
}

#[test]
fn a_peer_that_is_stuck_does_not_take_our_blocks_out_of_use() {
    let mut script = Script::linked();
    let push = script.start(Operation::Push, [2, 3], false);
    script.say(push, Body::Accept(span().extent), &[]);
    script.say(push, Body::End(Err(Error::new(ErrorKind::Stuck, "a copy hangs"))), &[]);
    assert_eq!(script.outcome(), Err(Error::new(ErrorKind::Device, "cluster 2: a copy hangs")));
    script.assert_usable();
}
