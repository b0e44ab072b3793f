use std::time::Duration;

use fsm_comm::{Cluster, ClusterId, ErrorKind, Event, Events, LinkState, Phase, Remote, Role};

use crate::support::*;

fn await_state(events: &Events, state: LinkState) {
    await_event(events, |event| {
        matches!(event, Event::Link(link) if link.state == state).then_some(())
    });
}

#[test]
fn each_of_many_peers_has_its_own_result() {
    let hub = cluster(DECODE, Role::Decoder);
    let [first, second, twin, namesake] =
        [3, 4, 3, DECODE.0].map(|id| cluster(ClusterId(id), Role::Prompt));
    // Nobody listens on the port of an outgoing connection, and nobody can take it meanwhile.
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let outgoing = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let gone = outgoing.local_addr().unwrap().to_string();
    let addresses = [
        first.address().to_string(),
        "nonsense".into(),
        second.address().to_string(),
        gone,
        namesake.address().to_string(),
    ];
    let linked = hub
        .link_all(addresses, LONG)
        .into_iter()
        .map(|result| result.map_err(|error| error.kind()));
    let expected = [
        Ok(first.id()),
        Err(ErrorKind::InvalidArgument),
        Ok(second.id()),
        Err(ErrorKind::Unreachable),
        Err(ErrorKind::AlreadyExists),
    ];
    assert_eq!(linked.collect::<Vec<_>>(), expected);
    assert!(twin.link(hub.address(), LONG).unwrap_err().to_string().contains("give each its own"));

    let peers = [first.id(), ClusterId(9), second.id()];
    let kinds = |results: Vec<fsm_comm::Result<()>>| {
        results.into_iter().map(|result| result.err().map(|error| error.kind())).collect::<Vec<_>>()
    };
    assert_eq!(kinds(hub.check_all(peers, LONG)), [None, Some(ErrorKind::NotFound), None]);
    assert_eq!(kinds(hub.unlink_all(peers, LONG)), [None, Some(ErrorKind::NotFound), None]);
    assert_eq!(
        hub.links().iter().map(|link| link.state).collect::<Vec<_>>(),
        [LinkState::Destroyed; 2]
    );
    assert_eq!(hub.check(first.id(), LONG).unwrap_err().kind(), ErrorKind::Disconnected);
}

#[test]
fn an_engine_with_no_cluster_does_not_answer() {
    let (cluster, bare) = (cluster(DECODE, Role::Decoder), engine());
    assert_eq!(
        cluster.link(bare.address(), Duration::from_millis(100)).unwrap_err().kind(),
        ErrorKind::Timeout
    );
    assert!(cluster.links().is_empty());
}

#[test]
fn linking_again_makes_no_second_link() {
    let pair = Pair::new();
    assert_eq!(pair.decode.link(pair.prefill.address(), LONG), Ok(PREFILL));
    assert_eq!(pair.prefill.link(pair.decode.address(), LONG), Ok(DECODE));
    assert_eq!(pair.decode.engine().peers().len(), 1);
    assert_eq!(pair.decode.stats(PREFILL).unwrap().phase(Phase::Link).count, 1);
}

#[test]
fn an_unlink_lets_open_requests_finish() {
    let pair = Pair::new();
    let events = pair.prefill.events();
    let to = || Remote::blocks(DECODE, KV, [0]);
    let (push, layers) = pair.prefill.push_layers(pair.source.blocks([0]), to(), LONG).unwrap();
    assert_eq!(pair.prefill.link_info(DECODE).unwrap().state, LinkState::Serving);
    std::thread::scope(|scope| {
        let unlink = scope.spawn(|| pair.decode.unlink(PREFILL, LONG));
        await_state(&events, LinkState::Unlink);
        assert_eq!(
            pair.push(pair.source.blocks([0]), to()).unwrap_err().kind(),
            ErrorKind::Disconnected
        );
        (0..3).for_each(|layer| layers.computed(layer).unwrap());
        assert!(push.wait().is_ok());
        assert_eq!(unlink.join().unwrap(), Ok(()));
    });
    await_state(&events, LinkState::Destroyed);
    pair.prefill.link(pair.decode.address(), LONG).unwrap();
    assert!(pair.push(pair.source.blocks([0]), to()).is_ok());
}

#[test]
fn a_forced_or_late_unlink_fails_open_requests() {
    for forced in [true, false] {
        let pair = Pair::new();
        let (ours, theirs) = (pair.prefill.events(), pair.decode.events());
        let (push, _layers) = pair
            .prefill
            .push_layers(pair.source.blocks([0]), Remote::blocks(DECODE, KV, [4]), LONG)
            .unwrap();
        await_acceptance(&theirs);
        match forced {
            true => pair.decode.force_unlink(PREFILL).unwrap(),
            false => assert_eq!(
                pair.decode.unlink(PREFILL, Duration::from_millis(5)).unwrap_err().kind(),
                ErrorKind::Timeout
            ),
        }
        assert_eq!(await_report(&theirs).untrusted_blocks(), [4]);
        assert_eq!(push.wait().unwrap_err().kind(), ErrorKind::Disconnected);
        await_state(&ours, LinkState::Destroyed);
    }
}

#[test]
fn an_engine_carries_one_cluster_at_a_time() {
    let engine = engine();
    let first = Cluster::new(&engine, PREFILL, Role::Mix).unwrap();
    assert_eq!(
        Cluster::new(&engine, DECODE, Role::Mix).unwrap_err().kind(),
        ErrorKind::AlreadyExists
    );
    drop(first);
    let second = Cluster::new(&engine, DECODE, Role::Mix).unwrap();
    assert_eq!(cluster(PREFILL, Role::Mix).link(second.address(), LONG), Ok(DECODE));
}

#[test]
fn statistics_count_each_phase_at_both_ends() {
    let pair = Pair::new();
    let pull =
        |block| pair.pull(Remote::blocks(PREFILL, KV, [block]), pair.destination.blocks([0]));
    assert!(pull(0).is_ok() && pull(1).is_ok() && pull(8).is_err());
    pair.push(pair.source.blocks([0, 1]), Remote::blocks(DECODE, KV, [0, 1])).unwrap();
    pair.decode.check(PREFILL, LONG).unwrap();
    pair.decode.unlink(PREFILL, LONG).unwrap();

    let figures = |stats: fsm_comm::LinkStats| {
        let figures = Phase::ALL.iter().map(|&phase| stats.phase(phase)).map(|phase| {
            assert!(phase.min <= phase.percentile(50.0) && phase.percentile(99.0) <= phase.max);
            (phase.count, phase.errors, phase.bytes)
        });
        figures.collect::<Vec<_>>()
    };
    let requests = [(4, 1, 0), (3, 0, 1536), (3, 1, 768), (1, 0, 768)];
    assert_eq!(
        figures(pair.decode.stats(PREFILL).unwrap()),
        [&[(1, 0, 0); 2][..], &requests, &[(1, 0, 0)]].concat()
    );
    assert_eq!(figures(pair.prefill.stats(DECODE).unwrap())[2..6], requests);
}
