//! Gathers a run's details from its journal entry, its attempts' reports and the scheduler.

use std::collections::BTreeSet;
use std::time::Duration;

use bounded_command::Cancel;

use super::runs::Supervisor;
use crate::backend::QueueInfo;
use crate::details::{AttemptDetails, RankDetails, RankState, ResourceUsage, RunDetails};
use crate::error::Error;
use crate::id::RunId;
use crate::model::progress_report::ProgressReport;
use crate::model::record::{Lifecycle, RunRecord};
use crate::model::spec::StoredSpec;
use crate::model::time::{Millis, to_system_time};
use crate::status::{Phase, Status};

/// An attempt's report, and when the attempt ended. `ended` is `None` while it runs.
pub(crate) struct MeasuredAttempt {
    pub(crate) report: ProgressReport,
    pub(crate) ended: Option<Millis>,
}

impl Supervisor {
    /// Brings a run up to date as [`status`](Self::status) does, and returns everything that is
    /// known about it. For a pending job, it also asks the scheduler when the job may start.
    ///
    /// ```standalone_crate
    /// use run_supervisor::gang_run::Plan;
    /// use run_supervisor::{Cancel, Order, Placement, Supervisor};
    /// # fn main() -> Result<std::process::ExitCode, Box<dyn std::error::Error>> {
    /// # if let Some(code) = run_supervisor::worker_entry() { return Ok(code); }
    /// # let folder = tempfile::tempdir()?;
    /// # let runs = Supervisor::builder(folder.path().join("s"), folder.path().join("w")).build()?;
    ///
    /// let plan = Plan::builder(["/bin/sh", "-c", "exit 3"]).build()?;
    /// let order = Order::builder("demo", Placement::local(), plan).build()?;
    /// let never = Cancel::new();
    /// let run = runs.submit(&order, &never)?.run;
    /// runs.wait(&run, None, &never)?;
    /// let details = runs.details(&run, &never)?;
    /// assert_eq!((details.attempts.len(), details.status.exit_code), (1, Some(3)));
    /// # Ok(std::process::ExitCode::SUCCESS) }
    /// ```
    ///
    /// # Errors
    /// Fails as [`status`](Self::status) does.
    #[doc(alias = "show")]
    pub fn details(&self, run: &RunId, cancel: &Cancel) -> Result<RunDetails, Error> {
        let status = self.status(run, cancel)?;
        let system = &*self.engine().system;
        let record = self.engine().journal.load(run)?;
        let recorded_end = match record.lifecycle {
            Lifecycle::Ended { at, .. } if status.phase.is_terminal() => Some(at),
            _ => None,
        };

        if record.is_sweep() {
            return self.sweep_details(&record, status, recorded_end, cancel);
        }
        let (attempts, measured, has_current_report) = self.attempts(&record, &status)?;
        let current = measured.last().filter(|_| has_current_report);
        // The journal only knows when somebody noticed the end, which may be days later.
        let ended = recorded_end.map(|at| current.and_then(|it| it.ended).unwrap_or(at));
        let queue = self.queue_info(&record, &status, cancel);
        let plan = &record.spec.gang.plan;
        Ok(RunDetails {
            command: plan.command().iter().skip(record.spec.wrapper_words).cloned().collect(),
            folder: plan.folder().to_owned(),
            started: attempts.iter().find_map(|attempt| attempt.started),
            ended: ended.map(to_system_time),
            estimated_start: queue.estimated_start,
            waiting_for: queue.reason,
            nodes: current.and_then(|it| non_empty(it.report.nodes.iter().flatten().cloned())),
            ranks: current.and_then(|attempt| non_empty(ranks(attempt))),
            usage: usage(&measured, &record.spec, system.now()),
            attempts,
            status,
        })
    }

