//! Copies: in batches where the driver can, and one by one where it cannot.

use std::mem;

use arrayvec::ArrayVec;
use cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM;
use cudarc::driver::sys::{CUmemcpyAttributes, CUmemcpySrcAccessOrder, CUstream};
use xlane_core::{CopyRange, Result};

use super::context::Context;
use super::library::{BatchCopy, Library, call};
use super::status::Status;
use crate::accelerator::driver::Route;

/// The driver names no limit. This keeps a batch on the stack, and the device busy meanwhile.
const BATCH: usize = 1024;

pub(super) struct Copier {
    between_devices: Option<BatchCopy>,
    with_pinned: Option<BatchCopy>,
}

impl Copier {
    pub(super) fn new(library: &Library, context: &Context) -> Result<Self> {
        // A batch faults on registered memory that the device knows by another address.
        let same_address =
            context.attribute(CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM)? != 0;
        let batch = library.batch_copy;
        Ok(Self { between_devices: batch, with_pinned: batch.filter(|_| same_address) })
    }

    pub(super) fn can_batch(&self) -> bool {
        self.between_devices.is_some()
    }

    /// # Safety
    /// The context of `stream` must be current, and `pieces` must lie in memory that suits `route`
    /// until the stream has finished with them.
    pub(super) unsafe fn enqueue(
        &self,
        stream: CUstream,
        route: Route,
        pieces: &mut dyn Iterator<Item = CopyRange>,
    ) -> Result<()> {
        let batch_copy = match route {
            Route::Within | Route::Across => self.between_devices,
            Route::Upload { pinned } | Route::Download { pinned } => {
                self.with_pinned.filter(|_| pinned)
            }
        };
        let mut pieces = pieces.peekable();
        while let Some(first @ CopyRange { src, dst, len }) = pieces.next() {
            // SAFETY: the caller vouches for the stream and the pieces.
            let status = unsafe {
                match batch_copy.filter(|_| pieces.peek().is_some()) {
                    Some(copy) => batch(copy, stream, [first].into_iter().chain(&mut pieces)),
                    None => call!(cuMemcpyAsync(dst, src, len as usize, stream)),
                }
            };
            status.check()?;
        }
        Ok(())
    }
}

/// Enqueues as many of `pieces` as make one batch, on the terms of [`Copier::enqueue`].
unsafe fn batch(
    copy: BatchCopy,
    stream: CUstream,
    pieces: impl Iterator<Item = CopyRange>,
) -> Status {
    let (mut dsts, mut srcs) = (ArrayVec::<u64, BATCH>::new(), ArrayVec::<u64, BATCH>::new());
    let mut sizes = ArrayVec::<usize, BATCH>::new();
    for CopyRange { src, dst, len } in pieces.take(BATCH) {
        dsts.push(dst);
        srcs.push(src);
        sizes.push(len as usize);
    }
    // SAFETY: zeros mean no hints and no flags.
    let mut attributes: CUmemcpyAttributes = unsafe { mem::zeroed() };
    attributes.srcAccessOrder = CUmemcpySrcAccessOrder::CU_MEMCPY_SRC_ACCESS_ORDER_STREAM;
    let (count, mut start, mut failed) = (sizes.len(), 0, 0);
    let (dsts, srcs, sizes) = (dsts.as_mut_ptr(), srcs.as_mut_ptr(), sizes.as_mut_ptr());
    // SAFETY: each array has `count` entries, and one set of attributes covers them all.
    let code = unsafe {
        copy(dsts, srcs, sizes, count, &mut attributes, &mut start, 1, &mut failed, stream)
    };
    Status::new("cuMemcpyBatchAsync", code)
}
