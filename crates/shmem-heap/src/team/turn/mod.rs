//! The step, of which every collective call is made: each member posts one cache line, and reads
//! everyone else's.
//!
//! A member can be at most one step ahead of another, so two posts and two staging buffers, used in
//! turn, are enough. A post's tag is new in every step of every team, so none is taken for another.

mod arrivals;

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::fence;
use std::time::Duration;

use parking_lot::MutexGuard;
use xlane_core::{Error, ErrorKind, Rank, Result, YieldPoint};
use xlane_device::host::{Stores, View, ViewMut};

use self::arrivals::Arrivals;
use super::membership::{Claim, Membership, Progress, ring};
use super::seats::Standing;
use super::signature::{Call, Signature, disagreement};
use super::{Letter, Route};
use crate::control::{INLINE_BYTES, Post, STAGE_BYTES};
use crate::instance::Instance;
use crate::network::Network;

/// The most of an error's message that is shared with the other members.
const ERROR_CHARS: usize = 2000;

/// What a post carries in its own cache line.
pub(crate) type Payload = [u64; INLINE_BYTES as usize / 8];

/// One call's hold on a team. Members are numbered by their place in it.
pub(crate) struct Turn<'a> {
    team: &'a Membership,
    instance: &'a Instance,
    progress: MutexGuard<'a, Progress>,
    timeout: Duration,
    /// How much the next step carries in its staging buffer.
    staged: u64,
    /// Where the call gives way, if a stream is running it.
    pub(super) yield_point: Option<&'a dyn YieldPoint>,
}

impl<'a> Turn<'a> {
    #[inline]
    pub(super) fn new(
        team: &'a Membership,
        progress: MutexGuard<'a, Progress>,
        timeout: Duration,
    ) -> Self {
        Self {
            team,
            instance: &team.claim.instance,
            progress,
            timeout,
            staged: 0,
            yield_point: None,
        }
    }

