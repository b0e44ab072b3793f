//! The decode rank. As each layer arrives, an urgent command reads it out of the cache, as attention
//! would. It is what those commands read that is checked.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use fsm_comm::{ErrorKind, Lease, LeaseEnd};
use xlane_core::{Command, CopyRange};

use super::Seat;
use super::queues::Queues;
use super::record::{PrefillRecord, QueueRecord};
use super::story::{self, Story};
use super::worker::{Pool, Worker, key};
use crate::demo::trace::{TraceFile, now};
use crate::pair::PATIENCE;

/// How often the bulk queue is refilled.
const STEP: Duration = Duration::from_millis(1);

pub(super) fn play(mut seat: Seat<'_>, trace: Result<Option<TraceFile>>) -> Result<()> {
    let ip = seat.meeting.own_ip()?;
    let made = trace.and_then(|trace| Ok((Decode::new(&seat, ip)?, trace)));
    let ((mut decode, trace), _): (_, Vec<String>) =
        seat.meeting.share(made, |(it, _)| it.worker.cluster.address().to_string())?;

    seat.meeting.agree(story::introduce(seat.pipeline, &decode.worker.model))?;

    let (lease, arrived) = (decode.reserve(), now());
    let lease = seat.meeting.agree(lease)?;

    let met = arrived..now();
    let (queues, records): (_, Vec<Option<PrefillRecord>>) =
        seat.meeting.share(decode.receive(lease), |_| ())?;

    seat.meeting.agree(decode.check())?;
    let prefill = records.into_iter().flatten().collect();
    let story = Story::new(seat.pipeline, &decode.worker.model, prefill, queues, met)?;
    story.tell()?;
    trace.map_or(Ok(()), |file| file.write(&story.timeline()))
}

struct Decode {
    queues: Queues,
    /// Every layer, laid out densely.
    output: Pool,
    worker: Worker,
}

impl Decode {
    fn new(seat: &Seat<'_>, ip: IpAddr) -> Result<Self> {
        let (worker, storage) = (Worker::new(seat, ip)?, seat.pipeline.plan.storage);
        let output = Pool::new(worker.cluster.engine(), storage, "output", worker.model.bytes())?;
        Ok(Self { queues: Queues::new(&worker, storage)?, output, worker })
    }

    fn reserve(&self) -> Result<Lease> {
        Ok(self.worker.cluster.reserve(key(), self.worker.prompt(), PATIENCE)?)
    }

    fn receive(&mut self, lease: Lease) -> Result<QueueRecord> {
        self.queues.keep_bulk_busy()?;
        for layer in 0..self.worker.model.layers() {
            let read = self.read(layer)?;
            while !self.has_arrived(&lease, layer)? {
                self.queues.keep_bulk_busy()?;
            }
            self.queues.submit_urgent(read)?;
            self.queues.keep_bulk_busy()?;
        }
        let end = lease.wait(PATIENCE)?.end;
        ensure!(end == LeaseEnd::Filled, "the cache did not all arrive: {end:?}");
        self.queues.drain()
    }

    fn has_arrived(&self, lease: &Lease, layer: u32) -> Result<bool> {
        match lease.wait_layer(layer, STEP) {
            Err(error) if error.kind() == ErrorKind::Timeout && !lease.has_ended() => {
                // The lease does not hear of a rank that dies before it has begun to push.
                let lost = self.worker.cluster.links().into_iter().find_map(|link| link.error);
                lost.map_or(Ok(false), |error| Err(error.into()))
            }
            // It may have ended well since the timeout.
            _ => Ok(lease.wait_layer(layer, Duration::ZERO).map(|()| true)?),
        }
    }

    fn read(&self, layer: u32) -> Result<Command> {
        let Worker { model, pool, .. } = &self.worker;
        let start = u64::from(layer) * model.dense_bytes(model.tokens);
        let ranges = self.worker.rows(layer, 0..model.tokens)?.into_iter().map(|(rows, src)| {
            CopyRange { src, dst: start + model.dense_offset(rows, model.tokens), len: rows.bytes }
        });
        Ok(Command::copy(pool.memory.clone(), self.output.memory.clone(), ranges.collect())?)
    }

    fn check(&self) -> Result<()> {
        let model = &self.worker.model;
        for layer in 0..model.layers() {
            let start = u64::from(layer) * model.dense_bytes(model.tokens);
            for rows in model.rows(0..model.heads, 0..model.tokens, model.tokens) {
                let piece =
                    model.piece(layer, rows, start + model.dense_offset(rows, model.tokens));
                ensure!(
                    model.content.is_in(&self.output.region, &[piece])?,
                    "layer {layer} has wrong bytes, the first in head {} of tensor {}",
                    rows.head,
                    rows.tensor
                );
            }
        }
        ensure!(self.queues.has_moved_the_older_caches()?, "the bulk queue copied wrong bytes");
        Ok(())
    }
}
