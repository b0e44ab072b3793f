//! A queue's part in the process's metrics. It is all read from the log, so it costs commands nothing.

use xlane_core::meter::{Errors, Metric, Sheet};

use super::Queue;

const QUEUES: Metric = Metric::new("xlane_queues", "This process's queues.");
const DEPTH: Metric = Metric::new("xlane_queue_depth", "Commands that have yet to end.");
const COMMANDS: Metric =
    Metric::new("xlane_queue_commands_total", "Commands that have been submitted.");
const ERRORS: Metric =
    Metric::new("xlane_queue_errors_total", "Queues that a command's failure has ended.");

impl Queue {
    pub(crate) fn report(&self, [name, device]: &[String; 2], sheet: &mut Sheet) {
        let state = self.state.lock();
        let (log, errors) = (&state.log, Errors::default());
        let (submitted, pending, in_flight) = (log.submitted, log.backlog(), log.in_flight_count());
        let (is_idle, is_stopped) = (log.is_drained(), log.is_stopped());
        // Until those before it have ended, an earlier failure could take a failure's place.
        if let Err(error) = log.endings.check_through(log.first_open() - 1) {
            errors.count(error.kind());
        }
        drop(state);

        let labels = |state| [("queue", &**name), ("device", &**device), ("state", state)];
        sheet.gauge(QUEUES, &labels("idle"), is_idle.into());
        sheet.gauge(QUEUES, &labels("running"), (!is_idle && !is_stopped).into());
        sheet.gauge(QUEUES, &labels("suspended"), (!is_idle && is_stopped).into());
        sheet.gauge(DEPTH, &labels("pending"), pending);
        sheet.gauge(DEPTH, &labels("in_flight"), in_flight);
        sheet.counter(COMMANDS, &labels("")[..2], submitted);
        sheet.errors(ERRORS, &errors);
    }
}
