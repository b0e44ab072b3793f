//! The CUDA back end, over NVIDIA's driver, which is loaded at run time.

mod context;
mod copy;
mod driver;
mod kernel;
mod library;
mod memory;
mod status;

use crate::accelerator::driver::Backend;

pub(crate) const BACKEND: Backend = Backend {
    name: "cuda",
    count: context::device_count,
    open: |ordinal| Ok(Box::new(driver::Gpu::open(ordinal)?)),
};
