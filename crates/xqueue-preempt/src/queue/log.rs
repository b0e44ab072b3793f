//! All that a queue knows of its commands, and the rules for what happens to them next. It touches
//! no stream and takes no lock.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use xlane_core::{Command, Error, ErrorKind, Event, Level, Result, Sequence};

use super::endings::Endings;
use super::job::{Flags, Job, Status, Work};
use super::window::{Sizer, Window};

/// What a scheduler needs to know of a queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) enum Activity {
    /// It has no work, or its owner has suspended it.
    #[default]
    Idle,
    Ready,
    /// Its running command is waiting for something else, and does not use the device.
    Resting,
}

/// Who is asking for a task, which bounds how long that may take.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    /// It serves other queues too, so it only stops and starts the stream.
    Scheduler,
    /// A user's thread, which spares the worker a wake-up.
    Caller,
    /// It has the device's context.
    Worker,
}

/// Something to do to the stream, outside the lock. One is under way at a time.
pub(super) enum Task {
    Recall { first: Sequence, may_restart: bool },
    Park,
    Unpark,
    Discard(Vec<Job>, Error),
    Launch(Job),
}

/// One of the stream's commands. A callback may have several.
#[derive(Clone, Copy)]
struct Launched {
    number: u64,
    flags: Flags,
    sequence: Sequence,
}

pub(crate) struct Log {
    level: Level,
    window: Sizer,
    /// In order. It starts with any that were recalled.
    pending: VecDeque<Job>,
    in_flight: VecDeque<Launched>,
    pub(super) submitted: u64,
    /// The last job that has ever been launched.
    launched: u64,
    /// A task is under way, and has the jobs from this number on in hand, if it has any.
    task: Option<u64>,

    /// Suspended by the owner, and by the scheduler.
    pub(super) is_suspended: bool,
    pub(super) is_held: bool,
    /// Nothing in flight can be recalled, since that has been tried.
    is_recalled: bool,
    is_parked: bool,
    /// Rises as a recall begins and again as it ends. After one, sequence numbers mean other commands.
    pub(super) recalls: u64,
    /// The stream had no room at the last try.
    pub(super) is_stream_full: bool,
    pub(super) is_resting: bool,
    /// The last job that waited for an event which has since ended.
    pub(super) unblocked: u64,

    /// Pending jobs up to here are to be dropped.
    pub(super) drop_through: u64,
    pub(super) endings: Endings,
    /// Why nothing more is accepted.
    pub(super) ended: Option<Error>,
}

impl Log {
    pub(crate) fn new(level: Level, window: Window) -> Result<Self> {
        Ok(Self {
            level,
            window: Sizer::new(window)?,
            pending: VecDeque::new(),
            in_flight: VecDeque::new(),
            submitted: 0,
            launched: 0,
            task: None,
            is_suspended: false,
            is_held: false,
            is_recalled: false,
            is_parked: false,
            recalls: 0,
            is_stream_full: false,
            is_resting: false,
            unblocked: 0,
            drop_through: 0,
            endings: Endings::default(),
            ended: None,
        })
    }

    pub(super) fn push(&mut self, work: Work, flags: Flags) {
        self.submitted += 1;
        self.pending.push_back(Job { number: self.submitted, flags, work });
    }

    pub(super) fn backlog(&self) -> u64 {
        self.pending.len() as u64
    }

    /// The jobs that are in the stream, or on their way to it.
    pub(super) fn in_flight_count(&self) -> u64 {
        let in_hand = self.task.filter(|&number| number <= self.submitted);
        let numbers = self.in_flight.iter().map(|launched| launched.number).chain(in_hand);
        BTreeSet::from_iter(numbers).len() as u64
    }

    /// The first job that is neither in the stream nor over.
    pub(super) fn first_unlaunched(&self) -> u64 {
        let pending = self.pending.front().map_or(self.submitted + 1, |job| job.number);
        self.task.map_or(pending, |in_hand| in_hand.min(pending))
    }

    /// The first job that has not ended. All before it have, and have let go of what they held.
    pub(super) fn first_open(&self) -> u64 {
        self.in_flight.front().map_or_else(|| self.first_unlaunched(), |first| first.number)
    }

