use std::thread;

use hixl_exec::{Access, CopyRange, ErrorKind, Options, Path, Piece, Priority};
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

use crate::fixture::{LONG, Pair, contents, kind, paths, pattern, piece, settings};

const SIZE: u64 = 4 << 20;

/// Pieces of very mixed lengths, whose destinations do not overlap.
fn scattered() -> impl Strategy<Value = Vec<Piece>> {
    let lens = prop_oneof![
        prop::collection::vec(0..700u64, 0..5000),
        prop::collection::vec(0..200_000u64, 0..20),
        prop::collection::vec(0..4096u64, 0..4),
    ];
    (lens, any::<u32>()).prop_flat_map(|(lens, salt)| {
        let mut at = 0;
        let place = |len: u64| {
            at += len + 3;
            piece(at - len, (at * u64::from(salt)) % (SIZE - len), len)
        };
        Just(lens.into_iter().map(place).collect::<Vec<_>>()).prop_shuffle()
    })
}

#[test]
fn every_path_matches_a_plain_loop_in_both_directions() {
    let (source, zeros) = (pattern(SIZE), vec![0; SIZE as usize]);
    for path in paths() {
        let pair = Pair::new(path, SIZE);
        let back = &pair.theirs.peers()[0];
        let ours = back.region("kv", LONG).unwrap();
        let config = ProptestConfig {
            cases: 40,
            max_shrink_iters: 20,
            rng_seed: RngSeed::Fixed(6),
            ..Default::default()
        };
        let outcome = TestRunner::new(config).run(&(scattered(), any::<[bool; 2]>()), |case| {
            let (pieces, [writes, urgent]) = case;
            let mut expected = zeros.clone();
            for &Piece { local, remote, len } in &pieces {
                let bytes = &source[remote as usize..][..len as usize];
                expected[local as usize..][..len as usize].copy_from_slice(bytes);
            }
            pair.local.write_at(0, &zeros)?;
            let priority = if urgent { Priority::Urgent } else { Priority::Bulk };
            let options = Options::new(LONG).priority(priority);
            let receipt = if writes {
                let flipped: Vec<_> =
                    pieces.iter().map(|it| piece(it.remote, it.local, it.len)).collect();
                back.write(&pair.target, &ours, &flipped, options)?
            } else {
                pair.peer.read(&pair.local, &pair.remote, &pieces, options)?
            };
            prop_assert_eq!(receipt.bytes, pieces.iter().map(|it| it.len).sum::<u64>());
            prop_assert!(receipt.path == path || receipt.bytes == 0, "{receipt:?}");
            prop_assert!(contents(&pair.local) == expected);
            Ok(())
        });
        outcome.unwrap_or_else(|failure| panic!("{path}: {failure}"));
    }
}

#[test]
fn many_threads_share_one_link() {
    const SHARE: u64 = SIZE / 8;
    for path in paths() {
        let pair = Pair::new(path, SIZE);
        thread::scope(|scope| {
            for start in (0..SIZE).step_by(SHARE as usize) {
                let Pair { peer, local, remote, .. } = &pair;
                scope.spawn(move || {
                    for len in [1, 4096, 100_000, SHARE].repeat(25) {
                        peer.read(local, remote, &[piece(start, start, len)], LONG).unwrap();
                        peer.write(local, remote, &[piece(start, start, len)], LONG).unwrap();
                    }
                });
            }
        });
        assert!(contents(&pair.local) == pattern(SIZE) && contents(&pair.target) == pattern(SIZE));
    }
}

#[test]
fn adjacent_pieces_merge() {
    let pair = Pair::new(Path::Pooled, 4096);
    let pieces: Vec<_> = (0..64).map(|n| piece(n * 64, n * 64, 64)).collect();
    let receipt = pair.peer.read(&pair.local, &pair.remote, &pieces, LONG).unwrap();
    assert_eq!((receipt.pieces, receipt.bytes), (1, 4096));
}

#[test]
fn the_path_for_caller_memory_follows_the_pieces() {
    let (ours, theirs) = (settings().build().unwrap(), settings().build().unwrap());
    let _target = theirs.register("kv", pattern(16 * SIZE), Access::READ).unwrap();
    let local = ours.alloc("kv", 16 * SIZE, Access::empty()).unwrap();
    let peer = ours.connect(theirs.address(), LONG).unwrap();
    let remote = peer.region("kv", LONG).unwrap();
    let path_for = |len| {
        let pieces: Vec<_> = (0..32).map(|n| piece(n * len, 2 * n * len, len)).collect();
        peer.read(&local, &remote, &pieces, LONG).unwrap().path
    };
    assert_eq!([584, 1 << 20].map(path_for), [Path::Ring, Path::CrossMemory]);
}

#[test]
fn submitting_does_not_allocate_for_each_piece() {
    for path in paths() {
        let pair = Pair::new(path, SIZE);
        let pieces: Vec<_> = (0..100_000).map(|n| piece(n * 16, n * 32, 8)).collect();
        let transfer = || assert!(pair.peer.read(&pair.local, &pair.remote, &pieces, LONG).is_ok());
        assert!(allocation_counter::measure(transfer).count_total < 32, "{path}");
    }
}

#[test]
fn a_small_pooled_read_allocates_nothing() {
    let Pair { peer, local, remote, .. } = &Pair::new(Path::Pooled, 4096);
    let read = || assert!(peer.read(local, remote, &[piece(0, 0, 4096)], LONG).is_ok());
    assert_eq!(allocation_counter::measure(read).count_total, 0);
}

#[test]
fn statistics_count_what_happened() {
    let Pair { peer, local, remote, ours, theirs, .. } = &Pair::new(Path::Tcp, 4096);
    peer.read(local, remote, &[piece(0, 0, 100)], LONG).unwrap();
    peer.write(local, remote, &[piece(0, 0, 30)], Options::new(LONG).notify("x")).unwrap();
    peer.write(local, remote, &[piece(0, 4096, 1)], LONG).unwrap_err();

    let stats = ours.stats();
    assert_eq!(stats, peer.stats());
    assert_eq!((stats.reads, stats.writes, stats.failures, stats.pending), (1, 1, 1, 0));
    assert_eq!((stats.bytes_read, stats.bytes_written, stats.bytes_by(Path::Tcp)), (100, 30, 130));
    let stats = theirs.stats();
    assert_eq!(
        (stats.bytes_received, stats.notifications, stats.peers, stats.regions),
        (30, 1, 1, 1)
    );
}

#[test]
fn a_local_copy_refuses_to_read_what_it_writes() {
    let Pair { theirs, target, local, .. } = &Pair::new(Path::Pooled, SIZE);
    let copy = |src, dst, len| theirs.copy(target, target, &[CopyRange { src, dst, len }], LONG);
    assert_eq!(kind(copy(0, 99, 100)), ErrorKind::InvalidArgument);
    assert_eq!(kind(theirs.copy(target, local, &[], LONG)), ErrorKind::InvalidArgument);
    assert_eq!(copy(0, SIZE / 2, SIZE / 2).unwrap().path, Path::Local);
    assert!(contents(target) == pattern(SIZE / 2).repeat(2));
}
