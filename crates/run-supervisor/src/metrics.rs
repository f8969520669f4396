//! Counts runs by their phase, and calls to the scheduler.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bounded_command::{Cancel, Stream};
use serde::{Serialize, Serializer};

use crate::backend::{
    Attempt, Backend, BackendError, JobRequest, PendingLookup, Placement, QueueInfo, Sighting,
    Step, StepOptions, Submission,
};
use crate::id::{JobId, RunId};
use crate::status::Phase;
use crate::sync::lock;

/// The counters of one supervisor and its clones, from the time when it was built.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Metrics {
    /// For a live phase, the number of watched runs that are in it now. For a final phase, the
    /// number of runs that have ended in it while they were watched. Every phase has an entry.
    pub runs: HashMap<Phase, u64>,
    /// The calls that submit a job.
    pub submissions: CallMetrics,
    /// The calls that look jobs up. One call covers any number of runs.
    pub lookups: CallMetrics,
    /// The calls that cancel jobs. One call covers any number of runs.
    pub cancellations: CallMetrics,
}

/// The counters of one kind of call to the scheduler.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct CallMetrics {
    /// How many calls have returned.
    pub calls: u64,
    /// How many of those were refused, or got no answer for some run.
    pub failures: u64,
    /// The time that all of them took. It is serialized as `total_latency_s`, in seconds.
    #[serde(rename = "total_latency_s", serialize_with = "seconds")]
    pub total_latency: Duration,
    /// The time that the slowest took. It is serialized as `max_latency_s`, in seconds.
    #[serde(rename = "max_latency_s", serialize_with = "seconds")]
    pub max_latency: Duration,
}

fn seconds<S: Serializer>(span: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(span.as_secs_f64())
}

#[derive(Debug, Default)]
pub(crate) struct Counters {
    live: Mutex<HashMap<RunId, Phase>>,
    /// Its `runs` has the final phases only.
    totals: Mutex<Metrics>,
}

impl Counters {
    /// Records the phase of a watched run. A run that was never seen live is not counted as ended,
    /// so that asking about an old run changes nothing.
    pub(crate) fn set_phase(&self, run: &RunId, phase: Phase) {
        if !phase.is_terminal() {
            lock(&self.live).insert(run.clone(), phase);
        } else if self.forget(run) {
            *lock(&self.totals).runs.entry(phase).or_default() += 1;
        }
    }

    /// Stops counting a run as live, and returns `true` if it was counted.
    pub(crate) fn forget(&self, run: &RunId) -> bool {
        lock(&self.live).remove(run).is_some()
    }

    pub(crate) fn read(&self) -> Metrics {
        use Phase::{Active, Cancelled, Completed, Failed, Lost, Pending, Releasing, Submitting};
        let mut metrics = lock(&self.totals).clone();
        for phase in [Submitting, Pending, Active, Releasing, Completed, Failed, Cancelled, Lost] {
            metrics.runs.entry(phase).or_default();
        }
        for phase in lock(&self.live).values() {
            *metrics.runs.entry(*phase).or_default() += 1;
        }
        metrics
    }
}

#[derive(Clone, Copy, Debug)]
enum Call {
    Submit,
    Lookup,
    Cancel,
}

/// A backend whose calls are counted and timed.
#[derive(Debug)]
pub(crate) struct MeteredBackend {
    pub(crate) inner: Arc<dyn Backend>,
    pub(crate) counters: Arc<Counters>,
}

impl MeteredBackend {
    fn measure<T>(
        &self,
        call: Call,
        make: impl FnOnce() -> T,
        has_failed: impl FnOnce(&T) -> bool,
    ) -> T {
        let began = Instant::now();
        let answer = make();
        self.count(call, began.elapsed(), has_failed(&answer));
        answer
    }

    fn count(&self, call: Call, latency: Duration, failed: bool) {
        tracing::debug!(backend = self.inner.name(), ?call, ?latency, failed, "scheduler call");
        let mut totals = lock(&self.counters.totals);
        let metrics = match call {
            Call::Submit => &mut totals.submissions,
            Call::Lookup => &mut totals.lookups,
            Call::Cancel => &mut totals.cancellations,
        };
        metrics.calls += 1;
        metrics.failures += u64::from(failed);
        metrics.total_latency += latency;
        metrics.max_latency = metrics.max_latency.max(latency);
    }
}

