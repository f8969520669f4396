//! A cancellation token.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

/// A token for cancelling work from another thread. Clones share their state, and a cancelled token
/// stays cancelled.
///
/// ```
/// use bounded_command::Cancel;
/// use std::{thread, time::Duration};
///
/// let cancel = Cancel::new();
/// let token = cancel.clone();
/// let sleeper = thread::spawn(move || token.sleep(Duration::from_secs(3600)));
/// cancel.cancel();
/// assert!(sleeper.join().unwrap());
/// ```
#[derive(Clone, Debug, Default)]
#[doc(alias = "CancellationToken")]
pub struct Cancel {
    shared: Arc<(Mutex<bool>, Condvar)>,
    deadline: Option<Instant>,
}

impl Cancel {
    /// Creates a token that is not cancelled.
    #[must_use]
    pub fn new() -> Self {
        Self::default()
    }

    /// Returns a token that is cancelled when `self` is, or at `deadline`. The deadline does not
    /// affect `self`. Use it to add a deadline to any call that takes a `Cancel`.
    #[must_use]
    pub fn until(&self, deadline: Instant) -> Self {
        let deadline = self.deadline.map_or(deadline, |ours| ours.min(deadline));
        Self { shared: self.shared.clone(), deadline: Some(deadline) }
    }

    /// Cancels the token and its clones, and wakes every thread in [`sleep`](Self::sleep).
    pub fn cancel(&self) {
        let (flag, wake) = &*self.shared;
        *flag.lock().unwrap_or_else(PoisonError::into_inner) = true;
        wake.notify_all();
    }

    /// Returns `true` if the token is cancelled.
    #[must_use]
    pub fn is_cancelled(&self) -> bool {
        *self.shared.0.lock().unwrap_or_else(PoisonError::into_inner)
            || self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    /// Sleeps for `duration` or until the token is cancelled. Returns `true` if it is cancelled.
    pub fn sleep(&self, duration: Duration) -> bool {
        let left = self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let (flag, wake) = &*self.shared;
        let flag = flag.lock().unwrap_or_else(PoisonError::into_inner);
        drop(wake.wait_timeout_while(flag, duration.min(left.unwrap_or(duration)), |up| !*up));
        self.is_cancelled()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deadline_raises_only_its_own_clone_and_is_never_put_off() {
        let (flag, far) = (Cancel::new(), Instant::now() + Duration::from_secs(3600));
        let (soon, late) = (flag.until(Instant::now() + Duration::from_millis(5)), flag.until(far));
        assert!(soon.sleep(Duration::MAX) && soon.until(far).is_cancelled());
        assert!(!flag.is_cancelled() && !late.sleep(Duration::ZERO));
        flag.cancel();
        assert!(late.is_cancelled());
    }
}
