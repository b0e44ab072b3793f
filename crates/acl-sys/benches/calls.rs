//! What the binding adds to a call, beside a bare function pointer, and what opening costs.

#![expect(unsafe_code)]

#[path = "../tests/support/mod.rs"]
mod support;

use std::hint::black_box;

use acl_sys::{Acl, signature};
use criterion::Criterion;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut criterion = Criterion::default().configure_from_args();
    let dir = tempfile::tempdir()?;
    let path = dir.path().join("libacl_rt.so");
    support::build_library(&path, &[]);

    // SAFETY: the library is the one just built.
    let open = || unsafe { Acl::open(&path) };
    let acl = open()?;
    // SAFETY: as above.
    let library = unsafe { libloading::Library::new(&path) }?;
    // SAFETY: that is the function's type, and `library` outlives the pointer.
    let bare: signature::aclrtGetDeviceCount = *unsafe { library.get(c"aclrtGetDeviceCount") }?;

    let mut count = 0;
    let mut group = criterion.benchmark_group("call");
    // SAFETY: the function only writes to `count`.
    group.bench_function("pointer", |b| b.iter(|| unsafe { black_box(bare)(&mut count) }));
    group.bench_function("acl-sys", |b| {
        // SAFETY: as above.
        b.iter(|| unsafe { black_box(&acl).aclrtGetDeviceCount(&mut count) });
        assert_eq!(count, 3);
    });
    group.finish();
    criterion.bench_function("find-every-symbol", |b| b.iter(|| open().unwrap()));
    criterion.final_summary();
    Ok(())
}
