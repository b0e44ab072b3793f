//! The reader, on bundles that are whole, cut, changed, or forged with correct digests.

use aiv_launch::{Bundle, Object};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use crate::support::*;

const HEADER: usize = 48;

fn objects() -> impl Strategy<Value = Vec<Object>> {
    let kernels = || btree_map("[a-z][a-zA-Z0-9_]{0,6}", (0..9_usize, any::<bool>()), 1..5);
    (kernels(), kernels(), 1..4_usize).prop_map(|(cuda, ascend, which)| {
        let ptx = ptx(cuda.iter().map(|(name, (words, _))| (&**name, *words)));
        let elf = KernelObject::new(&Vec::from_iter(ascend.keys().map(String::as_str))).build();
        let [ptx, mut elf] = [ptx, elf].map(|bytes| Object::parse(&bytes).unwrap());
        for (name, (words, _)) in ascend.iter().filter(|(_, (_, is_declared))| *is_declared) {
            elf.declare_arguments(name, 8 * *words as u32).unwrap();
        }
        let both = [(1, ptx), (2, elf)].into_iter();
        both.filter(|(bit, _)| which & bit != 0).map(|(_, object)| object).collect()
    })
}

fn packed() -> impl Strategy<Value = Vec<u8>> {
    objects().prop_map(|objects| Bundle::new(objects).unwrap().to_bytes().unwrap())
}

fn changes() -> impl Strategy<Value = Vec<(Index, u8)>> {
    vec((any::<Index>(), prop_oneof![any::<u8>(), Just(0xff), Just(b'('), Just(b'.')]), 1..6)
}

fn apply(changes: Vec<(Index, u8)>, bytes: &mut [u8]) {
    changes.into_iter().for_each(|(at, byte)| *at.get_mut(bytes) = byte);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_bundle_reads_back_and_its_bytes_ignore_the_order(objects in objects()) {
        let bundle = Bundle::new(objects.clone()).unwrap();
        let bytes = bundle.to_bytes().unwrap();
        prop_assert_eq!(&Bundle::new(objects.into_iter().rev())?.to_bytes()?, &bytes);
        prop_assert_eq!(Bundle::parse(&bytes)?, bundle);
    }

    #[test]
    fn a_cut_bundle_is_called_truncated(bytes in packed(), at: Index) {
        let cut = &bytes[..at.index(bytes.len()).max(1)];
        fails(Bundle::parse(cut), ErrorKind::InvalidArgument, "the bundle is truncated");
    }

    #[test]
    fn a_cut_elf_object_is_called_truncated(at: Index) {
        for bytes in [HOST.bytes(), &KernelObject::new(&["a", "b"]).build()] {
            let cut = &bytes[..at.index(bytes.len()).max(1)];
            fails(Bundle::parse(cut), ErrorKind::InvalidArgument, "truncated");
        }
    }

    #[test]
    fn no_change_to_a_bundle_goes_unnoticed(mut bytes in packed(), at: Index, flip in 1..=255_u8) {
        *at.get_mut(&mut bytes) ^= flip;
        prop_assert!(Bundle::parse(&bytes).is_err());
    }

    #[test]
    fn a_forged_manifest_is_refused_or_true(mut bytes in packed(), changes in changes()) {
        let honest = Bundle::parse(&bytes)?;
        let len = u32::from_le_bytes(bytes[12..16].try_into()?) as usize;
        apply(changes, &mut bytes[HEADER..][..len]);
        let digest = blake3::hash(&bytes[HEADER..][..len]);
        bytes[16..HEADER].copy_from_slice(digest.as_bytes());
        if let Ok(forged) = Bundle::parse(&bytes) {
            let facts = |bundle: &Bundle| -> Vec<_> {
                bundle.objects().iter().map(|it| Object::parse(it.bytes()).unwrap()).collect()
            };
            prop_assert_eq!(facts(&forged), facts(&honest));
        }
    }

    #[test]
    fn a_damaged_object_is_refused_or_can_be_packed(objects in objects(), changes in changes()) {
        let mut bytes = objects[0].bytes().to_vec();
        apply(changes, &mut bytes);
        if let Ok(bundle) = Bundle::parse(&bytes) {
            prop_assert_eq!(Bundle::parse(&bundle.to_bytes()?)?, bundle);
        }
    }
}
