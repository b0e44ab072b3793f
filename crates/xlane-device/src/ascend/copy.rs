//! Copies, in batches where ACL has them.

use std::ffi::c_void;
use std::sync::atomic::Ordering;

use acl_sys::*;
use xlane_core::{CopyRange, ErrorKind, Result};

use super::error::call;
use super::{Ascend, pointer, stream};
use crate::accelerator::driver::{Raw, Route};

/// The most entries that ACL takes in one batch.
const BATCH: usize = 4096;

const HOST: aclrtMemLocation =
    aclrtMemLocation { id: 0, r#type: aclrtMemLocationType::ACL_MEM_LOCATION_TYPE_HOST };

/// Where pieces go, with the right context current.
struct Copier<'a> {
    acl: &'a Acl,
    stream: Option<aclrtStream>,
    kind: aclrtMemcpyKind,
}

#[derive(Default)]
struct Batch {
    dsts: Vec<*mut c_void>,
    srcs: Vec<*mut c_void>,
    sizes: Vec<usize>,
}

/// # Safety
/// As for [`Driver::copy`](crate::accelerator::driver::Driver::copy).
pub(super) unsafe fn copy(
    device: &Ascend,
    stream: Option<Raw>,
    route: Route,
    pieces: &mut dyn Iterator<Item = CopyRange>,
) -> Result<()> {
    let here = device.memory_location();
    let (kind, ends, pinned) = match route {
        Route::Upload { pinned } => {
            (aclrtMemcpyKind::ACL_MEMCPY_HOST_TO_DEVICE, Some((HOST, here)), pinned)
        }
        Route::Download { pinned } => {
            (aclrtMemcpyKind::ACL_MEMCPY_DEVICE_TO_HOST, Some((here, HOST)), pinned)
        }
        // No batch goes from device to device.
        Route::Within | Route::Across => (aclrtMemcpyKind::ACL_MEMCPY_DEVICE_TO_DEVICE, None, true),
    };
    // A pageable copy would block in any case, and its stream is idle.
    let stream = stream.filter(|_| pinned);
    let _visit = stream.map_or_else(|| device.enter(), |it| stream::enter(device, it))?;
    let copier = Copier { acl: device.acl, stream: stream.map(|it| pointer(it.handle)), kind };

    let (mut pieces, mut batch) = (pieces.peekable(), Batch::default());
    while let Some(piece) = pieces.next() {
        let ends = ends.filter(|_| device.has_batches.load(Ordering::Relaxed));
        let (Some(ends), Some(_)) = (ends, pieces.peek()) else {
            // SAFETY: the caller vouches for the stream and the piece.
            unsafe { copier.one(pointer(piece.dst), pointer(piece.src), piece.len as usize) }?;
            continue;
        };
        batch.refill([piece].into_iter().chain(&mut pieces).take(BATCH));
        // SAFETY: the caller vouches for the stream and the pieces.
        unsafe {
            match copier.many(&mut batch, ends) {
                // Every release has the call, but a product may refuse it.
                Err(error) if error.kind() == ErrorKind::Unsupported => {
                    copier.each(&batch)?;
                    device.has_batches.store(false, Ordering::Relaxed);
                }
                copied => copied?,
            }
        }
    }
    Ok(())
}

impl Batch {
    fn refill(&mut self, pieces: impl Iterator<Item = CopyRange>) {
        self.dsts.clear();
        self.srcs.clear();
        self.sizes.clear();
        for CopyRange { src, dst, len } in pieces {
            self.dsts.push(pointer(dst));
            self.srcs.push(pointer(src));
            self.sizes.push(len as usize);
        }
    }
}

/// Each method needs its pieces to be live memory of the right kind until they have been copied.
impl Copier<'_> {
    unsafe fn one(&self, dst: *mut c_void, src: *mut c_void, len: usize) -> Result<()> {
        let Self { acl, stream, kind } = *self;
        // SAFETY: the caller vouches for the piece.
        unsafe {
            match stream {
                Some(stream) => call!(acl, aclrtMemcpyAsync(dst, len, src, len, kind, stream)),
                None => call!(acl, aclrtMemcpy(dst, len, src, len, kind)),
            }
        }
    }

    unsafe fn each(&self, Batch { dsts, srcs, sizes }: &Batch) -> Result<()> {
        let mut pieces = dsts.iter().zip(srcs).zip(sizes);
        // SAFETY: the caller vouches for the pieces.
        pieces.try_for_each(|((&dst, &src), &len)| unsafe { self.one(dst, src, len) })
    }

    unsafe fn many(
        &self,
        batch: &mut Batch,
        (from, to): (aclrtMemLocation, aclrtMemLocation),
    ) -> Result<()> {
        let (dsts, srcs) = (batch.dsts.as_mut_ptr(), batch.srcs.as_mut_ptr());
        let (lens, n) = (batch.sizes.as_mut_ptr(), batch.sizes.len());
        // One attribute covers the entries from the first on.
        let ends = &mut aclrtMemcpyBatchAttr { srcLoc: from, dstLoc: to, ..Default::default() };
        let (first, failed) = (&mut 0, &mut 0);
        // SAFETY: the caller vouches for the pieces. The arrays have `n` entries, and are only
        // read, so the lengths can also serve as the destinations' sizes.
        unsafe {
            match self.stream {
                Some(on) => call!(
                    self.acl,
                    aclrtMemcpyBatchAsync(dsts, lens, srcs, lens, n, ends, first, 1, failed, on)
                ),
                None => call!(
                    self.acl,
                    aclrtMemcpyBatch(dsts, lens, srcs, lens, n, ends, first, 1, failed)
                ),
            }
        }
    }
}