    pub(super) fn is_drained(&self) -> bool {
        self.first_open() > self.submitted
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.is_suspended || self.is_held
    }

    pub(super) fn is_parked(&self) -> bool {
        self.is_parked
    }

    /// Whether the stream has been told all that it is going to be told, for now.
    pub(super) fn is_settled(&self) -> bool {
        self.task.is_none() && self.stream_task().is_none() && self.doomed() == 0
    }

    pub(super) fn activity(&self) -> Activity {
        match !self.is_drained() && !self.is_suspended {
            true if self.is_resting && !self.in_flight.is_empty() => Activity::Resting,
            true => Activity::Ready,
            false => Activity::Idle,
        }
    }

    /// The next job's number and event, if it has to wait for one. It does so here and not in the
    /// stream, where it would block a suspension and its wait could not be seen.
    pub(super) fn awaited(&self) -> Option<(u64, &Arc<dyn Event>)> {
        match self.pending.front()? {
            Job { number, work: Work::Command(Command::WaitFor { event, .. }), .. } => {
                (*number > self.unblocked).then_some((*number, event))
            }
            _ => None,
        }
    }

    /// Begins the next task, if none is under way and `role` can do it.
    pub(super) fn begin_task(&mut self, role: Role) -> Option<Task> {
        if self.task.is_some() {
            return None;
        }
        let (task, in_hand) = if let Some(task) = self.stream_task() {
            self.window.stop();
            match task {
                Task::Recall { .. } => self.recalls += 1,
                _ => self.is_parked = !self.is_parked,
            }
            (task, u64::MAX)
        } else if role == Role::Scheduler {
            return None;
        } else if let doomed @ 1.. = self.doomed() {
            let jobs = Vec::from_iter(self.pending.drain(..doomed));
            let (first, last) = (jobs[0].number, jobs[doomed - 1].number);
            self.endings.note_dropped(first..=last);
            (Task::Discard(jobs, self.endings.why_not_run(last)), first)
        } else if self.may_launch(role) {
            let job = self.pending.pop_front()?;
            self.window.start();
            let number = job.number;
            (Task::Launch(job), number)
        } else {
            return None;
        };
        self.task = Some(in_hand);
        Some(task)
    }

    /// Numbers a new command and begins its launch, if that is the next task and is news to nobody.
    /// A run of tiny commands is a third quicker for never being pending.
    pub(super) fn begin_direct_launch(&mut self, command: &Command, flags: Flags) -> Option<u64> {
        let is_flowing = !self.in_flight.is_empty() && self.pending.is_empty() && !self.is_parked;
        let is_next = is_flowing && self.task.is_none() && self.has_room_for(flags);
        (is_next && !matches!(command, Command::WaitFor { .. })).then(|| {
            self.window.start();
            self.submitted += 1;
            *self.task.insert(self.submitted)
        })
    }

    pub(super) fn end_task(&mut self) {
        self.task = None;
    }

    /// What it takes to bring the stream in line with whether the queue is stopped.
    fn stream_task(&self) -> Option<Task> {
        if !self.is_stopped() || self.level == Level::One {
            return self.is_parked.then_some(Task::Unpark);
        }
        let movable = self.in_flight.iter().rev().take_while(|it| !it.flags.is_empty());
        let (first, count) = (movable.clone().last()?.sequence, movable.clone().count());
        let interrupts = self.level == Level::Three && count == self.in_flight.len();
        if !self.is_recalled {
            let is_idempotent = |it: &Launched| it.flags.contains(Flags::IDEMPOTENT);
            return Some(Task::Recall {
                first,
                may_restart: interrupts && movable.clone().all(is_idempotent),
            });
        }
        (interrupts && !self.is_parked).then_some(Task::Park)
    }

    /// How many jobs, from the front, will never be launched.
    fn doomed(&self) -> usize {
        let failed = self.endings.first_failed();
        let is_doomed = |job: &&Job| job.number <= self.drop_through || job.number >= failed;
        self.pending.iter().take_while(is_doomed).count()
    }

