//! What is learned from a file, and how each kind of bad one is told apart.

use std::fs::{self, File};

use ErrorKind::*;
use aiv_launch::{Bundle, Cores, Object, Target, limits};

use crate::support::*;

fn summary(object: &Object) -> Vec<(&str, Cores, Option<u32>)> {
    object.kernels().iter().map(|it| (&*it.name, it.cores, it.argument_size)).collect()
}

fn bundle() -> Vec<u8> {
    let objects = [ptx([("copy", 3)]), KernelObject::new(&["copy"]).build()];
    Bundle::new(objects.map(|bytes| Object::parse(&bytes).unwrap())).unwrap().to_bytes().unwrap()
}

#[test]
fn an_object_gives_its_kernels() {
    let sizes = [("calls", 8), ("count", 8), ("fail", 2)];
    assert_eq!(summary(&HOST), sizes.map(|(name, size)| (name, Cores::Any, Some(size))));
    assert_eq!(HOST.target(), Target::HOST);

    let halves =
        KernelObject::new(&["v"]).kernel("m_mix_aic", Some(4)).kernel("m_mix_aiv", Some(4));
    let elf = halves.kernel("c", Some(2)).kernel("bare", None).hidden("helper").build();
    let cores =
        [("bare", Cores::Any), ("c", Cores::Cube), ("m", Cores::Mixed), ("v", Cores::Vector)];
    assert_eq!(summary(&Object::parse(&elf).unwrap()), cores.map(|(name, it)| (name, it, None)));
}

#[test]
fn a_source_compiles_to_the_same_bytes_anywhere() {
    let folder = tempfile::tempdir().unwrap();
    let copy = folder.path().join("source.rs");
    fails(Object::compile_rust(&copy), Io, "source.rs: cannot read it");
    fs::copy(HOST_SOURCE, &copy).unwrap();
    assert_eq!(Object::compile_rust(&copy).unwrap(), *HOST);
    fs::write(&copy, "fn broken(").unwrap();
    fails(Object::compile_rust(&copy), InvalidArgument, "rustc failed: source.rs:1:");
}

#[test]
fn a_file_that_cannot_be_read_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.xlk");
    fails(Bundle::open(&path), NotFound, "a.xlk: there is no such file");
    fails(Bundle::open(folder.path()), InvalidArgument, "not a regular file");
    let file = File::create(&path).unwrap();
    fails(Bundle::open(&path), InvalidArgument, "a.xlk: the file is empty");
    file.set_len(limits::FILE_BYTES.max() + 1).unwrap();
    fails(Bundle::open(&path), LimitExceeded, "268435457 bytes in a file of kernels");
}

#[test]
fn a_bad_bundle_says_what_is_wrong() {
    let changed = |change: fn(&mut Vec<u8>)| {
        let mut bytes = bundle();
        change(&mut bytes);
        Bundle::parse(&bytes)
    };
    fails(
        changed(|it| it[8] = 7),
        VersionMismatch,
        "version 7 of the format and this process has version 1",
    );
    fails(changed(|it| it[50] ^= 1), InvalidArgument, "the manifest is damaged");
    fails(
        changed(|it| *it.last_mut().unwrap() ^= 1),
        InvalidArgument,
        "for cuda: the object is damaged",
    );
    fails(changed(|it| it.extend([0; 3])), InvalidArgument, "3 stray bytes");
    fails(changed(|it| it.truncate(60)), InvalidArgument, "truncated: it has 60 bytes");
}

#[test]
fn a_bad_object_says_what_is_wrong() {
    let parse = |bytes: &[u8]| Object::parse(bytes);
    let for_machine = |machine| KernelObject::new(&["a"]).machine(machine).build();
    fails(parse(b"some notes"), InvalidArgument, "not a bundle, an ELF object or PTX");
    fails(parse(&for_machine(190)), Unsupported, "for machine 0xbe");
    fails(parse(&for_machine(62)), InvalidArgument, "must be a shared object");
    fails(parse(b"\x7fELF\x01\x01"), Unsupported, "not 64-bit");
    fails(parse(&HOST.bytes()[..HOST.bytes().len() / 2]), InvalidArgument, "truncated");
    fails(parse(&KernelObject::new(&[]).build()), InvalidArgument, "has no kernel");
    fails(parse(&ptx([("a", 1), ("a", 2)])), InvalidArgument, "two kernels are named \"a\"");
    fails(parse(&ptx([("a", 4097)])), LimitExceeded, "32776 bytes of arguments");
}

#[test]
fn an_argument_size_is_declared_only_where_it_is_unknown() {
    let mut object = Object::parse(&ptx([("copy", 3)])).unwrap();
    object.declare_arguments("copy", 24).unwrap();
    fails(
        object.declare_arguments("copy", 16),
        InvalidArgument,
        "takes 24 bytes of arguments, not 16",
    );
    fails(object.declare_arguments("cpy", 24), NotFound, "no kernel \"cpy\" for cuda, only copy");
}
