//! Decides, for one attempt of one job, when to claim tasks, start them, and leave.

use std::time::Duration;

use super::ledger::{Capacity, Ledger, Member};
use super::positions::Positions;
use super::record::{LogSummary, Record, TaskEvent};

/// The bounds on how often a job looks for another's request, or for an answer to its own.
const POLL_INTERVALS: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(2));
/// All jobs together look at most once in this time.
const POLL_COST: Duration = Duration::from_millis(20);
/// How long, on top of a few polls, an idle job waits for tasks. Their holder may be dead.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

/// The sweep's shared files. Each method is one step that a crash can come before or after.
pub(crate) trait LedgerStore {
    type Error;

    /// Returns the newest revision, if it is later than `known`. The answer may be out of date.
    fn newer_than(&mut self, known: u64) -> Result<Option<Ledger>, Self::Error>;
    /// Durably adds a revision, and returns `false` if somebody else has added it.
    fn commit(&mut self, ledger: &Ledger) -> Result<bool, Self::Error>;
    /// Reads the log of a member that has no process left.
    fn summarize(&mut self, log: u32) -> Result<LogSummary, Self::Error>;
}

/// What a job does on its own node.
pub(crate) trait Node: LedgerStore {
    fn begin_log(&mut self, log: u32) -> Result<(), Self::Error>;
    fn append(&mut self, record: &Record) -> Result<(), Self::Error>;
    /// Makes the log survive a power cut.
    fn sync(&mut self) -> Result<(), Self::Error>;
    /// Returns the event that a task's start would have now.
    fn start_event(&self) -> TaskEvent;
    fn spawn(&mut self, position: u32) -> Result<(), Self::Error>;
}

/// Applies `change` to the newest revision, and commits the result if it differs. `change` is called
/// again whenever somebody else commits first. Afterwards `ledger` is the newest that is known.
pub(crate) fn update<S: LedgerStore, T>(
    store: &mut S,
    ledger: &mut Ledger,
    mut change: impl FnMut(&mut Ledger, &mut S) -> Result<T, S::Error>,
) -> Result<T, S::Error> {
    loop {
        if let Some(newer) = store.newer_than(ledger.revision)? {
            *ledger = newer;
        }
        let mut changed = ledger.clone();
        let result = change(&mut changed, store)?;
        if changed == *ledger {
            return Ok(result);
        }
        changed.revision = changed.revision.saturating_add(1);
        if store.commit(&changed)? {
            *ledger = changed;
            return Ok(result);
        }
    }
}

