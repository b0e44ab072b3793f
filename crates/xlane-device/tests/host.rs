//! The host back end, through its public interface.

use std::os::fd::AsFd;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use xlane_core::{
    Command, CopyRange, Deadline, Device, ErrorKind, Memory, MemoryKind, Priority, Sequence,
    Stream, limits,
};
use xlane_device::host::{
    Host, HostMemory, Reservation, Stores, View, ViewMut, copy_ranges, gather, scatter,
};

fn soon() -> Deadline {
    Deadline::after(Duration::from_secs(20))
}

fn now() -> Deadline {
    Deadline::after(Duration::ZERO)
}

fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|n| (n % 251) as u8 + 1).collect()
}

/// A stream that is held up in its first command until the sender is dropped.
fn held_stream() -> (Arc<dyn Stream>, mpsc::SyncSender<()>) {
    let stream = Host::new().create_stream(Priority::Bulk).unwrap();
    let (hold, held) = mpsc::sync_channel(0);
    stream.submit(Command::host_function(move || held.iter().for_each(drop)), soon()).unwrap();
    hold.send(()).unwrap();
    (stream, hold)
}

#[test]
fn shared_memory_is_seen_by_its_importer_and_cannot_shrink() {
    let memory = HostMemory::shared((4 << 20) + 5).unwrap();
    let imported = HostMemory::import(memory.export().unwrap()).unwrap();
    memory.view_mut().unwrap().slice(4 << 20, 5).copy_from(b"cache"[..].into());
    assert_eq!(imported.view().slice(4 << 20, 5).to_vec(), b"cache");
    assert!(imported.view_mut().is_none() && imported.atomic(0).is_none());
    assert!(rustix::fs::ftruncate(memory.export().unwrap(), 1).is_err());
}

#[test]
fn a_file_that_could_shrink_is_not_imported() {
    let file = std::fs::File::open(std::env::current_exe().unwrap()).unwrap();
    assert_eq!(HostMemory::import(file.as_fd()).unwrap_err().kind(), ErrorKind::InvalidArgument);
}

#[test]
fn impossible_allocations_are_refused() {
    let kind = |len| Host::new().alloc(MemoryKind::Device, len).unwrap_err().kind();
    assert_eq!(kind(0), ErrorKind::InvalidArgument);
    assert_eq!(kind(u64::MAX), ErrorKind::LimitExceeded);
}

#[test]
fn a_buffer_comes_back_with_what_was_written() {
    let memory = HostMemory::from_buffer([0u8; 3]);
    memory.view_mut().unwrap().copy_from([1, 2, 3][..].into());
    assert_eq!(memory.into_buffer(), Some([1u8, 2, 3]));
}

#[test]
fn words_must_be_aligned_and_in_bounds() {
    let memory = HostMemory::private(16).unwrap();
    assert_eq!([8, 4, 16, u64::MAX].map(|at| memory.load(at)), [Some(0), None, None, None]);
}

#[test]
fn commands_run_in_order_and_let_go_of_their_memory() {
    let (stream, hold) = held_stream();
    let buffers = [*b"abcd", [0; 4], [0; 4]].map(|bytes| Arc::new(HostMemory::from_buffer(bytes)));
    for pair in buffers.windows(2) {
        let all = vec![CopyRange { src: 0, dst: 0, len: 4 }];
        stream
            .submit(Command::copy(pair[0].clone(), pair[1].clone(), all).unwrap(), soon())
            .unwrap();
    }
    assert_eq!(stream.wait(Sequence(3), now()).unwrap_err().kind(), ErrorKind::Timeout);
    assert_eq!(stream.wait(Sequence(4), now()).unwrap_err().kind(), ErrorKind::InvalidArgument);
    drop(hold);
    stream.wait(Sequence(3), soon()).unwrap();
    assert_eq!((stream.completed(), buffers[2].view().to_vec()), (Sequence(3), b"abcd".to_vec()));
    assert!(buffers.iter().all(|buffer| Arc::strong_count(buffer) == 1));
}

#[test]
fn a_copy_out_of_bounds_is_never_made() {
    let memory: Arc<dyn Memory> = Arc::new(HostMemory::private(8).unwrap());
    let error = Command::copy(memory.clone(), memory, vec![CopyRange { src: 0, dst: 4, len: 5 }]);
    assert_eq!(error.unwrap_err().to_string(), "5 bytes at offset 4 do not fit in 8 bytes");
}

#[test]
fn a_full_stream_hands_the_command_back() {
    let (stream, _hold) = held_stream();
    for _ in 0..limits::STREAM_DEPTH.max() {
        stream.submit(Command::host_function(|| ()), now()).unwrap();
    }
    let refused = stream.submit(Command::host_function(|| ()), now()).unwrap_err();
    assert_eq!(refused.error.kind(), ErrorKind::Timeout);
}

