//! The readers of kernels, which are public.

#[path = "../../src/stand_in/elf.rs"]
#[expect(dead_code, unreachable_pub)]
mod elf;

use std::fs;
use std::process::Command;

use aiv_launch::{Bundle, Object};
use xlane_core::fuzz::Parser;

use self::elf::KernelObject;

pub(crate) const PARSERS: &[Parser] = &[
    Parser { check: parse, seeds: || [objects(), bundles()].concat() },
    Parser { check: forge, seeds: bundles },
];

fn parse(bytes: &[u8]) {
    let Ok(bundle) = Bundle::parse(bytes) else { return };
    for object in bundle.objects() {
        assert!(!object.kernels().is_empty());
        assert!(object.kernels().iter().all(|kernel| object.kernel(&kernel.name) == Ok(kernel)));
    }
    assert_eq!(Bundle::parse(&bundle.to_bytes().unwrap()), Ok(bundle));
}

/// Gives the manifest its true digest, which the fuzzer could not.
fn forge(bytes: &[u8]) {
    let mut bytes = bytes.to_vec();
    let Some((header, rest)) = bytes.split_first_chunk_mut::<48>() else { return };
    let len = u32::from_le_bytes(header[12..16].try_into().unwrap());
    let Some(manifest) = rest.get(..len as usize) else { return };
    header[16..].copy_from_slice(blake3::hash(manifest).as_bytes());
    parse(&bytes);
}

fn objects() -> Vec<Vec<u8>> {
    let mixed = KernelObject::new(&["a"]).kernel("b_mix_aic", Some(4)).kernel("b_mix_aiv", Some(5));
    vec![
        mixed.hidden("c").build(),
        include_bytes!("../../cuda/kernels.ptx").into(),
        shared_object(),
    ]
}

fn bundles() -> Vec<Vec<u8>> {
    let objects = Vec::from_iter(objects().iter().map(|bytes| Object::parse(bytes).unwrap()));
    let pack = |count| Bundle::new(objects[..count].to_vec()).unwrap().to_bytes().unwrap();
    (1..=objects.len()).map(pack).collect()
}

/// One with the first two words of a kernel's record, and no code. Rust's are too long to mutate.
fn shared_object() -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("k.c"), "const unsigned xlane_kernel_k[] = {1, 8};").unwrap();
    let arguments = "-shared -nostdlib -s -Wl,-N,-z,max-page-size=16 k.c -o k.so".split(' ');
    assert!(Command::new("cc").args(arguments).current_dir(&folder).status().unwrap().success());
    fs::read(folder.path().join("k.so")).unwrap()
}
