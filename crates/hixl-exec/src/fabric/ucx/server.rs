//! A worker that serves a peer: UCX's own gets, and those that come as [`parcels`](super::parcels).

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::Arc;

use xlane_core::Result;
use xlane_device::host::View;
use zerocopy::{FromBytes, little_endian as le};

use super::context::{Context, pointer};
use super::gather::{Gather, Parts};
use super::messages::Inbox;
use super::parcels::{ANSWER, ASK, GREETING, Row};
use super::sys::*;
use super::worker::Worker;
use crate::fabric::Bell;

pub(super) struct Server {
    worker: Worker,
    /// After the worker, which reads them until it has gone.
    answers: Box<Answers>,
}

struct Answers {
    api: &'static Api,
    worker: *mut ucp_worker,
    gather: Gather,
    /// The endpoints to clients that are owed a greeting.
    strangers: RefCell<Vec<*mut ucp_ep>>,
    sending: RefCell<VecDeque<(*mut c_void, Box<Answer>)>>,
    /// Kept for their room.
    #[expect(clippy::vec_box, reason = "an answer must not move while it is being sent")]
    spare: RefCell<Vec<Box<Answer>>>,
}

#[derive(Default)]
struct Answer {
    parcel: le::U32,
    parts: Parts,
}

impl Server {
    pub(super) fn new(context: &Arc<Context>) -> Result<Self> {
        let (worker, (strangers, sending, spare)) = (Worker::new(context)?, Default::default());
        let (api, gather) = (context.api, Gather::new(context.api)?);
        let answers = Answers { api, worker: worker.raw, gather, strangers, sending, spare };
        let server = Self { worker, answers: Box::new(answers) };
        // SAFETY: `answers` is boxed, and outlives the worker.
        unsafe {
            server.worker.listen::<GREETING, _>(&*server.answers)?;
            server.worker.listen::<ASK, _>(&*server.answers)?;
        }
        Ok(server)
    }

    pub(super) fn address(&self) -> Result<Vec<u8>> {
        self.worker.address()
    }

    pub(super) fn run(&mut self, stop: &Bell) -> Result<()> {
        self.worker.serve(stop, || self.answers.tidy())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let sending = self.answers.sending.get_mut().iter();
        // SAFETY: each is live. Freeing only gives up hearing of its end.
        sending.for_each(|&(request, _)| unsafe { (self.worker.api().ucp_request_free)(request) });
    }
}

impl Answers {
    fn tidy(&self) {
        // SAFETY: an endpoint that was made here is live until the worker goes.
        self.strangers.borrow_mut().retain(|&it| unsafe { self.api.greet(it) }.is_none());
        let mut sending = self.sending.borrow_mut();
        while let Some((request, answer)) =
            sending.pop_front_if(|it| self.status(it.0) != UCS_INPROGRESS)
        {
            // SAFETY: it is live, and has left the list.
            unsafe { (self.api.ucp_request_free)(request) };
            self.spare.borrow_mut().push(answer);
        }
    }

    fn status(&self, request: *mut c_void) -> ucs_status_t {
        // SAFETY: a request is live for as long as it is listed.
        unsafe { (self.api.ucp_request_check_status)(request) }
    }

    /// Says whether the endpoint can still be used.
    fn send(&self, client: *mut ucp_ep, rows: &[Row]) -> bool {
        let mut answer = self.spare.borrow_mut().pop().unwrap_or_default();
        answer.parcel = rows[0].parcel;
        answer.parts.clear();
        answer.parts.extend(rows.iter().filter_map(|row| {
            let start = NonNull::new(pointer(row.address.get()).cast())?;
            // SAFETY: as with any get, the peer is trusted to ask only for what is on loan, and a
            // loan that is cut short destroys this worker first.
            Some(unsafe { View::new(start, row.len.get() as usize) })
        }));
        let params = ucp_request_param_t {
            op_attr_mask: UCP_OP_ATTR_FIELD_FLAGS
                | UCP_OP_ATTR_FIELD_DATATYPE
                | UCP_OP_ATTR_FIELD_MEMORY_TYPE,
            flags: UCP_AM_SEND_FLAG_EAGER,
            datatype: self.gather.datatype,
            memory_type: UCS_MEMORY_TYPE_HOST,
            ..Default::default()
        };
        let Answer { parcel, parts } = &*answer;
        let (header, len) = ((&raw const *parcel).cast(), size_of_val(parcel));
        // SAFETY: no send on the endpoint has failed since it brought the question, so it is live.
        // The answer is kept until the request ends.
        let sent = unsafe {
            let send = self.api.ucp_am_send_nbx;
            send(client, ANSWER, header, len, (&raw const *parts).cast(), 1, &params)
        };
        if let Some(status) = status_of(sent) {
            self.spare.borrow_mut().push(answer);
            return status == UCS_OK;
        }
        self.sending.borrow_mut().push_back((sent, answer));
        matches!(self.status(sent), UCS_OK | UCS_INPROGRESS)
    }
}

/// A client learns of a failure from its own endpoint.
extern "C" fn ignore(_: *mut c_void, _: *mut ucp_ep, _: ucs_status_t) {}

impl Inbox for Answers {
    fn receive(&self, kind: u32, sender: Option<*mut ucp_ep>, _header: &[u8], body: &[u8]) {
        if kind == GREETING && !body.is_empty() {
            let handler = ucp_err_handler_t { cb: Some(ignore), ..Default::default() };
            // SAFETY: this runs as the worker is driven, and a client greets with its address.
            let client = unsafe { self.api.connect(self.worker, body, handler) };
            self.strangers.borrow_mut().extend(client);
        } else if let (Some(client), Ok(rows)) = (sender, <[Row]>::ref_from_bytes(body)) {
            rows.chunk_by(|a, b| a.parcel == b.parcel).all(|parcel| self.send(client, parcel));
        }
    }
}
