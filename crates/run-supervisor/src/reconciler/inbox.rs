//! The subscriber of a blocking call: a queue of updates that its thread waits on.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use super::driver::{Driver, Subscriber, Subscription};
use super::update::{Interest, Update};
use crate::error::Error;
use crate::id::RunId;
use crate::store::journal::LockedRun;

/// The longest that a blocking call goes without checking whether it has been cancelled.
pub(crate) const CANCEL_CHECK_INTERVAL: Duration = Duration::from_millis(50);

impl Subscriber for Sender<Update> {
    fn notify(&self, update: &Update) {
        // The caller may have just left.
        let _ = self.send(update.clone());
    }
}

pub(crate) struct Inbox<'a> {
    driver: &'a Driver,
    subscription: Option<Subscription>,
    updates: Receiver<Update>,
}

impl<'a> Inbox<'a> {
    pub(crate) fn watch(
        driver: &'a Arc<Driver>,
        runs: &[RunId],
        interest: Interest,
    ) -> Result<Self, Error> {
        let (sender, updates) = mpsc::channel();
        let subscription = Some(driver.subscribe(runs, interest, Arc::new(sender))?);
        Ok(Self { driver, subscription, updates })
    }

    pub(crate) fn own(driver: &'a Arc<Driver>, locked: LockedRun) -> Result<Self, Error> {
        let (sender, updates) = mpsc::channel();
        let subscription = Some(driver.own(locked, Arc::new(sender))?);
        Ok(Self { driver, subscription, updates })
    }

    /// Returns the next update, or `None` if none comes within `timeout`.
    pub(crate) fn next(&self, timeout: Duration) -> Option<Update> {
        self.updates.recv_timeout(timeout).ok()
    }
}

impl Drop for Inbox<'_> {
    fn drop(&mut self) {
        self.subscription = None;
        self.driver.wait_if_unused();
    }
}
