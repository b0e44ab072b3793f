//! Device memory in other processes. An importer is declared after what it imports, and so goes
//! before it.

use crate::support::*;

#[apply(on_every_device!)]
fn two_processes_see_each_others_writes(rig: &Rig) {
    let memory = rig.upload(&noise(1, 100_001));
    let peer = Peer::on(rig.id());
    assert_ne!(peer.importer(), rig.importer().unwrap());
    let theirs = peer.import(&rig.export(&memory, peer.importer()).unwrap()).unwrap();
    assert!(peer.read(theirs) == noise(1, 100_001));

    peer.write(theirs, &noise(2, 100_001));
    assert!(rig.read(&memory) == noise(2, 100_001));
    rig.stream().run(fill(&memory, 3)).unwrap();
    assert!(peer.read(theirs) == [3; 100_001]);
}

#[apply(on_every_device!)]
fn only_the_named_processes_can_import(rig: &Rig) {
    let memory = rig.upload(b"for two");
    let (first, second) = (Peer::on(rig.id()), Peer::on(rig.id()));
    let for_first = rig.export(&memory, first.importer()).unwrap();
    fails(second.import(&for_first), ErrorKind::PermissionDenied, "not this one");

    // Naming the second does not strike out the first.
    let for_second = rig.export(&memory, second.importer()).unwrap();
    for (peer, exported) in [(&first, for_first), (&second, for_second)] {
        assert_eq!(peer.read(peer.import(&exported).unwrap()), b"for two");
    }
}

#[apply(on_every_device!)]
fn each_import_lasts_until_it_is_released(rig: &Rig) {
    let memory = rig.upload(b"counted");
    let peer = Peer::on(rig.id());
    let exported = rig.export(&memory, peer.importer()).unwrap();
    for _ in 0..2 {
        let [first, second] = [(); 2].map(|()| peer.import(&exported).unwrap());
        peer.release(first);
        assert_eq!(peer.read(second), b"counted");
        peer.release(second);
    }
}

#[apply(on_every_device!)]
fn an_import_is_copied_like_any_memory(rig: &Rig) {
    let (peer, sent) = (Peer::on(rig.id()), noise(1, 64 * KIB));
    let imported = rig.import(&peer.offer(&sent, rig.importer().unwrap())).unwrap();
    assert_eq!((imported.size(), imported.device()), (64 * KIB, rig.id()));
    let (ranges, mut expected) = (reversed(64, KIB), sent.clone());
    plain_copy(&sent, &mut expected, &ranges);
    for kind in [MemoryKind::Device, MemoryKind::Pinned] {
        let dst = rig.alloc(kind, 64 * KIB).unwrap();
        let command = Command::copy(imported.clone(), dst.clone(), ranges.clone()).unwrap();
        rig.stream().run(command).unwrap();
        assert!(rig.read(&dst) == expected, "{kind:?}");
    }
    fails(rig.export(&imported, peer.importer()), ErrorKind::InvalidArgument, "export");
}

#[apply(on_every_device!)]
fn a_process_can_import_its_own_export(rig: &Rig) {
    let memory = rig.upload(b"before");
    let imported = rig.import(&rig.export(&memory, rig.importer().unwrap()).unwrap()).unwrap();
    rig.write(&imported, b"after!").unwrap();
    assert_eq!(rig.read(&memory), b"after!");
}

#[apply(on_every_device!)]
fn memory_outlives_an_importer_that_is_killed(rig: &Rig) {
    let memory = rig.upload(b"survivor");
    for _ in 0..2 {
        let peer = Peer::on(rig.id());
        let theirs = peer.import(&rig.export(&memory, peer.importer()).unwrap()).unwrap();
        assert_eq!(peer.read(theirs), b"survivor");
        peer.kill();
    }
    assert_eq!(rig.read(&memory), b"survivor");
}

#[apply(on_every_device!)]
fn an_export_dies_with_its_memory_or_its_owner(rig: &Rig) {
    let (peer, me) = (Peer::on(rig.id()), rig.importer().unwrap());
    let memory = rig.upload(b"brief");
    let [ours, theirs] = [me, peer.importer()].map(|to| rig.export(&memory, to).unwrap());
    drop(memory);
    let _successor = rig.upload(b"other");
    rig.import(&ours).unwrap_err();
    peer.import(&theirs).unwrap_err();

    let orphaned = peer.offer(b"brief", me);
    peer.kill();
    rig.import(&orphaned).unwrap_err();
}

#[apply(on_every_device!)]
fn what_is_not_an_export_is_refused(rig: &Rig) {
    let (memory, me) = (rig.upload(&[0; 64]), rig.importer().unwrap());
    let exported = rig.export(&memory, me).unwrap();
    for len in 0..exported.len() {
        fails(rig.import(&exported[..len]), ErrorKind::InvalidArgument, "not a whole export");
    }
    fails(rig.import(&[&[2], &exported[1..]].concat()), ErrorKind::VersionMismatch, "version 2");
    fails(rig.import(b"\x01\x03tpu"), ErrorKind::Unsupported, "\"tpu\"");
    for host in [pageable(&[0; 64]), rig.holding(MemoryKind::Pinned, &[0; 64])] {
        fails(rig.export(&host, me), ErrorKind::InvalidArgument, "export");
    }
}
