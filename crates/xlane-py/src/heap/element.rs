//! One symmetric integer: atomics on it, waits for it, and the lock in it.

use pyo3::prelude::*;
use shmem_heap::{Compare, DType, Rank, Slice, Waiting};

use super::blocks::Place;
use super::copy::Direction;
use super::waiting::wait;
use super::{Heap, Open, rank_of};
use crate::errors::{Failure, Result};
use crate::memory::Operand;
use crate::words::{Word, seconds};

#[pyclass(frozen, module = "xlane._native")]
pub(crate) struct Element {
    heap: Py<Heap>,
    place: Place,
    dtype: DType,
    rank: Rank,
}

/// Evaluates `$body` with `$word` as the element's slice, of its own type.
macro_rules! typed {
    ($element:ident, |$word:ident| $body:expr) => {
        typed!($element, $word, $body, U8 u8 I8 i8 U16 u16 I16 i16 U32 u32 I32 i32 U64 u64 I64 i64)
    };
    ($element:ident, $word:ident, $body:expr, $($dtype:ident $type:ident)*) => {
        match $element.dtype {
            $(DType::$dtype => {
                let $word = $element.place.slice()?.cast::<$type>()?;
                $body
            })*
            other => Err(not_an_integer(other.word())),
        }
    };
}

#[pymethods]
impl Element {
    #[new]
    fn new(heap: Py<Heap>, element: &Bound<'_, PyAny>, rank: &Bound<'_, PyAny>) -> Result<Self> {
        let (open, element) = (heap.get().open()?, Operand::readable("the element", element)?);
        let place = open.blocks.find(&element)?;
        let dtype = element.dtype().ok_or_else(|| not_an_integer(&element.elements()))?;
        if element.count() != 1 {
            let count = element.count();
            let message = format_args!("one element is needed, such as x[3:4], not {count}");
            return Err(Failure::invalid(message));
        }
        let this = Self { heap, place, dtype, rank: rank_of("rank", rank)? };
        let check = || typed!(this, |word| Ok(open.heap.atomic(word, this.rank).map(drop)?));
        check().map(|()| this)
    }

    fn load(&self, py: Python<'_>) -> Result<i128> {
        let open = self.heap.get().open()?;
        typed!(self, |word| {
            let atomic = open.heap.atomic(word, self.rank)?;
            Ok(open.reaching(py, self.rank, || atomic.load())?.into())
        })
    }

    /// Gives the value before.
    fn update(&self, py: Python<'_>, how: &str, value: i128) -> Result<i128> {
        let open = self.heap.get().open()?;
        typed!(self, |word| {
            let atomic = open.heap.atomic(word, self.rank)?;
            // Sums wrap, so a negative amount subtracts from an unsigned integer too.
            let value = if how == "swap" { self.fit(value)? } else { value as _ };
            let update = || match how {
                "swap" => atomic.swap(value),
                "add" => atomic.fetch_add(value),
                "and" => atomic.fetch_and(value),
                "or" => atomic.fetch_or(value),
                _ => atomic.fetch_xor(value),
            };
            Ok(open.reaching(py, self.rank, update)?.into())
        })
    }

    fn compare_swap(&self, py: Python<'_>, expected: i128, value: i128) -> Result<i128> {
        let open = self.heap.get().open()?;
        typed!(self, |word| {
            let atomic = open.heap.atomic(word, self.rank)?;
            let (expected, value) = (self.fit(expected)?, self.fit(value)?);
            Ok(open.reaching(py, self.rank, || atomic.compare_swap(expected, value))?.into())
        })
    }

    /// A put to the element's rank, which the element then announces.
    fn signal_put(
        &self,
        dst: &Bound<'_, PyAny>,
        src: &Bound<'_, PyAny>,
        value: i128,
        add: bool,
    ) -> Result<()> {
        if !add {
            typed!(self, |word| self.condition(word, "==", value).map(drop))?;
        }
        self.heap.get().open()?.copy(Direction::Put, dst, src, self.rank)?;
        self.update(dst.py(), if add { "add" } else { "swap" }, value).map(drop)
    }

    fn test(&self, comparison: &str, value: i128) -> Result<bool> {
        let open = self.heap.get().open()?;
        typed!(self, |word| Ok(open.heap.test(word, self.condition(word, comparison, value)?)?))
    }

    fn wait_until(
        &self,
        py: Python<'_>,
        comparison: &str,
        value: i128,
        timeout: Option<f64>,
        writers: Option<Vec<u32>>,
    ) -> Result<i128> {
        let open = self.heap.get().open()?;
        let writers = writers.map(|writers| Vec::from_iter(writers.into_iter().map(Rank)));
        let waiting = open.waiting(timeout)?;
        let waiting = writers.as_deref().map_or(waiting, |writers| waiting.on(writers));
        typed!(self, |word| {
            let condition = self.condition(word, comparison, value)?;
            Ok(wait(py, || waiting.until(word, condition))?.into())
        })
    }

    fn lock(&self, py: Python<'_>, timeout: Option<f64>) -> Result<()> {
        let (open, word) = (self.heap.get().open()?, self.lock_word()?);
        let waiting = open.waiting(timeout)?;
        wait(py, || waiting.lock(word))
    }

    fn try_lock(&self, py: Python<'_>) -> Result<bool> {
        let (open, word) = (self.heap.get().open()?, self.lock_word()?);
        Ok(py.detach(|| open.heap.try_lock(word))?)
    }

    fn unlock(&self, py: Python<'_>) -> Result<()> {
        let (open, word) = (self.heap.get().open()?, self.lock_word()?);
        Ok(py.detach(|| open.heap.unlock(word))?)
    }

    fn recover_lock(&self, py: Python<'_>) -> Result<bool> {
        let (open, word) = (self.heap.get().open()?, self.lock_word()?);
        Ok(py.detach(|| open.heap.recover_lock(word))?)
    }
}

impl Element {
    fn fit<T: TryFrom<i128>>(&self, value: i128) -> Result<T> {
        let dtype = self.dtype;
        T::try_from(value)
            .map_err(|_| Failure::invalid(format_args!("{value} does not fit {}", dtype.word())))
    }

    fn condition<T: TryFrom<i128>>(
        &self,
        _of: Slice<'_, T>,
        comparison: &str,
        value: i128,
    ) -> Result<Compare<T>> {
        let compare = match comparison {
            "==" => Compare::Eq,
            "!=" => Compare::Ne,
            ">" => Compare::Gt,
            ">=" => Compare::Ge,
            "<" => Compare::Lt,
            "<=" => Compare::Le,
            other => {
                let message = format_args!("{other:?} is not one of ==, !=, >, >=, < and <=");
                return Err(Failure::invalid(message));
            }
        };
        self.fit(value).map(compare)
    }

    fn lock_word(&self) -> Result<Slice<'_, u64>> {
        if self.dtype.size() != 8 {
            let dtype = self.dtype.word();
            return Err(Failure::invalid(format_args!("a lock needs 64 bits, not {dtype}")));
        }
        Ok(self.place.slice()?.cast()?)
    }
}

impl Open {
    fn waiting(&self, timeout: Option<f64>) -> Result<Waiting<'_>> {
        let (waiting, timeout) = (self.heap.waiting(), timeout.map(seconds).transpose()?);
        Ok(timeout.map_or(waiting, |timeout| waiting.timeout(timeout)))
    }
}

fn not_an_integer(dtype: &str) -> Failure {
    Failure::invalid(format_args!("atomics, waits and locks need an integer, not {dtype}"))
}
