//! The symmetric heap between processes, which are killed and frozen; and its device heap.

mod deaths;
mod devices;
mod hosts;
mod promises;
mod ranks;
