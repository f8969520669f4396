//! Records the scheduler's answer to a submission, and decides whether a refusal is waited out.

use super::record::{Lifecycle, RunRecord};
use super::result::RunEnd;
use super::time::Millis;
use crate::backend::Submission;
use crate::status::Reason;

/// How long a submission that the scheduler refuses for the time being is repeated.
const REFUSAL_TIMEOUT: Millis = 24 * 3600 * 1000;

/// Records the answer to a submission, and returns it as it applies to this run: a refusal that
/// the run waits out becomes `Unavailable`, and any other becomes `Rejected`.
pub(crate) fn record_submission(
    record: &mut RunRecord,
    answer: Submission,
    now: Millis,
) -> Submission {
    // Nobody is there to be told about a later attempt, or a run that waited for another.
    let is_unattended = record.attempt.number > 0 || record.spec.after.is_some();
    let (error, may_pass) = match answer {
        Submission::Created(ref job) => {
            record.attempt.job(job);
            if record.lifecycle == Lifecycle::Submitting {
                record.lifecycle = Lifecycle::Pending;
            }
            return answer;
        }
        Submission::Unknown(ref error) => {
            record.attempt.unanswered = Some(error.to_string());
            return answer;
        }
        Submission::Unavailable(_) => {
            record.attempt.submissions = record.attempt.submissions.saturating_sub(1);
            return answer;
        }
        Submission::NotNow(error) => (error, is_unattended),
        // The same job was accepted before, so the likely cause is the maintenance that ended it.
        Submission::Rejected(error) => {
            (error, record.retries_used + record.resumes_used + record.relaunches > 0)
        }
    };
    record.attempt.submissions = record.attempt.submissions.saturating_sub(1);
    let message = if !may_pass {
        error.to_string()
    } else if now.abs_diff(*record.attempt.refused_since.get_or_insert(now)) < REFUSAL_TIMEOUT {
        return Submission::Unavailable(error);
    } else {
        let hours = REFUSAL_TIMEOUT / 3_600_000;
        format!("the scheduler has refused the job for {hours} hours, so the run gave up: {error}")
    };
    record.begin_release(Some(RunEnd::with_message(Reason::Rejected, message)), now);
    Submission::Rejected(error)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::BackendError;
    use crate::model::record::tests::pending;

    #[test]
    fn a_submission_that_is_told_not_now_gives_up_a_day_after_the_first_refusal() {
        let mut record = pending();
        record.spec.after = Some("other".parse().unwrap());
        let not_now = || Submission::NotNow(BackendError::new("quota", "the quota is full"));
        let first = 5 * REFUSAL_TIMEOUT;
        for now in [first, first + REFUSAL_TIMEOUT - 1] {
            let answer = record_submission(&mut record, not_now(), now);
            assert!(matches!(answer, Submission::Unavailable(_)) && !record.release_has_begun());
        }
        record_submission(&mut record, not_now(), first + REFUSAL_TIMEOUT);
        let Lifecycle::Releasing { cut_short: Some(end), .. } = record.lifecycle else { panic!() };
        assert_eq!(end.reason, Some(Reason::Rejected));
        assert!(end.message.unwrap().contains("for 24 hours"));
    }
}