fn lookup_failed(answers: &[Sighting], cancel: &Cancel) -> bool {
    !cancel.is_cancelled() && answers.iter().any(|it| matches!(it, Sighting::Unanswered(_)))
}

#[deny(clippy::missing_trait_methods, reason = "a default would hide the inner backend's method")]
impl Backend for MeteredBackend {
    fn submit(&self, request: &JobRequest<'_>) -> Submission {
        let submit = || self.inner.submit(request);
        self.measure(Call::Submit, submit, |answer| !matches!(answer, Submission::Created(_)))
    }

    fn observe(&self, attempts: &[Attempt<'_>], cancel: &Cancel) -> Vec<Sighting> {
        let observe = || self.inner.observe(attempts, cancel);
        self.measure(Call::Lookup, observe, |answers| lookup_failed(answers, cancel))
    }

    fn begin_lookup(&self, placement: &Placement, cancel: &Cancel) -> Option<PendingLookup<'_>> {
        let (began, cancel) = (Instant::now(), cancel.clone());
        let finish = self.inner.begin_lookup(placement, &cancel)?;
        Some(Box::new(move |attempts| {
            let answers = finish(attempts);
            self.count(Call::Lookup, began.elapsed(), lookup_failed(&answers, &cancel));
            answers
        }))
    }

    fn cancel(&self, attempt: &Attempt<'_>, jobs: &[JobId]) -> Result<(), BackendError> {
        self.measure(Call::Cancel, || self.inner.cancel(attempt, jobs), Result::is_err)
    }

    fn cancel_all(&self, targets: &[(Attempt<'_>, Vec<JobId>)]) -> Vec<Result<(), BackendError>> {
        let cancel = || self.inner.cancel_all(targets);
        self.measure(Call::Cancel, cancel, |answers| answers.iter().any(Result::is_err))
    }

    fn name(&self) -> &'static str {
        self.inner.name()
    }

    fn rank_variable(&self) -> &'static str {
        self.inner.rank_variable()
    }

    fn describe(&self, request: &JobRequest<'_>) -> Result<String, BackendError> {
        self.inner.describe(request)
    }

    fn check_installed(&self) -> Result<(), BackendError> {
        self.inner.check_installed()
    }

    fn queue_info(
        &self,
        attempt: &Attempt<'_>,
        job: &JobId,
        cancel: &Cancel,
    ) -> Result<QueueInfo, BackendError> {
        self.measure(Call::Lookup, || self.inner.queue_info(attempt, job, cancel), Result::is_err)
    }

    fn time_limit_command(&self, placement: &Placement) -> Option<Vec<String>> {
        self.inner.time_limit_command(placement)
    }

    fn requeue_command(&self, placement: &Placement) -> Option<Vec<String>> {
        self.inner.requeue_command(placement)
    }

    fn exec(
        &self,
        attempt: &Attempt<'_>,
        step: &Step<'_>,
        sink: &mut dyn FnMut(Stream, &[u8]) -> io::Result<()>,
        cancel: &Cancel,
    ) -> Result<u8, BackendError> {
        self.inner.exec(attempt, step, sink, cancel)
    }

    fn exec_with(
        &self,
        attempt: &Attempt<'_>,
        step: &Step<'_>,
        options: StepOptions,
        sink: &mut dyn FnMut(Stream, &[u8]) -> io::Result<()>,
        cancel: &Cancel,
    ) -> Result<u8, BackendError> {
        self.inner.exec_with(attempt, step, options, sink, cancel)
    }

    fn landmark(&self, placement: &Placement) -> Result<String, BackendError> {
        self.inner.landmark(placement)
    }

    fn nodes_are_this_host(&self, placement: &Placement) -> Result<bool, BackendError> {
        self.inner.nodes_are_this_host(placement)
    }
}
