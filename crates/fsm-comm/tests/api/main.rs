//! The public interface, with all clusters in one process. The workspace's `tests/kv_cache` runs
//! each operation across processes, transports and devices.

mod checks;
mod handles;
mod leases;
mod links;
mod resharding;
mod support;
mod views;
