//! The strings and numbers that stand for Rust's enums and durations.

use std::fmt;
use std::time::Duration;

use fsm_comm::{Order, Role};
use hixl_exec::{Access, CallerPath, DevicePath, Transport};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};
use shmem_heap::Op;
use xlane_core::{DType, Priority};

use crate::errors::{Failure, Result};

/// One of a few choices, each with a word.
pub(crate) trait Word: Copy + PartialEq + 'static {
    const NOUN: &str;
    const WORDS: &[(&str, Self)];

    fn parse(word: &str) -> Result<Self> {
        let known = Self::WORDS.iter().find(|(known, _)| *known == word);
        known.map(|&(_, choice)| choice).ok_or_else(|| {
            let words: Vec<_> = Self::WORDS.iter().map(|(word, _)| word).collect();
            Failure::invalid(format_args!("{} must be one of {words:?}, not {word:?}", Self::NOUN))
        })
    }

    fn word(self) -> &'static str {
        Self::WORDS.iter().find(|(_, choice)| *choice == self).map_or("unknown", |(word, _)| word)
    }
}

macro_rules! words {
    ($($type:ty as $noun:literal { $($word:literal: $choice:expr),+ $(,)? })+) => {
        $(impl Word for $type {
            const NOUN: &str = $noun;
            const WORDS: &[(&str, Self)] = &[$(($word, $choice)),+];
        })+
    };
}

words! {
    Access as "access" {
        "none": Self::empty(), "read": Self::READ, "write": Self::WRITE,
        "read_write": Self::READ_WRITE,
    }
    Priority as "priority" { "bulk": Self::Bulk, "urgent": Self::Urgent }
    Transport as "transport" {
        "auto": Self::Auto, "shm": Self::Shm, "tcp": Self::Tcp, "ucx": Self::Ucx,
        "hixl": Self::Hixl,
    }
    CallerPath as "caller_path" { "auto": Self::Auto, "cma": Self::CrossMemory, "ring": Self::Ring }
    DevicePath as "device_path" { "auto": Self::Auto, "ipc": Self::Ipc, "staged": Self::Staged }
    Role as "role" { "prompt": Self::Prompt, "decoder": Self::Decoder, "mix": Self::Mix }
    Order as "order" { "token_major": Self::TokenMajor, "head_major": Self::HeadMajor }
    Op as "op" {
        "sum": Self::Sum, "prod": Self::Product, "min": Self::Min, "max": Self::Max,
        "avg": Self::Average, "and": Self::And, "or": Self::Or, "xor": Self::Xor,
    }
    DType as "dtype" {
        "uint8": Self::U8, "uint16": Self::U16, "uint32": Self::U32, "uint64": Self::U64,
        "int8": Self::I8, "int16": Self::I16, "int32": Self::I32, "int64": Self::I64,
        "float8_e4m3fn": Self::F8E4M3, "float8_e5m2": Self::F8E5M2,
        "float16": Self::F16, "bfloat16": Self::BF16, "float32": Self::F32, "float64": Self::F64,
    }
}

/// The bytes in an element of each dtype, by its word.
pub(crate) fn dtype_sizes(py: Python<'_>) -> PyResult<Bound<'_, PyDict>> {
    DType::WORDS.iter().map(|&(word, dtype)| (word, dtype.size())).into_py_dict(py)
}

/// The name of a variant with no fields, as Python would spell it.
pub(crate) fn snake_case(variant: impl fmt::Debug) -> String {
    let name = format!("{variant:?}");
    let letters = name.char_indices().flat_map(|(index, letter)| {
        let starts_word = index > 0 && letter.is_uppercase();
        starts_word.then_some('_').into_iter().chain(letter.to_lowercase())
    });
    letters.collect()
}

pub(crate) fn seconds(seconds: f64) -> Result<Duration> {
    if seconds >= 0.0 {
        return Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX));
    }
    Err(Failure::invalid(format_args!("a time must be 0 seconds or more, not {seconds}")))
}
