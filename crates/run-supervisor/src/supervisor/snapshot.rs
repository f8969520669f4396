//! Turns an order that asks for a snapshot into one that runs in a new copy.

use std::fs;
use std::path::{Path, PathBuf};

use bounded_command::Cancel;
use gang_run::{Pin, Plan, PlanBuilder};

use super::runs::Supervisor;
use crate::error::{At, Error};
use crate::order::Order;
use crate::status::{SubmitOutcome, Submitted};
use crate::store::program;
use crate::store::snapshot::{self, FileList};
use crate::store::system::OS;

/// A copy that no run uses yet. Dropping it removes the copy.
struct UnusedCopy(Option<PathBuf>);

impl Drop for UnusedCopy {
    fn drop(&mut self) {
        // If this fails, pruning removes the copy later.
        let _ = self.0.as_deref().map(|copy| OS.remove(copy));
    }
}

impl Supervisor {
    /// Returns what the order's snapshot would take, and where in that the ranks would run.
    pub(super) fn list_snapshot(
        &self,
        order: &Order,
        cancel: &Cancel,
    ) -> Result<Option<(FileList, PathBuf)>, Error> {
        let Some(source) = &order.snapshot.folder else { return Ok(None) };
        let (state, work) = (&self.engine().state_folder, &self.engine().work_folder);
        let state_itself = state.canonicalize().ok();
        if state_itself.is_some() && source.canonicalize().ok() == state_itself {
            let problem = "the state folder holds the signing secret; copy another folder";
            return Err(Error::invalid(problem));
        }
        let mut excluded = vec![state.clone(), work.clone()];
        // The work folder may be the very folder that is copied.
        excluded.extend([work.join("runs"), program::store(work), snapshot::store(work)]);
        excluded.extend_from_slice(&order.snapshot.excludes);
        let files = match order.snapshot.origin {
            Some(_) => FileList::of_upload(source, cancel)?,
            None => FileList::of(source, &excluded, cancel)?,
        };
        let folder = order.spec.gang.plan.folder();
        match files.relative(folder) {
            Some(relative) => Ok(Some((files, relative))),
            None => Err(Error::invalid(format!(
                "the command runs in the copy of {}, so its folder must be inside that, and {} is not",
                source.display(),
                folder.display()
            ))),
        }
    }

    /// Takes the order's snapshot, if it asks for one, and calls `register` with an order that runs
    /// in it. The copy is removed again unless `is_used` accepts the result.
    pub(super) fn with_snapshot<T>(
        &self,
        order: &Order,
        cancel: &Cancel,
        register: impl FnOnce(&Order) -> Result<T, Error>,
        is_used: impl FnOnce(&T) -> bool,
    ) -> Result<T, Error> {
        let Some((files, folder)) = self.list_snapshot(order, cancel)? else {
            return register(order);
        };
        let engine = self.engine();
        let prefix = snapshot::name_prefix(&engine.state_folder);
        let name = format!("{prefix}{:016x}", engine.random()? >> 64);
        let copy = snapshot::store(&engine.work_folder).join(name);
        let mut unused = UnusedCopy(Some(copy.clone()));
        OS.durable_folder(&copy)?;
        files.copy_into(&copy, cancel)?;
        // The ranks' folder may be an ignored one, such as a folder for results.
        let folder = copy.join(folder);
        fs::create_dir_all(&folder).at(&folder)?;

        let mut spec = order.spec.clone();
        spec.gang.plan = plan_in_copy(&spec.gang.plan, &files, &copy)?.chdir(folder).build()?;
        spec.snapshot = Some(copy);
        let registered = register(&order.with_spec(spec))?;
        unused.0.take_if(|_| is_used(&registered));
        Ok(registered)
    }

    /// Returns the run that the order's key already has, so that a repeat need not copy anything.
    pub(super) fn repeated_submission(
        &self,
        order: &Order,
        cancel: &Cancel,
    ) -> Result<Option<Submitted>, Error> {
        let journal = &self.engine().journal;
        let (Some(key), Some(_)) = (&order.spec.key, &order.snapshot.folder) else {
            return Ok(None);
        };
        let Some(run) = journal.key_owner(key)? else { return Ok(None) };
        match journal.find(&run)? {
            None => Ok(None),
            Some(record) if record.spec.identity != order.spec.identity => {
                Err(Error::KeyConflict { key: key.clone(), run })
            }
            Some(_) => {
                // This may find the run half made, and free its key.
                drop(self.status(&run, cancel));
                let run = journal.key_owner(key)?.filter(|owner| *owner == run);
                Ok(run.map(|run| Submitted {
                    run,
                    outcome: SubmitOutcome::Existing,
                    message: None,
                }))
            }
        }
    }
}

/// Returns the plan with the pins of copied files moved to their copies, which the ranks will read.
fn plan_in_copy(plan: &Plan, files: &FileList, copy: &Path) -> Result<PlanBuilder, Error> {
    let moved = |pin: &Pin| match files.relative(pin.path()).filter(|path| files.contains(path)) {
        Some(path) => Pin::expect(copy.join(path), pin.sha256()),
        None => Ok(pin.clone()),
    };
    let builder = Plan::builder(plan.command())
        .procs_per_node(plan.procs_per_node())
        .envs(plan.env())
        .setup(plan.setup())
        .pins(plan.pins().iter().map(moved).collect::<Result<Vec<_>, _>>()?);
    Ok(plan.interface().into_iter().fold(builder, PlanBuilder::interface))
}
