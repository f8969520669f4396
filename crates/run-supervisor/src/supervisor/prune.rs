//! Removes old runs, the programs and snapshots that no run needs, and what killed processes left
//! half written.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::error::Error;
use crate::id::RunId;
use crate::model::record::{Lifecycle, RunRecord};
use crate::reconciler::engine::Engine;
use crate::store::system::OS;
use crate::store::{program, snapshot};

/// A file this new may belong to a run that is not yet in the journal.
const MIN_AGE: Duration = Duration::from_secs(3600);

pub(super) fn prune(engine: &Engine, age: Duration) -> Result<Vec<RunId>, Error> {
    let Engine { journal, system, work_folder, .. } = engine;
    let live: Vec<RunRecord> =
        journal.live_runs()?.iter().filter_map(|run| journal.load(run).ok()).collect();
    // A process may have died between recording a run's end and moving its entry.
    for record in live.iter().filter(|record| record.end().is_some()) {
        engine.clean_up(&[record])?;
    }
    let (mut pruned, mut snapshots) = (Vec::new(), Vec::new());
    for run in journal.ended_runs()? {
        let Ok(record @ RunRecord { lifecycle: Lifecycle::Ended { at, .. }, .. }) =
            journal.load(&run)
        else {
            continue;
        };
        let is_old = Duration::from_millis(system.now().saturating_sub(at)) >= age;
        // A sweep's jobs go with it, unless somebody has deleted its entry.
        let is_kept =
            record.as_sweep_job().is_some_and(|job| !matches!(journal.find(&job.sweep), Ok(None)));
        if is_old
            && !is_kept
            && live.iter().all(|other| other.spec.parents().all(|parent| *parent != run))
            && let Some(_lock) = journal.try_lock(&run)?
        {
            system.remove_if_there(&record.folder.0)?;
            // A run that took over a deleted run's id has its folder beside that run's.
            system.remove_if_there(&record.folder.0.with_extension(""))?;
            engine.jobs_of(&record).iter().flatten().try_for_each(|job| journal.forget(job))?;
            journal.forget(&record)?;
            pruned.extend((!run.is_sweep_job()).then_some(run));
            snapshots.extend(record.spec.snapshot);
        }
    }
    remove_snapshots(engine, &snapshots, age)?;
    let needed: Vec<PathBuf> = live.into_iter().map(|record| record.program).collect();
    let is_needed = |path: &Path| needed.iter().any(|program| program.starts_with(path));
    remove_old(&program::store(work_folder), age, |path| !is_needed(path))?;
    let is_draft = |path: &Path| {
        path.extension().is_some_and(|it| it.as_encoded_bytes().starts_with(b"draft"))
    };
    journal
        .written_folders()
        .into_iter()
        .try_for_each(|folder| remove_old(folder, age, is_draft))?;
    Ok(pruned)
}

/// Removes the snapshots of the runs that were just pruned, and abandoned ones, unless a remaining
/// run uses them.
fn remove_snapshots(engine: &Engine, of_pruned: &[PathBuf], age: Duration) -> Result<(), Error> {
    let store = snapshot::store(&engine.work_folder);
    if of_pruned.is_empty() && OS.names_in(&store)?.is_empty() {
        return Ok(());
    }
    // The journal is listed anew, because a rerun may have taken up a snapshot meanwhile.
    let mut used = HashSet::<OsString>::new();
    for run in engine.journal.live_runs()?.into_iter().chain(engine.journal.ended_runs()?) {
        // An entry that cannot be read may use any of them.
        let Ok(record) = engine.journal.find(&run) else { return Ok(()) };
        used.extend(record.and_then(|it| Some(it.spec.snapshot?.file_name()?.to_owned())));
    }
    let is_unused = |path: &Path| path.file_name().is_some_and(|name| !used.contains(name));
    of_pruned
        .iter()
        .filter(|path| is_unused(path))
        .try_for_each(|path| OS.remove_if_there(path))?;
    let prefix = snapshot::name_prefix(&engine.state_folder);
    let is_ours = |path: &Path| {
        path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
    };
    remove_old(&store, age, |path| is_ours(path) && is_unused(path))
}

fn remove_old(
    folder: &Path,
    age: Duration,
    is_unused: impl Fn(&Path) -> bool,
) -> Result<(), Error> {
    for path in OS.names_in(folder)?.into_iter().map(|name| folder.join(name)) {
        let idle = || fs::symlink_metadata(&path).ok()?.modified().ok()?.elapsed().ok();
        if is_unused(&path) && idle().is_some_and(|idle| idle >= age.max(MIN_AGE)) {
            OS.remove_if_there(&path)?;
        }
    }
    Ok(())
}
