//! A strict stand-in for `libcuda.so`: the part of CUDA's driver interface that xlane calls, over
//! [`device_sim`]. Link it under that name into a folder on `LD_LIBRARY_PATH`.
//!
//! It takes the liberties that NVIDIA's manual allows the driver. Freeing memory waits for every
//! stream of the device, host functions run one at a time, a batch runs backwards, and a failed
//! task ends the context. Its numbers are its own, so that they check the bindings.
//!
//! The simulation's controls are variables that begin with `CUDA_STAND_IN_`. `STAND_IN_FOR_CUDA`
//! sets the driver's version, which by default is 13000.

#![expect(unsafe_code)]

#[macro_use]
mod call;
mod context;
mod copy;
mod kernel;
mod memory;
mod reduction;
mod stream;

device_sim::face!("CUDA_STAND_IN");
