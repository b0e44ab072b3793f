//! Fuzz targets for everything that xlane parses. `docs/testing.md` says how to run them.
//!
//! A crate with private parsers lists them in a module that exists only under `cfg(fuzzing)`.
#![cfg(fuzzing)]

mod kernels;

use std::path::Path;
use std::{env, fs};

use xlane_core::fuzz::Parser;

/// A parser may hold this much at once whatever its input, as for the longest frame.
const FIXED_BYTES: u64 = 2 << 20;
/// And this much more for each byte that it was given.
const BYTES_PER_BYTE: u64 = 512;

/// Some parsers. The first byte of an input chooses among them.
#[derive(Debug)]
pub struct Target(&'static [&'static [Parser]]);

/// Whatever one process sends to another.
pub const WIRE: Target = Target(&[
    fsm_comm::fuzz::PARSERS,
    hixl_exec::fuzz::PARSERS,
    shmem_heap::fuzz::PARSERS,
    xlane_device::fuzz::PARSERS,
    xlane_net::fuzz::PARSERS,
    xqueue_preempt::machine::fuzz::PARSERS,
]);
/// Bundles of kernels, ELF objects and PTX.
pub const BUNDLE: Target = Target(&[kernels::PARSERS]);
/// Model files and safetensors headers.
pub const MODEL_FILE: Target = Target(&[xlane::fuzz::PARSERS]);

impl Target {
    fn parsers(&self) -> impl Iterator<Item = &Parser> {
        self.0.iter().copied().flatten()
    }

    /// Writes the seeds into the corpus: the first folder among libFuzzer's arguments, if any.
    pub fn sow(&self) {
        let Some(corpus) = env::args().skip(1).find(|it| Path::new(it).is_dir()) else { return };
        for (choice, parser) in (0..).zip(self.parsers()) {
            for (index, seed) in (parser.seeds)().into_iter().enumerate() {
                let file = format!("{corpus}/seed-{choice}-{index}");
                fs::write(file, [vec![choice], seed].concat()).unwrap();
            }
        }
    }

    /// Panics if the chosen parser gets `input` wrong, or takes too much memory for it.
    pub fn check(&self, input: &[u8]) {
        if let [choice, bytes @ ..] = input
            && let Some(parser) = self.parsers().nth(usize::from(*choice))
        {
            let peak = allocation_counter::measure(|| (parser.check)(bytes)).bytes_max;
            let most = FIXED_BYTES + BYTES_PER_BYTE * bytes.len() as u64;
            assert!(peak <= most, "{} bytes of input took {peak} of memory", bytes.len());
        }
    }
}
