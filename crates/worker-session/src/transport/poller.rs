//! Tells the event loop which channels need it.

use std::io;
use std::mem;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Mutex;
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, Event, EventData, EventFlags};
use rustix::event::{EventfdFlags, Timespec, eventfd};

use crate::sync::lock;

/// Identifies a channel within its event loop.
pub(super) type ChannelId = u64;
const WAKER: ChannelId = u64::MAX;

/// Level-triggered, unlike mio's, so that one busy socket cannot keep the loop from the others.
#[derive(Debug)]
pub(super) struct Poller {
    epoll: OwnedFd,
    waker: OwnedFd,
    /// The channels that were used lately.
    busy: Mutex<Vec<ChannelId>>,
}

impl Poller {
    pub(super) fn new() -> io::Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let waker = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        epoll::add(&epoll, &waker, EventData::new_u64(WAKER), EventFlags::IN)?;
        Ok(Self { epoll, waker, busy: Mutex::default() })
    }

    /// Changes what is watched on a socket from `old` to `new`. Either may be empty.
    pub(super) fn watch(
        &self,
        socket: impl AsFd,
        id: ChannelId,
        old: EventFlags,
        new: EventFlags,
    ) -> io::Result<()> {
        let data = EventData::new_u64(id);
        Ok(match (old.is_empty(), new.is_empty()) {
            _ if old == new => Ok(()),
            (true, _) => epoll::add(&self.epoll, socket, data, new),
            (_, true) => epoll::delete(&self.epoll, socket),
            _ => epoll::modify(&self.epoll, socket, data, new),
        }?)
    }

    /// Waits, and returns the channels whose sockets are ready.
    pub(super) fn wait(&self, timeout: Duration) -> Vec<ChannelId> {
        let mut events = Vec::<Event>::with_capacity(64);
        let timeout = Timespec::try_from(timeout).ok();
        // With valid arguments, it fails only if a signal interrupts it.
        let _ = epoll::wait(&self.epoll, spare_capacity(&mut events), timeout.as_ref());
        let mut ready = Vec::from_iter(events.iter().map(|event| event.data.u64()));
        if let Some(index) = ready.iter().position(|&id| id == WAKER) {
            ready.swap_remove(index);
            let _ = rustix::io::read(&self.waker, &mut [0; 8]);
        }
        ready
    }

    pub(super) fn wake(&self) {
        let _ = rustix::io::write(&self.waker, &1_u64.to_ne_bytes());
    }

    pub(super) fn add_busy(&self, id: ChannelId) {
        let mut busy = lock(&self.busy);
        busy.push(id);
        if busy.len() == 1 {
            self.wake();
        }
    }

    pub(super) fn has_busy(&self) -> bool {
        !lock(&self.busy).is_empty()
    }

    pub(super) fn take_busy(&self) -> Vec<ChannelId> {
        mem::take(&mut lock(&self.busy))
    }
}
