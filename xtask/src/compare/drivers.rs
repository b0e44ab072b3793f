//! Prepares the contestants of each suite that will run.

use anyhow::{Context, Result};

use super::matrix::{Job, Suite};
use super::sandbox::{Outcome, Sandbox};
use super::{heap, transfers, ucx};
use crate::workspace::Workspace;

pub(super) struct Drivers {
    sandbox: Sandbox,
    transfers: Option<transfers::Drivers>,
    heap: Option<heap::Drivers>,
    ucx: Option<ucx::Drivers>,
}

impl Drivers {
    /// With xlane `alone`, nothing of the peers is needed.
    pub(super) fn prepare(
        workspace: &Workspace,
        needs: impl Fn(Suite) -> bool,
        alone: bool,
    ) -> Result<Self> {
        let sandbox = Sandbox::new(&workspace.sh)?;
        let transfers = needs(Suite::Transfers)
            .then(|| transfers::Drivers::prepare(workspace, alone))
            .transpose()?;
        let heap =
            needs(Suite::Heap).then(|| heap::Drivers::prepare(workspace, alone)).transpose()?;
        let ucx = needs(Suite::Ucx).then(|| ucx::Drivers::prepare(workspace, alone)).transpose()?;
        Ok(Self { sandbox, transfers, heap, ucx })
    }

    pub(super) fn run(&self, job: Job) -> Result<Outcome> {
        const UNPREPARED: &str = "its suite was not prepared";
        match job {
            Job::Heap(program, ranks) => {
                self.heap.as_ref().context(UNPREPARED)?.run(&self.sandbox, program, ranks)
            }
            Job::Ucx(layer, contestant) => {
                self.ucx.as_ref().context(UNPREPARED)?.run(&self.sandbox, layer, contestant)
            }
            _ => self.transfers.as_ref().context(UNPREPARED)?.run(&self.sandbox, job),
        }
    }
}
