//! What only the stand-in can show of the Ascend back end.

#![expect(unsafe_code)]

/// Makes a test that runs in a process of its own, over the stand-in.
macro_rules! on_the_stand_in {
    ($(#[$doc:meta])* fn $test:ident() $body:block) => {
        $(#[$doc])*
        #[test]
        fn $test() {
            ASCEND.isolate(|_| $body);
        }
    };
}

mod absence;
mod batches;
mod coexistence;
mod fabric;
mod failures;
mod kernels;
mod lifetimes;
mod peers;
mod scenario;
mod variants;

use std::path::Path;
use std::{fs, process};

use xlane_device::accelerator::{Function, LaunchConfig, Module};
use xlane_tests::stand_in::set;

use crate::support::*;

const fn npu(ordinal: u32) -> DeviceId {
    DeviceId::new("ascend", ordinal)
}

/// Has `child` load a library that is built from C `source` and needs `beneath`, in place of ACL.
fn load_instead(child: &mut process::Command, folder: &Path, source: &str, beneath: &Path) {
    let library = folder.join("libacl_rt.so");
    compile(&library, source, &[beneath]);
    child.env(acl_sys::LIBRARY_VARIABLE, library);
}

fn compile(library: &Path, source: &str, needs: &[&Path]) {
    let file = library.with_extension("c");
    fs::write(&file, source).unwrap();
    let mut cc = process::Command::new("cc");
    cc.args(["-shared", "-fPIC", "-Wl,--no-as-needed", "-o"]).args([library, &file]).args(needs);
    assert!(cc.status().expect("`cc` linked the stand-in, so it is there").success());
}

/// How often each of `functions` is called during `work`.
fn calls<const N: usize>(functions: [&str; N], work: impl FnOnce()) -> [u64; N] {
    let before = ACL.report();
    work();
    let after = ACL.report();
    functions.map(|function| after.calls_to(function) - before.calls_to(function))
}

/// The kernels whose behaviour the stand-in knows by name.
fn load_kernels(device: &Accelerator) -> Result<Module> {
    let names = ["noop", "add_u32", "copy", "count_blocks", "spin", "trap"];
    device.load_module(KernelObject::new(&names).build())
}

/// A launch whose arguments are the addresses of `memory`, and then `numbers`.
fn launch(
    function: &Function,
    config: &LaunchConfig,
    memory: &[&Arc<dyn Memory>],
    numbers: &[u64],
) -> Result<Command> {
    let words = memory.iter().map(|memory| memory.address()).chain(numbers.iter().copied());
    let arguments = Vec::from_iter(words.flat_map(u64::to_le_bytes));
    // SAFETY: the stand-in checks each kernel's arguments and bounds.
    unsafe { function.launch(config, &arguments, memory.iter().copied().cloned().collect()) }
}
