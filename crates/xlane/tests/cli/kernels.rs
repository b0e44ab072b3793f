//! `xlane kernels`.

use std::fs;

use serde_json::json;
use xlane_tests::stand_in::KernelObject;

use crate::harness::*;

const PTX: &str = ".version 7.0\n.entry scale(.param .u64 values, .param .f32 factor) { ret; }\n";

#[test]
fn objects_are_listed_bare_and_packed() {
    let folder = Folder::new();
    let (ptx, out) = (folder.write("a.ptx", PTX), folder.path("all.xlk"));
    let elf = folder.write("a.o", KernelObject::new(&["gather"]).build());
    assert_says(&xlane("kernels list").arg(&elf).succeeds(), "unknown");

    let pack = |inputs| {
        xlane("kernels pack --arguments gather=960 --out").arg(&out).args(inputs).succeeds();
        fs::read(&out).unwrap()
    };
    assert_eq!(pack([&ptx, &elf]), pack([&elf, &ptx]));
    let [gather, scale] = &xlane("kernels list --json").arg(&out).rows()[..] else { panic!() };
    assert_has(gather, json!({"target": "ascend", "engine": "vector", "argument_bytes": 960}));
    assert_has(scale, json!({"kernel": "scale", "target": "cuda", "argument_bytes": 12}));
}

#[test]
fn a_bad_file_is_named_and_nothing_is_packed() {
    let folder = Folder::new();
    let (ptx, out) = (folder.write("a.ptx", PTX), folder.path("all.xlk"));
    xlane("kernels list").arg(folder.path("absent")).fails("absent: there is no such file");
    xlane("kernels list").arg(folder.write("cut", &PTX[..40])).fails("cut: the PTX is truncated");
    xlane("kernels pack --out").args([&out, &ptx, &ptx]).fails("two objects are for cuda");
    xlane("kernels pack --arguments scale --out").args([&out, &ptx]).exits(2, "KERNEL=BYTES");
    assert!(!out.exists());
}
