use crate::error::Error;
use bounded_command::Cancel;
use bounded_command::Command;
use std::time::{Duration, Instant};

/// Ends a wait when the launch is cancelled, or when its time budget runs out. `end` is `None`
/// until the budget starts.
#[derive(Clone, Copy)]
pub(crate) struct Deadline<'a> {
    pub(crate) cancel: &'a Cancel,
    pub(crate) end: Option<Instant>,
}

impl Deadline<'_> {
    pub(crate) fn left(self) -> Duration {
        self.end.map_or(Duration::MAX, |end| end.saturating_duration_since(Instant::now()))
    }

    pub(crate) fn check(self) -> Result<(), Error> {
        if self.cancel.is_cancelled() {
            return Err(Error::Interrupted);
        }
        if self.left().is_zero() { Err(Error::BudgetSpent) } else { Ok(()) }
    }

    pub(crate) fn sleep(self, duration: Duration) -> Result<(), Error> {
        self.cancel.sleep(duration.min(self.left()));
        self.check()
    }

    pub(crate) fn limit(self, command: Command, timeout: Option<Duration>) -> Command {
        command.cancel_on(self.cancel).timeout(self.left().min(timeout.unwrap_or(Duration::MAX)))
    }
}
