//! The ledger, which says who may start each task that has not started.
//!
//! It changes only by whole revisions, and only one writer can add each revision. A task is free,
//! or is claimed by exactly one job, or has been started according to that job's log. So no two
//! jobs can start the same task.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::positions::Positions;
use super::record::{LogSummary, Tally};
use crate::task::TaskCounts;

/// One attempt of a job, from when it joins the sweep until its log is closed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Member {
    pub(crate) job: u32,
    pub(crate) epoch: u64,
    /// The number of its log, which no other member has had.
    pub(crate) log: u32,
    /// The tasks that it may start. Its log may show that it has started some of them since.
    pub(crate) claimed: Positions,
    /// It has a free slot, and asks the others for tasks.
    pub(crate) wants_tasks: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Ledger {
    pub(crate) revision: u64,
    pub(crate) free: Positions,
    pub(crate) members: Vec<Member>,
    /// How many logs have been begun.
    pub(crate) logs: u32,
    /// How often each task that is to be retried has been lost.
    pub(crate) losses: BTreeMap<u32, u16>,
    /// No further task may be claimed.
    pub(crate) stopped: bool,
    /// The tasks that were running when their job ended because the sweep was stopped.
    pub(crate) cancelled: Positions,
    /// These three count the tasks of closed logs only.
    pub(crate) completed: u32,
    pub(crate) failed: u32,
    pub(crate) lost: u32,
}

/// What a member can do at the moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Capacity {
    /// It has started all its tasks, and has this many free slots.
    Free(u32),
    Busy,
    /// It will start no further task.
    Leaving,
}

impl Ledger {
    pub(crate) fn new(tasks: u32) -> Self {
        Self { free: vec![(0, tasks)].into(), ..Self::default() }
    }

    pub(crate) fn member(&self, log: u32) -> Option<&Member> {
        self.members.iter().find(|member| member.log == log)
    }

    pub(crate) fn member_of_job(&self, job: u32) -> Option<&Member> {
        self.members.iter().find(|member| member.job == job)
    }

    /// Returns `true` if a member other than `log` may have tasks that it has not started.
    pub(crate) fn others_have_claims(&self, log: u32) -> bool {
        self.members.iter().any(|member| member.log != log && !member.claimed.is_empty())
    }

    /// Returns `true` if the task is free or claimed.
    pub(crate) fn is_waiting(&self, position: u32) -> bool {
        self.free.contains(position) || self.members.iter().any(|it| it.claimed.contains(position))
    }

    /// Returns the number, from 1, that the task's next attempt has.
    pub(crate) fn next_attempt(&self, position: u32) -> u16 {
        self.losses.get(&position).map_or(1, |losses| losses.saturating_add(1))
    }

    /// Adds a member, and returns the number of its log.
    pub(crate) fn join(&mut self, job: u32, epoch: u64) -> u32 {
        let log = self.logs;
        self.logs = log.saturating_add(1);
        let claimed = Positions::default();
        self.members.push(Member { job, epoch, log, claimed, wants_tasks: false });
        log
    }

    /// Lets a member, which has yet to start `unstarted`, claim tasks or give some back. It changes
    /// nothing if that would help nobody, so that a revision is written only when one is needed.
    pub(crate) fn rebalance(
        &mut self,
        log: u32,
        unstarted: &Positions,
        capacity: Capacity,
        jobs: u32,
    ) {
        let is_wanted = self.free.is_empty()
            && self.members.iter().any(|member| member.log != log && member.wants_tasks);
        let can_ask = self.others_have_claims(log);
        let Some(own) = self.members.iter_mut().find(|member| member.log == log) else { return };
        match if self.stopped { Capacity::Leaving } else { capacity } {
            Capacity::Free(slots) if !self.free.is_empty() => {
                // Claims shrink as the sweep goes on, so they are few and yet the jobs end together.
                let share = if jobs <= 1 { u32::MAX } else { self.free.len() / jobs / 2 };
                (own.claimed, own.wants_tasks) = (self.free.take_first(share.max(slots)), false);
            }
            Capacity::Free(_) if can_ask || is_wanted => {
                own.claimed = Positions::default();
                own.wants_tasks |= can_ask;
            }
            Capacity::Busy if is_wanted => {
                let mut given = unstarted.clone();
                own.claimed = given.take_first(unstarted.len() / 2);
                self.free.extend(&given);
                // A member that has died must not be given the other half too.
                if !given.is_empty() {
                    self.members.iter_mut().for_each(|member| member.wants_tasks = false);
                }
            }
            Capacity::Leaving if !unstarted.is_empty() || own.wants_tasks || is_wanted => {
                (own.claimed, own.wants_tasks) = (Positions::default(), false);
                self.free.extend(unstarted);
            }
            _ => {}
        }
    }

    /// Removes a member, none of whose processes is left. The tasks that it has not started become
    /// free, and so do those that it was running if they have a retry left.
    pub(crate) fn close(&mut self, log: u32, summary: &LogSummary, retries: u16) {
        let Some(at) = self.members.iter().position(|member| member.log == log) else { return };
        self.free.extend(&self.members.remove(at).claimed.without(&summary.started));
        self.completed = self.completed.saturating_add(summary.completed);
        self.failed = self.failed.saturating_add(summary.failed);
        let attempts = Vec::from_iter(summary.running.iter().map(|it| self.next_attempt(*it)));
        self.losses.retain(|position, _| !summary.started.contains(*position));
        for (&position, attempt) in summary.running.iter().zip(attempts) {
            if self.stopped {
                self.cancelled.insert(position);
            } else if attempt <= retries {
                self.losses.insert(position, attempt);
                self.free.insert(position);
            } else {
                self.lost = self.lost.saturating_add(1);
            }
        }
    }

    /// Returns the sweep's counts, given those of the members' logs.
    pub(crate) fn counts(&self, tasks: u32, members: &[Tally]) -> TaskCounts {
        let sum =
            |count: fn(&Tally) -> u32| members.iter().map(|it| u64::from(count(it))).sum::<u64>();
        let mut counts = TaskCounts {
            pending: 0,
            running: sum(|it| it.running),
            completed: sum(|it| it.completed) + u64::from(self.completed),
            failed: sum(|it| it.failed) + u64::from(self.failed),
            lost: self.lost.into(),
            cancelled: self.cancelled.len().into(),
        };
        let unstarted = u64::from(tasks).saturating_sub(counts.total());
        *(if self.stopped { &mut counts.cancelled } else { &mut counts.pending }) += unstarted;
        counts
    }
}