#[test]
fn an_abort_drops_what_waits_and_reports_what_is_stuck() {
    let (stream, hold) = held_stream();
    let (ran, runs) = mpsc::channel();
    let second = stream.submit(Command::host_function(move || ran.send(()).unwrap()), soon());
    assert_eq!(stream.abort(now()).unwrap_err().kind(), ErrorKind::Stuck);
    drop(hold);
    stream.abort(soon()).unwrap();
    assert_eq!(stream.wait(second.unwrap(), soon()).unwrap_err().kind(), ErrorKind::Cancelled);
    assert_eq!((stream.completed(), runs.iter().count()), (Sequence(1), 0));
}

#[test]
fn a_panic_fails_the_stream_and_not_the_process() {
    let stream = Host::new().create_stream(Priority::Urgent).unwrap();
    let first = stream.submit(Command::host_function(|| panic!("on purpose")), soon()).unwrap();
    assert_eq!(stream.wait(first, soon()).unwrap_err().kind(), ErrorKind::Device);
    assert!(stream.submit(Command::host_function(|| ()), soon()).is_err());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), ..Default::default() })]

    #[test]
    fn both_kinds_of_store_match_a_plain_loop(
        ranges in prop::collection::vec((0..4096u64, 0..4096u64, 0..2048u64), 0..12),
    ) {
        let src = pattern(6144);
        let mut expected = vec![0; src.len()];
        for &(from, to, len) in &ranges {
            let (from, to, len) = (from as usize, to as usize, len as usize);
            expected[to..to + len].copy_from_slice(&src[from..from + len]);
        }
        for stores in [Stores::Cached, Stores::Streaming] {
            let mut dst = vec![0; src.len()];
            let ranges = ranges.iter().map(|&(src, dst, len)| CopyRange { src, dst, len });
            copy_ranges(src[..].into(), (&mut dst[..]).into(), ranges, stores);
            prop_assert_eq!(&dst, &expected);
        }
    }

    #[test]
    fn gather_and_scatter_move_one_window_of_the_parts(
        part in 1..700usize, skip in 0..2500usize, room in 0..2500usize,
    ) {
        let whole = pattern(2000);
        let window = skip.min(2000)..(skip + room).min(2000);

        let parts: Vec<View<'_>> = whole.chunks(part).map(View::from).collect();
        let mut run = vec![0; room];
        prop_assert_eq!(gather(&parts, skip as u64, (&mut run[..]).into()), window.len() as u64);
        prop_assert_eq!(&run[..window.len()], &whole[window.clone()]);

        let mut spread = vec![0; 2000];
        let parts: Vec<ViewMut<'_>> = spread.chunks_mut(part).map(ViewMut::from).collect();
        let copied = scatter(run[..].into(), &parts, skip as u64, Stores::Streaming);
        prop_assert_eq!(copied, window.len() as u64);
        prop_assert_eq!(&spread[window.clone()], &whole[window.clone()]);
        prop_assert_eq!(spread.iter().filter(|&&byte| byte != 0).count(), window.len());
    }
}

#[test]
fn a_reservation_is_aligned_and_faulting_in_changes_no_byte() {
    let reserve = |len| Reservation::new(len, 1 << 30).unwrap();
    let owner = reserve(4 << 20).shared_sparse().unwrap();
    let other = reserve(4 << 20).import_writable(owner.export().unwrap()).unwrap();
    assert_eq!((owner.address() % (1 << 30), other.address() % (1 << 30)), (0, 0));
    other.view_mut().unwrap().slice(0, 3).fill(7);
    owner.fault_in(0..4 << 20).unwrap();
    assert_eq!(owner.view().slice(0, 4).to_vec(), [7, 7, 7, 0]);
    assert!(owner.fault_in(1..5 << 20).is_err());
    let error = reserve(4096).import_writable(owner.export().unwrap()).unwrap_err();
    assert!(error.to_string().contains("4194304 bytes, not 4096"), "{error}");
}

#[test]
fn a_long_copy_is_right_a_few_bytes_past_its_sources_place_in_a_page() {
    let len = 300_001;
    let before = Vec::from_iter((0..1u32 << 20).map(|index| (index % 251) as u8));
    // Apart, and then overlapping itself from either side.
    for (src, dst) in [(0, (100 << 12) + 16), (0, 4096 + 16), (8192, 16)] {
        let memory = Arc::new(HostMemory::from_buffer(before.clone()));
        let both: Arc<dyn Memory> = memory.clone();
        let range = CopyRange { src: src as u64, dst: dst as u64, len: len as u64 };
        Host::new().copy(&both, &both, &[range]).unwrap();
        let mut expected = before.clone();
        expected.copy_within(src..src + len, dst);
        assert!(memory.view().to_vec() == expected, "{src} to {dst}");
    }
}
