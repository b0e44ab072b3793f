//! From Rust's errors to the classes in `xlane._errors`.

use std::fmt;

use pyo3::prelude::*;
use pyo3::types::PyString;
use xlane_core::Escaped;

use crate::words::snake_case;

pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;

/// An error that can be made without the interpreter lock.
pub(crate) enum Failure {
    /// The name of its class, less "Error"; its message; and its fault.
    Ours(String, String, Option<String>),
    Python(PyErr),
}

impl Failure {
    fn of_kind(kind: &str, message: impl fmt::Display) -> Self {
        Self::Ours(kind.into(), message.to_string(), None)
    }

    pub(crate) fn invalid(message: impl fmt::Display) -> Self {
        Self::of_kind("InvalidArgument", message)
    }

    pub(crate) fn wrong_type(wanted: &str, value: &Bound<'_, PyAny>) -> Self {
        let found = value.get_type().name().map_or_else(|_| "that".into(), |name| name.to_string());
        Self::of_kind("WrongType", format_args!("{wanted}, not {found}"))
    }

    pub(crate) fn out_of_bounds(message: impl fmt::Display) -> Self {
        Self::of_kind("OutOfBounds", message)
    }

    pub(crate) fn unsupported(message: impl fmt::Display) -> Self {
        Self::of_kind("Unsupported", message)
    }

    pub(crate) fn closed(what: impl fmt::Display) -> Self {
        Self::of_kind("Closed", format_args!("{what} is closed"))
    }

    pub(crate) fn freed() -> Self {
        Self::of_kind("Closed", "the array has been freed")
    }

    pub(crate) fn forked() -> Self {
        let message = "this object was made before a fork, and stays with the parent; \
                       make a new Engine, Heap, Scheduler or Queue in this process";
        Self::of_kind("Forked", message)
    }

    /// The same failure, with `context` in front of its message if it is one of xlane's.
    pub(crate) fn context(self, context: impl fmt::Display) -> Self {
        match self {
            Self::Ours(kind, message, fault) => {
                Self::Ours(kind, format!("{context}: {message}"), fault)
            }
            python => python,
        }
    }

    /// As a value, for a report or a list of results.
    pub(crate) fn into_object(self, py: Python<'_>) -> Py<PyAny> {
        PyErr::from(self).into_value(py).into_any()
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ours(_, message, _) => message.fmt(f),
            Self::Python(error) => error.fmt(f),
        }
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Python(error) => error,
            Failure::Ours(kind, message, fault) => Python::attach(|py| {
                let errors = py.import("xlane._errors");
                let made =
                    errors.and_then(|errors| errors.call_method1("make", (kind, message, fault)));
                made.map_or_else(|error| error, PyErr::from_value)
            }),
        }
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self::Python(error)
    }
}

impl From<fsm_comm::Error> for Failure {
    fn from(error: fsm_comm::Error) -> Self {
        let fault = error.fault().map(|fault| snake_case(fault).replace("d_type", "dtype"));
        Self::Ours(format!("{:?}", error.kind()), error.to_string(), fault)
    }
}

impl From<xlane_core::Error> for Failure {
    fn from(error: xlane_core::Error) -> Self {
        fsm_comm::Error::from(error).into()
    }
}

/// For messages that are made in Python.
#[pyfunction]
pub(crate) fn escaped(text: &Bound<'_, PyString>) -> String {
    Escaped(text.to_string_lossy()).to_string()
}
