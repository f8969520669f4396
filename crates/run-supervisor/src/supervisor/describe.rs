//! What an order would execute, as text for people.

use std::ffi::OsStr;

use bounded_command::Cancel;

use super::runs::Supervisor;
use crate::error::Error;
use crate::id::RunId;
use crate::order::Order;
use crate::store::program;

impl Supervisor {
    /// Returns a description, for people, of what would be executed for the order. It writes nothing
    /// and does not ask the scheduler.
    ///
    /// # Errors
    /// Fails if the order's folder is missing, if its snapshot would be refused, or if the backend
    /// could never submit it.
    pub fn describe(&self, order: &Order) -> Result<String, Error> {
        let mut text = self.describe_job(order)?;
        if let Some(sweep) = &order.sweep {
            let (tasks, jobs) = (sweep.task_count(), sweep.job_count());
            let first = sweep.first_command(order.spec.gang.plan.command());
            let first = Vec::from_iter(first.iter().map(|word| format!("{word:?}"))).join(" ");
            text += &format!(
                "# for each of {tasks} task(s), in {jobs} such job(s). The first task runs:\n#   {first}\n"
            );
        }
        if let Some((source, (files, _))) =
            order.snapshot.folder.as_ref().zip(self.list_snapshot(order, &Cancel::new())?)
        {
            let source = order.original_path(source);
            let (count, bytes) = (files.file_count(), files.bytes);
            text += &format!(
                "# in a copy of {source:?}, which takes {count} files and {bytes} bytes\n"
            );
        }
        Ok(text)
    }

    /// Describes the order without its snapshot, which takes time to list.
    pub(super) fn describe_job(&self, order: &Order) -> Result<String, Error> {
        let plan = &order.spec.gang.plan;
        if !plan.folder().is_dir() {
            return Err(Error::NoFolder { path: plan.folder().to_owned() });
        }
        let program = program::staged_path(&self.engine().work_folder, "DIGEST");
        let record = self.engine().new_record(RunId::from_random(0), order, &program)?;
        let job =
            self.engine().backend(&order.spec.placement)?.describe(&record.job_request(&[]))?;
        let quote = |word: &OsStr| format!("{word:?}");
        let command: Vec<_> = plan.command().iter().map(|word| quote(word)).collect();
        let names: Vec<_> = plan
            .env()
            .keys()
            .map(AsRef::as_ref)
            .chain(order.secrets.names())
            .map(OsStr::to_string_lossy)
            .collect();
        let setup = plan.setup().iter().map(|line| format!("# after the setup line {line:?}\n"));
        let pins = plan.pins().iter().map(|pin| {
            format!("# if {:?} has the digest {}\n", order.original_path(pin.path()), pin.sha256())
        });
        let conditions: String = setup.chain(pins).collect();
        Ok(format!(
            "{job}# Each worker dials the gate at HOST:PORT, and its ranks run in {}:\n#   {}\n# with the variables {}\n{conditions}",
            quote(order.original_path(plan.folder()).as_os_str()),
            command.join(" "),
            names.join(" "),
        ))
    }
}
