//! Writes a gang's progress to its attempt's folder, at a rate that a shared file system can bear.

use std::time::{Duration, Instant, SystemTime};

use gang_run::{Gang, GangProgress};

use crate::model::paths::AttemptFolder;
use crate::model::progress_report::{ProgressReport, RankReport, UsageReport};
use crate::model::time::{Millis, millis};
use crate::store::system::OS;

const MIN_INTERVAL: Duration = Duration::from_secs(1);
const MAX_INTERVAL: Duration = Duration::from_secs(10);
/// The interval is at least this much for each rank, which bounds the bytes written in a second.
const INTERVAL_PER_RANK: Duration = Duration::from_millis(1);

#[derive(Debug)]
pub(super) struct ProgressWriter {
    folder: AttemptFolder,
    written: GangProgress,
    due: Instant,
}

impl ProgressWriter {
    pub(super) fn new(folder: AttemptFolder) -> Self {
        Self { folder, written: GangProgress::default(), due: Instant::now() }
    }

    /// Writes the report if it has changed, and if it is due or the ranks have `just_started`.
    pub(super) fn update(&mut self, gang: &Gang, just_started: bool) {
        if !just_started && Instant::now() < self.due {
            return;
        }
        let progress = gang.progress();
        let Some(started) = progress.started else { return };
        let interval =
            (started.elapsed().unwrap_or_default() / 10).clamp(MIN_INTERVAL, MAX_INTERVAL);
        self.due = Instant::now() + interval.max(INTERVAL_PER_RANK * progress.ranks.len() as u32);
        if progress != self.written && self.write(&progress) {
            self.written = progress;
        }
    }

    /// Returns `true` if a report was written. A failure does not affect the run.
    pub(super) fn write(&self, progress: &GangProgress) -> bool {
        let Some(report) = to_report(progress) else { return false };
        let written = self.folder.write_report(OS, &report);
        written.inspect_err(|error| tracing::warn!(%error, "cannot record the progress")).is_ok()
    }
}

fn to_report(progress: &GangProgress) -> Option<ProgressReport> {
    let GangProgress { nodes, ranks, .. } = progress;
    let fullest = nodes.iter().max_by_key(|node| node.peak_memory_bytes)?;
    let cpu_times = nodes.iter().filter_map(|node| node.cpu_time.map(millis));
    let ranks = ranks.iter().map(|rank| RankReport {
        node: rank.node,
        running: rank.running,
        exit_code: rank.exit_code,
        last_output: rank.last_output.map(to_millis),
    });
    Some(ProgressReport {
        started: to_millis(progress.started?),
        ended: progress.ended.map(to_millis),
        updated: to_millis(SystemTime::now()),
        restarts: progress.restarts,
        nodes: nodes.iter().map(|node| node.host.clone()).collect(),
        ranks: ranks.collect(),
        usage: UsageReport {
            cpu_time: cpu_times.reduce(Millis::saturating_add),
            peak_memory_bytes: fullest.peak_memory_bytes,
            allocated_cpus: nodes
                .iter()
                .try_fold(0, |sum, node| node.allocated_cpus?.checked_add(sum)),
            allocated_memory_bytes: fullest.allocated_memory_bytes,
        },
    })
}

fn to_millis(time: SystemTime) -> Millis {
    millis(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
}
