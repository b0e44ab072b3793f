//! Reservations and physical memory, where a device has them.

use crate::support::*;

/// The device and its granularity. One that does not claim virtual memory must refuse it.
fn virtual_memory(rig: &Rig) -> Option<(&Accelerator, u64)> {
    let found = Accelerator::of(&*rig.0).and_then(|device| Ok((device, device.granularity()?)));
    if rig.has(Capabilities::VIRTUAL_MEMORY) {
        return Some(found.unwrap());
    }
    fails(found, ErrorKind::Unsupported, &rig.id().to_string());
    None
}

#[apply(on_every_device!)]
fn contents_stay_with_the_physical_memory(rig: &Rig) {
    let Some((device, unit)) = virtual_memory(rig) else { return };
    let space = device.reserve(3 * unit).unwrap();
    let physical = [1, 2].map(|byte| {
        let physical = device.alloc_physical(unit).unwrap();
        rig.stream().run(fill(&space.map(0, &physical).unwrap(), byte)).unwrap();
        physical
    });
    let (high, low) = (space.map(2 * unit, &physical[0]), space.map(0, &physical[1]));
    let (high, low) = (high.unwrap(), low.unwrap());
    assert_eq!((low.address(), high.address()), (space.address(), space.address() + 2 * unit));

    drop((space, physical));
    assert!(rig.read(&high) == vec![1; unit as usize] && rig.read(&low) == vec![2; unit as usize]);
}

#[apply(on_every_device!)]
fn a_mapping_must_fit_a_free_place(rig: &Rig) {
    let Some((device, unit)) = virtual_memory(rig) else { return };
    for size in [0, unit + 1] {
        fails(device.reserve(size), ErrorKind::InvalidArgument, &size.to_string());
        fails(device.alloc_physical(size), ErrorKind::InvalidArgument, &size.to_string());
    }
    let space = device.reserve(4 * unit).unwrap();
    let [first, second] = [(); 2].map(|()| device.alloc_physical(2 * unit).unwrap());
    fails(space.map(1, &first), ErrorKind::InvalidArgument, "granularity");
    fails(space.map(3 * unit, &first), ErrorKind::OutOfBounds, "");
    let mapped = space.map(unit, &first).unwrap();
    for offset in [0, unit, 2 * unit] {
        fails(space.map(offset, &second), ErrorKind::InvalidArgument, "overlaps");
    }
    fails(rig.export(&mapped, rig.importer().unwrap()), ErrorKind::InvalidArgument, "physical");
}

#[apply(on_every_device!)]
fn physical_memory_is_mapped_by_other_processes(rig: &Rig) {
    let Some((device, unit)) = virtual_memory(rig) else { return };
    let physical = device.alloc_physical(unit).unwrap();
    let ours = device.reserve(unit).unwrap().map(0, &physical).unwrap();
    let peers = [Peer::on(rig.id()), Peer::on(rig.id())];
    let exported = peers.each_ref().map(|peer| physical.export(peer.importer()).unwrap());
    fails(peers[1].map(&exported[0]), ErrorKind::PermissionDenied, "not this one");
    fails(peers[0].import(&exported[0]), ErrorKind::InvalidArgument, "import_physical");

    let theirs = [0, 1].map(|n| peers[n].map(&exported[n]).unwrap());
    peers[0].write(theirs[0], &noise(1, unit));
    assert!(peers[1].read(theirs[1]) == noise(1, unit) && rig.read(&ours) == noise(1, unit));
}
