//! The memory that a server or a client has registered.

use std::ffi::{CStr, CString};

use device_sim::memory::{Access, Claim, Class, Span, space};

use super::*;

pub(super) struct Registration<T> {
    pub(super) tag: CString,
    pub(super) span: Span,
    /// What else its owner keeps of it.
    pub(super) extra: T,
    _claim: Claim,
    _live: Live,
}

impl<T> Table<Registration<T>> {
    pub(super) fn register(
        &mut self,
        device: Device,
        (tag, memory): (&CStr, CommMem),
        extra: impl FnOnce(&Span) -> Result<T>,
    ) -> Result<usize> {
        let CommMem { r#type, addr, size } = memory;
        if r#type == CommMemType::COMM_MEM_TYPE_HOST {
            return Err(Failure::new(FAILED, "host memory is not simulated"));
        }
        require!(r#type == CommMemType::COMM_MEM_TYPE_DEVICE, INVALID, "{type:?} is no memory");
        let span = space().span(device, addr.addr(), size as usize, Access::Write)?;
        let is_own = span.class() == Class::Allocated && span.device() == Some(device) && size > 0;
        require!(is_own, INVALID, "only memory from aclrtMalloc on this device can be registered");
        require!(!self.any(|it| *it.tag == *tag), INVALID, "the tag {tag:?} is in use");
        require!(!self.any(|it| it.span.overlaps(&span)), INVALID, "it overlaps a registration");

        let (tag, extra, _claim) = (tag.into(), extra(&span)?, span.clone().claim());
        let _live = Live::new("fabric registration");
        Ok(self.insert(Registration { tag, span, extra, _claim, _live }))
    }

    pub(super) fn check_empty(&self) -> Result {
        require!(self.0.is_empty(), INVALID, "it still has registered memory");
        Ok(())
    }
}

/// The `len` bytes at `address`, if they are all in `span`.
pub(super) fn part(span: &Span, address: usize, len: usize) -> Option<Span> {
    let offset = address.checked_sub(span.address())?;
    (offset.checked_add(len)? <= span.size()).then(|| span.part(offset, len))
}
