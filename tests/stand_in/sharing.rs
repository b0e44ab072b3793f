//! Breaking the rules for sharing memory between processes.

use std::ffi::c_char;

use xlane_tests::stand_in::{Channel, Peer};

use crate::support::*;

const PLAIN: IpcImportFlags = IpcImportFlags::empty();
const WITH_ACCESS: IpcImportFlags = IpcImportFlags::ACL_RT_IPC_MEM_IMPORT_FLAG_ENABLE_PEER_ACCESS;

struct Key(Vec<u8>);

impl Key {
    fn export(memory: &Memory) -> Self {
        let mut key = vec![0; 65];
        let out = key.as_mut_ptr().cast();
        ok!(aclrtIpcMemGetExportKey(memory.at, 4, out, 65, IpcExportFlags::empty()));
        Self(key)
    }

    /// Exports `memory` to a peer that [asks](Self::ask).
    fn offer(memory: &Memory, peer: &Channel) -> Self {
        let key = Self::export(memory);
        ok!(aclrtIpcMemSetImportPid(key.text(), &mut peer.receive(), 1));
        peer.send(&key.0);
        key
    }

    fn ask(owner: &Channel) -> Self {
        owner.send(&bare_id());
        Self(owner.receive())
    }

    fn text(&self) -> *const c_char {
        self.0.as_ptr().cast()
    }
}

fn bare_id() -> i32 {
    get!(aclrtDeviceGetBareTgid())
}

/// Runs `importer` in a process of its own on `device`, and `owner` on device 0 with its memory.
fn between(device: i32, importer: impl FnOnce(&Channel), owner: impl FnOnce(Peer, &Memory)) {
    isolated(|| {
        let peer = Peer::spawn("importer", |owner| with_device(device, || importer(owner)));
        with_device(0, || owner(peer, &Memory::holding(b"mine")));
    });
}

#[test]
fn the_whitelist_takes_the_bare_id_and_not_the_process_id() {
    let importer = |owner: &Channel| {
        let key = Key(owner.receive());
        caught!(aclrtIpcMemImportByKey(&mut { NULL }, key.text(), PLAIN), "not on the owner's");
        owner.send(&bare_id());
        owner.receive::<()>();
        assert_eq!(read(get!(aclrtIpcMemImportByKey(key.text(), PLAIN)), 4), b"mine");
        ok!(aclrtIpcMemClose(key.text()));
    };
    between(0, importer, |peer, memory| {
        let key = Key::export(memory);
        ok!(aclrtIpcMemSetImportPid(key.text(), &mut (peer.pid() as i32), 1));
        peer.send(&key.0);
        ok!(aclrtIpcMemSetImportPid(key.text(), &mut peer.receive(), 1));
        peer.send(&());
        peer.join();
        ok!(aclrtIpcMemClose(key.text()));
    });
}

#[test]
fn importers_close_first_then_the_owner_closes_and_then_it_frees() {
    let importer = |owner: &Channel| {
        let key = Key::ask(owner);
        let imported = get!(aclrtIpcMemImportByKey(key.text(), PLAIN));
        caught!(aclrtIpcMemImportByKey(&mut { NULL }, key.text(), PLAIN), "already imported");
        caught!(aclrtFree(imported), "not the start of live device memory");
        upload(imported, b"ours");
        owner.send(&());
        owner.receive::<()>();
        ok!(aclrtIpcMemClose(key.text()));
    };
    between(0, importer, |peer, memory| {
        let key = Key::offer(memory, &peer);
        peer.receive::<()>();
        caught!(aclrtIpcMemClose(key.text()), "an importer has not closed");
        peer.send(&());
        peer.join();
        caught!(aclrtFree(memory.at), "still exported");
        ok!(aclrtIpcMemClose(key.text()));
        assert_eq!(read(memory.at, 4), b"ours");
    });
}

#[test]
fn an_importer_that_has_died_counts_as_closed() {
    let importer = |owner: &Channel| {
        ok!(aclrtIpcMemImportByKey(&mut { NULL }, Key::ask(owner).text(), PLAIN));
        owner.send(&());
        owner.receive::<()>();
    };
    between(0, importer, |peer, memory| {
        let key = Key::offer(memory, &peer);
        peer.receive::<()>();
        caught!(aclrtIpcMemClose(key.text()), "an importer has not closed");
        peer.kill();
        ok!(aclrtIpcMemClose(key.text()));
    });
}

#[test]
fn memory_from_another_device_needs_access_and_takes_only_asynchronous_device_copies() {
    let importer = |owner: &Channel| {
        let (key, own, host) = (Key::ask(owner), Memory::device(4), Memory::pinned(4));
        caught!(aclrtIpcMemImportByKey(&mut { NULL }, key.text(), PLAIN), "not enabled peer");
        let far: Pointer = get!(aclrtIpcMemImportByKey(key.text(), WITH_ACCESS));
        caught!(aclrtMemcpy(host.at, 4, far, 4, DOWN), "a copy with the host");
        caught!(aclrtMemcpy(far, 4, host.at, 4, UP), "a copy with the host");
        caught!(aclrtMemcpy(far.wrapping_byte_add(2), 2, far, 2, ACROSS), "a synchronous copy");
        with_stream(|stream| {
            let inferred = aclrtMemcpyKind::ACL_MEMCPY_DEFAULT;
            caught!(aclrtMemcpyAsync(own.at, 4, far, 4, inferred, stream), "an inferred kind");
            stalled(|| {
                ok!(aclrtMemcpyAsync(own.at, 4, far, 4, ACROSS, stream));
                caught!(aclrtIpcMemClose(key.text()), "used by pending work");
            });
            ok!(aclrtSynchronizeStream(stream));
        });
        assert_eq!(read(own.at, 4), b"mine");
        ok!(aclrtIpcMemClose(key.text()));
    };
    between(1, importer, |peer, memory| {
        let key = Key::offer(memory, &peer);
        peer.join();
        ok!(aclrtIpcMemClose(key.text()));
    });
}

#[test]
fn an_export_is_of_device_memory_has_a_whole_key_and_is_for_others() {
    on_device(|| {
        let (memory, pinned, flags) =
            (Memory::device(4), Memory::pinned(4), IpcExportFlags::empty());
        let mut room = [0; 65];
        let out = room.as_mut_ptr();
        caught!(
            aclrtIpcMemGetExportKey(pinned.at, 4, out, 65, flags),
            "only memory from aclrtMalloc"
        );
        caught!(aclrtIpcMemGetExportKey(memory.at, 4, out, 64, flags), "64 bytes are not 65");
        let key = Key::export(&memory);
        caught!(aclrtIpcMemImportByKey(&mut { NULL }, key.text(), PLAIN), "its own memory");
        ok!(aclrtIpcMemClose(key.text()));
        caught!(aclrtIpcMemClose(key.text()), "not open in this process");
    });
}
