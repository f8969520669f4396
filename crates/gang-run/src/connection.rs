//! A [`Channel`] over whichever link is up, and the heartbeat that tells whether one is.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::time::{Duration, Instant};

use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use serde::de::DeserializeOwned;
use worker_gate::Link;

use crate::channel::{Channel, Frame, Message, ProtocolError};

/// One TLS record.
const CHUNK: usize = 16 << 10;

/// How long a peer may be silent before it is pinged.
pub(crate) fn heartbeat(grace: Duration) -> Duration {
    (grace / 16).clamp(Duration::from_millis(50), Duration::from_secs(1))
}

/// How long a link may be silent before it is taken to be cut. A cut link gives no error, and TCP
/// would retry too rarely to notice its return in time.
pub(crate) fn max_silence(grace: Duration) -> Duration {
    (grace / 3).clamp(Duration::from_secs(1), Duration::from_secs(15))
}

/// A loop that takes this long over one turn was stopped, as all of a suspended job is.
pub(crate) const SUSPEND_THRESHOLD: Duration = Duration::from_secs(2);

pub(crate) struct Connection {
    channel: Channel,
    link: Option<Link>,
    unsent: Vec<u8>,
    last_seen: Instant,
    pinged: Instant,
}

impl Connection {
    pub(crate) fn new(max_frame: usize, now: Instant) -> Self {
        let channel = Channel::new(max_frame);
        Self { channel, link: None, unsent: Vec::new(), last_seen: now, pinged: now }
    }

    /// Replaces the link. Call [`receive`](Self::receive) next: the handshake may have read ahead.
    pub(crate) fn attach(
        &mut self,
        link: Link,
        registry: &Registry,
        token: Token,
    ) -> io::Result<()> {
        self.detach();
        link.set_nonblocking(true)?;
        let interest = Interest::READABLE | Interest::WRITABLE;
        registry.register(&mut SourceFd(&link.as_fd().as_raw_fd()), token, interest)?;
        self.link = Some(link);
        self.last_seen = Instant::now();
        // The peer learns our version even if we then refuse its own.
        self.flush();
        Ok(())
    }

    pub(crate) fn detach(&mut self) {
        self.link = None;
        self.unsent = Vec::new();
        self.channel.reconnect();
    }

    pub(crate) fn link(&self) -> Option<&Link> {
        self.link.as_ref()
    }

    /// When the peer last showed that it is there.
    pub(crate) fn last_seen(&self) -> Instant {
        self.last_seen
    }

    /// Leaves a pause out of the peer's silence.
    pub(crate) fn discount_pause(&mut self, pause: Duration, now: Instant) {
        self.last_seen = now.min(self.last_seen + pause);
    }

    pub(crate) fn is_delivered(&self) -> bool {
        self.channel.is_delivered()
    }

    /// Queues a message for [`flush`](Self::flush), or for a later link.
    pub(crate) fn send(&mut self, frame: Frame) {
        self.channel.send(frame);
    }

    pub(crate) fn keep_alive(&mut self, now: Instant, heartbeat: Duration) {
        if now >= self.last_seen.max(self.pinged) + heartbeat {
            self.pinged = now;
            self.channel.ping();
            self.flush();
        }
    }

    /// Appends the messages that have arrived, and drops the link if it has ended.
    pub(crate) fn receive<T: DeserializeOwned>(
        &mut self,
        messages: &mut Vec<Message<T>>,
    ) -> Result<(), ProtocolError> {
        let mut buffer = [0; CHUNK];
        while let Some(link) = &mut self.link {
            match link.read(&mut buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Ok(0) | Err(_) => self.detach(),
                Ok(read) => {
                    self.last_seen = Instant::now();
                    self.channel
                        .receive(&buffer[..read], messages)
                        .inspect_err(|_| self.detach())?;
                }
            }
        }
        Ok(())
    }

    /// Sends what the socket will take. A broken link is left for `receive` to find, because the
    /// peer's last messages may still be unread.
    pub(crate) fn flush(&mut self) {
        let Some(link) = &mut self.link else { return };
        loop {
            self.channel.fill(&mut self.unsent, CHUNK);
            if self.unsent.is_empty() {
                self.unsent = Vec::new();
                let _ = link.flush();
                return;
            }
            match link.write(&self.unsent) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Ok(0) | Err(_) => return,
                Ok(written) => drop(self.unsent.drain(..written)),
            }
        }
    }
}
