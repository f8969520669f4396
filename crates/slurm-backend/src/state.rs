//! What Slurm's states mean for a run.

use run_supervisor::{JobEnd, JobState, Reason};
use slurm_broker::Job;
use slurm_broker::slurm_parse::{self, JobState as Base, State, StateFlag as Flag};

/// Reasons for which a job cannot start now, and which can clear without a change to the job. A
/// partition can scale up from no nodes, drained nodes come back, and the controller can be slow
/// to learn of an account.
const MAY_CLEAR: [&str; 5] =
    ["BadConstraints", "InvalidAccount", "InvalidQOS", "PartitionConfig", "PartitionNodeLimit"];

pub(crate) fn state_of(job: &Job, has_several_partitions: bool) -> JobState {
    match job_state(job.state(), job.reason()) {
        JobState::Ended(JobEnd::Exited) if job.was_preempted() => {
            JobState::Ended(JobEnd::Because(Reason::Preempted))
        }
        JobState::Ended(JobEnd::Exited) => JobState::Ended(failure(job)),
        // The reason is that of the last partition that Slurm tried, and another may do.
        JobState::Unschedulable(why) | JobState::Blocked(why) if has_several_partitions => {
            JobState::Pending(Some(why))
        }
        state => state,
    }
}

fn failure(job: &Job) -> JobEnd {
    let Some(exit) = job.exit() else { return JobEnd::Exited };
    match u8::try_from(exit.code()) {
        _ if exit.signal() != 0 => JobEnd::Killed,
        // Accounting drops the top bit of a code, so only the queue's code is certain.
        Ok(code @ 1..) if job.is_in_queue() => JobEnd::ExitedWith(code),
        _ => JobEnd::Exited,
    }
}

fn job_state(state: &State, reason: Option<slurm_parse::Reason<'_>>) -> JobState {
    let because = |reason| JobState::Ended(JobEnd::Because(reason));
    let waits = || JobState::Pending(reason.map(|reason| reason.to_string()));
    // A flag says more than the state that it hides: a completing job still holds its nodes.
    for flag in state.flags() {
        match flag {
            Flag::Configuring
            | Flag::Expediting
            | Flag::PowerUpNode
            | Flag::Requeued
            | Flag::RequeueFed
            | Flag::RequeueHold
            | Flag::ResvDelHold
            | Flag::SpecialExit => return waits(),
            Flag::Revoked => return because(Reason::AdminCancelled),
            Flag::LaunchFailed => return JobState::Ended(JobEnd::LaunchFailed),
            Flag::Stopped => return JobState::Suspended,
            Flag::UpdateDb => {}
            _ => return JobState::Running,
        }
    }
    match state.base() {
        Some(Base::Pending) => match reason.filter(|reason| reason.needs_change()) {
            Some(reason) if reason.code().is_some_and(|code| MAY_CLEAR.contains(&code)) => {
                JobState::Blocked(reason.to_string())
            }
            Some(reason) => JobState::Unschedulable(reason.to_string()),
            None => waits(),
        },
        Some(Base::Suspended) => JobState::Suspended,
        Some(Base::Completed) => JobState::Ended(JobEnd::Succeeded),
        Some(Base::Failed) => JobState::Ended(JobEnd::Exited),
        Some(Base::Cancelled) => because(Reason::UserCancelled),
        Some(Base::Timeout | Base::Deadline) => because(Reason::TimeLimitExceeded),
        Some(Base::OutOfMemory) => because(Reason::OutOfMemory),
        Some(Base::BootFail) => JobState::Ended(JobEnd::LaunchFailed),
        Some(Base::NodeFail) => because(Reason::NodeFailed),
        Some(Base::Preempted) => because(Reason::Preempted),
        _ => JobState::Running,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(state: &str, reason: &str) -> JobState {
        job_state(&state.parse().unwrap(), slurm_parse::Reason::new(reason))
    }

    #[test]
    fn states_mean_what_they_mean_to_the_python_module() {
        let because = |reason| JobState::Ended(JobEnd::Because(reason));
        let table = [
            (
                "PENDING CONFIGURING REQUEUED REQUEUE_FED REQUEUE_HOLD RESV_DEL_HOLD POWER_UP_NODE SPECIAL_EXIT EXPEDITING",
                JobState::Pending(None),
            ),
            (
                "RUNNING RESIZING COMPLETING SIGNALING STAGE_OUT NEXT_YEARS CANCELLED,COMPLETING",
                JobState::Running,
            ),
            ("SUSPENDED STOPPED", JobState::Suspended),
            ("COMPLETED", JobState::Ended(JobEnd::Succeeded)),
            ("FAILED", JobState::Ended(JobEnd::Exited)),
            ("CANCELLED", because(Reason::UserCancelled)),
            ("REVOKED", because(Reason::AdminCancelled)),
            ("TIMEOUT DEADLINE", because(Reason::TimeLimitExceeded)),
            ("OUT_OF_MEMORY", because(Reason::OutOfMemory)),
            ("BOOT_FAIL LAUNCH_FAILED", JobState::Ended(JobEnd::LaunchFailed)),
            ("NODE_FAIL", because(Reason::NodeFailed)),
            ("PREEMPTED", because(Reason::Preempted)),
        ];
        for (states, meaning) in table {
            states.split(' ').for_each(|state| assert_eq!(read(state, "None"), meaning, "{state}"));
        }
    }

    #[test]
    fn only_a_reason_that_waiting_cannot_mend_is_unschedulable() {
        for reason in ["PartitionConfig", "PartitionNodeLimit", "InvalidAccount", "InvalidQOS"] {
            assert_eq!(read("PENDING", reason), JobState::Blocked(reason.into()));
        }
        let permanent = "PartitionTimeLimit QOSMaxWallDurationPerJobLimit AccountNotAllowed";
        for reason in permanent.split(' ') {
            assert_eq!(read("PENDING", reason), JobState::Unschedulable(reason.into()));
        }
        for reason in
            ["Resources", "Priority", "JobHeldUser", "QOSMaxJobsPerUserLimit", "PartitionDown"]
        {
            assert_eq!(read("PENDING", reason), JobState::Pending(Some(reason.into())));
        }
    }
}
