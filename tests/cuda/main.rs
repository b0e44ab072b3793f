//! What is peculiar to the CUDA back end. The behaviour that all devices share is in `devices/`.
//!
//! Each test runs in a process of its own, on the stand-in; or, where it can, on the GPU that
//! `XLANE_TEST_DEVICE` names.

#[expect(unsafe_code)]
mod context;
mod copies;
#[expect(unsafe_code)]
mod kernels;
mod loading;
#[expect(unsafe_code)]
mod strictness;
mod support;
