//! The store's sockets, served by one thread that never blocks on a client.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, ErrorKind, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use gloo_frame::MAX_WORLD_SIZE;
use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token, Waker};

use super::request::StoreRequest;
use super::table::{ClientId, Refused, STOP_WAITING, Table};
use crate::net::{self, Deadline, WriteBuffer};
use crate::wire::DecodeError;

const LISTENER: Token = Token(usize::MAX);
const STOP: Token = Token(usize::MAX - 1);
const MAX_CLIENTS: usize = 4 * MAX_WORLD_SIZE;
const READ_LEN: usize = 64 << 10;
/// How many steps a client gets before the others have their turn.
const STEPS_PER_TURN: usize = 64;
/// How soon to accept again after the system refused, as when it is out of descriptors.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// A running store. Dropping it closes every connection.
pub(crate) struct Server {
    stop: Waker,
    clients: Arc<AtomicUsize>,
    thread: Option<JoinHandle<()>>,
}

impl Server {
    pub(crate) fn start(mut listener: TcpListener) -> io::Result<Self> {
        let poll = Poll::new()?;
        poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
        let stop = Waker::new(poll.registry(), STOP)?;
        let clients = Arc::new(AtomicUsize::new(0));
        let service = Service {
            poll,
            listener,
            table: Table::default(),
            connections: HashMap::new(),
            next_id: 0,
            ready: BTreeSet::new(),
            clients: Arc::clone(&clients),
        };
        let thread = thread::Builder::new().name("gloo-store".into()).spawn(|| service.run())?;
        Ok(Self { stop, clients, thread: Some(thread) })
    }

    /// Closes the store once its clients have disconnected, or at the deadline.
    pub(crate) fn linger(self, deadline: Deadline<'_>) {
        while self.clients.load(Ordering::Relaxed) > 0
            && deadline.sleep(Duration::from_millis(5)).is_ok()
        {}
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let (Ok(()), Some(thread)) = (self.stop.wake(), self.thread.take()) {
            let _ = thread.join();
        }
    }
}

struct Service {
    poll: Poll,
    listener: TcpListener,
    table: Table,
    connections: HashMap<ClientId, Connection>,
    next_id: ClientId,
    /// Clients that may have work to do.
    ready: BTreeSet<ClientId>,
    clients: Arc<AtomicUsize>,
}

struct Connection {
    stream: TcpStream,
    validated: bool,
    read_buffer: Vec<u8>,
    /// How much of the inbox has been answered.
    used: usize,
    write_buffer: WriteBuffer,
}

impl Service {
    fn run(mut self) {
        let mut events = Events::with_capacity(256);
        let mut scratch = vec![0; READ_LEN];
        let mut retry = None;
        loop {
            let timeout = if self.ready.is_empty() { retry } else { Some(Duration::ZERO) };
            match self.poll.poll(&mut events, timeout) {
                Err(error) if error.kind() != ErrorKind::Interrupted => return,
                _ => {}
            }
            let mut accept = retry.is_some();
            for event in &events {
                match event.token() {
                    STOP => return,
                    LISTENER => accept = true,
                    Token(client) => _ = self.ready.insert(client),
                }
            }
            if accept {
                retry = self.accept().is_err().then_some(ACCEPT_RETRY);
            }
            for client in std::mem::take(&mut self.ready) {
                self.serve(client, &mut scratch);
            }
            self.clients.store(self.connections.len(), Ordering::Relaxed);
        }
    }

    fn accept(&mut self) -> io::Result<()> {
        while let Some(mut stream) = net::accept(&self.listener)? {
            if self.connections.len() == MAX_CLIENTS {
                continue;
            }
            let interest = Interest::READABLE | Interest::WRITABLE;
            self.poll.registry().register(&mut stream, Token(self.next_id), interest)?;
            let (read_buffer, write_buffer) = Default::default();
            let connection =
                Connection { stream, validated: false, read_buffer, used: 0, write_buffer };
            self.connections.insert(self.next_id, connection);
            self.next_id += 1;
        }
        Ok(())
    }

    /// Gives a client its turn.
    fn serve(&mut self, client: ClientId, scratch: &mut [u8]) {
        for _ in 0..STEPS_PER_TURN {
            let Some(connection) = self.connections.get_mut(&client) else { return };
            let step = connection.step(client, &mut self.table, scratch);
            for woken in self.table.woken.drain(..) {
                if let Some(connection) = self.connections.get_mut(&woken) {
                    connection.write_buffer.bytes.push(STOP_WAITING);
                    self.ready.insert(woken);
                }
            }
            match step {
                Ok(ServeProgress::Moved) => {}
                Ok(ServeProgress::Blocked) => return,
                Err(Refused) => {
                    self.table.forget(client);
                    self.connections.remove(&client);
                }
            }
        }
        self.ready.insert(client);
    }
}

enum ServeProgress {
    Moved,
    Blocked,
}

impl Connection {
    /// Answers one request, or reads more of it. Nothing is read while a reply is unsent, so a
    /// client that does not read its replies cannot pile them up.
    fn step(
        &mut self,
        id: ClientId,
        table: &mut Table,
        scratch: &mut [u8],
    ) -> Result<ServeProgress, Refused> {
        self.write_buffer.flush(&self.stream).map_err(|_| Refused)?;
        if !self.write_buffer.is_empty() {
            return Ok(ServeProgress::Blocked);
        }
        let unread = &self.read_buffer[self.used..];
        if !self.validated && !StoreRequest::may_be_validate(unread) {
            return Err(Refused);
        }
        match StoreRequest::decode(unread) {
            Ok((request, len)) => {
                self.validated = true;
                self.used += len;
                table
                    .apply(id, request, &mut self.write_buffer.bytes)
                    .map(|()| ServeProgress::Moved)
            }
            Err(DecodeError::Invalid) => Err(Refused),
            Err(DecodeError::Incomplete) => {
                self.read_buffer.drain(..std::mem::take(&mut self.used));
                if self.read_buffer.is_empty() {
                    self.read_buffer.shrink_to(READ_LEN);
                }
                let read = net::progress(self.stream.read(scratch)).map_err(|_| Refused)?;
                self.read_buffer.extend_from_slice(&scratch[..read]);
                Ok(if read == 0 { ServeProgress::Blocked } else { ServeProgress::Moved })
            }
        }
    }
}
