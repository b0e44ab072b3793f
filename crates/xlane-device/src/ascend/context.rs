//! A device's contexts, and borrowing a thread without disturbing the one that is current on it.

use std::cell::Cell;
use std::ptr;

use acl_sys::*;
use parking_lot::{RwLock, RwLockReadGuard};
use xlane_core::Result;

use super::error::{call, log, unless};
use super::runtime::Runtime;
use super::{address, pointer};

thread_local! {
    /// The shared context that was last put on this thread here, rather than by its other users.
    static LENT: Cell<Option<Context>> = const { Cell::new(None) };
}

/// Written while a device is reset. Read by a visit that may have to put back a context that another
/// device lent, so that the context does not die meanwhile.
static RESETTING: RwLock<()> = RwLock::new(());

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Context(pub(super) u64);

/// One count on a device, which others in the process may also hold.
pub(super) struct Contexts {
    ordinal: i32,
    /// The device's default context. No work is done in it, since it is everyone's.
    shared: Option<Context>,
    pub(super) runtime: Runtime,
}

/// Gives a thread its context back when it is dropped.
pub(super) struct Visit<'a> {
    contexts: &'a Contexts,
    found: Found,
    /// Whether the thread's context may have changed.
    moved: bool,
}

/// The context that a thread had.
struct Found {
    context: Option<Context>,
    _no_reset: Option<RwLockReadGuard<'static, ()>>,
}

impl Found {
    /// `kept` is a context that is sure to last.
    fn now(acl: &Acl, kept: Option<Context>) -> Result<Self> {
        let may_die = LENT.get().is_some_and(|lent| Some(lent) != kept);
        let _no_reset = may_die.then(|| RESETTING.read_recursive());
        Ok(Self { context: current(acl)?, _no_reset })
    }
}

impl Contexts {
    pub(super) fn open(runtime: Runtime, ordinal: u32) -> Result<Self> {
        let (acl, ordinal) = (runtime.acl, ordinal as i32);
        let found = Found::now(acl, None)?;
        // SAFETY: the call takes no pointer.
        unsafe { call!(acl, aclrtSetDevice(ordinal)) }?;
        let shared = current(acl);
        let contexts = Self { ordinal, shared: shared.clone().unwrap_or(None), runtime };
        drop(Visit { contexts: &contexts, found, moved: true });
        shared.map(|_| contexts)
    }

    /// Makes the shared context current, and leaves it so.
    pub(super) fn bind_thread(&self) -> Result<()> {
        LENT.set(self.shared);
        self.shared.map_or(Ok(()), |shared| set_current(self.runtime.acl, shared))
    }

    /// Makes `context`, which came from [`create`](Self::create), current for a while.
    pub(super) fn enter(&self, context: Context) -> Result<Visit<'_>> {
        let found = Found::now(self.runtime.acl, self.shared)?;
        let moved = found.context != Some(context);
        if moved {
            set_current(self.runtime.acl, context)?;
        }
        Ok(Visit { contexts: self, found, moved })
    }

    pub(super) fn create(&self) -> Result<Context> {
        let acl = self.runtime.acl;
        // Creating a context makes it current.
        let _visit = Visit { contexts: self, found: Found::now(acl, self.shared)?, moved: true };
        let mut context = ptr::null_mut();
        // SAFETY: `context` outlives the call.
        unsafe { call!(acl, aclrtCreateContext(&mut context, self.ordinal)) }?;
        Ok(Context(address(context)))
    }

    /// # Safety
    /// `context` came from [`create`](Self::create), holds nothing, and is not used again.
    pub(super) unsafe fn destroy(&self, context: Context) -> Result<()> {
        let acl = self.runtime.acl;
        let mut found = Found::now(acl, self.shared)?;
        found.context.take_if(|found| *found == context);
        let _visit = Visit { contexts: self, found, moved: true };
        // SAFETY: the caller vouches for the context.
        unsafe { call!(acl, aclrtDestroyContext(pointer(context.0))) }
    }
}

impl Drop for Contexts {
    fn drop(&mut self) {
        let (acl, _resetting) = (self.runtime.acl, RESETTING.write());
        // A reset may unbind the thread. A context that was only lent may not survive it.
        let is_lent = |&found: &Context| Some(found) == self.shared && Some(found) == LENT.get();
        let found = current(acl).unwrap_or(None).filter(|found| !is_lent(found));
        // SAFETY: this undoes our own `aclrtSetDevice`, and nothing of ours is left on the device.
        log(unsafe { call!(acl, aclrtResetDevice(self.ordinal)) });
        if let Some(found) = found {
            log(set_current(acl, found));
        }
    }
}

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        let restore = |found| set_current(self.contexts.runtime.acl, found).is_ok();
        // ACL cannot leave a thread with no context. One that had none gets what `aclrtSetDevice`
        // would give it, so that other code never comes to work in a context of ours.
        if self.moved && !self.found.context.is_some_and(restore) {
            log(self.contexts.bind_thread());
        }
    }
}

fn current(acl: &Acl) -> Result<Option<Context>> {
    twice(|| {
        let mut context = ptr::null_mut();
        // SAFETY: `context` outlives the call.
        let got = unsafe { call!(acl, aclrtGetCurrentContext(&mut context)) };
        let got = unless(&[ACL_ERROR_RT_CONTEXT_NULL], got)?;
        Ok(got.filter(|()| !context.is_null()).map(|()| Context(address(context))))
    })
}

fn set_current(acl: &Acl, context: Context) -> Result<()> {
    // SAFETY: the runtime gave this context, and refuses one that has been destroyed since.
    twice(|| unsafe { call!(acl, aclrtSetCurrentContext(pointer(context.0))) })
}

/// These calls are harmless to repeat, and giving up would leak a handle or strand the caller.
fn twice<T>(attempt: impl Fn() -> Result<T>) -> Result<T> {
    attempt().or_else(|_| attempt())
}
