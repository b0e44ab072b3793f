//! Memory that the host cannot touch. Only a stream moves its bytes, so each device has a
//! [`Station`]: threads that wait on streams, which the control thread and the movers must not.

mod buffers;
mod fence;
mod quarantine;
mod resident;
mod station;
mod trip;

pub(crate) use buffers::Buffer;
pub(crate) use quarantine::{Loan, Quarantine};
pub(crate) use resident::Resident;
pub(crate) use station::{Station, Stations};
pub(crate) use trip::{End, Tenant, Trip};
