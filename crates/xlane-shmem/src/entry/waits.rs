//! Waiting for, and testing, this PE's own variables.

use std::ffi::c_int;

use shmem_heap::{Compare, Result, Slice, Word};

use super::null;
use crate::call::{Call, Class};
use crate::invalid;
use crate::pe::Pe;

/// `xl_watch`.
#[repr(C)]
struct Watch {
    variables: *const u8,
    count: usize,
    /// Null, or for each variable whether to leave it out.
    excluded: *const c_int,
    comparison: c_int,
    values: *const u8,
    has_value_for_each: bool,
}

/// `enum xl_patience`.
#[derive(Clone, Copy)]
#[repr(C)]
#[expect(dead_code, reason = "C makes them")]
enum Patience {
    Test,
    Wait,
}

impl Patience {
    fn until<T>(self, pe: &Pe, mut poll: impl FnMut() -> Option<T>) -> Result<Option<T>> {
        match self {
            Self::Test => Ok(poll()),
            Self::Wait => pe.heap.wait(poll).map(Some),
        }
    }
}

/// Says whether the variable at an index meets its condition: now, or after waiting for that.
type Meets<'a> = &'a dyn Fn(usize, Patience) -> Result<bool>;

impl Watch {
    fn included(&self, among: impl Iterator<Item = usize>) -> impl Iterator<Item = usize> {
        // SAFETY: the program vouches for `count` flags, and the indices are below that.
        among.filter(|&index| self.excluded.is_null() || unsafe { *self.excluded.add(index) } == 0)
    }

    /// Gives what `look` does, or `None` if there is nothing to look at.
    fn run<R>(
        &self,
        call: &Call,
        look: impl FnOnce(&Pe, Meets<'_>) -> Result<Option<R>>,
    ) -> Option<R> {
        call.run(|pe| match (call.width, call.class == Class::Signed) {
            _ if self.included(0..self.count).next().is_none() => Ok(None),
            (2, true) => look(pe, &self.condition::<i16>(pe)?),
            (2, false) => look(pe, &self.condition::<u16>(pe)?),
            (4, true) => look(pe, &self.condition::<i32>(pe)?),
            (4, false) => look(pe, &self.condition::<u32>(pe)?),
            (_, true) => look(pe, &self.condition::<i64>(pe)?),
            (_, false) => look(pe, &self.condition::<u64>(pe)?),
        })
    }

    fn condition<T: Word>(&self, pe: &Pe) -> Result<impl Fn(usize, Patience) -> Result<bool>> {
        let variables: Slice<'_, T> = pe.symmetric(self.variables.cast(), self.count)?;
        let compare = comparison(self.comparison)?;
        if self.values.is_null() {
            return Err(null("cmp_values"));
        }
        let meets = move |index: usize, patience| {
            let place = if self.has_value_for_each { index } else { 0 };
            // SAFETY: the program vouches for a value, or for one for each variable.
            let value = unsafe { self.values.cast::<T>().add(place).read_unaligned() };
            let (variable, condition) = (variables.at(index)?, compare(value));
            match patience {
                Patience::Test => pe.heap.test(variable, condition),
                Patience::Wait => pe.heap.wait_until(variable, condition).map(|_| true),
            }
        };
        // What can be wrong with one variable is wrong with the first.
        meets(0, Patience::Test).map(|_| meets)
    }
}

fn comparison<T>(code: c_int) -> Result<fn(T) -> Compare<T>> {
    Ok(match code {
        1 => Compare::Eq,
        2 => Compare::Ne,
        3 => Compare::Gt,
        4 => Compare::Ge,
        5 => Compare::Lt,
        6 => Compare::Le,
        _ => return Err(invalid(format_args!("{code} is not a SHMEM_CMP_ comparison"))),
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn xl_all(call: &Call, patience: Patience, watch: &Watch) -> bool {
    let all_met = watch.run(call, |_, meets| {
        // A variable that has met the condition is done with, even if it changes again.
        let mut outcomes = watch.included(0..watch.count).map(|index| meets(index, patience));
        outcomes.find(|met| *met != Ok(true)).transpose()
    });
    all_met.unwrap_or(true)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn xl_any(call: &Call, patience: Patience, watch: &Watch) -> usize {
    let found = watch.run(call, |pe, meets| {
        // Repeated calls must come to every variable that meets the condition.
        let first = fastrand::usize(..watch.count);
        let order = || (first..watch.count).chain(0..first);
        patience
            .until(pe, || watch.included(order()).find(|&it| meets(it, Patience::Test) == Ok(true)))
    });
    found.unwrap_or(usize::MAX)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn xl_some(
    call: &Call,
    patience: Patience,
    watch: &Watch,
    indices: *mut usize,
) -> usize {
    let found = watch.run(call, |pe, meets| {
        if indices.is_null() {
            return Err(null("indices"));
        }
        patience.until(pe, || {
            let is_met = |&index: &usize| meets(index, Patience::Test) == Ok(true);
            let met = watch.included(0..watch.count).filter(is_met).enumerate();
            // SAFETY: the program vouches for room for `count` indices.
            let written = met.map(|(place, index)| unsafe { indices.add(place).write(index) });
            written.fold(None, |count, ()| Some(count.unwrap_or(0) + 1))
        })
    });
    found.unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn xl_signal_fetch(call: &Call, word: *const u64) -> u64 {
    call.run(|pe| pe.heap.atomic(pe.symmetric(word, 1)?, pe.heap.rank())?.load())
}

#[unsafe(no_mangle)]
extern "C" fn xl_signal_wait_until(call: &Call, word: *const u64, code: c_int, value: u64) -> u64 {
    call.run(|pe| pe.heap.wait_until(pe.symmetric(word, 1)?, comparison(code)?(value)))
}