    #[inline]
    pub(crate) fn me(&self) -> usize {
        self.team.index
    }

    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.team.seats.len()
    }

    #[inline]
    pub(crate) fn rank_of(&self, member: usize) -> Rank {
        self.team.claim.members[member]
    }

    /// How many steps the team has taken, which is the same for every member.
    pub(super) fn steps(&self) -> u64 {
        self.progress.steps
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.timeout
    }

    /// How the members reach each other, if they are on several hosts.
    #[inline]
    pub(crate) fn far(&self) -> Option<(&'a Network, &'a Route)> {
        let route = self.team.route.as_ref()?;
        Some((self.instance.network.as_deref()?, route))
    }

    /// Where to put `len` bytes that the next step is to carry, beside the post itself.
    #[inline]
    pub(crate) fn next_stage(&mut self, len: u64) -> ViewMut<'a> {
        self.staged = len;
        self.stage_at(self.me(), self.progress.steps + 1).slice(0, len)
    }

    /// The stores with which to fill `stage`, the [next one](Self::next_stage). Ask before filling it.
    #[inline]
    pub(crate) fn stores_for(&mut self, stage: ViewMut<'_>) -> Stores {
        self.progress.distance.stores_for(stage)
    }

    /// A [`step`](Self::step) that shows the members `bytes`, which fit in a staging buffer.
    pub(crate) fn step_with_bytes(&mut self, signature: Signature, bytes: &[u8]) -> Result<()> {
        let len = bytes.len() as u64;
        self.next_stage(len).copy_from(bytes.into());
        self.step_with(signature, 0, [len, 0, 0, 0])
    }

    /// What `member` showed in such a step.
    pub(crate) fn bytes(&self, member: usize) -> View<'a> {
        self.stage(member).slice(0, self.word(member).min(STAGE_BYTES))
    }

    /// What `member` put in its payload for the last step.
    #[inline]
    pub(crate) fn payload(&self, member: usize) -> View<'a> {
        self.instance.control.payload(self.post(member, self.progress.steps)).view()
    }

    /// The first word of that.
    #[inline]
    pub(crate) fn word(&self, member: usize) -> u64 {
        self.post(member, self.progress.steps).payload[0].load(Relaxed)
    }

    /// What `member` staged for the last step.
    #[inline]
    pub(crate) fn stage(&self, member: usize) -> View<'a> {
        self.stage_at(member, self.progress.steps).view()
    }

    /// The note that `member` passed with the last step.
    #[inline]
    pub(crate) fn note(&self, member: usize) -> u16 {
        (self.post(member, self.progress.steps).header[0].load(Relaxed) >> Signature::BITS) as u16
    }

    /// Waits for every member to make the same `call`. If one passes an error, all get it.
    #[inline]
    pub(crate) fn step(&mut self, call: Result<Signature>) -> Result<()> {
        match call {
            Ok(signature) => self.step_with(signature, 0, Payload::default()),
            Err(error) => Err(self.fail(error)),
        }
    }

    /// A [`step`](Self::step) with a `note` and a `payload`, which may differ between members.
    #[inline]
    pub(crate) fn step_with(
        &mut self,
        signature: Signature,
        note: u16,
        payload: Payload,
    ) -> Result<()> {
        self.meet(signature, note, payload)?;
        match (0..self.size()).all(|member| self.signature(member) == signature) {
            true => Ok(()),
            false => Err(self.discord()),
        }
    }

    /// Takes a step that gives every member `error`, or that of an earlier member.
    #[cold]
    pub(crate) fn fail(&mut self, error: Error) -> Error {
        let message = String::from_iter(error.to_string().chars().take(ERROR_CHARS));
        let encoded = postcard::to_stdvec(&Error::new(error.kind(), message));
        let encoded = encoded.expect("an error always encodes into a vector");
        self.next_stage(encoded.len() as u64).copy_from(encoded[..].into());
        match self.meet(Signature::of(Call::Failed), encoded.len() as u16, Payload::default()) {
            Ok(()) => self.discord(),
            Err(_) => error,
        }
    }

    /// Fails unless what was read from the members' own memory, since the last step, was good.
    /// One that has given up is free to change what it offered.
    #[inline]
    pub(crate) fn confirm_reads(&mut self) -> Result<()> {
        fence(Acquire);
        match (0..self.size()).find(|&member| self.standing(member) == Some(Standing::Broken)) {
            Some(member) => Err(self.give_up(self.withdrawal(member))),
            None => Ok(()),
        }
    }

    /// Puts this rank out of step for good, and lets the others know.
    #[cold]
    pub(crate) fn give_up(&mut self, error: Error) -> Error {
        self.team.claim.withdraw(Standing::Broken);
        self.progress.broken = Some(error.clone());
        error
    }

    /// [Gives up](Self::give_up) between steps, over an `error` that a member's going may have caused.
    #[cold]
    pub(crate) fn fall_out(&mut self, error: Error) -> Error {
        let has_failed = self.progress.broken.is_some();
        let out = (0..self.size()).find(|&member| !has_failed && self.is_out(member));
        self.give_up(out.map_or(error, |member| self.withdrawal(member)))
    }

    #[inline]
    fn meet(
        &mut self,
        Signature(mut header): Signature,
        note: u16,
        payload: Payload,
    ) -> Result<()> {
        self.progress.steps += 1;
        header[0] |= u64::from(note) << Signature::BITS;
        let (Claim { key, seat, .. }, step) = (&self.team.claim, self.progress.steps);
        let letter = Letter { key: *key, seat: *seat, step, header, payload };
        letter.post_on(self.instance.desk());

        let (bell, staged) = (&self.instance.desk().team_bell.0, std::mem::take(&mut self.staged));
        let (patience, arrivals) = (&self.instance.patience, Arrivals::new(self));
        let met = match self.far() {
            None => patience.wait(bell, self.timeout, arrivals),
            Some((network, route)) => {
                // Ahead of sending, which is when the others' posts are likeliest to come.
                let mut attention = network.attention();
                let staged = self.stage(self.me()).slice(0, staged);
                let seat = |relay: usize| (self.rank_of(relay), self.team.seats[relay]);
                let send =
                    |&relay: &usize| attention.send_post(seat(relay), letter, staged, self.timeout);
                let sent = route.relays.iter().try_for_each(send);
                sent.and_then(|()| patience.attend(attention, bell, self.timeout, arrivals))
            }
        };
        match met {
            // Sleepers wait for the last to arrive, which gets here at once.
            Ok(()) => {
                ring(self.instance, &self.team.claim.members);
                // The wait may have given the device up.
                self.give_way()
            }
            Err(error) => Err(self.give_up(error)),
        }
    }

    #[inline]
    pub(crate) fn is_yielding(&self) -> bool {
        self.yield_point.is_some()
    }

    #[inline]
    pub(crate) fn give_way(&mut self) -> Result<()> {
        self.yield_point.map_or(Ok(()), YieldPoint::pass).map_err(|error| self.give_up(error))
    }

    #[inline]
    fn post(&self, member: usize, step: u64) -> &'a Post {
        &self.instance.control.desk(self.rank_of(member)).posts[self.team.seats[member]]
            [step as usize % 2]
    }

    #[inline]
    fn stage_at(&self, member: usize, step: u64) -> ViewMut<'a> {
        self.instance.control.stage(
            self.rank_of(member),
            self.team.seats[member],
            step as usize % 2,
        )
    }

    #[inline]
    fn has_arrived(&self, member: usize) -> bool {
        self.post(member, self.progress.steps).tag.load(Acquire)
            == self.team.claim.key.tag(self.progress.steps)
    }

    #[inline]
    fn signature(&self, member: usize) -> Signature {
        let post = self.post(member, self.progress.steps);
        let [first, second, third] = post.header.each_ref().map(|word| word.load(Relaxed));
        Signature([first % (1 << Signature::BITS), second, third])
    }

    #[inline]
    fn standing(&self, member: usize) -> Option<Standing> {
        let Claim { key, .. } = self.team.claim;
        key.standing(self.instance.roll(self.rank_of(member)), self.team.seats[member])
    }

    /// Why the last step's posts differ. Every member sees the same posts, and so stays in step.
    #[cold]
    fn discord(&self) -> Error {
        let members = 0..self.size();
        let Some(failed) = members.clone().find(|&it| self.signature(it).is(Call::Failed)) else {
            let call = |member| (self.rank_of(member), self.signature(member).to_string());
            return disagreement(members.map(call));
        };
        let encoded = self.stage(failed).slice(0, self.note(failed).into()).to_vec();
        let garbled = |_| Error::new(ErrorKind::Protocol, "its error cannot be read");
        let error: Error = postcard::from_bytes(&encoded).unwrap_or_else(garbled);
        error.context(format_args!("rank {}", self.rank_of(failed)))
    }
}
