//! Many threads that start transfers and end them in every way at once, over shared links.

use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use hixl_exec::{Access, Engine, ErrorKind, Options, Path, Peer, Priority, Region, Result};

use crate::fixture::{LONG, Pair, contents, eventually, paths, piece, settings};

const THREADS: u64 = 4;
const ROUNDS: u8 = 250;
const SHARE: u64 = 2 << 20;
const REUSED: u8 = 255;

/// One transfer and one accident. It is done only with all its bytes, and none lands after it.
fn round(rng: &mut Rng, peer: &Peer, ours: &Region, theirs: &Region, byte: u8) -> Result<()> {
    let (writes, block) = (rng.bool(), 1 << rng.u8(8..19));
    let len = block * rng.u64(1..=SHARE / block);
    let (src, dst) = if writes { (ours, theirs) } else { (theirs, ours) };
    let fill = |region: &Region, byte| region.write_at(0, &vec![byte; len as usize]).unwrap();
    let holds = |byte| contents(dst)[..len as usize] == vec![byte; len as usize];
    fill(src, byte);

    let grant = theirs.grant(std::iter::once(0..len), Access::READ_WRITE)?;
    let remote = peer.redeem(&grant.ticket(), LONG)?;
    let pieces: Vec<_> =
        (0..len / block).rev().map(|n| piece(n * block, n * block, block)).collect();
    let timeout = if rng.u8(..4) == 0 { Duration::from_micros(rng.u64(..500)) } else { LONG };
    let priority = if rng.bool() { Priority::Urgent } else { Priority::Bulk };
    let start = if writes { Peer::start_write } else { Peer::start_read };
    let transfer = start(peer, ours, &remote, &pieces, Options::new(timeout).priority(priority))?;

    transfer.finishes_within(Duration::from_micros(rng.u64(..300)));
    let mut grant = Some(grant);
    match rng.u8(..12) {
        0..3 => {
            transfer.cancel();
            if writes {
                fill(src, REUSED);
            }
        }
        3..6 => {
            grant = None;
            if !writes {
                fill(src, REUSED);
            }
        }
        6 => peer.start_disconnect(LONG).detach(),
        _ => {}
    }
    let result = transfer.wait();
    assert!(result.is_err() || holds(byte), "{result:?} with the wrong bytes");
    drop(grant);
    fill(dst, 0);
    thread::yield_now();
    assert!(holds(0), "bytes landed after {result:?}");
    result.map(drop)
}

fn churn(seed: u64, pair: &Pair, link: &Mutex<Peer>) -> usize {
    let share = |region: &Region| {
        region.view(&format!("share {seed}"), seed * SHARE..(seed + 1) * SHARE, Access::empty())
    };
    let (ours, theirs) = (share(&pair.local).unwrap(), share(&pair.target).unwrap());
    let mut rng = Rng::with_seed(seed);
    let is_done = |&byte: &u8| {
        let peer = {
            let mut peer = link.lock().unwrap();
            if peer.check().is_err() {
                *peer = pair.ours.connect(pair.theirs.address(), LONG).unwrap();
            }
            peer.clone()
        };
        let Err(error) = round(&mut rng, &peer, &ours, &theirs, byte) else { return true };
        use ErrorKind::{Cancelled, Disconnected, Revoked, Timeout, Unconfirmed};
        assert!(matches!(error.kind(), Cancelled | Disconnected | Revoked | Timeout | Unconfirmed));
        assert!(!error.to_string().contains(&format!("after {LONG:?}")), "it hung: {error}");
        false
    };
    (1..=ROUNDS).filter(is_done).count()
}

#[test]
fn accidents_at_random_corrupt_nothing_and_leave_nothing_pending() {
    let usual = paths().into_iter().map(|path| (path, Pair::new(path, THREADS * SHARE)));
    // There the callers drive the lane themselves.
    let one_lane = || (Path::Tcp, Pair::with(|| settings().threads(1), Path::Tcp, THREADS * SHARE));
    for (path, pair) in usual.chain(paths().contains(&Path::Tcp).then(one_lane)) {
        let link = Mutex::new(pair.peer.clone());
        let done: usize = thread::scope(|scope| {
            let (pair, link) = (&pair, &link);
            let spawn = |seed| scope.spawn(move || churn(seed, pair, link));
            let threads: Vec<_> = (0..THREADS).map(spawn).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).sum()
        });
        assert!(done > 0, "nothing was ever done on {path}");
        let is_quiet = |engine: &Engine| (engine.stats().pending, engine.stats().grants) == (0, 0);
        eventually(|| is_quiet(&pair.ours) && is_quiet(&pair.theirs));
    }
}
