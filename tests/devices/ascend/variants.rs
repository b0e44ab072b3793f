//! Answers that a real runtime may give and the stand-in does not, from a library put over it.

use super::*;

fn with_functions(source: &str, test: impl FnOnce(&Rig)) {
    ASCEND.isolate_with(
        |child, folder| load_instead(child, folder, source, ACL.library()),
        |id| test(&Rig::open(id)),
    );
}

#[test]
fn a_product_with_no_batches_copies_piece_by_piece() {
    with_functions("int aclrtMemcpyBatchAsync() { return 207000; }", |rig| {
        let (sent, ranges) = (noise(1, 5000), reversed(5000, 1));
        let (src, dst) = (rig.holding(MemoryKind::Pinned, &sent), rig.upload(&[0; 5000]));
        rig.stream().run(Command::copy(src, dst.clone(), ranges).unwrap()).unwrap();
        assert!(rig.read(&dst).iter().eq(sent.iter().rev()));
    });
}

#[test]
fn a_stream_that_only_repeats_its_failure_has_let_go() {
    with_functions("int aclrtStreamQuery() { return 507013; }", |rig| {
        let memory = rig.upload(&[0; 64]);
        set(Control::FailTask(1));
        fails(rig.stream().run(fill(&memory, 1)), ErrorKind::Device, "507013");
        assert_eq!(Arc::strong_count(&memory), 1);
    });
}

#[test]
fn devices_with_no_link_refuse_a_copy() {
    with_functions("int aclrtDeviceCanAccessPeer(int *can) { *can = 0; return 0; }", |rig| {
        let (near, far) = (rig.upload(b"near"), Rig::open(npu(1)).upload(b"far."));
        let refused = rig.stream().submit(copy(&near, &far), patiently());
        fails(refused, ErrorKind::Unsupported, "ascend:0 has no link to ascend:1");
    });
}

#[test]
fn a_code_from_a_later_release_is_still_reported() {
    with_functions("int aclrtMalloc() { return 999999; }", |rig| {
        let error = fails(rig.alloc(MemoryKind::Device, 1), ErrorKind::Device, "no known name");
        assert_eq!(error.driver_code(), Some(999_999));
    });
}
