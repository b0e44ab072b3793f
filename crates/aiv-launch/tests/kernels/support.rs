//! Objects for each target.

use std::sync::LazyLock;

use aiv_launch::Object;
pub(crate) use xlane_device::{ErrorKind, Result};
pub(crate) use xlane_tests::stand_in::KernelObject;

pub(crate) const HOST_SOURCE: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kernels/source.rs");

pub(crate) static HOST: LazyLock<Object> =
    LazyLock::new(|| Object::compile_rust(HOST_SOURCE).unwrap());

/// PTX with a kernel of each name, which takes that many words.
pub(crate) fn ptx<'a>(kernels: impl IntoIterator<Item = (&'a str, usize)>) -> Vec<u8> {
    let entry = |(name, words)| {
        let parameters = Vec::from_iter((0..words).map(|n| format!(".param .u64 p{n}")));
        format!(".visible .entry {name}({})\n{{\n\tret;\n}}\n", parameters.join(", "))
    };
    format!(".version 7.0\n{}", String::from_iter(kernels.into_iter().map(entry))).into()
}

#[track_caller]
pub(crate) fn fails<T>(result: Result<T>, kind: ErrorKind, words: &str) {
    let Err(error) = result else { panic!("expected {kind:?}: {words}") };
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}
