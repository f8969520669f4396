//! Sees a cancellation through, whether or not its future is still there.

use std::slice;
use std::sync::{Arc, Mutex};

use super::oneshot::Sender;
use crate::error::Error;
use crate::id::RunId;
use crate::reconciler::driver::{Driver, Subscriber, Subscription};
use crate::reconciler::update::{Interest, RunView, Update};
use crate::status::Status;
use crate::sync::lock;

type Reply = Sender<Result<Status, Error>>;

/// It owns its own subscription, so it lives until the run has ended or the release is overdue.
/// A request that only lay in the journal could keep the nodes for days.
#[derive(Default)]
struct Cancellation(Mutex<Option<(Subscription, Reply)>>);

/// Records the request, which blocks, and leaves the rest to the reconciler.
pub(super) fn begin(driver: &Arc<Driver>, run: &RunId, reply: Reply) {
    let _span = tracing::info_span!("cancel", %run).entered();
    let runs = slice::from_ref(run);
    if let Err(error) = driver.engine.request_cancel(runs) {
        return reply.send(Err(error));
    }
    let cancellation = Arc::new(Cancellation::default());
    // Holding the lock keeps an early update waiting until there is a reply to send.
    let mut pending = lock(&cancellation.0);
    match driver.subscribe(runs, Interest::Release, cancellation.clone()) {
        Ok(subscription) => *pending = Some((subscription, reply)),
        Err(error) => reply.send(Err(error)),
    }
}

impl Subscriber for Cancellation {
    fn notify(&self, update: &Update) {
        let result = update.clone().into_result().and_then(RunView::unless_overdue);
        if result.as_ref().is_ok_and(|status| !status.phase.is_terminal()) {
            return;
        }
        let pending = lock(&self.0).take();
        if let Some((_subscription, reply)) = pending {
            reply.send(result);
        }
    }
}
