//! Serves any number of channels from one thread.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use super::channel::Channel;
use super::poller::{ChannelId, Poller};
use crate::error::Error;
use crate::protocol::StreamState;
use crate::sync::lock;

/// How long acknowledgements are held back, and a socket is left to a blocking caller.
const BUSY_INTERVAL: Duration = Duration::from_millis(100);

pub(crate) struct EventLoop {
    poller: Arc<Poller>,
    channels: Mutex<HashMap<ChannelId, Weak<Channel>>>,
    next_id: AtomicU64,
}

impl EventLoop {
    pub(crate) fn new() -> Result<Self, Error> {
        let poller = Arc::new(Poller::new().map_err(Error::system)?);
        Ok(Self { poller, channels: Mutex::default(), next_id: AtomicU64::new(0) })
    }

    pub(crate) fn add_channel(&self, stream: StreamState) -> Arc<Channel> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let channel = Arc::new(Channel::new(id, self.poller.clone(), stream));
        lock(&self.channels).insert(id, Arc::downgrade(&channel));
        channel
    }

    /// Serves the channels while `goes_on` returns `true`. It is asked again whenever a channel
    /// loses its connection, and after [`wake`](Self::wake).
    pub(crate) fn run(&self, heartbeat_interval: Duration, mut goes_on: impl FnMut() -> bool) {
        let mut heartbeat_at = Instant::now() + heartbeat_interval;
        let mut busy_at = None::<Instant>;
        while goes_on() {
            if busy_at.is_none() && self.poller.has_busy() {
                busy_at = Some(Instant::now() + BUSY_INTERVAL);
            }
            let due = busy_at.map_or(heartbeat_at, |at| at.min(heartbeat_at));
            let ready = self.poller.wait(due.saturating_duration_since(Instant::now()));
            self.find(ready).for_each(|channel| channel.on_socket_ready());

            let now = Instant::now();
            if busy_at.take_if(|at| *at <= now).is_some() {
                self.find(self.poller.take_busy()).for_each(|channel| channel.on_busy_interval());
            }
            if heartbeat_at <= now {
                heartbeat_at = now + heartbeat_interval;
                self.find(self.live_ids()).for_each(|channel| channel.on_heartbeat_interval());
            }
        }
    }

    pub(crate) fn wake(&self) {
        self.poller.wake();
    }

    fn live_ids(&self) -> Vec<ChannelId> {
        let mut channels = lock(&self.channels);
        channels.retain(|_, channel| channel.strong_count() > 0);
        channels.keys().copied().collect()
    }

    fn find(&self, ids: Vec<ChannelId>) -> impl Iterator<Item = Arc<Channel>> {
        ids.into_iter().filter_map(|id| lock(&self.channels).get(&id)?.upgrade())
    }
}
