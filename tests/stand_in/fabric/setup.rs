//! Creating, registering, connecting and tidying up.

use std::{mem, ptr, thread};

use super::*;

#[test]
fn a_description_must_be_whole_and_make_sense() {
    on_device(|| {
        let (good, config, out) = (endpoint(0), &HixlServerConfig::default(), &mut { NULL });
        let desc = server_desc(&good, 7000);
        refused!(HixlCSServerCreate(&desc, ptr::null(), out), "`config` is null");
        let dirty = HixlServerDesc { reserved: [1; _], ..desc };
        refused!(HixlCSServerCreate(&dirty, config, out), "reserved bytes");
        refused!(HixlCSServerCreate(&server_desc(&good, 0), config, out), "no IP address and port");
        refused!(HixlCSServerCreate(&server_desc(&endpoint(1), 7000), config, out), "not of 1");

        let mut roce = EndpointDesc { protocol: CommProtocol::COMM_PROTOCOL_ROCE, ..good };
        refused!(HixlCSServerCreate(&server_desc(&roce, 7000), config, out), "is no address for");
        roce.commAddr.r#type = CommAddrType::COMM_ADDR_TYPE_IP_V4;
        let (ends, config) = ([good, roce], &HixlClientConfig::default());
        refused!(HixlCSClientCreate(&client_desc(&ends, 7000), config, out), "different protocols");
    });
}

#[test]
fn a_call_needs_a_context() {
    on_device(|| {
        let server = Server::start();
        let handle = server.handle.addr();
        let elsewhere = thread::spawn(move || {
            let handle = ptr::without_provenance_mut(handle);
            refused!(HixlCSServerDestroy(handle), "no current context");
        });
        elsewhere.join().unwrap();
    });
}

#[test]
fn a_registration_is_of_device_memory_and_shares_neither_bytes_nor_tag() {
    on_device(|| {
        let (server, other, pinned) = (Server::start(), Memory::device(8), Memory::pinned(8));
        for (tag, memory, words) in [
            (c"new", described(pinned.at, 8), "only memory from aclrtMalloc"),
            (c"new", described(other.at, 9), "run past the end"),
            (c"kv", described(other.at, 8), "is in use"),
            (c"new", described(server.memory.plus(8), 8), "overlaps"),
        ] {
            refused!(
                HixlCSServerRegMem(server.handle, tag.as_ptr(), &memory, &mut { NULL }),
                words
            );
        }
    });
}

#[test]
fn both_ends_register_before_connecting() {
    linked(|server, client, own| {
        let late = Memory::holding(b"late");
        let (tag, memory) = (c"late".as_ptr(), &described(late.at, 4));
        refused!(
            HixlCSClientRegMem(client.handle, tag, memory, &mut { NULL }),
            "before connecting"
        );

        let registration = made!(HixlCSServerRegMem(server.handle, tag, memory));
        let get = &operation(own.at, late.at, 4);
        client.query();
        refused!(HixlCSClientBatchGetSync(client.handle, 1, get, PATIENCE_MS), "before connecting");
        let again = Client::new(0, server.port, own);
        refused!(HixlCSClientBatchGetSync(again.handle, 1, get, PATIENCE_MS), "not connected");
        done!(HixlCSClientConnect(again.handle, PATIENCE_MS));
        refused!(HixlCSClientBatchGetSync(again.handle, 1, get, PATIENCE_MS), "has not asked");
        again.query();
        refused!(HixlCSClientConnect(again.handle, PATIENCE_MS), "connected already");
        done!(HixlCSClientBatchGetSync(again.handle, 1, get, PATIENCE_MS));
        assert_eq!(read(own.at, 4), b"late");
        done!(HixlCSServerUnregMem(server.handle, registration));
    });
}

#[test]
fn the_list_of_regions_is_freed_by_the_next_query() {
    linked(|server, client, _| {
        // SAFETY: the stand-in wipes a list that it has freed, and leaves it in place.
        let first = |list: *mut CommMem| unsafe { list.read() };
        let (old, tags) = client.query();
        // SAFETY: there is a tag, which is a C string.
        assert_eq!(unsafe { CStr::from_ptr(*tags) }, c"kv");
        assert_eq!((first(old).addr, first(old).size), (server.memory.at, LEN as u64));
        assert_eq!((first(client.query().0).size, first(old).size), (LEN as u64, 0));
    });
}

#[test]
fn memory_is_unregistered_before_it_is_freed_or_its_owner_destroyed() {
    linked(|server, client, own| {
        caught!(aclrtFree(server.memory.at), "still exported or registered");
        caught!(aclrtFree(own.at), "still exported or registered");
        refused!(HixlCSServerDestroy(server.handle), "still has registered memory");
        refused!(HixlCSClientDestroy(client.handle), "still has registered memory");
        refused!(HixlCSClientUnregMem(client.handle, server.registration), "is no live");
        let handle = client.handle;
        drop(client);
        refused!(HixlCSClientDestroy(handle), "is no live client");
    });
}

#[test]
fn what_is_left_at_exit_is_a_leak() {
    let outcome = Session::new().observe(|| {
        ok!(aclInit(ptr::null()));
        ok!(aclrtSetDevice(0));
        let server = Server::start();
        mem::forget((Client::new(0, server.port, &server.memory), server));
    });
    let live = outcome.unwrap().report.live;
    let kinds = ["fabric server", "fabric client", "fabric registration"];
    assert_eq!(kinds.map(|kind| live[kind]), [1, 1, 2]);
}
