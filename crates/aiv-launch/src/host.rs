//! What a host kernel is written against.
//!
//! ```
//! use aiv_launch::host::{Block, Stop};
//!
//! #[repr(C)]
//! #[derive(Clone, Copy)]
//! struct Clear {
//!     bytes: *mut u8,
//!     len: usize,
//! }
//!
//! unsafe fn clear(block: &Block, Clear { bytes, len }: Clear) -> Result<(), Stop> {
//!     for index in block.share(len) {
//!         block.yield_point()?;
//!         // SAFETY: the launch vouches for `len` bytes, and no other block has this one.
//!         unsafe { bytes.add(index).write(0) };
//!     }
//!     Ok(())
//! }
//!
//! aiv_launch::export_kernel!(clear, Clear);
//! ```

// This file is also compiled into each kernel object, so it may use nothing but `std`.

use std::ffi::c_void;
use std::num::NonZeroU16;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// The version of the layouts and the statuses below.
pub(crate) const INTERFACE: u32 = 1;

/// An entry returns 0, one of these, or the code of a [`Stop::failed`].
pub(crate) const INTERRUPTED: u32 = 1 << 16;
pub(crate) const PANICKED: u32 = 1 << 17;

/// One of the blocks of a launch.
#[derive(Debug)]
#[repr(C)]
pub struct Block {
    pub(crate) index: u32,
    pub(crate) count: u32,
    /// Takes `context`, and says whether the block may go on.
    pub(crate) pass: unsafe extern "C" fn(*const c_void) -> bool,
    pub(crate) context: *const c_void,
}

/// Why a block returns early.
#[derive(Debug)]
pub struct Stop(u32);

impl Stop {
    /// Fails the launch, and with it the stream. The error names `code`.
    pub const fn failed(code: NonZeroU16) -> Self {
        Self(code.get() as u32)
    }
}

impl Block {
    /// Which block this is, from 0.
    pub fn index(&self) -> u32 {
        self.index
    }

    /// How many blocks the launch has.
    pub fn count(&self) -> u32 {
        self.count
    }

    /// This block's part of `0..len`, when that is dealt out evenly.
    pub fn share(&self, len: usize) -> Range<usize> {
        let edge = |index: u32| (len as u128 * u128::from(index) / u128::from(self.count)) as usize;
        edge(self.index)..edge(self.index + 1)
    }

    /// Waits here while the stream is parked. It fails after a timeout, an abort or the failure of
    /// another block. A kernel is stopped nowhere else, so call it every few microseconds.
    pub fn yield_point(&self) -> Result<(), Stop> {
        // SAFETY: whoever made the block keeps the context for as long as the block is borrowed.
        if unsafe { (self.pass)(self.context) } { Ok(()) } else { Err(Stop(INTERRUPTED)) }
    }
}

/// What an object exports for each kernel.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Export {
    pub(crate) interface: u32,
    pub(crate) argument_size: u32,
    pub(crate) entry: Entry,
}

type Entry = unsafe extern "C" fn(&Block, *const u8) -> u32;

impl Export {
    pub const fn new<Arguments: Copy>(entry: Entry) -> Self {
        Self { interface: INTERFACE, argument_size: size_of::<Arguments>() as u32, entry }
    }

    /// # Safety
    /// `arguments` points to an `Arguments`, aligned or not, with which `kernel` may be called.
    pub unsafe fn call<Arguments: Copy>(
        kernel: unsafe fn(&Block, Arguments) -> Result<(), Stop>,
        block: &Block,
        arguments: *const u8,
    ) -> u32 {
        // SAFETY: the contract is the same.
        let run = || unsafe { kernel(block, arguments.cast::<Arguments>().read_unaligned()) };
        match catch_unwind(AssertUnwindSafe(run)) {
            Ok(Ok(())) => 0,
            Ok(Err(Stop(status))) => status,
            Err(_) => PANICKED,
        }
    }
}

/// Exports a function as the [host kernel](crate::host) of the same name, which takes one value of
/// the given type.
#[macro_export]
macro_rules! export_kernel {
    ($kernel:ident, $arguments:ty) => {
        const _: () = {
            #[unsafe(export_name = concat!("xlane_kernel_", stringify!($kernel)))]
            static EXPORT: $crate::host::Export = $crate::describe_kernel!($kernel, $arguments);
        };
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! describe_kernel {
    ($kernel:ident, $arguments:ty) => {{
        unsafe extern "C" fn __entry(block: &$crate::host::Block, arguments: *const u8) -> u32 {
            // SAFETY: the launch checked the size of the arguments, and its maker vouched for them.
            unsafe { $crate::host::Export::call::<$arguments>($kernel, block, arguments) }
        }
        $crate::host::Export::new::<$arguments>(__entry)
    }};
}
