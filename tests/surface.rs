//! What users rely on and no signature shows. If this compiles, it holds.

use std::error::Error;

const fn is_shared<T: Send + Sync>() {}
const fn is_sent<T: Send>() {}
const fn is_error<T: Error + Send + Sync + Into<xlane_core::Error> + 'static>() {}

macro_rules! each {
    ($holds:ident: $($type:ty),* $(,)?) => { $(const _: () = $holds::<$type>();)* };
}

each!(is_shared:
    xlane_core::Command, acl_sys::Acl, acl_sys::hixl::Hixl,
    xlane_device::Accelerator, xlane_device::host::HostMemory, xlane_device::host::Unit,
    hixl_exec::Channel, hixl_exec::Engine, hixl_exec::EngineBuilder, hixl_exec::Executor,
    hixl_exec::Grant, hixl_exec::Peer, hixl_exec::Pending<hixl_exec::Receipt>, hixl_exec::Region,
    hixl_exec::RemoteRegion, hixl_exec::Secret,
    xqueue_preempt::Scheduler, xqueue_preempt::XQueue, xqueue_preempt::XQueueBuilder,
    fsm_comm::Cache, fsm_comm::Cluster, fsm_comm::Events, fsm_comm::Exposed, fsm_comm::Layers,
    fsm_comm::Lease, fsm_comm::Transfer,
    shmem_heap::Heap, shmem_heap::HeapBuilder, shmem_heap::Symmetric<f32>, shmem_heap::Team,
    aiv_launch::Buffer, aiv_launch::Bundle, aiv_launch::Kernel, aiv_launch::Registry,
);

each!(is_sent:
    hixl_exec::Registered<Vec<u8>>, aiv_launch::Collectives<'static>,
);

each!(is_error:
    xlane_core::Error, xlane_core::OutOfBounds, xlane_core::Refused<Vec<u8>>,
    xlane_core::Refused<xlane_core::Command>, hixl_exec::TaskError, fsm_comm::Error,
);
