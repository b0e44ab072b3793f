//! The contract of `Device`, `Stream` and `Event`.

mod copies;
mod events;
mod memory;
mod sharing;
mod stopping;
mod streams;
mod virtual_memory;
