//! Two devices, in one process or in two.

use super::*;

#[apply(on_the_stand_in!)]
fn a_copy_between_devices_enables_access_once_each_way() {
    let rigs = [0, 1].map(|ordinal| Rig::open(npu(ordinal)));
    let (src, dst) = (rigs[0].upload(&[0; 64]), rigs[1].upload(&[0; 64]));
    for (rig, byte) in rigs.iter().zip([1, 3]) {
        rigs[0].write(&src, &[byte; 64]).unwrap();
        rig.stream().run(copy(&src, &dst)).unwrap();
        assert_eq!(rigs[1].read(&dst), [byte; 64]);
        rigs[0].write(&src, &[byte + 1; 64]).unwrap();
        rig.copy(&src, &dst, &whole(&src)).unwrap();
        assert_eq!(rigs[1].read(&dst), [byte + 1; 64]);
    }
    assert_eq!(ACL.report().calls_to("aclrtDeviceEnablePeerAccess"), 2);
}

#[apply(on_the_stand_in!)]
fn access_is_enabled_again_for_a_device_that_was_reopened() {
    let rig = Rig::open(npu(0));
    let dst = rig.upload(&[0; 64]);
    for byte in 1..=2 {
        rig.stream().run(copy(&Rig::open(npu(1)).upload(&[byte; 64]), &dst)).unwrap();
        assert_eq!(rig.read(&dst), [byte; 64]);
    }
}

#[apply(on_the_stand_in!)]
fn a_device_refuses_work_that_is_wholly_anothers() {
    let (here, there, invalid) = (Rig::open(npu(0)), Rig::open(npu(1)), ErrorKind::InvalidArgument);
    let (far, stream) = (there.upload(&[0; 64]), here.stream());
    fails(here.try_read(&far), invalid, "use the device that has the memory");
    fails(stream.run(fill(&far, 0)), invalid, "ascend:0 cannot fill memory on ascend:1");
    fails(stream.run(Command::record(there.create_event().unwrap())), invalid, "event of ascend:1");
    fails(here.export(&far, here.importer().unwrap()), invalid, "cannot export memory on ascend:1");
    // SAFETY: the owner keeps the bytes.
    fails(unsafe { here.accelerator().borrow_memory(far.address(), 64, far) }, invalid, "not on");
}

#[apply(on_the_stand_in!)]
fn an_import_from_another_device_is_copied_only_by_way_of_this_one() {
    let (peer, rig) = (Peer::on(npu(1)), Rig::open(npu(0)));
    let exported = peer.offer(b"remote", rig.importer().unwrap());
    let (imported, own) = (rig.import(&exported).unwrap(), rig.upload(b"......"));
    fails(rig.try_read(&imported), ErrorKind::Unsupported, "by way of this device's own memory");
    fails(rig.write(&imported, b"x"), ErrorKind::Unsupported, "by way of this device's own memory");
    rig.copy(&imported, &own, &whole(&own)).unwrap();
    assert_eq!(rig.read(&own), b"remote");
    rig.stream().run(copy(&rig.upload(b"answer"), &imported)).unwrap();
    assert_eq!(peer.read(0), b"answer");
    fails(Rig::open(npu(1)).import(&exported), ErrorKind::Unsupported, "imported on ascend:0");
}

#[apply(on_the_stand_in!)]
fn memory_is_exported_once_and_its_owner_gets_the_original_back() {
    let rig = Rig::open(npu(0));
    let (memory, me) = (rig.upload(b"once"), rig.importer().unwrap());
    let peer = Peer::on(npu(1));
    let functions =
        ["aclrtIpcMemGetExportKey", "aclrtIpcMemSetImportPid", "aclrtIpcMemImportByKey"];
    let made = calls(functions, || {
        let theirs = [(); 2].map(|()| rig.export(&memory, peer.importer()).unwrap());
        assert!(Arc::ptr_eq(&rig.import(&rig.export(&memory, me).unwrap()).unwrap(), &memory));
        assert_eq!(peer.read(peer.import(&theirs[0]).unwrap()), b"once");
    });
    assert_eq!(made, [1, 2, 0]);
    for id in [0, 1 << 31] {
        fails(rig.export(&memory, Importer(id)), ErrorKind::InvalidArgument, "names no process");
    }
}

#[apply(on_the_stand_in!)]
fn a_reservation_takes_one_devices_memory() {
    let (peer, rig) = (Peer::on(npu(1)), Rig::open(npu(0)));
    let device = rig.accelerator();
    let imported =
        device.import_physical(&peer.offer_physical(7, rig.importer().unwrap())).unwrap();
    let (unit, space) = (imported.size(), device.reserve(2 * imported.size()).unwrap());
    let (mapped, own) = (space.map(0, &imported).unwrap(), rig.upload(&[0; 64]));
    let local = device.alloc_physical(unit).unwrap();
    fails(space.map(unit, &local), ErrorKind::InvalidArgument, "reserve once for each peer");
    rig.copy(&mapped, &own, &whole(&own)).unwrap();
    assert_eq!(rig.read(&own), [7; 64]);
}

#[apply(on_the_stand_in!)]
fn an_import_or_a_mapping_is_reached_only_by_the_device_that_made_it() {
    let (peer, here, there) = (Peer::on(npu(0)), Rig::open(npu(0)), Rig::open(npu(1)));
    let device = here.accelerator();
    let physical = device.alloc_physical(device.granularity().unwrap()).unwrap();
    let mapped = device.reserve(physical.size()).unwrap().map(0, &physical).unwrap();
    here.write(&mapped, b"near").unwrap();
    let imported = here.import(&peer.offer(b"near", here.importer().unwrap())).unwrap();
    let noop = load_kernels(there.accelerator()).unwrap().function("noop").unwrap();
    for memory in [mapped, imported] {
        let (far, cure) = (there.upload(b"...."), "use a stream of ascend:0");
        fails(there.copy(&memory, &far, &whole(&far)), ErrorKind::Unsupported, cure);
        fails(launch(&noop, &LaunchConfig::new(1), &[&memory], &[]), ErrorKind::Unsupported, cure);
        here.copy(&memory, &far, &whole(&far)).unwrap();
        assert_eq!(there.read(&far), b"near");
    }
}
