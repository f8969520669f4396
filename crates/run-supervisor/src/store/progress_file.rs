//! The file that holds an attempt's [`ProgressReport`].

use super::system::System;
use crate::error::{At, Error};
use crate::model::paths::AttemptFolder;
use crate::model::progress_report::ProgressReport;

const REPORT: &str = "progress";
const DRAFT: &str = "progress.draft";

impl AttemptFolder {
    /// Replaces the report atomically. It is not synced, because no decision depends on it.
    pub(crate) fn write_report(
        &self,
        system: &dyn System,
        report: &ProgressReport,
    ) -> Result<(), Error> {
        let (draft, path) = (self.0.join(DRAFT), self.0.join(REPORT));
        let bytes = serde_json::to_vec(report).at(&path)?;
        let written = system.create(&draft, &bytes).and_then(|()| system.rename(&draft, &path));
        written.inspect_err(|_| drop(system.remove(&draft))).at(&path)
    }

    /// Returns `None` if the attempt has not started, or if its report is damaged.
    pub(crate) fn read_report(&self, system: &dyn System) -> Result<Option<ProgressReport>, Error> {
        system.refresh(&self.0);
        let bytes = system.read_if_there(&self.0.join(REPORT))?;
        Ok(bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
    }
}
