//! One use of nearly everything, which gives the first error or checks every result.

use super::*;

const SIZE: u64 = 256;

/// Calls `between` after each step. With a `peer` on the second device, also shares memory.
pub(super) fn run(between: &dyn Fn(), peer: Option<&Offers>) -> Result<()> {
    let (rig, other) = (Rig(open(npu(0))?), Rig(open(npu(1))?));
    between();
    let result = copy_and_launch(&rig, &other, between)
        .and_then(|()| map(&rig, between))
        .and_then(|()| peer.map_or(Ok(()), |offers| share(&rig, offers)));
    between();
    result
}

/// What another process on the second device has exported, and who it is.
pub(super) struct Offers {
    pub(super) importer: Importer,
    /// Of memory that holds `noise(1, 256)`.
    pub(super) memory: Vec<u8>,
    pub(super) physical: Vec<u8>,
}

fn copy_and_launch(rig: &Rig, other: &Rig, between: &dyn Fn()) -> Result<()> {
    let (first, second) =
        (rig.alloc(MemoryKind::Device, SIZE)?, rig.alloc(MemoryKind::Device, SIZE)?);
    let (staging, far) =
        (rig.alloc(MemoryKind::Pinned, SIZE)?, other.alloc(MemoryKind::Device, SIZE)?);
    let plain: Arc<dyn Memory> = Arc::new(HostMemory::private(SIZE)?);
    let out = rig.try_pin(&plain)?.map_or_else(|| rig.alloc(MemoryKind::Pinned, SIZE), Ok)?;
    // SAFETY: the owner keeps the bytes.
    let second = unsafe { rig.accelerator().borrow_memory(second.address(), SIZE, second) }?;
    let add = load_kernels(rig.accelerator())?.function("add_u32")?;
    let mut config = LaunchConfig::new(1);
    config.timeout = Some(Duration::from_secs(60));
    let (producer, consumer) =
        (rig.create_stream(Priority::Bulk)?, rig.create_stream(Priority::Urgent)?);
    let (event, flag, sent) = (rig.create_event()?, Flag::default(), noise(1, SIZE));
    rig.write(&staging, &sent)?;
    between();

    let turn = |src: &Arc<dyn Memory>, dst: &Arc<dyn Memory>| {
        Command::copy(src.clone(), dst.clone(), reversed(4, SIZE / 4))
    };
    for (stream, command) in [
        (&producer, fill(&first, 0)),
        (&producer, turn(&staging, &first)?),
        (&producer, launch(&add, &config, &[&first], &[SIZE / 4, 1])?),
        (&producer, Command::record(event.clone())),
        (&consumer, Command::wait_for(event)),
        (&consumer, copy(&first, &second)),
        (&consumer, copy(&second, &far)),
        (&consumer, turn(&second, &out)?),
    ] {
        stream.submit(command, patiently())?;
        between();
    }
    let waited = consumer.run(flag.raise());
    assert!(
        waited.as_ref().is_err_and(|error| error.kind() != ErrorKind::Timeout) || flag.is_raised()
    );
    waited?;
    between();

    let words = sent.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word).wrapping_add(1));
    let expected = Vec::from_iter(words.flat_map(u32::to_le_bytes));
    assert_eq!(host_bytes(&out), expected);
    let back = pageable(&[0; SIZE as usize]);
    other.copy(&far, &back, &reversed(4, SIZE / 4))?;
    assert_eq!(host_bytes(&back), expected);

    producer.submit(fill(&first, 0), patiently())?;
    producer.abort(patiently()).unwrap();
    assert_eq!(Arc::strong_count(&first), 1);
    Ok(())
}

fn map(rig: &Rig, between: &dyn Fn()) -> Result<()> {
    let device = rig.accelerator();
    let unit = device.granularity()?;
    let physical = device.alloc_physical(unit)?;
    let (mapped, back) = (device.reserve(unit)?.map(0, &physical)?, pageable(&[0; 6]));
    physical.export(rig.importer()?)?;
    between();
    rig.write(&mapped, b"mapped")?;
    rig.copy(&mapped, &back, &whole(&back))?;
    assert_eq!(host_bytes(&back), b"mapped");
    Ok(())
}

fn share(rig: &Rig, offers: &Offers) -> Result<()> {
    let (imported, own) = (rig.import(&offers.memory)?, rig.alloc(MemoryKind::Device, SIZE)?);
    rig.export(&own, offers.importer)?;
    rig.copy(&imported, &own, &whole(&own))?;
    assert_eq!(rig.try_read(&own)?, noise(1, SIZE));
    let physical = rig.accelerator().import_physical(&offers.physical)?;
    rig.accelerator().reserve(physical.size())?.map(0, &physical).map(drop)
}
