//! One module for each promise.

mod done_means_arrived;
mod every_request_is_answered;
mod every_wait_has_a_deadline;
mod handles_name_one_life_of_one_process;
mod limits_are_named;
mod no_late_bytes;
mod nothing_is_left_behind;
mod strangers_stay_out;
