//! One connection after its handshake, and the calls that are in progress on it.

use std::collections::{HashMap, VecDeque};
use std::io::{self, Write};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use openai4s_cluster::Cancel;
use serde_json::Value;

use super::ssh::SshProcess;
use crate::error::Error;
use crate::limits::{CHUNK_BYTES, WINDOW};
use crate::protocol::lines::decode_amid_noise;
use crate::protocol::message::{Bytes, CallId, CallInput, Item, ToClient, ToServer, to_value};
use crate::protocol::method::Method;
use crate::sync::{Monitor, block_on, lock, spawn};
use crate::transport::{LineReader, Outbox, ReadEnd};

/// What comes back for a call.
pub(super) enum Reply {
    Item(Item),
    Done(Result<Value, Error>),
    /// The connection ended before the result came.
    Cut,
}

#[derive(Default)]
struct Mailbox {
    replies: VecDeque<Reply>,
    unacknowledged: usize,
    /// Whether the last reply has arrived, or the call was abandoned.
    has_ended: bool,
}

#[derive(Default)]
struct Calls {
    mailboxes: HashMap<CallId, Arc<Monitor<Mailbox>>>,
    last_id: CallId,
    is_cut: bool,
}

impl Calls {
    fn deliver(&mut self, id: CallId, reply: Reply) {
        let is_last = !matches!(reply, Reply::Item(_));
        let mailbox =
            if is_last { self.mailboxes.remove(&id) } else { self.mailboxes.get(&id).cloned() };
        if let Some(mailbox) = mailbox {
            mailbox.update(|mailbox| {
                mailbox.replies.push_back(reply);
                mailbox.has_ended |= is_last;
            });
        }
    }

    fn receive(&mut self, message: ToClient) {
        match message {
            ToClient::Item { id, item } => self.deliver(id, Reply::Item(item)),
            ToClient::Result { id, result } => self.deliver(id, Reply::Done(Ok(result))),
            ToClient::Error { id, error } => self.deliver(id, Reply::Done(Err(error.into()))),
            ToClient::Ack { id } => {
                if let Some(mailbox) = self.mailboxes.get(&id) {
                    mailbox.update(|it| it.unacknowledged = it.unacknowledged.saturating_sub(1));
                }
            }
            // The end of the connection follows `Fatal`.
            ToClient::Fatal { .. }
            | ToClient::Hello { .. }
            | ToClient::Ready { .. }
            | ToClient::Ping => {}
        }
    }

    fn cut(&mut self) {
        self.is_cut = true;
        Vec::from_iter(self.mailboxes.keys().copied())
            .into_iter()
            .for_each(|id| self.deliver(id, Reply::Cut));
    }
}

/// Dropping it closes the server's input, which ends the server and then ssh.
pub(super) struct Connection {
    outbox: Outbox,
    calls: Arc<Mutex<Calls>>,
    pub(super) config_error: Option<Error>,
}

impl Connection {
    /// Starts the thread that reads the server's messages until the link is cut.
    pub(super) fn new(
        mut ssh: SshProcess,
        mut reader: LineReader,
        outbox: Outbox,
        silence_timeout: Duration,
        config_error: Option<Error>,
    ) -> Result<Self, Error> {
        let this = Self { outbox: outbox.clone(), calls: Arc::default(), config_error };
        let calls = this.calls.clone();
        spawn("remote-read", move || {
            let end = loop {
                match reader.next(silence_timeout, &|| false).map(|it| decode_amid_noise(&it)) {
                    Ok(Ok(Some(message))) => lock(&calls).receive(message),
                    Ok(Ok(None)) => {}
                    // Going on after a damaged message would leave a gap.
                    Ok(Err(error)) => break ReadEnd::Failed(error),
                    Err(end) => break end,
                }
            };
            lock(&calls).cut();
            outbox.close();
            if matches!(end, ReadEnd::Closed) {
                ssh.wait();
            }
        })?;
        Ok(this)
    }

