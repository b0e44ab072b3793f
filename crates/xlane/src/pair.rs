//! Two processes with a region each: one holds a payload, and the other is to receive it.

use std::mem;
use std::time::Duration;

use anyhow::Result;
use hixl_exec::{
    Access, Engine, Options, Peer, Pending, Piece, Receipt, Region, RemoteRegion, Secret,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::blocks::Blocks;
use crate::child::{Child, Family, Role};
use crate::content::Content;
use crate::flags::{Link, Op};
use crate::stats::timed;
use crate::storage::{Device, Storage};
use crate::system;

/// Long enough for gigabytes on a busy machine.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

const REGION: &str = "payload";
const CONTENT: Content = Content::Pattern { seed: 0 };

/// What both sides are made from.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Plan {
    pub(crate) payload: Blocks,
    pub(crate) op: Op,
    pub(crate) link: Link,
    pub(crate) storage: Storage,
    pub(crate) threads: Option<u16>,
}

/// One of the two processes.
pub(crate) struct Side {
    region: Region,
    engine: Engine,
    payload: Blocks,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    Address,
    Clear,
    Verify,
    Usage,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Usage {
    pub(crate) cpu_time: Duration,
    pub(crate) peak_resident_bytes: u64,
}

impl Usage {
    fn of_this_process() -> Result<Self> {
        Ok(Self {
            cpu_time: system::cpu_time()?,
            peak_resident_bytes: system::peak_resident_bytes()?,
        })
    }
}

impl Side {
    fn new(plan: Plan, secret: Secret, is_source: bool) -> Result<Self> {
        let Plan { payload, link, storage, threads, .. } = plan;
        let mut builder = link.engine().secret(secret);
        if let Some(threads) = threads {
            builder = builder.threads(threads.into());
        }
        let engine = builder.build()?;
        let region = storage.region(&engine, REGION, payload.bytes(), Access::READ_WRITE)?;
        if is_source {
            CONTENT.fill(&region)?;
        }
        Ok(Self { region, engine, payload })
    }
}

impl Role for Side {
    const NAME: &str = "side";
    type Setup = Plan;
    type Request = Request;

    fn start(plan: Plan, secret: Secret) -> Result<Self> {
        let is_source = plan.op == Op::Read;
        Self::new(plan, secret, is_source)
    }

    fn answer(&mut self, request: Request) -> Result<Value> {
        let Self { region, engine, payload } = self;
        Ok(match request {
            Request::Address => json!(engine.address().to_string()),
            Request::Clear => json!(Content::Zeros.fill(region)?),
            Request::Verify => json!(CONTENT.is_in(region, &payload.pieces())?),
            Request::Usage => json!(Usage::of_this_process()?),
        })
    }
}

/// This process as the initiator, connected to a child as the target.
pub(crate) struct Pair {
    /// The whole payload, as the initiator names it.
    pub(crate) pieces: Vec<Piece>,
    pub(crate) op: Op,
    pub(crate) device: Device,
    pub(crate) peer: Peer,
    /// What connecting and looking up the target's region took.
    pub(crate) connect_time: Duration,
    remote: RemoteRegion,
    initiator: Side,
    target: Child<Side>,
}

impl Pair {
    pub(crate) fn connect(plan: Plan) -> Result<Self> {
        let (op, device) = (plan.op, plan.storage.device);
        plan.storage.ensure_room(
            plan.payload.bytes().saturating_mul(2),
            0,
            "move a smaller cache",
        )?;
        let family = Family::new()?;
        let mut target = family.spawn::<Side>("the other process", &plan)?;
        let mut pieces = plan.payload.pieces();
        if op == Op::Write {
            pieces.iter_mut().for_each(|piece| mem::swap(&mut piece.local, &mut piece.remote));
        }
        let initiator = Side::new(plan, family.secret()?, op == Op::Write)?;
        let address: String = target.ask(&Request::Address)?;
        let ((remote, peer), connect_time) = timed(|| {
            let peer = initiator.engine.connect(&address, PATIENCE)?;
            Ok((peer.region(REGION, PATIENCE)?, peer))
        })?;
        Ok(Self { pieces, op, device, peer, connect_time, remote, initiator, target })
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.remote.len()
    }

    /// Moves the whole payload, and times the blocking call.
    pub(crate) fn transfer_all(&self) -> Result<(Receipt, Duration)> {
        self.transfer(&self.pieces, Options::new(PATIENCE))
    }

    pub(crate) fn transfer(
        &self,
        pieces: &[Piece],
        options: Options,
    ) -> Result<(Receipt, Duration)> {
        let (local, remote) = (&self.initiator.region, &self.remote);
        timed(|| match self.op {
            Op::Read => Ok(self.peer.read(local, remote, pieces, options)?),
            Op::Write => Ok(self.peer.write(local, remote, pieces, options)?),
        })
    }

    pub(crate) fn start(&self, pieces: &[Piece]) -> Result<Pending<Receipt>> {
        let (local, remote) = (&self.initiator.region, &self.remote);
        Ok(match self.op {
            Op::Read => self.peer.start_read(local, remote, pieces, PATIENCE)?,
            Op::Write => self.peer.start_write(local, remote, pieces, PATIENCE)?,
        })
    }

    /// Zeroes the destination, so that only later transfers can pass [`Self::arrived`].
    pub(crate) fn clear(&mut self) -> Result<()> {
        self.ask_receiver(Request::Clear).map(drop)
    }

    /// Whether every byte of the payload is in its place in the destination.
    pub(crate) fn arrived(&mut self) -> Result<bool> {
        Ok(self.ask_receiver(Request::Verify)? == true)
    }

    /// The initiator's usage, then the target's.
    pub(crate) fn usage(&mut self) -> Result<[Usage; 2]> {
        Ok([Usage::of_this_process()?, self.target.ask(&Request::Usage)?])
    }

    fn ask_receiver(&mut self, request: Request) -> Result<Value> {
        match self.op {
            Op::Read => self.initiator.answer(request),
            Op::Write => self.target.ask(&request),
        }
    }
}
