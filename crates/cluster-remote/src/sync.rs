//! State that threads and futures can both wait on, so that each call is written once and needs no
//! runtime.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use crate::error::Error;

/// How often a blocked thread looks at its cancellation token, which cannot wake it.
pub(crate) const CANCEL_CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// Locks the mutex. Our state stays consistent even if a caller's callback has panicked.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A value behind a lock, whose changes can be awaited.
#[derive(Default)]
pub(crate) struct Monitor<T>(Mutex<(T, Vec<Waker>)>);

impl<T> Monitor<T> {
    /// Changes the value, and wakes all that wait for it.
    pub(crate) fn update<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let mut guard = lock(&self.0);
        let (result, wakers) = (change(&mut guard.0), std::mem::take(&mut guard.1));
        drop(guard);
        wakers.into_iter().for_each(Waker::wake);
        result
    }

    /// Uses the value without waking anybody.
    pub(crate) fn with<R>(&self, use_value: impl FnOnce(&mut T) -> R) -> R {
        use_value(&mut lock(&self.0).0)
    }

    /// Resolves once `check` returns a value. It is called at first, and after each update.
    pub(crate) async fn until<R>(&self, mut check: impl FnMut(&mut T) -> Option<R>) -> R {
        poll_fn(|context| {
            let (value, wakers) = &mut *lock(&self.0);
            let found = check(value);
            if found.is_none() && !wakers.iter().any(|it| it.will_wake(context.waker())) {
                wakers.push(context.waker().clone());
            }
            found.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Runs a future on this thread. `check` is called between polls, at least every
/// [`CANCEL_CHECK_INTERVAL`], and may end the wait with a result of its own.
pub(crate) fn block_on_checking<T>(
    future: impl Future<Output = T>,
    mut check: impl FnMut() -> Option<T>,
) -> T {
    let (mut future, waker) = (pin!(future), Waker::from(Arc::new(Unpark(thread::current()))));
    loop {
        if let Some(result) = check() {
            return result;
        }
        if let Poll::Ready(result) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return result;
        }
        thread::park_timeout(CANCEL_CHECK_INTERVAL);
    }
}

/// Runs a future on this thread, and polls it at least every [`CANCEL_CHECK_INTERVAL`].
pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    block_on_checking(future, || None)
}

/// Starts a thread that nobody joins.
pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<(), Error> {
    let started = thread::Builder::new().name(name.to_owned()).spawn(work);
    started.map(drop).map_err(|cause| Error::io("start a thread", cause))
}

/// Does blocking work on a thread of its own, so that it does not hold up an executor.
pub(crate) async fn unblock<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let slot = Arc::new(Monitor::<Option<Result<T, Error>>>::default());
    let filled = slot.clone();
    spawn("remote-files", move || {
        let result = work();
        filled.update(|slot| *slot = Some(result));
    })?;
    slot.until(Option::take).await
}
