use std::path::PathBuf;

use pyo3::prelude::*;
use xqueue_preempt::Builtin;
use xqueue_preempt::machine::{Secret, Socket};

use crate::errors::Result;
use crate::owned::Owned;

#[pyclass(frozen, module = "xlane._native")]
pub(crate) struct Scheduler(pub(super) Owned<xqueue_preempt::Scheduler>);

#[pymethods]
impl Scheduler {
    #[new]
    fn new(policy: &str) -> Result<Self> {
        Ok(Self(Owned::new(xqueue_preempt::Scheduler::new(policy.parse::<Builtin>()?)?)))
    }

    #[staticmethod]
    fn machine(py: Python<'_>, path: Option<PathBuf>) -> Result<Self> {
        let socket = match path {
            Some(path) => Socket::new(path, Secret::load()?),
            None => Socket::from_env()?,
        };
        Ok(Self(Owned::new(py.detach(|| xqueue_preempt::Scheduler::machine(socket))?)))
    }

    fn set_policy(&self, py: Python<'_>, policy: &str) -> Result<()> {
        let (scheduler, policy) = (self.0.get()?, policy.parse::<Builtin>()?);
        Ok(py.detach(|| scheduler.set_policy(policy))?)
    }
}
