use std::time::Duration;

use fsm_comm::{
    Cluster, ClusterId, ErrorKind, Event, Fault, Key, LeaseEnd, LeaseTerms, Options, Remote, Role,
};

use crate::support::*;

#[test]
fn a_pull_releases_a_request_but_not_a_prefix() {
    let pair = Pair::new();
    let lease = pair.prefill.offer(key(), pair.source.blocks([3]), LONG).unwrap();
    let keep = Options::new(LONG).keep_lease();
    pair.decode
        .pull_blocks(Remote::key(PREFILL, key()), pair.destination.blocks([0]), keep)
        .unwrap();
    pair.pull_key().unwrap();
    let report = lease.wait(LONG).unwrap();
    assert_eq!((report.end, &*report.blocks, report.key), (LeaseEnd::Released, &[3][..], key()));
    assert_fault(pair.pull_key(), Fault::Expired, "the lease on request \"r\" was released");
    assert_eq!(pair.decode.release(PREFILL, &key(), LONG), Ok(()));

    let prefix = |model| Key::prefix("r", model);
    let lease = pair.prefill.offer(prefix("small"), pair.source.blocks([3]), LONG).unwrap();
    let pull = |model| pair.pull(Remote::key(PREFILL, prefix(model)), pair.destination.blocks([0]));
    assert!(pull("small").is_ok() && pull("small").is_ok());
    assert_fault(pull("large"), Fault::UnknownKey, "prefix \"r\" of model \"large\"");
    assert_eq!(lease.withdraw().end, LeaseEnd::Withdrawn);
    assert_fault(pull("small"), Fault::Expired, "was withdrawn");
}

#[test]
fn an_offer_waits_for_each_of_its_readers() {
    let pair = Pair::new();
    let third = cluster(ClusterId(3), Role::Decoder);
    third.link(pair.prefill.address(), LONG).unwrap();
    let lease = pair
        .prefill
        .offer(key(), pair.source.blocks([3]), LeaseTerms::new(LONG).readers(2))
        .unwrap();
    pair.pull_key().unwrap();
    pair.decode.release(PREFILL, &key(), LONG).unwrap();
    assert!(!lease.has_ended());
    third.release(PREFILL, &key(), LONG).unwrap();
    assert_eq!(lease.wait(LONG).unwrap().end, LeaseEnd::Released);
}

#[test]
fn a_late_pull_fails_as_expired() {
    let pair = Pair::new();
    let events = pair.prefill.events();
    pair.prefill.offer(key(), pair.source.blocks([3]), Duration::from_millis(5)).unwrap().detach();
    let end = await_event(&events, |event| {
        if let Event::LeaseEnded(report) = event { Some(report.end) } else { None }
    });
    assert_eq!(end, LeaseEnd::Expired);
    assert_fault(pair.pull_key(), Fault::Expired, "has expired");
    assert_fault(pair.decode.renew(PREFILL, &key(), LONG), Fault::Expired, "has expired");
    assert_fault(
        pair.decode.renew(PREFILL, &Key::request("s"), LONG),
        Fault::UnknownKey,
        "no lease",
    );
}

#[test]
fn a_key_has_one_lease_at_a_time() {
    let pair = Pair::new();
    let offer = || pair.prefill.offer(key(), pair.source.blocks([3]), Duration::MAX);
    let first = offer().unwrap();
    assert_eq!(offer().unwrap_err().kind(), ErrorKind::AlreadyExists);
    assert_eq!(first.wait(Duration::ZERO).unwrap_err().kind(), ErrorKind::Timeout);
    assert_eq!(pair.prefill.withdraw(&key()).unwrap().end, LeaseEnd::Withdrawn);

    let second = offer().unwrap();
    assert_fault(first.renew(), Fault::Expired, "has ended");
    drop(first);
    assert_eq!((second.renew(), pair.decode.renew(PREFILL, &key(), LONG)), (Ok(()), Ok(())));
    drop(second);
    assert!(pair.prefill.withdraw(&key()).is_none());
}

