//! The work that the host does for any stream, its own or an accelerator's.

use std::panic::{AssertUnwindSafe, catch_unwind};

use xlane_core::{Command, CopyRange, Error, ErrorKind, Result};

use super::{HostMemory, Stores, copy_ranges};

/// How much of a copy or a fill runs between two yield points: some tens of microseconds' worth.
const CHUNK: u64 = 256 << 10;

/// Runs a copy or a fill of host memory, and calls `give_way` between its chunks.
pub(crate) fn touch_memory(command: &Command, give_way: impl Fn() -> Result<()>) -> Result<()> {
    let chunks =
        |len: u64| (0..len).step_by(CHUNK as usize).map(move |at| (at, CHUNK.min(len - at)));
    match command {
        Command::Copy { src, dst, ranges, .. } => {
            let (src, dst) =
                (HostMemory::of(&**src)?.view(), HostMemory::of(&**dst)?.destination()?);
            let stores = Stores::for_size(ranges.iter().map(|range| range.len).sum());
            let copy = |ranges: &[CopyRange]| copy_ranges(src, dst, ranges.iter().copied(), stores);
            let mut bytes = 0;
            let ends_a_chunk = |range: &CopyRange| {
                bytes = if bytes >= CHUNK { range.len } else { bytes + range.len };
                bytes >= CHUNK
            };
            for group in ranges.split_inclusive(ends_a_chunk) {
                let Some((last, others)) = group.split_last().filter(|it| it.0.len > CHUNK) else {
                    give_way().map(|()| copy(group))?;
                    continue;
                };
                copy(others);
                // From the end, as `memmove` does, if the range is moving up over itself.
                let [from, to] = [(src, last.src), (dst.view(), last.dst)]
                    .map(|(memory, offset)| memory.as_ptr().addr() as u64 + offset);
                let runs_backwards = (from..from + last.len).contains(&to);
                for (at, len) in chunks(last.len) {
                    let at = if runs_backwards { last.len - at - len } else { at };
                    give_way()?;
                    copy(&[CopyRange { src: last.src + at, dst: last.dst + at, len }]);
                }
            }
        }
        Command::Fill { dst, range, byte, .. } => {
            let dst = HostMemory::of(&**dst)?.destination()?;
            for (at, len) in chunks(range.end - range.start) {
                give_way()?;
                dst.slice(range.start + at, len).fill(*byte);
            }
        }
        other => return Err(unsupported(other)),
    }
    Ok(())
}

/// Runs the caller's code, which is `what`, and gives an error that a stream can end with.
pub(crate) fn run_foreign(what: &str, code: impl FnOnce() -> Result<()>) -> Result<()> {
    match catch_unwind(AssertUnwindSafe(code)) {
        Ok(outcome) => outcome.map_err(|error| error.as_ending()),
        Err(_) => Err(Error::new(ErrorKind::Device, format_args!("{what} panicked"))),
    }
}

pub(super) fn unsupported(command: &Command) -> Error {
    Error::new(ErrorKind::Unsupported, format_args!("the host cannot run {command:?}"))
}
