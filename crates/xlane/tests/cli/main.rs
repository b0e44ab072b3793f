//! The `xlane` executable, run as a user runs it.

mod bench;
mod bench_heap;
mod demo;
mod devices;
mod doctor;
mod escaping;
mod harness;
mod hosts;
mod kernels;
mod metrics;
mod models;
mod pipeline;
mod pull;
mod pull_failures;
mod run;
mod run_output;
mod sched;
mod settings;
mod timeline;
mod usage;
