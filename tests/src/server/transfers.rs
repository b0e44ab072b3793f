//! Commands about reads and writes.

use std::time::Duration;

use hixl_exec::{CopyRange, Error, Options, Peer, Pending, Piece, Region, RemoteRegion, Result};

use super::Server;
use crate::{Op, PendingId, Receipt, Run, Transfer};

type Method<T> = fn(&Peer, &Region, &RemoteRegion, &[Piece], Options) -> Result<T>;

impl Server {
    pub(crate) fn run(&self, transfer: Transfer) -> Result<Receipt> {
        self.call(transfer, Peer::read, Peer::write).map(Receipt::from)
    }

    pub(crate) fn run_until_failure(&self, transfers: Vec<Transfer>) -> (usize, Error) {
        let mut results = transfers.into_iter().cycle().map(|it| self.run(it)).enumerate();
        results.find_map(|(done, result)| Some((done, result.err()?))).expect("there is a transfer")
    }

    pub(crate) fn start(&mut self, transfer: Transfer) -> Result<PendingId> {
        let pending = self.begin(transfer)?;
        Ok(PendingId(self.transfers.insert(pending)))
    }

    pub(crate) fn start_detached(&self, transfer: Transfer, times: u64) -> Result<()> {
        (0..times).try_for_each(|_| self.begin(transfer.clone()).map(Pending::detach))
    }

    pub(crate) fn is_finished(&self, PendingId(index): PendingId) -> bool {
        self.transfers[index].is_finished()
    }

    pub(crate) fn cancel(&self, PendingId(index): PendingId) {
        self.transfers[index].cancel();
    }

    pub(crate) fn abandon(&mut self, PendingId(index): PendingId) {
        drop(self.transfers.remove(index));
    }

    pub(crate) fn wait(&mut self, PendingId(index): PendingId) -> Result<Receipt> {
        self.transfers.remove(index).wait().map(Receipt::from)
    }

    pub(crate) fn copy(
        &self,
        src: &str,
        dst: &str,
        runs: Vec<Run>,
        timeout: Duration,
    ) -> Result<Receipt> {
        let range = |Run { from, to, len }| CopyRange { src: from, dst: to, len };
        let ranges: Vec<_> = runs.into_iter().map(range).collect();
        self.engine
            .copy(&self.regions[src], &self.regions[dst], &ranges, timeout)
            .map(Receipt::from)
    }

    pub(crate) fn writes_done(&self) -> u64 {
        self.engine.stats().writes
    }

    fn begin(&self, transfer: Transfer) -> Result<Pending<hixl_exec::Receipt>> {
        self.call(transfer, Peer::start_read, Peer::start_write)
    }

    fn call<T>(&self, transfer: Transfer, read: Method<T>, write: Method<T>) -> Result<T> {
        let Transfer { op, peer, local, remote, runs, timeout, priority, notification } = transfer;
        let options = Options::new(timeout).priority(priority);
        let options = notification.into_iter().fold(options, Options::notify);
        let (local, remote) = (&self.regions[&local], &self.remotes[remote.0]);
        let method = if op == Op::Read { read } else { write };
        method(self.peer(peer), local, remote, &pieces(op, runs), options)
    }
}

pub(super) fn pieces(op: Op, runs: Vec<Run>) -> Vec<Piece> {
    let piece = |Run { from, to, len }| match op {
        Op::Read => Piece { local: to, remote: from, len },
        Op::Write => Piece { local: from, remote: to, len },
    };
    runs.into_iter().map(piece).collect()
}

impl From<hixl_exec::Receipt> for Receipt {
    fn from(hixl_exec::Receipt { bytes, pieces, path, .. }: hixl_exec::Receipt) -> Self {
        Self { bytes, pieces, path }
    }
}
