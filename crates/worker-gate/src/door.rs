//! The gate's thread: one poll loop over every connection that is not yet admitted.
//!
//! When there is no room, the oldest visitor goes. A worker needs two round trips, so it is turned
//! out only if a roomful of others arrives in that time; no number of earlier ones can hold it up.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use mio::net::TcpListener;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use rustls::ServerConfig;

use crate::Admission;
use crate::hello::{self, Hello};
use crate::judge::{Judge, Ruling, VisitorId};
use crate::lobby::Entrance;
use crate::spender::{Spender, Verdict};
use crate::visitor::{Progress, Visitor};

pub(crate) const WAKER: Token = Token(0);
const LISTENER: Token = Token(1);
const FIRST_VISITOR: VisitorId = 2;
/// Visitors get a turn between batches, so a flood cannot push one out before it is read.
const ACCEPT_BATCH: usize = 32;
/// How many plain visitors may hold an unusually long line at once.
const MAX_LARGE: usize = 32;
const RETRY_ACCEPT: Duration = Duration::from_millis(20);

pub(crate) struct Settings {
    pub(crate) tls: Arc<ServerConfig>,
    pub(crate) allow_plain: bool,
    pub(crate) timeout: Duration,
    /// How many connections may wait at once.
    pub(crate) room: usize,
}

pub(crate) struct Door {
    poll: Poll,
    listener: TcpListener,
    settings: Settings,
    judge: Judge,
    spender: Spender,
    admissions: Entrance,
    /// Connections that have not said their hello, or were refused.
    visitors: BTreeMap<VisitorId, Visitor>,
    /// Connections whose credential is being spent. These are never turned out.
    heard: BTreeMap<VisitorId, Visitor>,
    large: BTreeSet<VisitorId>,
    next_id: VisitorId,
}

impl Door {
    pub(crate) fn new(
        poll: Poll,
        mut listener: TcpListener,
        settings: Settings,
        judge: Judge,
        spender: Spender,
        admissions: Entrance,
    ) -> io::Result<Self> {
        poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
        let (visitors, heard, large) = Default::default();
        let next_id = FIRST_VISITOR;
        Ok(Self {
            poll,
            listener,
            settings,
            judge,
            spender,
            admissions,
            visitors,
            heard,
            large,
            next_id,
        })
    }

    pub(crate) fn run(mut self, closed: &AtomicBool) {
        let mut events = Events::with_capacity(1024);
        // How soon to accept again, while connections may be queued.
        let mut accept_in = None;
        while !closed.load(Ordering::SeqCst) {
            let timeout = accept_in.into_iter().chain(self.expire()).min();
            match self.poll.poll(&mut events, timeout) {
                Err(error) if error.kind() != ErrorKind::Interrupted => {
                    return tracing::error!(%error, "the gate cannot poll, and closes");
                }
                _ => {}
            }
            for event in &events {
                match event.token() {
                    WAKER => {}
                    LISTENER => accept_in = Some(Duration::ZERO),
                    Token(id) => self.advance(id),
                }
            }
            while let Some(verdict) = self.spender.next_verdict() {
                self.settle(verdict);
            }
            if accept_in.is_some() {
                accept_in = self.accept();
            }
        }
    }

    /// Turns out the visitors whose time is up, and says how long the next one has.
    fn expire(&mut self) -> Option<Duration> {
        loop {
            let (&id, oldest) = self.visitors.first_key_value()?;
            match self.settings.timeout.checked_sub(oldest.arrived.elapsed()) {
                Some(left) => return Some(left),
                None => self.turn_out(id, "timed_out"),
            }
        }
    }

