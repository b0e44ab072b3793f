//! Copies and fills, against a plain loop.

use crate::support::*;

const SIZE: u64 = 256 * KIB;

/// One buffer of each kind that a device can copy.
fn every_kind(rig: &Rig) -> Vec<Arc<dyn Memory>> {
    let plain = || -> Arc<dyn Memory> { Arc::new(HostMemory::private(SIZE).unwrap()) };
    let own = [MemoryKind::Device, MemoryKind::Pinned].map(|kind| rig.alloc(kind, SIZE).unwrap());
    own.into_iter().chain([plain()]).chain(rig.try_pin(&plain()).unwrap()).collect()
}

/// Ranges of any length and alignment, some empty and some touching, that write no byte twice.
fn random_ranges(random: &mut fastrand::Rng) -> Vec<CopyRange> {
    let (mut ranges, mut src, mut dst) = (Vec::new(), 0, 0);
    loop {
        let len = random.u64(..16 * KIB) >> random.u32(..15);
        if random.bool() {
            (src, dst) = (random.u64(..SIZE - len), dst + random.u64(..100));
        }
        if src.max(dst) + len > SIZE {
            let half = ranges.len() / 2;
            random.shuffle(&mut ranges[half..]);
            return ranges;
        }
        ranges.push(CopyRange { src, dst, len });
        (src, dst) = (src + len, dst + len);
    }
}

/// Copies between every two kinds of memory, both at once and on a stream.
fn check_every_route(rig: &Rig, mut ranges: impl FnMut() -> Vec<CopyRange>) {
    let (sources, destinations, stream) = (every_kind(rig), every_kind(rig), rig.stream());
    let (sent, before) = (noise(1, SIZE), noise(2, SIZE));
    for (from, src) in sources.iter().enumerate() {
        rig.write(src, &sent).unwrap();
        for (to, dst) in destinations.iter().enumerate() {
            for at_once in [true, false] {
                let (ranges, mut expected) = (ranges(), before.clone());
                plain_copy(&sent, &mut expected, &ranges);
                rig.write(dst, &before).unwrap();
                if at_once {
                    rig.copy(src, dst, &ranges).unwrap();
                } else {
                    stream.run(Command::copy(src.clone(), dst.clone(), ranges).unwrap()).unwrap();
                }
                assert!(rig.read(dst) == expected, "kind {from} to {to}, at once: {at_once}");
            }
        }
    }
}

#[apply(on_every_device!)]
fn random_ranges_match_a_plain_loop(rig: &Rig) {
    let mut random = fastrand::Rng::with_seed(3);
    check_every_route(rig, || random_ranges(&mut random));
}

#[apply(on_every_device!)]
fn more_pieces_than_a_batch_holds_all_arrive(rig: &Rig) {
    check_every_route(rig, || reversed(10_000, 24));
}

#[apply(on_every_device!)]
fn a_copy_of_nothing_changes_nothing(rig: &Rig) {
    check_every_route(rig, Vec::new);
    check_every_route(rig, || vec![CopyRange { src: SIZE, dst: SIZE, len: 0 }]);
}

#[apply(on_every_device!)]
fn a_copy_may_stay_within_one_allocation(rig: &Rig) {
    let memory = rig.upload(b"key.....value");
    let ranges = vec![CopyRange { src: 8, dst: 3, len: 5 }];
    rig.stream().run(Command::copy(memory.clone(), memory.clone(), ranges).unwrap()).unwrap();
    assert_eq!(rig.read(&memory), b"keyvaluevalue");
}

#[apply(on_every_device!)]
fn a_fill_sets_its_range_and_no_more(rig: &Rig) {
    let stream = rig.stream();
    for memory in every_kind(rig) {
        let mut expected = noise(4, SIZE);
        rig.write(&memory, &expected).unwrap();
        for (range, byte) in [(3..70_001, 0xfe), (SIZE - 1..SIZE, 0), (9..9, 1)] {
            expected[range.start as usize..range.end as usize].fill(byte);
            stream.run(Command::fill(memory.clone(), range, byte).unwrap()).unwrap();
        }
        assert!(rig.read(&memory) == expected, "{memory:?}");
    }
}

#[apply(on_every_device!)]
fn a_copy_out_of_bounds_moves_no_byte(rig: &Rig) {
    let (src, dst, stream) = (rig.upload(&[1; 64]), rig.upload(&[2; 64]), rig.stream());
    for (from, to, len) in [(1, 0, 64), (0, 1, 64), (u64::MAX, 0, 2), (0, 8, u64::MAX)] {
        let bad = [whole(&src)[0], CopyRange { src: from, dst: to, len }];
        fails(rig.copy(&src, &dst, &bad), ErrorKind::OutOfBounds, "64");

        let mut command = copy(&src, &dst);
        let Command::Copy { ranges, .. } = &mut command else { unreachable!() };
        *ranges = bad.into();
        fails(stream.submit(command, patiently()), ErrorKind::OutOfBounds, "64");
    }
    assert_eq!(stream.push(fill(&src, 3)), Sequence(1));
    stream.wait(Sequence(1), patiently()).unwrap();
    assert_eq!(rig.read(&dst), [2; 64]);
}

#[apply(on_every_device!)]
fn memory_that_no_device_made_is_refused(rig: &Rig) {
    #[derive(Debug)]
    struct Claimed(Arc<dyn Memory>);

    impl Memory for Claimed {
        fn device(&self) -> DeviceId {
            self.0.device()
        }

        fn size(&self) -> u64 {
            self.0.size()
        }

        fn address(&self) -> u64 {
            self.0.address()
        }
    }

    let (real, stream) = (rig.upload(&[1; 64]), rig.stream());
    let claimed: Arc<dyn Memory> = Arc::new(Claimed(real.clone()));
    for command in [copy(&claimed, &real), copy(&real, &claimed), fill(&claimed, 0)] {
        fails(stream.submit(command, patiently()), ErrorKind::InvalidArgument, "");
    }
    fails(rig.write(&claimed, &[0]), ErrorKind::InvalidArgument, "");
    fails(rig.export(&claimed, rig.importer().unwrap()), ErrorKind::InvalidArgument, "");
    fails(rig.pin(claimed), ErrorKind::InvalidArgument, "");
    assert_eq!(rig.read(&real), [1; 64]);
}

#[apply(on_every_device!)]
fn read_only_memory_is_a_source_and_never_a_destination(rig: &Rig) {
    let owner = HostMemory::shared(4 * KIB).unwrap();
    owner.view_mut().unwrap().fill(5);
    let mapped: Arc<dyn Memory> = Arc::new(HostMemory::import(owner.export().unwrap()).unwrap());
    let (memory, stream) = (rig.upload(&[0; 4096]), rig.stream());
    for command in [copy(&memory, &mapped), fill(&mapped, 0)] {
        fails(stream.submit(command, patiently()), ErrorKind::InvalidArgument, "read-only");
    }
    fails(rig.copy(&memory, &mapped, &whole(&memory)), ErrorKind::InvalidArgument, "read-only");
    stream.run(copy(&mapped, &memory)).unwrap();
    assert_eq!(rig.read(&memory), [5; 4096]);
}
