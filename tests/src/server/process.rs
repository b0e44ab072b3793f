//! Commands about the process rather than its engine.

use std::time::Duration;
use std::{hint, io, iter, mem, panic, process, thread};

use rustix::io::Errno;
use rustix::process::{self as sys, DumpableBehavior, PTracer, Resource, Rlimit, Signal};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};
use rustix::time::{ClockId, clock_gettime};
use xlane_device::host::{HostMemory, read_process};

use super::Server;
use crate::Leak;

/// Call before any thread is started.
pub(super) fn prepare() -> io::Result<()> {
    // A panic on one of the engine's own threads must fail the test too.
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::exit(101);
    }));

    // Even under root, the kernel then judges `process_vm_readv` as for any user.
    let mut sets = capabilities(None)?;
    sets.effective.remove(CapabilitySet::SYS_PTRACE);
    sets.permitted.remove(CapabilitySet::SYS_PTRACE);
    set_capabilities(None, sets)?;
    if let Some(test) = sys::getppid() {
        // Has Yama admit the test's other nodes. It fails where there is no Yama.
        let _ = sys::set_ptracer(PTracer::ProcessID(test));
    }

    // A frozen node cannot see its input end.
    Ok(sys::set_parent_process_death_signal(Some(Signal::KILL))?)
}

impl Server {
    pub(crate) fn cpu_time(&self) -> Duration {
        clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap()
    }

    pub(crate) fn heap_bytes(&self) -> u64 {
        let stats = stats_alloc::INSTRUMENTED_SYSTEM.stats();
        stats.bytes_allocated.saturating_sub(stats.bytes_deallocated) as u64
    }

    pub(crate) fn leak(&self, leak: Leak) {
        match leak {
            Leak::Heap(bytes) => mem::forget(hint::black_box(vec![0_u8; bytes])),
            Leak::Pages(bytes) => {
                let pages = HostMemory::private(bytes as u64).unwrap();
                pages.view_mut().unwrap().copy_from(vec![1; bytes][..].into());
                mem::forget(pages);
            }
            Leak::Descriptor => mem::forget(io::pipe().unwrap().0),
            Leak::Mapping => {
                let pool = HostMemory::shared_sparse(1).unwrap();
                mem::forget(HostMemory::import(pool.export().unwrap()).unwrap());
            }
            Leak::Thread => drop(thread::spawn(|| thread::sleep(Duration::MAX))),
            Leak::SharedFile => mem::forget(tempfile::tempfile_in("/dev/shm").unwrap()),
        }
    }

    pub(crate) fn may_read(&self, pid: u32) -> Result<(), String> {
        // Permission is checked first, so a bad address shows that it was given.
        match read_process(pid, iter::once(0..1), &[(&mut [0][..]).into()]) {
            Err(cause) if Errno::from_io_error(&cause) != Some(Errno::FAULT) => {
                Err(cause.to_string())
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn forbid_reading(&self) {
        sys::set_dumpable_behavior(DumpableBehavior::NotDumpable).unwrap();
    }

    pub(crate) fn limit_descriptors(&self, most: u64) -> bool {
        let limit = Rlimit { current: Some(most), ..sys::getrlimit(Resource::Nofile) };
        sys::setrlimit(Resource::Nofile, limit).is_ok()
    }
}