    fn accept(&mut self) -> Option<Duration> {
        for _ in 0..ACCEPT_BATCH {
            if self.spender.backlog() >= self.settings.room / 2 {
                return Some(RETRY_ACCEPT);
            }
            match self.listener.accept() {
                Ok((socket, peer)) => {
                    if self.visitors.len() + self.heard.len() >= self.settings.room {
                        self.turn_out_oldest();
                    }
                    if let Err(error) = self.welcome(Visitor::new(socket.into(), peer)) {
                        tracing::warn!(%peer, %error, "cannot watch a connection");
                    }
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return None,
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                // Most likely the process is out of files, and a visitor holds one.
                Err(error) => {
                    if self.visitors.len() <= 2 * ACCEPT_BATCH {
                        tracing::warn!(%error, "cannot accept a connection");
                        return Some(RETRY_ACCEPT);
                    }
                    self.turn_out_oldest();
                }
            }
        }
        Some(Duration::ZERO)
    }

    fn welcome(&mut self, visitor: Visitor) -> io::Result<()> {
        let id = self.next_id;
        self.next_id += 1;
        visitor.link.socket().set_nodelay(true)?;
        let fd = visitor.link.as_fd().as_raw_fd();
        self.poll.registry().register(&mut SourceFd(&fd), Token(id), Interest::READABLE)?;
        self.visitors.insert(id, visitor);
        Ok(())
    }

    fn advance(&mut self, id: VisitorId) {
        let Some(visitor) = self.visitors.get_mut(&id) else { return };
        match visitor.advance(&self.settings.tls, self.settings.allow_plain) {
            Progress::Waiting if visitor.is_large() => {
                self.large.insert(id);
                if self.large.len() > MAX_LARGE
                    && let Some(&oldest) = self.large.first()
                {
                    self.turn_out(oldest, "crowded_out");
                }
            }
            Progress::Waiting => {}
            Progress::Said(hello) => self.hear(id, hello),
            Progress::Refuse(cause) => self.refuse(id, None, cause),
            Progress::Left => self.turn_out(id, "hung_up"),
        }
    }

    fn hear(&mut self, id: VisitorId, hello: Hello) {
        let ruling = self.judge.hear(id, &hello);
        if let Ruling::Refuse(cause) = ruling {
            return self.refuse(id, Some(hello.credential.claims().rank()), cause);
        }
        let Some(visitor) = self.take(id) else { return };
        match ruling {
            Ruling::Resume(rank) => return self.admit(visitor, rank, true),
            Ruling::Spend => self.spender.spend(id, hello.credential),
            Ruling::Replace(earlier) => drop(self.heard.remove(&earlier)),
            Ruling::Refuse(_) => {}
        }
        self.heard.insert(id, visitor);
    }

    fn settle(&mut self, Verdict { visitor, rank, spent }: Verdict) {
        let Some((id, verdict)) = self.judge.settle(visitor, rank, spent) else { return };
        let Some(visitor) = self.heard.remove(&id) else { return };
        match verdict {
            Ok(()) => self.admit(visitor, rank, false),
            Err(cause) => {
                self.visitors.insert(id, visitor);
                self.refuse(id, Some(rank), cause);
            }
        }
    }

    fn admit(&mut self, mut visitor: Visitor, rank: u32, resumed: bool) {
        let generation = match visitor.link.is_encrypted() {
            true => None,
            false => hello::generation().ok(),
        };
        let reply = generation.as_deref().map_or(hello::ADMITTED.to_owned(), hello::admitted_as);
        let fd = visitor.link.as_fd().as_raw_fd();
        // The seat is taken even if these fail. The caller then meets a dead link, as it might a
        // moment later anyway, and the worker can resume.
        let _ = self.poll.registry().deregister(&mut SourceFd(&fd));
        let _ = visitor.reply(&reply);
        let _ = visitor.link.set_nonblocking(false);
        tracing::debug!(peer = %visitor.peer, rank, resumed, "admitted a worker");
        self.admissions.send(Admission { rank, resumed, generation, link: visitor.link });
    }

    fn refuse(&mut self, id: VisitorId, claimed_rank: Option<u32>, cause: &'static str) {
        let Some(visitor) = self.visitors.get_mut(&id) else { return };
        tracing::warn!(peer = %visitor.peer, claimed_rank, cause, "refused a connection");
        visitor.refuse();
        self.large.remove(&id);
        self.advance(id);
    }

    /// Hangs up without a verdict, so that a real worker knows to dial again.
    fn turn_out(&mut self, id: VisitorId, cause: &'static str) {
        if let Some(visitor) = self.take(id).filter(|visitor| !visitor.is_refused()) {
            tracing::info!(peer = %visitor.peer, cause, "dropped a connection");
        }
    }

    fn turn_out_oldest(&mut self) {
        if let Some((&id, _)) = self.visitors.first_key_value() {
            self.turn_out(id, "crowded_out");
        }
    }

    fn take(&mut self, id: VisitorId) -> Option<Visitor> {
        self.large.remove(&id);
        self.visitors.remove(&id)
    }
}
