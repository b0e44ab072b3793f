//! Contexts, and opening and closing a device.

use std::cell::Cell;
use std::sync::Arc;

use device_sim::memory::space;
use device_sim::stream::Group;

use crate::device::{logical, physical};
use crate::prelude::*;

thread_local! {
    static CURRENT: Cell<usize> = const { Cell::new(0) };
}

pub(crate) struct Context {
    pub(crate) device: Device,
    pub(crate) group: Group,
    /// What the null stream stands for, once it has been used.
    pub(crate) default_stream: Option<usize>,
    /// A device's default context is not a resource of its own.
    created: Option<Live>,
}

pub(crate) struct OpenDevice {
    default_context: usize,
    counts: Vec<Live>,
}

impl Context {
    fn new(device: Device, created: Option<Live>) -> Self {
        Self { device, group: Group::default(), default_stream: None, created }
    }
}

impl Runtime {
    /// The handle of this thread's context, which it must have.
    pub(crate) fn context(&self) -> Result<usize> {
        self.probe().map_err(|_| Failure::mistake(ACL_ERROR_RT_CONTEXT_NULL, NO_CONTEXT))
    }

    /// The device of this thread's context, which it must have.
    pub(crate) fn device(&self) -> Result<Device> {
        Ok(self.contexts.get(self.context()?)?.device)
    }

    /// Asking whether there is a context is no mistake.
    fn probe(&self) -> Result<usize> {
        let live = Some(CURRENT.get()).filter(|handle| self.contexts.0.contains_key(handle));
        live.ok_or_else(|| Failure::new(ACL_ERROR_RT_CONTEXT_NULL, NO_CONTEXT))
    }

    fn destroy_context(&mut self, handle: usize) -> Result {
        let &Context { device, default_stream, .. } = self.contexts.get(handle)?;
        let is_last = self.contexts.0.values().filter(|it| it.device == device).count() == 1;
        let streams = || self.streams.0.iter().filter(|(_, stream)| stream.context == handle);
        let remaining = [
            (streams().any(|(&it, _)| Some(it) != default_stream), "a stream"),
            (streams().any(|(_, it)| !it.queue.is_idle()), "pending work"),
            (self.events.any(|it| it.context == handle), "an event"),
            (self.notifies.any(|it| it.context == handle), "a notify"),
            (self.modules.any(|it| it.context == handle), "a loaded binary"),
            (is_last && self.physicals.any(|it| it.device == device), "physical memory"),
            (is_last && space().has_memory_on(device), "memory"),
        ];
        for (remains, what) in remaining {
            require!(!remains, ACL_ERROR_RT_CONTEXT_RELEASE_ERROR, "the context still has {what}");
        }
        if is_last {
            space().clear_peer_access(device);
        }
        default_stream.map(|stream| self.streams.remove(stream)).transpose()?;
        self.contexts.remove(handle).map(drop)
    }
}

const NO_CONTEXT: &str = "this thread has no current context";

#[apply(export)]
fn aclrtSetDevice(id: i32) -> Result {
    let device = physical(id)?;
    let runtime = &mut *runtime();
    runtime.check_initialised()?;
    let open = runtime.open_devices.entry(device).or_insert_with(|| OpenDevice {
        default_context: runtime.contexts.insert(Context::new(device, None)),
        counts: Vec::new(),
    });
    open.counts.push(Live::new("open device"));
    CURRENT.set(open.default_context);
    Ok(())
}

#[apply(export)]
fn aclrtResetDevice(id: i32) -> Result {
    let (device, mut runtime) = (physical(id)?, runtime());
    let Some(open) = runtime.open_devices.get_mut(&device) else {
        let message = format_args!("device {id} was reset more often than it was set");
        return Err(Failure::mistake(ACL_ERROR_RT_CONTEXT_NULL, message));
    };
    if open.counts.len() > 1 {
        open.counts.pop();
        return Ok(());
    }
    let default_context = open.default_context;
    let has_others = runtime.contexts.any(|it| it.device == device && it.created.is_some());
    require!(!has_others, ACL_ERROR_RT_CONTEXT_RELEASE_ERROR, "the device still has a context");
    runtime.destroy_context(default_context)?;
    runtime.open_devices.remove(&device);
    Ok(())
}

#[apply(export)]
fn aclrtGetDevice(id: Out<i32>) -> Result {
    let runtime = runtime();
    id.set(logical(runtime.contexts.get(runtime.probe()?)?.device)? as i32)
}

#[apply(export)]
fn aclrtSynchronizeDevice() -> Result {
    let queues: Vec<_> = {
        let runtime = runtime();
        let context = runtime.context()?;
        let streams = runtime.streams.0.values().filter(|stream| stream.context == context);
        streams.map(|stream| Arc::clone(&stream.queue)).collect()
    };
    let outcomes: Vec<_> = queues.iter().map(|queue| queue.synchronize(None)).collect();
    Ok(outcomes.into_iter().collect::<device_sim::Result>()?)
}

#[apply(export)]
fn aclrtCreateContext(context: Out<Pointer>, id: i32) -> Result {
    let (device, mut runtime) = (physical(id)?, runtime());
    runtime.check_initialised()?;
    CURRENT.set(runtime.contexts.insert(Context::new(device, Some(Live::new("context")))));
    context.set_address(CURRENT.get())
}

#[apply(export)]
fn aclrtDestroyContext(context: Pointer) -> Result {
    let mut runtime = runtime();
    let is_created = runtime.contexts.get(context.addr())?.created.is_some();
    require!(is_created, ACL_ERROR_RT_PARAM_INVALID, "a default context cannot be destroyed");
    runtime.destroy_context(context.addr())
}

#[apply(export)]
fn aclrtSetCurrentContext(context: Pointer) -> Result {
    runtime().contexts.get(context.addr())?;
    CURRENT.set(context.addr());
    Ok(())
}

#[apply(export)]
fn aclrtGetCurrentContext(context: Out<Pointer>) -> Result {
    context.set_address(runtime().probe()?)
}