    fn may_launch(&self, role: Role) -> bool {
        let Some(job) = self.pending.front() else { return false };
        self.has_room_for(job.flags)
            && (role == Role::Worker || matches!(job.work, Work::Command(_)))
            && self.awaited().is_none()
    }

    fn has_room_for(&self, flags: Flags) -> bool {
        let could_overtake = || {
            let is_deactivatable = |it: &Launched| it.flags.contains(Flags::DEACTIVATABLE);
            self.level > Level::One
                && flags.is_empty()
                && self.in_flight.iter().any(is_deactivatable)
        };
        !self.is_stopped()
            && !self.is_stream_full
            && self.in_flight.len()
                < self.window.limit(self.level > Level::One && !flags.is_empty())
            && !could_overtake()
    }

    /// Whether the worker has anything to do or to watch.
    pub(super) fn needs_worker(&self) -> bool {
        let has_work = !self.pending.is_empty() && !self.is_stopped();
        has_work || !self.in_flight.is_empty() || self.doomed() > 0
    }

    pub(super) fn note_launched(&mut self, number: u64, flags: Flags, sequence: Sequence) {
        self.in_flight.push_back(Launched { number, flags, sequence });
        self.launched = self.launched.max(number);
        self.is_recalled = false;
    }

    /// Takes back a job that the stream refused. Unless it only lacked room, that is a failure.
    pub(super) fn note_refused(&mut self, job: Job, error: Error) {
        match error.kind() {
            ErrorKind::Timeout => self.is_stream_full = true,
            _ => self.note_failed(job.number, error),
        }
        self.pending.push_front(job);
    }

    /// The stream has handed back its last `commands`. They are launched again, ahead of the rest.
    pub(super) fn note_recalled(&mut self, commands: Vec<Command>) {
        for command in commands.into_iter().rev() {
            let Some(Launched { number, flags, .. }) = self.in_flight.pop_back() else { break };
            self.pending.push_front(Job { number, flags, work: Work::Command(command) });
        }
        self.is_recalled = true;
        self.recalls += 1;
    }

    /// The stream has `completed` so much, and maybe ended as far as some sequence, with an error.
    pub(super) fn note_progress(&mut self, completed: Sequence, ended: Option<(Sequence, Error)>) {
        let count = self.in_flight.partition_point(|it| it.sequence <= completed);
        self.in_flight.drain(..count);
        self.window.count(count);
        if let Some((through, error)) = ended
            && let count @ 1.. = self.in_flight.partition_point(|it| it.sequence <= through)
        {
            self.note_failed(self.in_flight[0].number, error);
            self.in_flight.drain(..count);
        }
        if self.in_flight.is_empty() || self.is_resting {
            self.window.stop();
        }
    }

    pub(super) fn note_failed(&mut self, number: u64, error: Error) {
        let error = self.endings.note_failed(number, error);
        self.ended.get_or_insert(error);
    }

    pub(super) fn threshold(&self) -> usize {
        self.window.limit(self.level > Level::One)
    }

    /// How long the worker can sleep before it looks at the stream, if it need not wait on it.
    pub(super) fn pause(&self) -> Option<Duration> {
        self.window.pause(self.in_flight.len(), !self.pending.is_empty())
    }

    /// The command whose end frees a batch of the window.
    pub(super) fn sync_point(&self) -> Option<Sequence> {
        let index = self.window.batch.min(self.in_flight.len()).checked_sub(1)?;
        Some(self.in_flight[index].sequence)
    }

    /// The last command in the stream that belongs to job `number` or an earlier one.
    pub(super) fn last_in_flight_through(&self, number: u64) -> Option<Sequence> {
        let count = self.in_flight.partition_point(|it| it.number <= number);
        Some(self.in_flight[count.checked_sub(1)?].sequence)
    }

    /// The last job that has completed, as have all before it.
    pub(super) fn completed(&self) -> Sequence {
        Sequence(self.first_open().min(self.endings.first_incomplete()) - 1)
    }

    pub(super) fn status(&self, number: u64) -> Result<Status> {
        if number > self.submitted {
            let message = format_args!("command {number} has not been submitted");
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        if number >= self.first_open() {
            return Ok(if number <= self.launched { Status::InFlight } else { Status::Pending });
        }
        self.endings.status(number)
    }
}
