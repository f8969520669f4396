//! Removes old runs, programs that no run needs, and what killed processes left half written.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::error::Error;
use crate::id::RunId;
use crate::model::record::{Lifecycle, RunRecord};
use crate::reconciler::engine::Engine;
use crate::store::program;
use crate::store::system::OS;

/// A file this new may belong to a run that is not yet in the journal.
const MIN_AGE: Duration = Duration::from_secs(3600);

pub(super) fn prune(engine: &Engine, age: Duration) -> Result<Vec<RunId>, Error> {
    let Engine { journal, system, work_folder, .. } = engine;
    let live: Vec<RunRecord> =
        journal.live_runs()?.iter().filter_map(|run| journal.load(run).ok()).collect();
    // A process may have died between recording a run's end and moving its entry.
    for record in live.iter().filter(|record| record.end().is_some()) {
        engine.clean_up(record)?;
    }
    let mut pruned = Vec::new();
    for run in journal.ended_runs()? {
        let Ok(record @ RunRecord { lifecycle: Lifecycle::Ended { at, .. }, .. }) =
            journal.load(&run)
        else {
            continue;
        };
        let is_old = Duration::from_millis(system.now().saturating_sub(at)) >= age;
        if is_old
            && live.iter().all(|other| other.spec.parents().all(|parent| *parent != run))
            && let Some(_lock) = journal.try_lock(&run)?
        {
            system.remove_if_there(&record.folder.0)?;
            // A run that took over a deleted run's id has its folder beside that run's.
            system.remove_if_there(&record.folder.0.with_extension(""))?;
            journal.forget(&record)?;
            pruned.push(run);
        }
    }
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