    /// Returns a run's attempts, their reports, and `true` if the current attempt has a report.
    fn attempts(
        &self,
        record: &RunRecord,
        status: &Status,
    ) -> Result<(Vec<AttemptDetails>, Vec<MeasuredAttempt>, bool), Error> {
        let system = &*self.engine().system;
        let (mut attempts, mut measured) = (Vec::new(), Vec::new());
        let mut has_current_report = false;
        for epoch in 0..=status.epoch {
            let (folder, is_current) = (record.folder.attempt(epoch), epoch == status.epoch);
            let past = record.past_attempts.iter().find(|past| past.number == epoch);
            let (backend_id, reason) = match past {
                _ if is_current => (status.backend_id.clone(), status.reason),
                Some(past) => (past.job.clone(), past.reason),
                // The first release kept no history.
                None => (folder.files(system)?.winner, None),
            };
            let report = folder.read_report(system)?;
            let release_has_begun = !is_current || status.phase.is_terminal();
            let ended =
                report.as_ref().and_then(|it| it.ended.or(release_has_begun.then_some(it.updated)));
            attempts.push(AttemptDetails {
                epoch,
                backend_id,
                started: report.as_ref().map(|report| to_system_time(report.started)),
                ended: ended.map(to_system_time),
                reason,
                restarts: report.as_ref().map(|report| report.restarts),
            });
            has_current_report = report.is_some();
            measured.extend(report.map(|report| MeasuredAttempt { report, ended }));
        }

        Ok((attempts, measured, has_current_report))
    }

    /// Returns the details of a sweep, which are those of all its jobs together.
    fn sweep_details(
        &self,
        sweep: &RunRecord,
        status: Status,
        recorded_end: Option<Millis>,
        cancel: &Cancel,
    ) -> Result<RunDetails, Error> {
        let jobs = self.engine().jobs_of(sweep)?;
        let (mut attempts, mut measured) = (Vec::new(), Vec::new());
        for job in &jobs {
            let (of_job, reports, _) = self.attempts(job, &job.status())?;
            attempts.extend(of_job);
            measured.extend(reports);
        }
        let nodes = measured.iter().flat_map(|it| it.report.nodes.iter().flatten().cloned());
        let last_end = measured.iter().filter_map(|attempt| attempt.ended).max();
        let waiting = jobs
            .iter()
            .find(|job| job.attempt.main_job().map(|it| &it.id) == status.backend_id.as_ref());
        let queue = waiting.map(|job| self.queue_info(job, &status, cancel)).unwrap_or_default();
        let plan = &sweep.spec.gang.plan;
        Ok(RunDetails {
            command: plan.command().to_vec(),
            folder: plan.folder().to_owned(),
            started: attempts.iter().filter_map(|attempt| attempt.started).min(),
            ended: recorded_end.map(|at| to_system_time(last_end.unwrap_or(at))),
            estimated_start: queue.estimated_start,
            waiting_for: queue.reason,
            nodes: non_empty(BTreeSet::from_iter(nodes).into_iter()),
            ranks: None,
            usage: usage(&measured, &sweep.spec, self.engine().system.now()),
            attempts,
            status,
        })
    }

    fn queue_info(&self, record: &RunRecord, status: &Status, cancel: &Cancel) -> QueueInfo {
        if !matches!(status.phase, Phase::Submitting | Phase::Pending) || status.stale {
            return QueueInfo::default();
        }
        let engine = self.engine();
        let is_live = |run: &&RunId| engine.journal.load(run).is_ok_and(|it| it.end().is_none());
        let parents: Vec<_> = record.spec.parents().filter(is_live).map(RunId::as_str).collect();
        if !parents.is_empty() {
            return QueueInfo::new(
                Some(format!("{} must complete first", parents.join(", "))),
                None,
            );
        }
        // The status is worth showing even if the scheduler does not answer a second time.
        let ask = |job| {
            let backend = engine.backend(&record.spec.placement).ok()?;
            backend.queue_info(&record.backend_attempt(), job, cancel).ok()
        };
        let mut info = status.backend_id.as_ref().and_then(ask).unwrap_or_default();
        info.reason = info.reason.or_else(|| status.message.clone());
        info
    }
}

fn non_empty<T>(items: impl Iterator<Item = T>) -> Option<Vec<T>> {
    Some(Vec::from_iter(items)).filter(|items| !items.is_empty())
}

