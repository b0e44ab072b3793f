//! The commands in which a stream waits for the other members' streams.

use shmem_heap::{Team, Yielding};
use xlane_core::{Command, Error, ErrorKind, Result, Sequence};

use super::Queue;

/// The barriers of one call on a device. Before the first, the members may have yet to agree.
#[derive(Default)]
pub(super) struct Meeting {
    unagreed: Option<String>,
}

/// Withdraws from the team if its command is dropped unrun, so that the others need not time out.
struct Attendance(Option<Team>);

impl Meeting {
    pub(super) fn after_agreeing_on(call: String) -> Self {
        Self { unagreed: Some(call) }
    }

    /// Submits a barrier. It fails if a member has given up, and so may have changed what was read.
    pub(super) fn hold(&mut self, queue: &mut Queue<'_>) -> Result<Sequence> {
        let unagreed = self.unagreed.take();
        queue.meet(|team| {
            unagreed.map_or(Ok(()), |call| team.agree_on(Ok(call)))?;
            team.confirm_reads()
        })
    }
}

impl Queue<'_> {
    /// Submits a host function that takes `steps` of the team.
    pub(super) fn meet(
        &mut self,
        steps: impl FnOnce(Yielding<'_>) -> Result<()> + Send + 'static,
    ) -> Result<Sequence> {
        let attendance = Attendance(Some(self.team.clone()));
        self.submit(Command::try_host_function(move |yield_point| {
            let team = attendance.keep();
            // An error ends the stream, and with it all later steps.
            steps(team.yielding(Some(yield_point))).inspect_err(|it| team.withdraw(it.clone()))
        }))
    }
}

impl Attendance {
    fn keep(mut self) -> Team {
        self.0.take().expect("only this takes the team")
    }
}

impl Drop for Attendance {
    fn drop(&mut self) {
        if let Some(team) = &self.0 {
            team.withdraw(Error::new(ErrorKind::Cancelled, "its stream dropped a collective"));
        }
    }
}
