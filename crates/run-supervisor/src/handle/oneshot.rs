//! Carries one result from a thread to a future.

use std::pin::Pin;
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll, Waker};

use crate::backend::BackendError;
use crate::error::Error;
use crate::sync::lock;

struct Slot<T> {
    value: Option<T>,
    is_closed: bool,
    waker: Option<Waker>,
}

pub(crate) struct Sender<T>(Weak<Mutex<Slot<T>>>);

/// Resolves to the value, or to an error if the sender's thread panicked.
pub(crate) struct Receiver<T>(Arc<Mutex<Slot<T>>>);

pub(crate) fn channel<T>() -> (Sender<T>, Receiver<T>) {
    let slot = Arc::new(Mutex::new(Slot { value: None, is_closed: false, waker: None }));
    (Sender(Arc::downgrade(&slot)), Receiver(slot))
}

impl<T> Sender<T> {
    pub(crate) fn has_receiver(&self) -> bool {
        self.0.strong_count() > 0
    }

    pub(crate) fn send(self, value: T) {
        if let Some(slot) = self.0.upgrade() {
            lock(&slot).value = Some(value);
        }
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        let waker = self.0.upgrade().and_then(|slot| {
            let mut slot = lock(&slot);
            slot.is_closed = true;
            slot.waker.take()
        });
        waker.into_iter().for_each(Waker::wake);
    }
}

impl<T> Future for Receiver<T> {
    type Output = Result<T, Error>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let mut slot = lock(&self.0);
        if !slot.is_closed {
            slot.waker = Some(context.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(slot.value.take().ok_or_else(|| {
            let message = "a background call panicked; the panic's own message says why";
            BackendError::new("backend_fault", message).into()
        }))
    }
}