pub(crate) fn ranks(
    MeasuredAttempt { report, ended }: &MeasuredAttempt,
) -> impl Iterator<Item = RankDetails> {
    (0..).zip(&report.ranks).map(move |(number, rank)| RankDetails {
        rank: number,
        node: report.nodes.get(rank.node as usize).cloned().flatten(),
        state: if rank.running && ended.is_none() { RankState::Running } else { RankState::Exited },
        exit_code: rank.exit_code,
        last_output: rank.last_output.map(to_system_time),
    })
}

/// Adds up the attempts. It compares them with what the scheduler gave, or else with the request.
pub(crate) fn usage(
    attempts: &[MeasuredAttempt],
    spec: &StoredSpec,
    now: Millis,
) -> Option<ResourceUsage> {
    let wall = |it: &MeasuredAttempt| it.ended.unwrap_or(now).saturating_sub(it.report.started);
    let wall_time = attempts.iter().map(wall).reduce(u64::saturating_add)?;
    let cpu_times = attempts.iter().filter_map(|it| it.report.usage.cpu_time);
    let cpu_time = cpu_times.reduce(u64::saturating_add);
    let requested_cpus = spec.node_cpus.map(|cpus| cpus.saturating_mul(spec.gang.nodes).get());
    let cpu_time_held = |it: &MeasuredAttempt| {
        Some(wall(it) as f64 * f64::from(it.report.usage.allocated_cpus.or(requested_cpus)?))
    };
    let cpu_time_held: Option<f64> = attempts.iter().map(cpu_time_held).sum();
    let fullest =
        attempts.iter().map(|it| it.report.usage).max_by_key(|it| it.peak_memory_bytes)?;
    let requested_memory = spec.node_memory_mb.map(|mib| mib.get().saturating_mul(1 << 20));
    let memory_held = fullest.allocated_memory_bytes.or(requested_memory);
    Some(ResourceUsage {
        wall_time: Duration::from_millis(wall_time),
        cpu_time: cpu_time.map(Duration::from_millis),
        max_rss_mib: fullest.peak_memory_bytes.map(|bytes| bytes.div_ceil(1 << 20)),
        cpu_efficiency: share(cpu_time, cpu_time_held),
        memory_efficiency: share(fullest.peak_memory_bytes, memory_held.map(|bytes| bytes as f64)),
    })
}

/// A run that nothing confines can use more than it asked for, so the share stops at 1.
fn share(used: Option<u64>, held: Option<f64>) -> Option<f64> {
    Some((used? as f64 / held.filter(|held| *held > 0.0)?).min(1.0))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::progress_report::UsageReport;
    use crate::model::record::tests::pending;

    #[test]
    fn usage_adds_up_the_attempts_and_leaves_out_the_time_between_them() {
        let attempt = |started, ended, cpu_time, peak_mib: u64, allocated_cpus| {
            let (cpu_time, peak_memory_bytes) = (Some(cpu_time), Some(peak_mib << 20));
            let usage =
                UsageReport { cpu_time, peak_memory_bytes, allocated_cpus, ..Default::default() };
            let report = ProgressReport { started, usage, ..Default::default() };
            MeasuredAttempt { report, ended }
        };
        let attempts = [
            attempt(0, Some(10_000), 5000, 300, Some(4)),
            attempt(50_000, None, 15_000, 100, None),
        ];
        let mut spec = pending().spec;
        assert_eq!(usage(&[], &spec, 0), None);
        assert_eq!(usage(&attempts, &spec, 70_000).unwrap().cpu_efficiency, None);

        (spec.node_cpus, spec.node_memory_mb) = (2.try_into().ok(), 400.try_into().ok());
        let expected = serde_json::json!({
            "wall_s": 30.0, "cpu_s": 20.0, "max_rss_mib": 300,
            "cpu_efficiency": 0.25, "memory_efficiency": 0.75,
        });
        assert_eq!(serde_json::to_value(usage(&attempts, &spec, 70_000)).unwrap(), expected);
    }
}
