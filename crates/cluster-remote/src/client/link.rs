//! Keeps one connection for all calls, and makes a new one when a call needs it.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use openai4s_cluster::Cancel;

use super::connection::Connection;
use super::login::log_in;
use super::settings::{Notice, Settings};
use crate::error::Error;
use crate::sync::{CANCEL_CHECK_INTERVAL, Monitor, spawn};

/// How often a first login is tried, if it is cut. The tries take under two seconds of pauses.
const FIRST_LOGIN_TRIES: u32 = 6;
const FIRST_BACKOFF: Duration = Duration::from_millis(25);
const MAX_BACKOFF: Duration = Duration::from_secs(15);
/// How often waiting calls are woken to look at their deadlines.
const DEADLINE_CHECK_INTERVAL: Duration = Duration::from_millis(500);

pub(super) struct Link {
    pub(super) settings: Arc<Settings>,
    state: Monitor<LinkState>,
}

#[derive(Default)]
struct LinkState {
    /// The latest connection, which may have been cut. It is `None` until a login has worked.
    connection: Option<Arc<Connection>>,
    /// The number of calls that wait for a connection.
    waiters: usize,
    is_dialing: bool,
    is_closed: bool,
    /// How many times dialing has been given up. A call that sees it rise fails with `error`.
    failures: u64,
    /// Why the latest login failed.
    error: Option<Error>,
    last_woken: Option<Instant>,
}

/// Counts a call among the waiters for as long as it exists.
struct Waiter<'a>(&'a Link);

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.0.state.with(|state| state.waiters -= 1);
    }
}

impl Link {
    pub(super) fn new(settings: Settings) -> Arc<Self> {
        Arc::new(Self { settings: Arc::new(settings), state: Monitor::default() })
    }

    /// Returns a live connection. `timeout` limits the time to connect again, not the first login.
    pub(super) async fn connection(
        self: &Arc<Self>,
        timeout: Option<Duration>,
        stop: &Cancel,
    ) -> Result<Arc<Connection>, Error> {
        let (failures, has_connected) = self.state.with(|state| {
            state.waiters += 1;
            (state.failures, state.connection.is_some())
        });
        let (_waiter, began) = (Waiter(self), Instant::now());
        let is_late = || has_connected && timeout.is_some_and(|limit| began.elapsed() > limit);
        let check = |state: &mut LinkState| {
            if stop.is_cancelled() || state.is_closed {
                Some(Err(Error::interrupted()))
            } else if let Some(live) = state.connection.clone().filter(|it| it.is_alive()) {
                Some(Ok(live))
            } else if state.failures > failures || is_late() {
                Some(Err(state.error.clone().unwrap_or_else(|| self.lost("it does not answer"))))
            } else if state.is_dialing {
                None
            } else {
                let link = self.clone();
                let started = spawn("remote-dial", move || link.dial());
                (state.is_dialing, state.error) = (started.is_ok(), None);
                started.err().map(Err)
            }
        };
        self.state.until(check).await
    }

    pub(super) fn lost(&self, cause: &str) -> Error {
        Error::ConnectionLost { host: self.settings.host.clone(), cause: cause.to_owned() }
    }

    /// Refuses further calls, and ends a login that is in progress. Resolves once it has ended.
    pub(super) async fn close(&self) {
        self.state.update(|state| (state.is_closed, state.connection) = (true, None));
        self.state.until(|state| (!state.is_dialing).then_some(())).await;
    }

    /// Logs in until that works, fails for good, or no call waits any more.
    fn dial(&self) {
        let is_first = self.state.with(|state| state.connection.is_none());
        let install = self.settings.install.as_deref().filter(|_| is_first);
        if !is_first {
            (self.settings.on_notice)(Notice::Reconnecting);
        }
        for tries in 1.. {
            if tries > 1 || !is_first {
                self.pause(FIRST_BACKOFF.saturating_mul(1 << (tries - 1).min(16)).min(MAX_BACKOFF));
            }
            let error = match self.is_unwanted() {
                true => None,
                false => match log_in(&self.settings, install, &|| self.is_unwanted()) {
                    Ok(connection) => return self.adopt(connection, is_first),
                    Err(error) => Some(error).filter(|error| error.code() != "interrupted"),
                },
            };
            let may_pass = match error {
                Some(Error::ConnectionLost { .. }) => !is_first || tries < FIRST_LOGIN_TRIES,
                Some(Error::Unreachable { .. }) => !is_first,
                _ => false,
            };
            self.state.update(|state| {
                state.failures += u64::from(!may_pass && error.is_some());
                (state.is_dialing, state.error) = (may_pass, error);
            });
            if !may_pass {
                return;
            }
        }
    }

    fn adopt(&self, connection: Connection, is_first: bool) {
        if !is_first {
            (self.settings.on_notice)(Notice::Reconnected);
        }
        self.state.update(|state| {
            state.connection = (!state.is_closed).then(|| Arc::new(connection));
            state.is_dialing = false;
        });
    }

    fn pause(&self, time: Duration) {
        let deadline = Instant::now() + time;
        while Instant::now() < deadline && !self.is_unwanted() {
            thread::sleep(time.min(CANCEL_CHECK_INTERVAL));
        }
    }

    /// Returns `true` if no call waits. Async calls have no timer, so this also wakes them.
    fn is_unwanted(&self) -> bool {
        let (is_unwanted, last_woken) =
            self.state.with(|state| (state.waiters == 0 || state.is_closed, state.last_woken));
        if last_woken.is_none_or(|at| at.elapsed() > DEADLINE_CHECK_INTERVAL) {
            self.state.update(|state| state.last_woken = Some(Instant::now()));
        }
        is_unwanted
    }
}
