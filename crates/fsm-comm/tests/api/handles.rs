//! What becomes of a request when its handles are dropped, awaited or outlive their cluster.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake};
use std::thread::{self, Thread};
use std::time::Duration;

use fsm_comm::{
    CacheSpec, ErrorKind, Event, Fault, Layers, LeaseEnd, Remote, Role, Transfer, limits,
};

use crate::support::*;

fn stalled_push(pair: &Pair, timeout: Duration) -> (Transfer, Layers) {
    pair.prefill
        .push_layers(pair.source.blocks([0]), Remote::blocks(DECODE, KV, [4]), timeout)
        .unwrap()
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let (mut future, waker) = (pin!(future), Arc::new(Unpark(thread::current())).into());
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}

#[test]
fn transfers_and_leases_can_be_awaited() {
    let pair = Pair::new();
    let lease = pair.prefill.offer(key(), pair.source.blocks([3]), LONG).unwrap();
    let pull =
        pair.decode.pull(Remote::key(PREFILL, key()), pair.destination.blocks([0]), LONG).unwrap();
    assert_eq!(
        block_on(async { (pull.await.unwrap().bytes, lease.await.end) }),
        (384, LeaseEnd::Released)
    );
}

#[test]
fn each_way_to_abort_ends_both_ends_once() {
    type Abort = fn(&Pair, Transfer, Layers, fsm_comm::RequestId);
    let ways: [(Abort, &str); 5] = [
        (|_, push, _layers, _| drop(push), "was cancelled"),
        (|_, push, _, _| _ = push.detach(), "2 layers of the push were never computed"),
        (
            |pair, push, _layers, theirs| (pair.decode.cancel(theirs), drop(push.wait())).0,
            "was cancelled",
        ),
        (
            |_, push, layers, _| {
                (layers.when(1, || panic!("on purpose")).unwrap(), drop(push.wait())).0
            },
            "its callback panicked",
        ),
        (|pair, push, _layers, _| (pair.prefill.close(), drop(push)).0, "were unlinked"),
    ];
    for (abort, words) in ways {
        let pair = Pair::new();
        let (ours, theirs) = (pair.prefill.events(), pair.decode.events());
        let (push, layers) = stalled_push(&pair, LONG);
        layers.computed(2).unwrap();
        let request = await_acceptance(&theirs);
        await_event(&theirs, |event| {
            matches!(event, Event::Layers { layers, .. } if layers == (2..3)).then_some(())
        });
        abort(&pair, push, layers, request.id);

        for (events, untrusted) in [(&ours, &[][..]), (&theirs, &[4])] {
            let report = await_report(events);
            assert_eq!(report.untrusted_blocks(), untrusted);
            let error = report.outcome.unwrap_err();
            assert!(error.to_string().contains(words), "{error}");
        }
        drop(pair);
        assert!(
            !ours.drain().chain(theirs.drain()).any(|event| matches!(event, Event::Finished(_)))
        );
    }
}

#[test]
fn a_push_whose_layers_never_come_times_out() {
    let pair = Pair::new();
    let (push, layers) = stalled_push(&pair, Duration::from_millis(20));
    assert_fault(layers.computed(3), Fault::Layer, "layer 3 is not among the cache's 3");
    assert_fault(push.wait_layer(0, LONG), Fault::Direction, "arrive at its peer");
    assert_eq!(push.wait().unwrap_err().kind(), ErrorKind::Timeout);
}

#[test]
fn closing_a_cache_ends_its_leases_and_requests() {
    let pair = Pair::new();
    let events = pair.decode.events();
    let lease = pair.decode.reserve(key(), pair.destination.blocks([5]), LONG).unwrap();
    let (push, _layers) = stalled_push(&pair, LONG);
    await_acceptance(&events);
    pair.destination.close().unwrap();
    assert_fault(push.wait(), Fault::UnknownCache, "cache 0 of cluster 2 was closed");
    assert_eq!(lease.wait(LONG).unwrap().end, LeaseEnd::Withdrawn);
    assert!(pair.decode.alloc(KV, spec()).is_ok());
}

#[test]
fn a_closed_cluster_or_engine_refuses_work_and_keeps_the_data() {
    for close_engine in [false, true] {
        let pair = Pair::new();
        pair.source.write_block(0, 0, 0, &[7; 64]).unwrap();
        let lease = pair.prefill.offer(key(), pair.source.blocks([0]), LONG).unwrap();
        if close_engine {
            pair.prefill.engine().close()
        } else {
            pair.prefill.close()
        }
        assert_eq!(lease.wait(LONG).unwrap().end, LeaseEnd::Withdrawn);
        let error = pair.prefill.offer(key(), pair.source.blocks([0]), LONG).unwrap_err();
        assert_eq!(error.to_string(), "this cluster is closed");
        assert_eq!(pair.pull_key().unwrap_err().kind(), ErrorKind::Disconnected);
        assert_eq!(pair.source.read_block(0, 0, 0).unwrap(), [7; 64]);
    }
}

/// More messages than the engine's channel holds, so some wait in the backlog.
#[test]
fn a_link_carries_the_most_requests_at_once() {
    let one = CacheSpec::paged(1, [HEADS], 8, 4);
    let pair = Pair::of(one.clone(), one);
    let start = || {
        pair.prefill.push_layers(pair.source.blocks([0]), Remote::blocks(DECODE, KV, [4]), 5 * LONG)
    };
    let pushes: Vec<_> = (0..limits::OPEN_REQUESTS.max()).map(|_| start().unwrap()).collect();
    assert_eq!(start().unwrap_err().kind(), ErrorKind::LimitExceeded);
    pushes.iter().for_each(|(_, layers)| layers.computed(0).unwrap());
    assert!(pushes.into_iter().all(|(push, _)| push.wait().is_ok()));
}

#[test]
fn a_copy_checks_every_destination_first() {
    let cluster = cluster(PREFILL, Role::Mix);
    let cache = cluster.alloc(KV, spec()).unwrap();
    cache.write_block(0, 0, 0, &[7; 64]).unwrap();
    let copy =
        |last| cluster.copy(cache.blocks([0]), [cache.blocks([1]), cache.blocks([last])], LONG);
    assert_fault(copy(8), Fault::Block, "block 8");
    assert_fault(copy(0), Fault::Busy, "block 0");
    assert_eq!(cache.read_block(0, 0, 1).unwrap(), [0; 64]);
    assert_eq!(copy(2).unwrap().bytes, 2 * 384);
}
