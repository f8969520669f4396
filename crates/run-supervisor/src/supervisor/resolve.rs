//! Finds the run that a person means by an id, a key, or the start of an id.

use super::runs::Supervisor;
use crate::error::Error;
use crate::id::{Key, RunId};

/// Without `run_`, fewer digits than this are more likely a mistake than the start of an id.
const MIN_BARE_PREFIX: usize = 4;

impl Supervisor {
    /// Returns the run that `text` names. That is the run with this id, or else the run with this
    /// key, or else the only run whose id starts with it. A prefix of four or more digits may leave
    /// out `run_`. The scheduler is not asked.
    ///
    /// # Errors
    /// Returns [`Error::AmbiguousRun`] if several ids start with `text`. If nothing matches, returns
    /// [`Error::UnknownRun`], or [`Error::InvalidName`] if `text` could not be an id.
    pub fn resolve(&self, text: &str) -> Result<RunId, Error> {
        let journal = &self.engine().journal;
        let id = text.parse::<RunId>();
        if id.as_ref().is_ok_and(|run| journal.has_entry(run)) {
            return id;
        }
        let owner = text.parse::<Key>().ok().map(|key| journal.key_owner(&key));
        let owner = owner.transpose()?.flatten();
        let Ok(id) = id else {
            let rule = "1 to 64 letters, digits, `_` or `-`, and no run has this text as its key";
            return owner.ok_or(Error::InvalidName { what: "a run's id", rule });
        };
        if let Some(owner) = owner {
            // A network file system may have hidden a new entry from the first check.
            return Ok(if journal.find(&id)?.is_some() { id } else { owner });
        }
        let mut candidates = self.list()?;
        candidates.retain(|run| starts_with(run, text));
        match candidates.len() {
            0 => Err(Error::UnknownRun { run: id }),
            1 => Ok(candidates.remove(0)),
            _ => Err(Error::AmbiguousRun { prefix: text.to_owned(), candidates }),
        }
    }
}

fn starts_with(run: &RunId, prefix: &str) -> bool {
    let digits = run.as_str().strip_prefix("run_").filter(|_| prefix.len() >= MIN_BARE_PREFIX);
    run.as_str().starts_with(prefix) || digits.is_some_and(|digits| digits.starts_with(prefix))
}
