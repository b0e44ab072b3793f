//! A prefill rank. It computes its share of the tokens for all heads, and keeps its share of the
//! heads for all tokens, so each layer needs an AllGather.

use std::net::{IpAddr, TcpListener};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use aiv_launch::{Buffer, Call, Collectives};
use anyhow::{Context, Result};
use bytesize::MIB;
use fsm_comm::{ClusterId, DType, Layers, Options, Remote};
use serde::de::IgnoredAny;
use shmem_heap::{Heap, Job, Rank, Symmetric};
use xlane_core::{Command, CopyRange, Memory, MemoryKind, Priority, Stream};
use xlane_net::rendezvous::UniqueId;

use super::Seat;
use super::kernels::Kernels;
use super::model::Rows;
use super::record::{PrefillRecord, Stopwatch};
use super::worker::{Worker, key, patiently};
use crate::demo::trace::now;
use crate::pair::PATIENCE;

/// What an AllGather on a device passes through, of which an AIV kernel takes 2 MiB for itself.
const STAGING: u64 = 6 * MIB;
/// That of the heap's allocations.
const ALIGNMENT: u64 = 64;

pub(super) fn play(mut seat: Seat<'_>) -> Result<()> {
    let ip = seat.meeting.own_ip()?;
    let (prefill, names): (_, Vec<String>) =
        seat.meeting.share(Prefill::new(&seat, ip), |it| it.heap_id.to_string())?;
    let (heap_id, decode_address) = (&names[0], &names[names.len() - 1]);

    let (heap, inputs, mut staging) = seat.meeting.agree(prefill.start_heap(&seat, heap_id))?;

    let (ready, arrived) = (prefill.get_ready(&heap, &mut staging, decode_address), now());
    let ready = seat.meeting.agree(ready)?;

    let record = prefill.push_layers(&heap, &inputs, ready, arrived..now());
    // A rank that has failed drops its heap here, or the others would wait for its AllGathers.
    let done = record.map(|record| (record, heap));
    let ((_, heap), _): (_, Vec<IgnoredAny>) = seat.meeting.share(done, |it| it.0.clone())?;

    seat.meeting.agree(heap.finalize().map_err(Into::into))
}

struct Prefill {
    stream: Arc<dyn Stream>,
    kernels: Kernels,
    /// Every rank's share of one layer.
    gathered: Arc<dyn Memory>,
    worker: Worker,
    ranks: u32,
    /// Of one rank and layer, laid out densely. The last ranks' may be partly or wholly padding.
    share_tokens: u64,
    share_bytes: u64,
    /// Where the heap's ranks could meet. Rank 0's is taken.
    heap_id: UniqueId,
}

impl Prefill {
    fn new(seat: &Seat<'_>, ip: IpAddr) -> Result<Self> {
        let (worker, ranks) = (Worker::new(seat, ip)?, seat.pipeline.ranks);
        let share_tokens = worker.model.tokens.div_ceil(ranks.into());
        let share_bytes = worker.model.dense_bytes(share_tokens).next_multiple_of(ALIGNMENT);
        let heap_id = match seat.meeting.is_local() {
            true => UniqueId::generate()?,
            false => {
                let free_port = TcpListener::bind((ip, 0)).and_then(|it| it.local_addr());
                UniqueId::generate_at(free_port.context("cannot find a free port")?.into())?
            }
        };
        let bundle = seat.pipeline.kernels.as_deref().map(Path::new);
        Ok(Self {
            stream: worker.device.create_stream(Priority::Bulk)?,
            kernels: Kernels::load(&*worker.device, bundle)?,
            gathered: worker.device.alloc(MemoryKind::Device, u64::from(ranks) * share_bytes)?,
            worker,
            ranks,
            share_tokens,
            share_bytes,
            heap_id,
        })
    }

    fn tokens_of(&self, rank: u32) -> Range<u64> {
        let start = |rank| (u64::from(rank) * self.share_tokens).min(self.worker.model.tokens);
        start(rank)..start(rank + 1)
    }

    /// Where `rows` lie in the share that has them.
    fn offset_in_share(&self, rows: Rows) -> u64 {
        let rows = Rows { token: rows.token % self.share_tokens, ..rows };
        self.worker.model.dense_offset(rows, self.share_tokens)
    }

    /// Where the share of `layer` lies among the inputs.
    fn share_of(&self, layer: u32) -> Range<usize> {
        let start = |layer| (u64::from(layer) * self.share_bytes) as usize;
        start(layer)..start(layer + 1)
    }

