//! Limits are named and above real use. Past one comes a quick refusal, and a full queue slows its
//! sender and drops nothing.

mod queues;
mod refusals;
mod scale;
