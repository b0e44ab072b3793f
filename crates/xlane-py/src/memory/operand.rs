//! Python's memory, held for the length of one call on a heap, or of one command.

use std::ops::Range;
use std::ptr::{self, NonNull};

use hixl_exec::Access;
use pyo3::prelude::*;
use xlane_core::{CopyRange, DType, DeviceId};
use xlane_device::host::{View, ViewMut};

use super::buffer::read_only;
use super::{Array, borrow_for};
use crate::errors::{Failure, Result};
use crate::words::Word;

pub(crate) struct Operand {
    /// What errors call it.
    name: &'static str,
    array: Array,
    access: Access,
    /// From its lowest byte to its highest.
    span: Range<u64>,
}

impl Operand {
    pub(crate) fn readable(name: &'static str, memory: &Bound<'_, PyAny>) -> Result<Self> {
        Self::new(name, memory, Access::READ)
    }

    pub(crate) fn writable(name: &'static str, memory: &Bound<'_, PyAny>) -> Result<Self> {
        Self::new(name, memory, Access::READ_WRITE)
    }

    fn new(name: &'static str, memory: &Bound<'_, PyAny>, access: Access) -> Result<Self> {
        let array = borrow_for(memory, access).map_err(|failure| failure.context(name))?;
        let mut span = array.address..array.address;
        if !array.shape.contains(&0) {
            span.end += array.item_size;
            for (len, stride) in array.long_axes() {
                let reach = (len - 1).saturating_mul(stride.unsigned_abs());
                match stride < 0 {
                    true => span.start = span.start.saturating_sub(reach),
                    false => span.end = span.end.saturating_add(reach),
                }
            }
        }
        Ok(Self { name, array, access, span })
    }

    pub(crate) fn name(&self) -> &'static str {
        self.name
    }

    pub(crate) fn device(&self) -> DeviceId {
        self.array.device
    }

    pub(crate) fn dtype(&self) -> Option<DType> {
        self.array.dtype
    }

    pub(crate) fn item_size(&self) -> u64 {
        self.array.item_size
    }

    pub(crate) fn count(&self) -> u64 {
        self.array.shape.iter().fold(1, |count, &len| count.saturating_mul(len))
    }

    pub(crate) fn span(&self) -> Range<u64> {
        self.span.clone()
    }

    /// The name of its dtype, or failing that the size.
    pub(crate) fn elements(&self) -> String {
        let unnamed = || format!("{}-byte elements of another dtype", self.item_size());
        self.dtype().map_or_else(unnamed, |dtype| dtype.word().into())
    }

    /// All of its span, gaps included.
    pub(crate) fn view(&self) -> Result<View<'_>> {
        let Self { name, array: Array { device, .. }, span, .. } = self;
        if *device != DeviceId::HOST {
            let message = format_args!("{name} is on {device}, and this call needs host memory");
            return Err(Failure::unsupported(message));
        }
        let start = NonNull::new(ptr::with_exposed_provenance_mut(span.start as usize));
        let len = (span.end - span.start) as usize;
        // SAFETY: an array's elements lie in one allocation, which its owner keeps while `self`
        // lives. Only an empty one has no address.
        Ok(unsafe { View::new(start.unwrap_or(NonNull::dangling()), len) })
    }

    pub(crate) fn view_mut(&self) -> Result<ViewMut<'_>> {
        if !self.access.contains(Access::WRITE) {
            return Err(read_only());
        }
        // SAFETY: the memory was lent for writing, and Rust holds no reference to it.
        self.view().map(|view| unsafe { ViewMut::new(view) })
    }

    /// Refuses it unless its elements lie side by side, in C's order.
    pub(crate) fn contiguous(self) -> Result<Self> {
        if self.is_contiguous() {
            return Ok(self);
        }
        let Self { name, array: Array { shape, strides, .. }, .. } = self;
        Err(Failure::invalid(format_args!(
            "{name} is not contiguous: it has the shape {shape:?} and strides of {strides:?} bytes"
        )))
    }

    pub(crate) fn check_same_dtype(&self, other: &Self) -> Result<()> {
        if (self.dtype(), self.item_size()) == (other.dtype(), other.item_size()) {
            return Ok(());
        }
        let [ours, theirs] = [self, other].map(|it| format!("{} holds {}", it.name, it.elements()));
        Err(Failure::invalid(format_args!("{ours}, and {theirs}")))
    }

    /// The longest runs that copy its elements to those of `dst`, as offsets into their spans.
    pub(crate) fn runs_to<'a>(
        &'a self,
        dst: &'a Self,
    ) -> Result<impl ExactSizeIterator<Item = CopyRange> + Send + 'a> {
        self.check_same_dtype(dst)?;
        let (from, to) = (&self.array, &dst.array);
        let are_contiguous = self.is_contiguous() && dst.is_contiguous();
        if from.shape != to.shape && !(are_contiguous && self.count() == dst.count()) {
            let [ours, theirs] =
                [self, dst].map(|it| format!("{} has the shape {:?}", it.name, it.array.shape));
            return Err(Failure::invalid(format_args!("{ours}, and {theirs}")));
        }
        let outer = self.outer_axes().max(dst.outer_axes());
        let (outer, inner) = from.shape.split_at(outer);
        let len = inner.iter().product::<u64>() * from.item_size;
        let runs = if len == 0 { 0 } else { outer.iter().product::<u64>() as usize };
        Ok((0..runs).map(move |run| {
            let [src, dst] = [self, dst].map(|it| it.offset_of(run as u64, outer));
            CopyRange { src, dst, len }
        }))
    }

    fn is_contiguous(&self) -> bool {
        self.outer_axes() == 0
    }

    /// How many axes come before those that are contiguous.
    fn outer_axes(&self) -> usize {
        let Array { shape, strides, item_size, .. } = &self.array;
        let mut run = *item_size;
        let has_gaps = |(&len, &stride): (&u64, &i64)| {
            let has_gaps = len > 1 && stride != run as i64;
            run = run.saturating_mul(len);
            has_gaps && !self.span.is_empty()
        };
        shape.iter().zip(strides).rposition(has_gaps).map_or(0, |axis| axis + 1)
    }

    /// Where the `run`-th run starts, counted in C's order over the `outer` axes.
    fn offset_of(&self, mut run: u64, outer: &[u64]) -> u64 {
        let mut offset = self.array.address - self.span.start;
        for (&len, &stride) in outer.iter().zip(&self.array.strides).rev() {
            offset = offset.wrapping_add_signed((run % len) as i64 * stride);
            run /= len;
        }
        offset
    }
}
