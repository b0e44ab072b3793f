//! Notifies: one flag on a device, which other processes can share.

use std::ffi::{CStr, c_char};
use std::sync::Arc;
use std::time::Duration;

use device_sim::memory::{Physical, space};
use device_sim::share::{self, ANYONE, Export};
use device_sim::stream::Task;

use crate::ipc::{allow, parse_key, write_key};
use crate::prelude::*;
use crate::stream::queue;

const KIND: &str = "notify";

pub(crate) struct Notify {
    pub(crate) context: usize,
    /// Shared with its export, and with each task that uses it.
    flag: Arc<Physical>,
    export: Option<Export>,
    _live: Live,
}

impl Runtime {
    fn notify(&mut self, handle: Pointer) -> Result<&mut Notify> {
        self.context()?;
        self.notifies.get_mut(handle.addr())
    }

    fn add_notify(&mut self, flag: Arc<Physical>) -> Result<usize> {
        let context = self.context()?;
        Ok(self.notifies.insert(Notify { context, flag, export: None, _live: Live::new(KIND) }))
    }
}

#[apply(export)]
fn aclrtCreateNotify(notify: Out<Pointer>, _flags: NotifyFlags) -> Result {
    let mut runtime = runtime();
    let flag = Physical::new(runtime.device()?, 8)?;
    flag.update(|_| Some(0));
    notify.set_address(runtime.add_notify(flag)?)
}

#[apply(export)]
fn aclrtDestroyNotify(notify: Pointer) -> Result {
    let mut runtime = runtime();
    let Notify { flag, export, .. } = runtime.notify(notify)?;
    let is_idle = Arc::strong_count(flag) == 1 + usize::from(export.is_some());
    require!(is_idle, ACL_ERROR_RELATIVE_RESOURCE_NOT_CLEARED, "it is used by pending work");
    export.as_ref().map(Export::close).transpose()?;
    runtime.notifies.remove(notify.addr()).map(drop)
}

#[apply(export)]
fn aclrtRecordNotify(notify: Pointer, stream: Pointer) -> Result {
    let flag = runtime().notify(notify)?.flag.clone();
    Ok(queue(stream)?.0.submit(Task::new(move |_| {
        flag.update(|_| Some(1));
        Ok(())
    }))?)
}

#[apply(export)]
fn aclrtWaitAndResetNotify(notify: Pointer, stream: Pointer, seconds: u32) -> Result {
    let flag = runtime().notify(notify)?.flag.clone();
    let wait = Task::new(move |turn| turn.wait_until(|| flag.update(|_| Some(0)) == 1));
    let limit = (seconds > 0).then(|| Duration::from_secs(seconds.into()));
    Ok(queue(stream)?.0.submit(wait.within(limit))?)
}

#[apply(export)]
fn aclrtNotifyGetExportKey(
    notify: Pointer,
    key: Array<c_char>,
    capacity: usize,
    flags: NotifyExportFlags,
) -> Result {
    let mut runtime = runtime();
    let notify = runtime.notify(notify)?;
    require!(notify.export.is_none(), ACL_ERROR_RT_PARAM_INVALID, "it is already exported");
    let export = Export::new(KIND, &notify.flag, 0, 8)?;
    if flags.contains(NotifyExportFlags::ACL_RT_NOTIFY_EXPORT_FLAG_DISABLE_PID_VALIDATION) {
        export.allow(&[ANYONE])?;
    }
    // SAFETY: the caller gave the capacity.
    unsafe { write_key(&export, &key, capacity) }?;
    notify.export = Some(export);
    Ok(())
}

#[apply(export)]
fn aclrtNotifySetImportPid(notify: Pointer, ids: Array<i32>, count: usize) -> Result {
    // SAFETY: the caller gave the count.
    allow(runtime().notify(notify)?.export.as_ref(), &unsafe { ids.read(count) }?)
}

#[apply(export)]
fn aclrtNotifyImportByKey(notify: Out<Pointer>, key: &CStr, flags: NotifyImportFlags) -> Result {
    let mut runtime = runtime();
    let (device, flag) = (runtime.device()?, share::import(KIND, parse_key(key)?)?);
    if flags.contains(NotifyImportFlags::ACL_RT_NOTIFY_IMPORT_FLAG_ENABLE_PEER_ACCESS) {
        space().set_peer_access(device, flag.device(), true);
    }
    space().check_peer_access(device, flag.device())?;
    notify.set_address(runtime.add_notify(flag)?)
}
