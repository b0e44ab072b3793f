//! Opening a device, and its memory.

#![expect(unsafe_code)]

use crate::support::*;

#[apply(on_every_device!)]
fn a_device_is_opened_once_and_is_in_the_survey(rig: &Rig) {
    assert!(Arc::ptr_eq(&rig.0, &open(rig.id()).unwrap()));
    let found = survey().into_iter().flat_map(|backend| backend.devices).flatten();
    let [info] = &Vec::from_iter(found.filter(|info| info.id == rig.id()))[..] else {
        panic!("{} is not in the survey once", rig.id());
    };
    assert_eq!(info.capabilities, rig.capabilities());
    assert!(info.memory > 0 && !info.name.is_empty() && !info.runtime.is_empty(), "{info:?}");
}

#[apply(on_every_device!)]
fn allocations_have_their_size_and_do_not_overlap(rig: &Rig) {
    for (kind, home) in [(MemoryKind::Device, rig.id()), (MemoryKind::Pinned, DeviceId::HOST)] {
        let sizes = [1, 31, 64, 4097, 2048 * KIB + 1];
        let all = sizes.map(|size| rig.holding(kind, &noise(size, size)));
        for (memory, size) in all.iter().zip(sizes) {
            assert_eq!((memory.size(), memory.device(), memory.address() % 64), (size, home, 0));
            assert!(rig.read(memory) == noise(size, size), "{memory:?}");
        }
    }
}

#[apply(on_every_device!)]
fn impossible_allocations_are_refused_and_do_no_harm(rig: &Rig) {
    for kind in [MemoryKind::Device, MemoryKind::Pinned] {
        fails(rig.alloc(kind, 0), ErrorKind::InvalidArgument, "0 bytes");
        fails(rig.alloc(kind, u64::MAX), ErrorKind::LimitExceeded, "past the limit");
    }
    fails(rig.alloc(MemoryKind::Device, 1 << 40), ErrorKind::OutOfMemory, "1099511627776 bytes");
    assert_eq!(rig.read(&rig.upload(b"still here")), b"still here");
}

#[apply(on_every_device!)]
fn pinning_names_the_same_bytes_and_may_be_repeated(rig: &Rig) {
    let plain: Arc<dyn Memory> = Arc::new(HostMemory::private(64 * KIB).unwrap());
    for seed in 0..2 {
        let Some(first) = rig.try_pin(&plain).unwrap() else { return };
        let (second, third) = (rig.pin(plain.clone()).unwrap(), rig.pin(first.clone()).unwrap());
        assert_eq!((second.address(), third.size()), (plain.address(), plain.size()));
        drop((first, third));

        let bytes = noise(seed, plain.size());
        rig.stream().run(copy(&rig.upload(&bytes), &second)).unwrap();
        assert!(host_bytes(&plain) == bytes);
    }
    assert_eq!(Arc::strong_count(&plain), 1);
}

#[apply(on_every_device!)]
fn a_borrowed_pointer_is_checked_and_keeps_its_owner(rig: &Rig) {
    let Ok(device) = Accelerator::of(&*rig.0) else {
        return assert_eq!(rig.id(), DeviceId::HOST);
    };
    let (tensor, host) = (rig.upload(&[1; 256]), rig.holding(MemoryKind::Pinned, &[0; 64]));
    // SAFETY: the owner keeps the bytes. Where it has none, the call is refused.
    let borrow = |address, size| unsafe { device.borrow_memory(address, size, tensor.clone()) };
    fails(borrow(host.address(), 64), ErrorKind::InvalidArgument, "are not on");
    fails(borrow(0, 64), ErrorKind::InvalidArgument, "are not on");
    fails(borrow(tensor.address(), 0), ErrorKind::InvalidArgument, "0 bytes");

    let (stream, slice) = (rig.stream(), borrow(tensor.address() + 64, 128).unwrap());
    let held = stream.hold();
    let filled = stream.push(fill(&slice, 7));
    drop(slice);
    assert_eq!(Arc::strong_count(&tensor), 2);
    drop(held);
    stream.wait(filled, patiently()).unwrap();
    assert_eq!(Arc::strong_count(&tensor), 1);
    assert_eq!(rig.read(&tensor), [&[1; 64][..], &[7; 128], &[1; 64]].concat());
}