#[test]
fn a_pull_takes_a_window_of_an_offer_and_no_more() {
    let pair = Pair::new();
    let offered = pair.source.blocks([3, 4]).tokens(0..6).layers(1..3);
    let _lease = pair.prefill.offer(Key::prefix("p", "m"), offered, LONG).unwrap();
    let (remote, into) =
        (|| Remote::key(PREFILL, Key::prefix("p", "m")), |n| pair.destination.blocks(0..n));
    assert_eq!(pair.pull(remote(), into(2).layers(0..2)), Ok(6 * 2 * 32));
    assert_eq!(pair.pull(remote().tokens(4..6), into(1).layers(2..3)), Ok(2 * 32));
    assert_fault(pair.pull(remote().tokens(4..7), into(1)), Fault::Size, "not within tokens 0..6");
    assert_fault(pair.pull(remote(), into(2).layers(0..1)), Fault::Layer, "not within layers 1..3");
    assert_fault(pair.pull(remote(), into(3).layers(0..2)), Fault::Size, "6 at the source and 12");
}

#[test]
fn leased_blocks_are_kept_from_everything_else() {
    let pair = Pair::new();
    let (cluster, cache) = (&pair.decode, &pair.destination);
    let pull = |block| pair.pull(Remote::blocks(PREFILL, KV, [0]), cache.blocks([block]));
    let push = |block| pair.push(pair.source.blocks([0]), Remote::blocks(DECODE, KV, [block]));
    let copy = |from, to| cluster.copy(cache.blocks([from]), [cache.blocks([to])], LONG);
    let offer = cluster.offer(Key::request("offer"), cache.blocks([1]), LONG).unwrap();
    let reservation = cluster.reserve(key(), cache.blocks([2]), LONG).unwrap();
    for (block, state) in
        [(1, "block 1 of cache 0 is offered"), (2, "block 2 of cache 0 is reserved")]
    {
        assert_fault(pull(block), Fault::Busy, state);
        assert_fault(push(block), Fault::Busy, state);
        assert_fault(copy(0, block), Fault::Busy, state);
        assert_fault(
            cluster.reserve(Key::request("s"), cache.blocks([0, block]), LONG),
            Fault::Busy,
            state,
        );
    }
    assert_fault(copy(2, 0), Fault::Busy, "reserved");
    assert_fault(
        pair.push(pair.source.blocks([0]), Remote::key(DECODE, Key::request("offer"))),
        Fault::Direction,
        "offered, not reserved",
    );
    assert!(copy(1, 0).is_ok());
    drop((offer, reservation));
    assert!(pull(1).is_ok() && push(2).is_ok());
}

#[test]
fn a_reservation_is_filled_by_chunks() {
    let pair = Pair::new();
    let lease =
        pair.decode.reserve(key(), pair.destination.blocks([5, 6, 7]).tokens(0..10), LONG).unwrap();
    let to = || Remote::key(DECODE, key());
    pair.push(pair.source.blocks([1, 2]), to().tokens(4..10)).unwrap();
    pair.push(pair.source.blocks([0]), to().tokens(0..4).layers(1..3)).unwrap();
    assert_eq!((lease.wait_layer(1, LONG), lease.wait_layer(2, LONG)), (Ok(()), Ok(())));
    assert_eq!(lease.wait_layer(0, Duration::ZERO).unwrap_err().kind(), ErrorKind::Timeout);
    pair.push(pair.source.blocks([0]), to().tokens(0..4).layers(0..1)).unwrap();
    let report = lease.wait(LONG).unwrap();
    assert_eq!((&report.end, report.untrusted_blocks()), (&LeaseEnd::Filled, &[][..]));
    assert_fault(lease.wait_layer(3, LONG), Fault::Layer, "layer 3");
}

#[test]
fn a_push_that_outlasts_the_grace_fails_at_both_ends() {
    let prefill = cluster(PREFILL, Role::Prompt);
    let decode = Cluster::builder(&engine(), DECODE, Role::Decoder)
        .grace(Duration::from_millis(5))
        .build()
        .unwrap();
    let [source, destination] =
        [&prefill, &decode].map(|cluster| cluster.alloc(KV, spec()).unwrap());
    prefill.link(decode.address(), LONG).unwrap();
    let lease = decode.reserve(key(), destination.blocks([5]), LONG).unwrap();
    let (push, layers) =
        prefill.push_layers(source.blocks([0]), Remote::key(DECODE, key()), LONG).unwrap();
    layers.computed(0).unwrap();
    lease.wait_layer(0, LONG).unwrap();

    prefill.release(DECODE, &key(), LONG).unwrap();
    let report = lease.wait(LONG).unwrap();
    assert_eq!((&report.end, report.untrusted_blocks()), (&LeaseEnd::Released, &[5][..]));
    assert_fault(push.wait(), Fault::Expired, "was released");
    assert_fault(layers.computed(1), Fault::Expired, "was released");
    assert_fault(lease.wait_layer(0, LONG), Fault::Expired, "was released");
}
