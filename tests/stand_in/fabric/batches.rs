//! Gets and puts, and how they end.

use xlane_tests::stand_in::{Channel, Peer};

use super::*;

const RECREATE: &str = "must be recreated";

#[test]
fn a_frozen_server_can_be_read_but_not_connected_to_and_a_dead_one_fails_the_batch() {
    isolated(|| {
        let peer = Peer::spawn("server", |client: &Channel| {
            with_device(0, || {
                let server = Server::start();
                client.send(&(server.port, server.memory.at.addr()));
                client.receive::<()>();
            });
        });
        with_device(1, || {
            let ((port, address), own) = (peer.receive(), Memory::holding(&[0; LEN]));
            let client = Client::new(1, port, &own).connected();
            let get = &operation(own.at, std::ptr::without_provenance_mut(address), LEN);
            peer.freeze();
            assert!(client.completes(made!(HixlCSClientBatchGetAsync(client.handle, 1, get))));
            assert_eq!(read(own.at, LEN), pattern(LEN));

            let late = Client::new(1, port, &own);
            assert_eq!(fabric!(HixlCSClientConnect(late.handle, 20)), HIXL_TIMEOUT);
            refused!(HixlCSClientConnect(late.handle, PATIENCE_MS), RECREATE);
            peer.kill();
            assert!(!client.completes(made!(HixlCSClientBatchGetAsync(client.handle, 1, get))));
        });
    });
}

#[test]
fn a_put_goes_the_other_way() {
    linked(|server, client, own| {
        let put = |at| operation(own.at, server.memory.plus(at), 2);
        done!(HixlCSClientBatchPutSync(client.handle, 1, &put(1), PATIENCE_MS));
        assert!(client.completes(made!(HixlCSClientBatchPutAsync(client.handle, 1, &put(4)))));
        assert_eq!(read(server.memory.at, 7), [0, 0, 0, 3, 0, 0, 6]);
    });
}

#[test]
fn every_range_is_inside_registered_memory() {
    linked(|server, client, own| {
        let (far, stray, out) = (&server.memory, Memory::device(LEN), &mut { NULL });
        let good = operation(own.at, far.at, LEN);
        for (bad, words) in [
            (operation(own.plus(1), far.at, LEN), "no local registration"),
            (operation(stray.at, far.at, 1), "no local registration"),
            (operation(own.at, far.plus(1), LEN), "in no region"),
            (operation(own.at, stray.at, 1), "in no region"),
            (operation(own.at, far.at, 0), "has no bytes"),
        ] {
            refused!(HixlCSClientBatchGetAsync(client.handle, 2, [bad, good].as_ptr(), out), words);
        }
        refused!(HixlCSClientBatchGetAsync(client.handle, 0, &good, out), "empty");
        assert_eq!(read(own.at, LEN), [0; LEN]);
    });
}

#[test]
fn at_most_4096_batches_are_unpolled_and_a_handle_dies_once_it_has_reported() {
    linked(|server, client, own| {
        let get = &operation(own.at, server.memory.at, 1);
        let start = |_| made!(HixlCSClientBatchGetAsync(client.handle, 1, get));
        let batches: Vec<_> = (0..4096).map(start).collect();
        refused!(HixlCSClientBatchGetAsync(client.handle, 1, get, &mut { NULL }), "4096 batches");

        assert!(client.completes(batches[0]));
        let (handle, status) = (client.handle, &mut Default::default());
        refused!(HixlCSClientQueryCompleteStatus(handle, batches[0], status), "is no live batch");
        assert!(client.completes(start(0)));
    });
}

#[test]
fn a_client_is_recreated_after_a_failure() {
    linked(|server, client, own| {
        let get = &operation(own.at, server.memory.at, LEN);
        stand_in::set(Control::FailTask(1));
        let batches = [(); 2].map(|()| made!(HixlCSClientBatchGetAsync(client.handle, 1, get)));
        assert_eq!(batches.map(|batch| client.completes(batch)), [false; 2]);
        refused!(HixlCSClientBatchGetAsync(client.handle, 1, get, &mut { NULL }), RECREATE);

        let client = Client::new(0, server.port, own).connected();
        done!(HixlCSClientBatchGetSync(client.handle, 1, get, PATIENCE_MS));
    });
}

#[test]
fn a_client_is_recreated_after_a_timeout_and_that_does_not_stop_its_batch() {
    linked(|server, client, own| {
        let get = &operation(own.at, server.memory.at, LEN);
        stalled(|| {
            assert_eq!(fabric!(HixlCSClientBatchGetSync(client.handle, 1, get, 5)), HIXL_TIMEOUT);
            refused!(HixlCSClientBatchGetAsync(client.handle, 1, get, &mut { NULL }), RECREATE);
            drop(client);
            caught!(aclrtFree(own.at), "used by pending work");
            assert_eq!(read(own.at, LEN), [0; LEN]);
        });
        while stand_in::report().live.contains_key("imported memory") {
            std::thread::yield_now();
        }
        assert_eq!(read(own.at, LEN), pattern(LEN));
    });
}