    pub(super) fn is_alive(&self) -> bool {
        !lock(&self.calls).is_cut
    }

    pub(super) fn call(self: Arc<Self>, method: &Method) -> Result<Exchange, Error> {
        let (call, mailbox) = (to_value(method)?, Arc::<Monitor<Mailbox>>::default());
        let id = {
            let mut calls = lock(&self.calls);
            calls.last_id += 1;
            let id = calls.last_id;
            calls.mailboxes.insert(id, mailbox.clone());
            if calls.is_cut {
                calls.deliver(id, Reply::Cut);
            }
            id
        };
        let sender = CallSender { id, outbox: self.outbox.clone(), mailbox };
        let exchange = Exchange { connection: self, sender, has_sent_stop: false };
        exchange.sender.outbox.send(&ToServer::Call { id, call })?;
        Ok(exchange)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.outbox.close();
    }
}

/// One call on one connection. Dropping it abandons the call.
pub(super) struct Exchange {
    connection: Arc<Connection>,
    pub(super) sender: CallSender,
    has_sent_stop: bool,
}

impl Exchange {
    /// Waits for the next reply, and asks the server to stop the call once `stop` is cancelled. The
    /// caller must acknowledge each item.
    pub(super) async fn receive(&mut self, stop: &Cancel) -> Reply {
        let CallSender { id, outbox, mailbox } = &self.sender;
        mailbox
            .until(|mailbox| {
                if stop.is_cancelled() && !std::mem::replace(&mut self.has_sent_stop, true) {
                    outbox.notify(&ToServer::Stop { id: *id });
                }
                mailbox.replies.pop_front()
            })
            .await
    }

    /// Does what [`receive`](Self::receive) does, and acknowledges an item at once.
    pub(super) async fn next(&mut self, stop: &Cancel) -> Reply {
        let reply = self.receive(stop).await;
        if let Reply::Item(_) = reply {
            self.sender.acknowledge();
        }
        reply
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let CallSender { id, outbox, mailbox } = &self.sender;
        if lock(&self.connection.calls).mailboxes.remove(id).is_some() {
            outbox.notify(&ToServer::Abandon { id: *id });
        }
        mailbox.update(|mailbox| mailbox.has_ended = true);
    }
}

/// Sends the messages that follow a call, from any thread.
#[derive(Clone)]
pub(super) struct CallSender {
    id: CallId,
    outbox: Outbox,
    mailbox: Arc<Monitor<Mailbox>>,
}

impl CallSender {
    pub(super) fn acknowledge(&self) {
        self.outbox.notify(&ToServer::Ack { id: self.id });
    }

    pub(super) fn kill(&self) {
        self.outbox.notify(&ToServer::Kill { id: self.id });
    }

    pub(super) fn has_ended(&self) -> bool {
        self.mailbox.with(|mailbox| mailbox.has_ended)
    }

    /// Blocks until the server has room for the input. Fails once the call has ended or stopped.
    pub(super) fn send(&self, input: CallInput, stop: &Cancel) -> io::Result<()> {
        block_on(self.mailbox.until(|mailbox| {
            if mailbox.has_ended || stop.is_cancelled() {
                return Some(Err(io::Error::from(io::ErrorKind::BrokenPipe)));
            }
            (mailbox.unacknowledged < WINDOW).then(|| {
                mailbox.unacknowledged += 1;
                Ok(())
            })
        }))?;
        self.outbox.send(&ToServer::Input { id: self.id, input }).map_err(io::Error::other)
    }
}

/// Writes one stream of a call's input.
pub(super) struct InputWriter<'a> {
    pub(super) sender: &'a CallSender,
    pub(super) stop: &'a Cancel,
}

impl Write for InputWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(CHUNK_BYTES)];
        self.sender.send(CallInput::Data(Bytes(chunk.to_vec())), self.stop).map(|()| chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
