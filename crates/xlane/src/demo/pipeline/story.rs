//! What happened, in words and as a timeline.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use serde_json::json;

use super::Pipeline;
use super::kernels::{ADD, ALL_GATHER};
use super::model::Model;
use super::queues::BULK_BYTES;
use super::record::{Job, PrefillRecord, QueueRecord, Stages};
use super::worker::{DECODE_BLOCK_TOKENS, PREFILL_BLOCK_TOKENS};
use crate::demo::median;
use crate::demo::trace::Timeline;
use crate::output::{count, say, say_table, time};
use crate::paths;

pub(super) fn introduce(pipeline: &Pipeline, model: &Model) -> Result<()> {
    say(format_args!(
        "cache     {} in {} of {}, {} on {}",
        model.description,
        count(model.layers(), "layer"),
        count(model.heads, "head"),
        ByteSize(model.bytes()),
        pipeline.plan.storage.device
    ))
}

/// All its times are by the decode rank's clock.
pub(super) struct Story<'a> {
    pipeline: &'a Pipeline,
    model: &'a Model,
    prefill: Vec<PrefillRecord>,
    /// Of each prefill rank, layer by layer.
    stages: Vec<Vec<Stages>>,
    queues: QueueRecord,
    /// From the first rank's first layer to the end of the last urgent job.
    time: Range<Duration>,
}

impl<'a> Story<'a> {
    pub(super) fn new(
        pipeline: &'a Pipeline,
        model: &'a Model,
        prefill: Vec<PrefillRecord>,
        queues: QueueRecord,
        met: Range<Duration>,
    ) -> Result<Self> {
        let stages = Vec::from_iter(prefill.iter().map(|record| record.layers(&met)));
        let start = stages.iter().flatten().map(|layer| layer.began).min();
        let end = queues.urgent.last().map(|(job, _)| job.ended);
        let (start, end) = start.zip(end).context("nothing was recorded")?;
        Ok(Self { pipeline, model, prefill, stages, queues, time: start..end })
    }

    pub(super) fn tell(&self) -> Result<()> {
        self.tell_of_prefill()?;
        self.tell_of_transfer()?;
        let QueueRecord { level, urgent, .. } = &self.queues;
        let suspensions = urgent.iter().filter(|(_, has_suspended)| *has_suspended).count();
        let overtaken = urgent.iter().map(|&(job, _)| self.queues.overtaken_by(job)).max();
        say(format_args!(
            "decode    an urgent queue reads each layer; {suspensions} of {} reads suspended the \
             bulk queue (level {}), overtaking up to {}",
            urgent.len(),
            *level as u8,
            count(overtaken.unwrap_or(0), "command")
        ))?;
        say(format_args!(
            "verified  all {} bytes that decode read, and those of the bulk queue\n",
            self.model.bytes()
        ))?;
        self.tell_times()
    }

    fn tell_of_prefill(&self) -> Result<()> {
        let (ranks, first) = (self.pipeline.ranks, &self.prefill[0]);
        let share = count(self.model.tokens.div_ceil(ranks.into()), "token");
        let work = match first.has_add {
            true => format!("the kernel {ADD} computes {share} of each layer on each"),
            false => format!("each is given {share}, as it has no kernel {ADD}; see --kernels"),
        };
        say(format_args!("prefill   {}; {work}", count(ranks, "rank")))?;
        let how = match (first.has_all_gather, first.is_heap_on_one_host) {
            (true, _) => format!("by the kernel {ALL_GATHER}"),
            (false, true) => "on one host".into(),
            (false, false) => "across hosts".into(),
        };
        say(format_args!(
            "gather    an AllGather through the symmetric heap, {how}, gives each all tokens"
        ))
    }

    fn tell_of_transfer(&self) -> Result<()> {
        let (ranks, heads) = (self.pipeline.ranks, self.model.heads);
        say(format_args!(
            "reshard   each pushes {} in blocks of {PREFILL_BLOCK_TOKENS} tokens, layer by layer; \
             decode keeps {heads} in blocks of {DECODE_BLOCK_TOKENS}",
            count(heads / ranks, "head")
        ))?;
        let mut told = Vec::new();
        for path in self.prefill.iter().filter_map(|record| record.path) {
            if !told.contains(&path) {
                let explained = paths::explain(path, self.pipeline.plan.storage.device);
                say(format_args!("path      {path}: {explained}"))?;
                told.push(path);
            }
        }
        Ok(())
    }

