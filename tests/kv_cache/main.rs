//! Every operation of `fsm-comm` between processes: on shared memory and TCP, with caches on the
//! host and on the stand-in for Ascend.

mod contents;
mod failures;
mod hosts;
mod layers;
mod operations;
mod workers;