/// Closes the log that a job has left open, if there is one. The job must have no process left.
pub(crate) fn recover<S: LedgerStore>(
    ledger: &mut Ledger,
    store: &mut S,
    job: u32,
    retries: u16,
) -> Result<(), S::Error> {
    if let Some(&Member { log, .. }) = ledger.member_of_job(job) {
        ledger.close(log, &store.summarize(log)?, retries);
    }
    Ok(())
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct JobRules {
    pub(crate) tasks: u32,
    pub(crate) jobs: u32,
    pub(crate) slots: u32,
    pub(crate) retries: u16,
    pub(crate) task_time: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NextStep {
    /// Call `step` again when a task has ended, or after this time.
    Wait(Duration),
    /// The job has left the sweep, and another attempt of it should follow if `tasks_remain`.
    Exit { tasks_remain: bool },
}

/// Times are spans since the dispatcher joined.
#[derive(Debug)]
pub(crate) struct Dispatcher {
    rules: JobRules,
    ledger: Ledger,
    log: u32,
    unstarted: Positions,
    summary: LogSummary,
    /// The positions and attempts of the tasks that have a slot.
    in_slots: Vec<(u32, u16)>,
    longest_task: Duration,
    is_leaving: bool,
    /// Something has changed that the ledger may need to know.
    must_look: bool,
    next_poll: Duration,
    last_news: Duration,
}

impl Dispatcher {
    /// Recovers the tasks of the job's previous attempt, which must have no process left, and joins
    /// the sweep. Returns `None` if there is nothing to do.
    pub(crate) fn join<N: Node>(
        node: &mut N,
        rules: JobRules,
        job: u32,
        epoch: u64,
    ) -> Result<Option<Self>, N::Error> {
        let mut ledger = Ledger::new(rules.tasks);
        let joined = update(node, &mut ledger, |ledger, node| {
            if ledger.member_of_job(job).is_some_and(|member| member.epoch > epoch) {
                return Ok(None);
            }
            recover(ledger, node, job, rules.retries)?;
            if ledger.stopped || (ledger.free.is_empty() && !ledger.others_have_claims(ledger.logs))
            {
                return Ok(None);
            }
            let log = ledger.join(job, epoch);
            ledger.rebalance(log, &Positions::default(), Capacity::Free(rules.slots), rules.jobs);
            Ok(Some(log))
        })?;
        let Some(log) = joined else { return Ok(None) };
        node.begin_log(log)?;
        Ok(Some(Self {
            unstarted: ledger.member(log).map(|own| own.claimed.clone()).unwrap_or_default(),
            rules,
            ledger,
            log,
            summary: LogSummary::default(),
            in_slots: Vec::new(),
            longest_task: Duration::ZERO,
            is_leaving: false,
            must_look: false,
            next_poll: Duration::ZERO,
            last_news: Duration::ZERO,
        }))
    }

    /// Starts no further task, and gives back those that have not started.
    pub(crate) fn leave(&mut self) {
        self.must_look |= !std::mem::replace(&mut self.is_leaving, true);
    }

    /// Frees the slot of a task that has no process left. `end` is `None` if the task was ended
    /// along with the job, so that its exit code says nothing.
    pub(crate) fn finish<N: Node>(
        &mut self,
        node: &mut N,
        position: u32,
        end: Option<TaskEvent>,
    ) -> Result<(), N::Error> {
        let Some(at) = self.in_slots.iter().position(|it| it.0 == position) else { return Ok(()) };
        let (_, attempt) = self.in_slots.swap_remove(at);
        self.must_look |= self.unstarted.is_empty();
        if let Some(TaskEvent::Ended { elapsed_ms, .. }) = end {
            self.longest_task = self.longest_task.max(Duration::from_millis(elapsed_ms));
        }
        end.map_or(Ok(()), |event| self.record(node, position, attempt, event))
    }

    /// Does all that is due. `time_left` is how long the job may still run.
    pub(crate) fn step<N: Node>(
        &mut self,
        node: &mut N,
        now: Duration,
        time_left: Option<Duration>,
    ) -> Result<NextStep, N::Error> {
        // The first tasks always start, so that every attempt of a job gets something done.
        let has_had_a_turn = !self.summary.started.is_empty();
        if has_had_a_turn && time_left.is_some_and(|left| left < self.time_needed()) {
            self.leave();
        }
        loop {
            self.fill_slots(node)?;
            if self.must_look || now >= self.next_poll {
                self.look(node, now)?;
            } else if !self.is_done(now) {
                return Ok(NextStep::Wait(self.next_poll - now));
            } else if self.close(node)? {
                let Ledger { stopped, free, .. } = &self.ledger;
                // A job that ran out of time can still help with what the others have claimed.
                let can_help = self.is_leaving && self.ledger.others_have_claims(self.log);
                return Ok(NextStep::Exit {
                    tasks_remain: !stopped && (!free.is_empty() || can_help),
                });
            }
        }
    }

    fn time_needed(&self) -> Duration {
        let estimate = self.longest_task.saturating_add(self.longest_task / 4);
        let margin = Duration::from_secs(1);
        self.rules.task_time.unwrap_or(estimate).saturating_add(margin)
    }

    fn fill_slots<N: Node>(&mut self, node: &mut N) -> Result<(), N::Error> {
        while let Capacity::Free(_) = self.capacity()
            && let Some(position) = self.unstarted.pop_first()
        {
            let attempt = self.ledger.next_attempt(position);
            // The record comes first: a task that may have started must never count as unstarted.
            self.record(node, position, attempt, node.start_event())?;
            self.in_slots.push((position, attempt));
            self.must_look |= self.unstarted.is_empty();
            node.spawn(position)?;
        }
        Ok(())
    }

    fn record<N: Node>(
        &mut self,
        node: &mut N,
        position: u32,
        attempt: u16,
        event: TaskEvent,
    ) -> Result<(), N::Error> {
        self.summary.apply(position, event);
        node.append(&Record { position, attempt, event, tally: self.summary.tally() })
    }

    fn capacity(&self) -> Capacity {
        match self.rules.slots.saturating_sub(self.in_slots.len() as u32) {
            _ if self.is_leaving => Capacity::Leaving,
            0 => Capacity::Busy,
            slots => Capacity::Free(slots),
        }
    }

    /// Reads the ledger, and claims tasks or gives some back if that is called for.
    fn look<N: Node>(&mut self, node: &mut N, now: Duration) -> Result<(), N::Error> {
        let (capacity, revision) = (self.capacity(), self.ledger.revision);
        let Self { log, rules, unstarted, ledger, summary, .. } = self;
        update(node, ledger, |ledger, node| {
            let claimed = |ledger: &Ledger| ledger.member(*log).map(|own| own.claimed.clone());
            let before = claimed(ledger);
            ledger.rebalance(*log, unstarted, capacity, rules.jobs);
            // Once a started task is dropped from the claim, only the log knows of it.
            if claimed(ledger) == before { Ok(()) } else { node.sync() }
        })?;
        let own = ledger.member(*log);
        *unstarted = own.map(|own| own.claimed.without(&summary.started)).unwrap_or_default();
        self.is_leaving |= ledger.stopped || own.is_none();
        if self.ledger.revision != revision {
            self.last_news = now;
        }
        (self.must_look, self.next_poll) = (false, now + self.poll_interval(now));
        Ok(())
    }

    fn poll_interval(&self, now: Duration) -> Duration {
        let (shortest, longest) = POLL_INTERVALS;
        let own = if self.rules.jobs <= 1 { longest } else { (now / 100).clamp(shortest, longest) };
        own.max(POLL_COST.saturating_mul(self.rules.jobs))
    }

    fn is_done(&self, now: Duration) -> bool {
        let waited_enough = now >= self.last_news + IDLE_TIMEOUT + 3 * self.poll_interval(now);
        self.in_slots.is_empty()
            && (self.is_leaving || waited_enough || !self.ledger.others_have_claims(self.log))
    }

    /// Leaves the sweep, and returns `false` if tasks have become free that this job should take.
    fn close<N: Node>(&mut self, node: &mut N) -> Result<bool, N::Error> {
        node.sync()?;
        let Self { log, rules, ledger, summary, is_leaving, .. } = self;
        let has_left = update(node, ledger, |ledger, _| {
            let may_leave = *is_leaving || ledger.stopped || ledger.free.is_empty();
            if may_leave {
                ledger.close(*log, summary, rules.retries);
            }
            Ok(may_leave)
        })?;
        self.must_look = !has_left;
        Ok(has_left)
    }
}
