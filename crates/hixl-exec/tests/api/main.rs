//! The public interface, with both engines in one process. What needs real processes, such as a
//! kill or a freeze, is in the workspace's `tests/`.

mod calls;
mod churn;
mod executor;
mod fixture;
mod handles;
mod links;
mod regions;
mod transfers;
mod ucx;
