//! The work that the host does for any stream, its own or an accelerator's.

use std::panic::{AssertUnwindSafe, catch_unwind};

use xlane_core::{Command, Error, ErrorKind, Result};

use super::{HostMemory, Stores, copy_ranges};

/// Runs a copy or a fill of host memory.
pub(crate) fn touch_memory(command: &Command) -> Result<()> {
    match command {
        Command::Copy { src, dst, ranges, .. } => {
            let (src, dst) = (HostMemory::of(&**src)?, HostMemory::of(&**dst)?.destination()?);
            let stores = Stores::for_size(ranges.iter().map(|range| range.len).sum());
            copy_ranges(src.view(), dst, ranges.iter().copied(), stores);
        }
        Command::Fill { dst, range, byte, .. } => {
            let dst = HostMemory::of(&**dst)?.destination()?;
            dst.slice(range.start, range.end - range.start).fill(*byte);
        }
        other => return Err(unsupported(other)),
    }
    Ok(())
}

/// Runs the caller's code, which is `what`, and gives an error that a stream can end with.
pub(crate) fn run_foreign(what: &str, code: impl FnOnce() -> Result<()>) -> Result<()> {
    match catch_unwind(AssertUnwindSafe(code)) {
        // To whoever waits, these two would mean that the command has not ended.
        Ok(Err(error)) if matches!(error.kind(), ErrorKind::Timeout | ErrorKind::Stuck) => {
            Err(Error::new(ErrorKind::Device, error))
        }
        Ok(outcome) => outcome,
        Err(_) => Err(Error::new(ErrorKind::Device, format_args!("{what} panicked"))),
    }
}

pub(super) fn unsupported(command: &Command) -> Error {
    Error::new(ErrorKind::Unsupported, format_args!("the host cannot run {command:?}"))
}
