use hixl_exec::{Access, ErrorKind, Path};

use crate::fixture::{LONG, Pair, contents, kind, paths, pattern, piece, settings};

#[test]
fn a_refused_buffer_comes_back() {
    let engine = settings().build().unwrap();
    let first = engine.register("kv", vec![1u8, 2], Access::READ).unwrap();
    let refused = engine.register("kv", vec![3u8], Access::READ).unwrap_err();
    assert_eq!((refused.error.kind(), refused.value), (ErrorKind::AlreadyExists, vec![3]));
    assert_eq!(
        kind(engine.register("empty", Vec::new(), Access::READ)),
        ErrorKind::InvalidArgument
    );

    let _view = first.view("part", 0..1, Access::READ).unwrap();
    assert_eq!(first.close().unwrap(), [1, 2]);
    engine.alloc("kv", 1, Access::READ).unwrap();
}

#[test]
fn a_region_outlives_its_engine() {
    let engine = settings().build().unwrap();
    let region = engine.register("kv", [0u8; 2], Access::READ).unwrap();
    engine.close();
    assert_eq!(kind(engine.alloc("late", 1, Access::READ)), ErrorKind::Disconnected);
    drop(engine);
    region.write_at(1, &[9]).unwrap();
    assert_eq!(kind(region.write_at(1, &[9, 9])), ErrorKind::OutOfBounds);
    assert_eq!(region.close().unwrap(), [0, 9]);
}

#[test]
fn views_nest_overlap_and_close_with_their_parent() {
    for path in paths() {
        let Pair { peer, local, target, ours: _ours, theirs, .. } = Pair::new(path, 100);
        let outer = target.view("outer", 10..60, Access::READ).unwrap();
        let inner = outer.view("inner", 5..15, Access::READ_WRITE).unwrap();
        let _beside = target.view("beside", 20..30, Access::READ).unwrap();
        assert_eq!(kind(outer.view("wide", 5..51, Access::READ)), ErrorKind::OutOfBounds);
        let [far_outer, far_inner, far_beside] =
            ["outer", "inner", "beside"].map(|name| peer.region(name, LONG).unwrap());

        let ten = [piece(0, 0, 10)];
        peer.read(&local, &far_inner, &ten, LONG).unwrap();
        assert_eq!(contents(&local)[..10], pattern(100)[15..25]);
        assert_eq!(kind(peer.write(&local, &far_outer, &ten, LONG)), ErrorKind::PermissionDenied);
        peer.write(&local, &far_inner, &[piece(0, 5, 1)], LONG).unwrap();
        assert_eq!(contents(&target)[20], pattern(100)[15]);

        outer.close().unwrap();
        assert_eq!(kind(peer.read(&local, &far_inner, &ten, LONG)), ErrorKind::Revoked);
        assert_eq!(kind(inner.read_at(0, &mut [0])), ErrorKind::Revoked);
        assert_eq!(kind(peer.region("inner", LONG)), ErrorKind::NotFound);
        peer.read(&local, &far_beside, &ten, LONG).unwrap();
        assert_eq!(theirs.stats().regions, 2);
    }
}

#[test]
fn a_grant_covers_its_ranges_until_it_is_revoked() {
    for path in paths() {
        let Pair { peer, local, target, theirs, .. } = &Pair::new(path, 100);
        let grant = target.grant([40..50, 10..20, 20..30], Access::READ).unwrap();
        let leased = peer.redeem(&grant.ticket(), LONG).unwrap();
        let read = |at, len| peer.read(local, &leased, &[piece(0, at, len)], LONG);

        assert_eq!(read(15, 15).unwrap().path, path);
        assert_eq!(contents(local)[..15], pattern(100)[15..30]);
        assert_eq!(kind(read(25, 20)), ErrorKind::OutOfBounds);
        assert_eq!(kind(peer.write(local, &leased, &[], LONG)), ErrorKind::PermissionDenied);
        assert_eq!(theirs.stats().grants, 1);
        grant.revoke().unwrap();
        assert_eq!((kind(read(15, 1)), theirs.stats().grants), (ErrorKind::Revoked, 0));
    }
}

#[test]
fn a_ticket_brings_its_pool_and_names_its_owner() {
    let Pair { peer, local, theirs, .. } = &Pair::new(Path::Pooled, 100);
    let private = theirs.alloc("private", 10, Access::empty()).unwrap();
    let grant = private.grant([0..5, 5..10], Access::READ).unwrap();
    let leased = peer.redeem(&grant.ticket(), LONG).unwrap();
    assert_eq!(peer.read(local, &leased, &[piece(0, 0, 10)], LONG).unwrap().path, Path::Pooled);

    assert_eq!(kind(theirs.peers()[0].redeem(&grant.ticket(), LONG)), ErrorKind::Stale);
    assert_eq!(kind(peer.redeem(&grant.ticket()[..9], LONG)), ErrorKind::InvalidArgument);
    assert_eq!(kind(peer.redeem(&[1], LONG)), ErrorKind::VersionMismatch);
}

#[test]
fn a_name_that_is_registered_anew_does_not_revive_old_handles() {
    let Pair { peer, local, target, remote, theirs, ours: _ours } = Pair::new(Path::Pooled, 100);
    target.close().unwrap();
    let _second = theirs.alloc("kv", 100, Access::READ).unwrap();
    let one = [piece(0, 0, 1)];
    assert_eq!(kind(peer.read(&local, &remote, &one, LONG)), ErrorKind::Revoked);
    peer.read(&local, &peer.region("kv", LONG).unwrap(), &one, LONG).unwrap();
}

#[test]
fn a_missing_name_lists_those_that_exist() {
    let pair = Pair::new(Path::Tcp, 1);
    let message = pair.peer.region("KV", LONG).unwrap_err().to_string();
    assert!(message.contains(r#""KV""#) && message.contains(r#"["kv"]"#), "{message}");
}

#[test]
fn a_grant_may_have_more_ranges_than_fit_in_a_frame() {
    let Pair { peer, local, theirs, .. } = &Pair::new(Path::Pooled, 1);
    let private = theirs.alloc("private", 1 << 20, Access::empty()).unwrap();
    let grant = private.grant((0..1 << 19).map(|n| 2 * n..2 * n + 1), Access::READ).unwrap();
    let leased = peer.redeem(&grant.ticket(), LONG).unwrap();
    let read = |at| peer.read(local, &leased, &[piece(0, at, 1)], LONG);
    assert_eq!(
        (read(1000).unwrap().path, kind(read(1001))),
        (Path::Pooled, ErrorKind::OutOfBounds)
    );
}

#[test]
fn a_ticket_made_for_a_peer_is_redeemed_with_no_question() {
    let Pair { peer, local, theirs, .. } = &Pair::new(Path::Pooled, 100);
    let private = theirs.alloc("private", 10, Access::empty()).unwrap();
    let grant = private.grant([0..5, 5..10], Access::READ).unwrap();
    let ticket = grant.ticket_for(&theirs.peers()[0]);
    // Had it to ask, it would hear that the grant is gone.
    grant.revoke().unwrap();
    let leased = peer.redeem(&ticket, LONG).unwrap();
    assert_eq!(kind(peer.read(local, &leased, &[piece(0, 0, 10)], LONG)), ErrorKind::Revoked);
}
