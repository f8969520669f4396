//! Properties of the readers of the attempts' folders.

use std::fmt::Debug;
use std::fs;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::backend::Placement;
use crate::details::RankState;
use crate::id::JobId;
use crate::model::manifest::JobManifest;
use crate::model::paths::{AttemptFolder, RunFolder};
use crate::model::result::{AttemptResult, Interruption, NextAttempt};
use crate::model::run_end;
use crate::model::time_limit::SchedulerLimit;
use crate::order::Order;
use crate::status::Phase;
use crate::store::job_attempts::ClaimedAttempt;
use crate::store::system::OS;
use crate::store::work_folder::AttemptProgress;
use crate::supervisor::details::{MeasuredAttempt, ranks, usage};

/// Makes a run's folder from `files`, each with an attempt's number, a name without a `/` and its
/// bytes. Then it reads the folder as a supervisor does, and starts job 7 in its first attempt.
pub fn check_work_folder(files: &[(u64, &str, Vec<u8>)]) {
    let root = tempfile::tempdir().unwrap();
    let run = RunFolder(root.path().into());
    let path = |epoch, name| run.attempt(epoch).0.join(name);
    for (epoch, name, bytes) in files {
        fs::create_dir_all(run.attempt(*epoch).0).unwrap();
        fs::write(path(*epoch, name), bytes).unwrap();
    }
    let mut epochs: Vec<_> = files.iter().map(|(epoch, ..)| *epoch).collect();
    epochs.sort_unstable();
    epochs.dedup();
    let attempts: Vec<_> = epochs.iter().map(|epoch| run.attempt(*epoch)).collect();
    attempts.iter().for_each(check_files);

    let Some(Ok(manifest)) = attempts.first().map(|first| first.read_manifest(OS)) else { return };
    // The paths in a manifest must not lead out of the temporary folder.
    let (after, also_after) = (Some(attempts[0].clone()), Vec::new());
    let manifest =
        JobManifest { folder: run.clone(), epoch: epochs[0], after, also_after, ..manifest };
    check_reports(&manifest, &attempts);
    let completed = Some(AttemptResult::Gang(gang_run::Outcome::Completed));
    if manifest.may_start(OS).unwrap() {
        assert!(attempts.iter().any(|attempt| attempt.files(OS).unwrap().result == completed));
    }
    check_claim(&manifest);
    for (epoch, name, bytes) in files {
        assert_eq!(&fs::read(path(*epoch, name)).unwrap(), bytes, "a job changed {name}");
    }
}

fn survives_rewriting<T: Serialize + DeserializeOwned + PartialEq + Debug>(value: T) {
    assert_eq!(serde_json::from_slice::<T>(&serde_json::to_vec(&value).unwrap()).unwrap(), value);
}

/// A damaged file is no error, and only a completed gang counts as a success.
fn check_files(folder: &AttemptFolder) {
    let files = folder.files(OS).unwrap();
    let (listed, read) = (folder.progress(OS).unwrap(), AttemptProgress::from(&files));
    assert!(listed.is_claimed >= read.is_claimed && listed.has_result >= read.has_result);
    assert!(listed.has_next >= read.has_next && listed.exited == read.exited);
    if run_end::of_result(files.result.as_ref().unwrap_or(&AttemptResult::TooEarly))
        .is_some_and(|end| end.phase() == Phase::Completed)
    {
        assert_eq!(files.result, Some(AttemptResult::Gang(gang_run::Outcome::Completed)));
    }
    survives_rewriting((files.result, files.interruption, files.next));
    survives_rewriting((folder.log_sizes(OS).unwrap(), folder.read_report(OS).unwrap()));

    // The backend's commands answer with the last line that they print, below any banner.
    let log = fs::read_to_string(folder.job_log()).unwrap_or_default();
    let below_banner = format!("-\n{log}\n");
    assert_eq!(Interruption::parse(&below_banner), Interruption::parse(&log));
    assert_eq!(SchedulerLimit::parse(&below_banner), SchedulerLimit::parse(&log));
}

/// The gang's limit is never past the scheduler's, and the reports give figures that can be shown.
fn check_reports(manifest: &JobManifest, attempts: &[AttemptFolder]) {
    let mut measured = Vec::new();
    for folder in attempts {
        if let Some(real @ SchedulerLimit::Seconds(seconds)) = folder.time_limit(OS).unwrap() {
            assert!(manifest.gang.follow_limit(real).limit.unwrap().as_secs() <= seconds);
        }
        let Some(report) = folder.read_report(OS).unwrap() else { continue };
        let attempt = MeasuredAttempt { ended: report.ended, report };
        assert!(ranks(&attempt).all(|it| it.state == RankState::Exited || attempt.ended.is_none()));
        measured.push(attempt);
    }
    let Ok(order) = Order::builder("", Placement::local(), manifest.gang.plan.clone()).build()
    else {
        return;
    };
    if let Some(usage) = usage(&measured, &order.spec, 1 << 41) {
        let mut shares = [usage.cpu_efficiency, usage.memory_efficiency].into_iter().flatten();
        assert!(shares.all(|share| (0.0..=1.0).contains(&share)));
    }
}

/// A job runs only an attempt that nobody had claimed, which it reaches through attempts that were
/// its own and are not closed. No other job then runs anything.
fn check_claim(first: &JobManifest) {
    let [job, other] = ["7", "other"].map(|id| id.parse::<JobId>().unwrap());
    let explain = |_: &JobManifest| Interruption::NodeFailed;
    let Ok(ClaimedAttempt::Run(claimed)) = first.clone().claim_attempt(OS, &job, &explain) else {
        return;
    };
    for epoch in first.epoch..=claimed.epoch {
        let files = first.folder.attempt(epoch).files(OS).unwrap();
        assert_eq!(files.winner.as_ref(), Some(&job));
        assert!(epoch == claimed.epoch || matches!(files.next, Some(NextAttempt::SameJob(_))));
    }
    let (before, after) = (first.allowance, claimed.allowance);
    assert!(after.retries <= before.retries && after.resumes <= before.resumes);
    for manifest in [first.clone(), claimed] {
        assert!(matches!(manifest.claim_attempt(OS, &other, &explain), Ok(ClaimedAttempt::Lost)));
    }
}