    fn tell_times(&self) -> Result<()> {
        let (stages, urgent) = (|| self.stages.iter().flatten(), || self.urgent());
        let waited = |job: Job| job.ended - job.submitted;
        // Decode may see several layers at once, so the time between two arrivals is no one's own.
        let transfers = self.stages.iter().flat_map(|rank| rank.iter().zip(urgent()));
        let transfers = transfers.map(|(layer, read)| read.submitted.saturating_sub(layer.stored));
        let prefill_ended = stages().map(|layer| layer.stored).max().unwrap_or_default();
        let tail = time(self.time.end.saturating_sub(prefill_ended));
        let layer = ByteSize(self.model.dense_bytes(self.model.tokens));
        let of_a_layer = format!("median for a layer of {layer}");
        let with_queueing = format!("{of_a_layer}, queueing included");
        let row = |name: &str, length, remark: &str| [name.into(), time(length), remark.into()];

        let mut rows: Vec<[String; 3]> = Vec::new();
        if self.prefill[0].has_add {
            rows.push(row(
                "kernel",
                median(stages().map(|it| it.computed - it.began))?,
                &of_a_layer,
            ));
        }
        let gathers = stages().map(|it| it.gathered - it.computed);
        rows.extend([
            row("AllGather", median(gathers)?, &of_a_layer),
            row("transfer", median(transfers)?, &with_queueing),
            row("urgent read", median(urgent().map(waited))?, &with_queueing),
            row(
                "bulk copy",
                median(self.queues.bulk.iter().copied().map(waited))?,
                &format!("median for {}, queueing included", ByteSize(BULK_BYTES)),
            ),
            row(
                "all layers",
                self.time.end.saturating_sub(self.time.start),
                &format!("of which {tail} came after prefill had ended"),
            ),
        ]);
        say_table(rows)
    }

    fn urgent(&self) -> impl Iterator<Item = Job> {
        self.queues.urgent.iter().map(|&(job, _)| job)
    }

    /// For each of a rank's layers: from when it could leave, with the one before it gone, until
    /// decode saw that it was whole.
    fn transfers(&self, rank: &[Stages]) -> Vec<Range<Duration>> {
        let mut link_is_free = Duration::ZERO;
        let transfer = |(layer, Job { submitted: arrived, .. }): (&Stages, _)| {
            let start = layer.stored.max(link_is_free).min(arrived);
            link_is_free = arrived;
            start..arrived
        };
        rank.iter().zip(self.urgent()).map(transfer).collect()
    }

    pub(super) fn timeline(&self) -> Timeline {
        let first_job = self.queues.bulk.first().map_or(self.time.start, |job| job.submitted);
        let mut timeline = Timeline::since(self.time.start.min(first_job));
        let mut transfers = Vec::new();
        for (rank, layers) in self.stages.iter().enumerate() {
            let name = format!("prefill rank {rank}");
            let [stream, link] = timeline.process(&name, ["stream", "transfers"]);
            for (layer, (stages, transfer)) in layers.iter().zip(self.transfers(layers)).enumerate()
            {
                let (&Stages { began, computed, gathered, stored }, of) =
                    (stages, json!({"layer": layer}));
                if self.prefill[rank].has_add {
                    timeline.slice(stream, "kernel", began..computed, of.clone());
                }
                timeline.slice(stream, "AllGather", computed..gathered, of.clone());
                let store = timeline.slice(stream, "store", gathered..stored, of.clone());
                let transfer = timeline.slice(link, &format!("layer {layer}"), transfer, of);
                timeline.arrow(store, transfer);
                transfers.push((layer, transfer));
            }
        }

        let [arrivals, urgent, bulk] =
            timeline.process("decode", ["arrivals", "urgent queue", "bulk queue"]);
        let mut reads = Vec::new();
        for (layer, &(job, has_suspended)) in self.queues.urgent.iter().enumerate() {
            timeline.instant(arrivals, &format!("layer {layer}"), job.submitted);
            let overtaken = self.queues.overtaken_by(job);
            let details =
                json!({"layer": layer, "suspended_bulk": has_suspended, "overtook": overtaken});
            reads.push(timeline.slice(urgent, "urgent read", job.began..job.ended, details));
        }
        for (layer, transfer) in transfers {
            timeline.arrow(transfer, reads[layer]);
        }
        for (number, job) in self.queues.bulk.iter().enumerate() {
            timeline.slice(bulk, "bulk copy", job.began..job.ended, json!({"number": number}));
        }
        timeline
    }
}