    /// Gives the heap, with every layer's inputs in it, and the staging that a device needs.
    fn start_heap(
        &self,
        seat: &Seat<'_>,
        id: &str,
    ) -> Result<(Heap, Symmetric<u8>, Option<Symmetric<u8>>)> {
        let Worker { model, device, .. } = &self.worker;
        let len = u64::from(model.layers()) * self.share_bytes;
        let job = Job::new(id.parse()?, seat.meeting.rank(), self.ranks)?;
        let builder = Heap::builder().job(job).secret(seat.secret.clone()).timeout(PATIENCE);
        let (heap, inputs, staging) = if seat.pipeline.plan.storage.device.is_host() {
            let heap = builder.host_bytes(len).build()?;
            let inputs = heap.host().malloc(len as usize)?;
            (heap, inputs, None)
        } else {
            let heap = builder.host_bytes(0).device_heap(device.clone(), len + STAGING).build()?;
            let staging = heap.device().malloc(STAGING as usize)?;
            let inputs = heap.device().malloc(len as usize)?;
            (heap, inputs, Some(staging))
        };
        (0..model.layers()).try_for_each(|layer| self.load(&heap, &inputs, layer))?;
        Ok((heap, inputs, staging))
    }

    fn load(&self, heap: &Heap, inputs: &Symmetric<u8>, layer: u32) -> Result<()> {
        let (model, Rank(rank)) = (&self.worker.model, heap.rank());
        let (mut share, mut buffer) = (vec![0; self.share_bytes as usize], Vec::new());
        for rows in model.rows(0..model.heads, self.tokens_of(rank), self.share_tokens) {
            let piece = model.piece(layer, rows, self.offset_in_share(rows));
            let bytes = model.content.bytes(piece, &mut buffer)?;
            share[piece.local as usize..][..bytes.len()].copy_from_slice(bytes);
        }
        self.kernels.undo(layer, &mut share);
        Ok(heap.put(inputs.slice(self.share_of(layer))?, &share[..], heap.rank())?)
    }

    fn get_ready<'heap>(
        &self,
        heap: &'heap Heap,
        staging: &'heap mut Option<Symmetric<u8>>,
        decode_address: &str,
    ) -> Result<(Collectives<'heap>, ClusterId)> {
        let (stream, world) = (self.stream.clone(), heap.world());
        let mut collectives = match staging {
            Some(staging) => Collectives::on_device(heap, world, stream, staging)?,
            None => Collectives::on_host(heap, world, stream)?,
        };
        self.kernels.equip(&mut collectives)?;
        let decode = self.worker.cluster.link(decode_address, PATIENCE)?;
        Ok((collectives, decode))
    }

    fn push_layers(
        &self,
        heap: &Heap,
        inputs: &Symmetric<u8>,
        (mut collectives, decode): (Collectives<'_>, ClusterId),
        met: Range<Duration>,
    ) -> Result<PrefillRecord> {
        let (Worker { cluster, model, .. }, stopwatch) = (&self.worker, Stopwatch::new());
        let (to, options) = (Remote::key(decode, key()), Options::new(PATIENCE).reshard());
        let (push, layers) = cluster.push_layers(self.worker.prompt(), to, options)?;
        for layer in 0..model.layers() {
            self.submit(layer, (heap, inputs), &mut collectives, &layers, &stopwatch)?;
        }
        let end = heap.submit(&self.stream, Command::host_function(|| ()))?;
        self.stream.wait(end, patiently())?;
        Ok(PrefillRecord {
            path: push.wait()?.path,
            met,
            laps: stopwatch.laps(),
            has_add: self.kernels.has_add(),
            has_all_gather: self.kernels.has_all_gather(),
            is_heap_on_one_host: heap.neighbours().len() == self.ranks as usize,
        })
    }

    /// Queues all of a layer's work, behind which it leaves. This waits for none of it.
    fn submit(
        &self,
        layer: u32,
        (heap, inputs): (&Heap, &Symmetric<u8>),
        collectives: &mut Collectives<'_>,
        layers: &Layers,
        stopwatch: &Stopwatch,
    ) -> Result<()> {
        let submit = |command| heap.submit(&self.stream, command).map(drop);
        let share = inputs.slice(self.share_of(layer))?;
        let launch =
            self.kernels.launch(layer, heap.memory(share, heap.rank())?, self.share_bytes)?;
        let (src, dst) = (Buffer::symmetric(heap, share)?, Buffer::whole(self.gathered.clone()));
        let (store, stored) = (self.store(layer)?, self.worker.device.create_event()?);

        submit(stopwatch.lap())?;
        launch.map(submit).transpose()?;
        submit(stopwatch.lap())?;
        collectives.submit(Call::all_gather(DType::U8, &src, &dst))?;
        submit(stopwatch.lap())?;
        submit(store)?;
        submit(stopwatch.lap())?;
        submit(Command::record(stored.clone()))?;
        Ok(layers.after(layer, stored)?)
    }

    /// Copies this rank's heads of every rank's tokens into the cache.
    fn store(&self, layer: u32) -> Result<Command> {
        let mut ranges = Vec::new();
        for rank in 0..self.ranks {
            for (rows, dst) in self.worker.rows(layer, self.tokens_of(rank))? {
                let src = u64::from(rank) * self.share_bytes + self.offset_in_share(rows);
                ranges.push(CopyRange { src, dst, len: rows.bytes });
            }
        }
        Ok(Command::copy(self.gathered.clone(), self.worker.pool.memory.clone(), ranges)?)
    }
}
