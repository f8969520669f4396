//! A flag that one thread raises and others wait on.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

/// Stops work from another thread. Clones share one flag, which never goes down again.
#[derive(Clone, Debug, Default)]
pub struct Cancel {
    shared: Arc<(Mutex<bool>, Condvar)>,
    deadline: Option<Instant>,
}

impl Cancel {
    /// A flag that is not raised.
    #[must_use]
    pub fn new() -> Self {
        Self::default()
    }

    /// A clone that also counts as raised from `deadline` on, which this one does not. It gives a
    /// deadline to any call that takes a `Cancel`.
    #[must_use]
    pub fn until(&self, deadline: Instant) -> Self {
        let deadline = self.deadline.map_or(deadline, |ours| ours.min(deadline));
        Self { shared: self.shared.clone(), deadline: Some(deadline) }
    }

    /// Raises the flag, and wakes every [`sleep`](Self::sleep).
    pub fn cancel(&self) {
        let (flag, wake) = &*self.shared;
        *flag.lock().unwrap_or_else(PoisonError::into_inner) = true;
        wake.notify_all();
    }

    /// Whether the flag is raised.
    #[must_use]
    pub fn is_cancelled(&self) -> bool {
        *self.shared.0.lock().unwrap_or_else(PoisonError::into_inner)
            || self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    /// Sleeps for `duration` or until the flag is raised, and says whether it is.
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
