//! Teams, and their collectives on Python's arrays.

use std::sync::Arc;

use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use shmem_heap::{Collective, DType, Op, Rank, View, ViewMut};

use super::waiting::{together, wait};
use super::{Heap, Open, rank_of};
use crate::errors::{Failure, Result};
use crate::memory::Operand;
use crate::owned::Owned;
use crate::words::Word;

#[pyclass(frozen, module = "xlane._native")]
pub(crate) struct Team {
    heap: Py<Heap>,
    team: Owned<Mutex<Option<shmem_heap::Team>>>,
    #[pyo3(get)]
    rank: u32,
    #[pyo3(get)]
    members: Vec<u32>,
}

impl Team {
    pub(super) fn new(heap: Py<Heap>, team: shmem_heap::Team) -> Self {
        let (rank, members) = (team.rank().0, team.members().iter().map(|it| it.0).collect());
        Self { heap, team: Owned::new(Mutex::new(Some(team))), rank, members }
    }

    /// The team, and a hold on its heap for the length of a call.
    fn open(&self) -> Result<(shmem_heap::Team, Arc<Open>)> {
        let (heap, team) = (self.heap.get().open()?, self.team.get()?.lock().clone());
        Ok((team.ok_or_else(|| Failure::closed("the team"))?, heap))
    }

    fn sibling(&self, py: Python<'_>, team: shmem_heap::Team) -> Self {
        Self::new(self.heap.clone_ref(py), team)
    }
}

#[pymethods]
impl Team {
    fn barrier(&self, py: Python<'_>) -> Result<()> {
        let (team, _heap) = self.open()?;
        wait(py, || team.barrier())
    }

    /// Takes the place of a collective call whose arguments the package has refused.
    fn refuse(&self, py: Python<'_>, why: &str) -> Result<()> {
        let (team, _heap) = self.open()?;
        match together::<()>(py, &team, Err(Failure::invalid(why))) {
            Err(raised @ Failure::Python(_)) => Err(raised),
            _ => Ok(()),
        }
    }

    /// With no `out`, it works in place.
    fn run(
        &self,
        name: &str,
        src: &Bound<'_, PyAny>,
        out: Option<&Bound<'_, PyAny>>,
        op: &Bound<'_, PyAny>,
        root: &Bound<'_, PyAny>,
    ) -> Result<()> {
        let (py, (team, _heap)) = (src.py(), self.open()?);
        let arguments = || {
            let (collective, buffers) = (collective(name, op, root)?, Buffers::new(src, out)?);
            buffers.check(collective, team.ranks())?;
            Ok((collective, buffers))
        };
        let (collective, buffers) = together(py, &team, arguments())?;
        if buffers.out.dtype().is_none() {
            buffers.agree_on_dtype(py, &team, name)?;
        }
        let dtype = buffers.out.dtype().unwrap_or(DType::U8);
        buffers.wait(py, |src, out| team.run(collective, dtype, src, out))
    }

    fn all_gather_uneven(
        &self,
        src: &Bound<'_, PyAny>,
        out: &Bound<'_, PyAny>,
    ) -> Result<Vec<u64>> {
        let (py, (team, _heap)) = (src.py(), self.open()?);
        let buffers = together(py, &team, Buffers::new(src, Some(out)))?;
        buffers.agree_on_dtype(py, &team, "all_gather_uneven")?;
        let lengths = buffers.wait(py, |src, out| team.all_gather_uneven(src, out))?;
        let size = buffers.out.item_size().max(1);
        Ok(lengths.into_iter().map(|bytes| bytes as u64 / size).collect())
    }

    fn split_strided(
        &self,
        py: Python<'_>,
        start: u32,
        stride: i32,
        size: u32,
    ) -> Result<Option<Self>> {
        let (team, _heap) = self.open()?;
        let part = wait(py, || team.split_strided(Rank(start), stride, size))?;
        Ok(part.map(|part| self.sibling(py, part)))
    }

    fn split_2d(&self, py: Python<'_>, columns: u32) -> Result<(Self, Self)> {
        let (team, _heap) = self.open()?;
        let (row, column) = wait(py, || team.split_2d(columns))?;
        Ok((self.sibling(py, row), self.sibling(py, column)))
    }

    fn close(&self, py: Python<'_>) {
        let team = self.team.if_ours().and_then(|team| team.lock().take());
        py.detach(|| drop(team));
    }
}

fn collective(name: &str, op: &Bound<'_, PyAny>, root: &Bound<'_, PyAny>) -> Result<Collective> {
    let word =
        || op.extract::<PyBackedStr>().map_err(|_| Failure::wrong_type("op must be a str", op));
    let (op, root) = (|| Op::parse(&word()?), || rank_of("root", root));
    Ok(match name {
        "all_gather" => Collective::AllGather,
        "all_to_all" => Collective::AllToAll,
        "broadcast" => Collective::Broadcast { root: root()? },
        "all_reduce" => Collective::AllReduce(op()?),
        "reduce" => Collective::Reduce { op: op()?, root: root()? },
        _ => Collective::ReduceScatter(op()?),
    })
}

/// Contiguous, on the host, and of one dtype.
struct Buffers {
    /// `None` for a call in place.
    src: Option<Operand>,
    out: Operand,
}

impl Buffers {
    fn new(src: &Bound<'_, PyAny>, out: Option<&Bound<'_, PyAny>>) -> Result<Self> {
        let (src, out) = match out {
            Some(out) => (Some(Operand::readable("src", src)?), Operand::writable("out", out)?),
            None => (None, Operand::writable("src", src)?),
        };
        let this = Self { src: src.map(Operand::contiguous).transpose()?, out: out.contiguous()? };
        this.src().view().and(this.out.view())?;
        this.src().check_same_dtype(&this.out).map(|()| this)
    }

    fn src(&self) -> &Operand {
        self.src.as_ref().unwrap_or(&self.out)
    }

    /// A dtype that xlane has no name for travels as bytes, so what the heap would check of its
    /// elements is checked here.
    fn check(&self, collective: Collective, members: u32) -> Result<()> {
        let (src, count) = (self.src(), self.src().count());
        match collective {
            _ if src.dtype().is_some() => Ok(()),
            Collective::AllToAll if !count.is_multiple_of(members.into()) => {
                Err(Failure::invalid(format_args!("{count} elements do not make {members} blocks")))
            }
            Collective::AllToAll | Collective::AllGather | Collective::Broadcast { .. } => Ok(()),
            _ => Err(Failure::unsupported(format_args!("cannot reduce {}", src.elements()))),
        }
    }

    fn wait<T: Send>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(View<'_>, ViewMut<'_>) -> xlane_core::Result<T> + Send,
    ) -> Result<T> {
        wait(py, || Ok::<_, Failure>(call(self.src().view()?, self.out.view_mut()?)?))
    }

    fn agree_on_dtype(&self, py: Python<'_>, team: &shmem_heap::Team, call: &str) -> Result<()> {
        let description = format!("{call} of {}", self.out.elements());
        wait(py, || team.agree_on(Ok(description)))
    }
}
