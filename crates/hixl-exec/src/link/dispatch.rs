//! What each frame does when it arrives. An error from here ends the link.

use std::sync::Arc;

use xlane_core::{Error, ErrorKind, Result};

use super::admission::Wanted;
use super::{Link, Request};
use crate::Path;
use crate::memory::Node;
use crate::outcome::Stop;
use crate::wire::{Frame, Queue, RequestId};

impl Link {
    pub(super) fn dispatch(self: &Arc<Self>, frame: Frame<'_>) -> Result<()> {
        if self.check().is_err() && frame != Frame::Goodbye {
            return Ok(());
        }
        let (registry, mail) = (&self.core.registry, &self.core.mail);
        match frame {
            Frame::Heartbeat => {}
            Frame::Goodbye => return Err(peer_hung_up()),

            Frame::Lookup { id, name } => self.offer(id, registry.named(name)),
            Frame::Redeem { id, key } => {
                self.offer(id, registry.keyed(key).map(|node| node.outermost().clone()))
            }
            Frame::Sample { id } => self.lend_sample(id)?,
            Frame::Found { id, offer } => {
                if let Some(Request::Lookup(outcome)) = self.request(id) {
                    outcome.finish(offer);
                }
            }
            Frame::Unshare { pool } => self.neighbour().iter().for_each(|it| it.unmap(pool)),
            Frame::Borrow(request) => self.lend(request),
            Frame::Lent { region, pledge, export } => self.lent(region, pledge, export),
            Frame::Recall { region } => self.recalled(region),

            Frame::Read { head, inline } => self.admit(head, Wanted::Read { inline }, None)?,
            Frame::Write { head, source, inline, notification } => {
                let notification = notification.map(<[u8]>::to_vec);
                self.admit(head, Wanted::Write { source, notification }, inline)?;
            }
            Frame::More { id, ranges } => self.admit_more(id, ranges)?,
            Frame::Abort { id } => {
                self.end_loan(self.peers_own(id)?);
                self.abort(id);
            }
            Frame::Fence { link, id } => self.core.fence(link, id),

            Frame::Go { id } => match self.request(id) {
                Some(Request::Push(push)) => self.feed(push.feed.clone()),
                _ => self.send(&Frame::Abort { id }),
            },
            Frame::Data { id, bytes } => {
                if let Some(Request::Fetch(job)) = self.request(id) {
                    job.fill(bytes, self.stream_path());
                }
            }
            Frame::Answer { id, verdict } => self.answered(id, verdict),

            Frame::Serving { epoch, server } => self.serving(epoch, server),
            Frame::Lost { epoch } => self.replace_server(epoch),
            Frame::Expose { id, address, key } => {
                if let Some(Request::Fetch(job)) = self.request(id) {
                    self.exposed(job, address, key);
                }
            }
            Frame::Taken { id } => self.taken(id),
            Frame::Vouch { id, verdict } => match (self.request(id), verdict) {
                (Some(Request::Fetch(job)), Ok(())) => {
                    job.moved(job.plan.bytes(), self.stream_path())
                }
                (Some(Request::Fetch(job)), Err(why)) => job.stop_soon(why),
                _ => {}
            },

            Frame::Notify { id, payload } => {
                if let Some(payload) = payload {
                    mail.deliver(Queue::Notifications, self, payload.to_vec());
                }
                self.send(&Frame::Answer { id, verdict: Ok(self.stream_path()) });
            }
            Frame::Message { tag, payload } => {
                if self.hand_to_handler(tag, payload).is_none() {
                    mail.deliver(Queue::Channel(tag), self, payload.to_vec());
                }
            }
            Frame::Call { id, tag, payload } => self.answer_call(id, tag, payload),
            Frame::Reply { id, reply } => {
                if let Some(Request::Call(question)) = self.request(id) {
                    question.settle(reply.map(|bytes| bytes.to_vec()));
                }
            }
            Frame::Credit { queue, bytes } => self.credit(queue, bytes),
        }
        Ok(())
    }

    pub(crate) fn offer(self: &Arc<Self>, id: RequestId, node: Result<Arc<Node>>) {
        let offer = node.map(|node| {
            self.share(&node);
            node.offer()
        });
        self.send(&Frame::Found { id, offer });
    }

    fn taken(&self, id: RequestId) {
        self.end_loan(id);
        match self.request(id) {
            Some(Request::Feed(job)) => self.vouch(&job),
            Some(Request::Push(push)) => self.vouch(&push.feed),
            _ => {}
        }
    }

    fn answered(&self, id: RequestId, verdict: Result<Path>) {
        self.end_loan(id);
        // The peer's own words for this would read as if they were about our end.
        let reword =
            |why: Error| if why.kind() == ErrorKind::Disconnected { peer_hung_up() } else { why };
        match (self.request(id), verdict.map_err(reword)) {
            (Some(Request::Push(push)), verdict) => push.decided(verdict),
            (Some(Request::Notice(notice)), verdict) => notice.settle(verdict.map(drop)),
            (Some(Request::Fetch(job)), Err(refusal)) => job.stop_soon(refusal),
            _ => {}
        }
        self.core.doubts.resolve(self.id, id);
    }
}

pub(super) fn peer_hung_up() -> Error {
    Error::new(ErrorKind::Disconnected, "the peer hung up")
}
