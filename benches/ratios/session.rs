//! Sessions against a bare rustls connection, on loopback.
//!
//! Ours is a session of the local backend with its defaults, whose data folder is on disk. Its
//! worker is this program in a job. The other side is two `StreamOwned` with the same cipher, in
//! blocking threads and without Nagle's algorithm. They read their sockets through a buffer of
//! 128 KiB, without which rustls reads only 4 to 16 KiB at a time.
//!
//! - `session.tls`: a round trip of 64 bytes to a worker that calls `connect_worker`.
//! - `session.stream`: 1 GB from that worker to the service, in pieces of 64 KiB. The reader checks
//!   the length, and one byte of each read.
//! - `session.bridge`: a round trip of 64 bytes to `cat` behind the bridge. The other side relays
//!   its connection to and from `cat` in one thread, which is the least that any bridge can do.

use std::env;
use std::io::{self, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::process::{self, Command, ExitCode, Stdio};
use std::thread;

use openai4s_cluster::worker_session::connect_worker;
use openai4s_cluster::{Cancel, Cluster, Request, WorkerIo};
use rustls::pki_types::ServerName;
use rustls::{ClientConnection, ServerConnection, StreamOwned};

use crate::bare_tls::configs;
use crate::harness::{Bench, folder_on_disk, per_operation, scaled};

const AS_WORKER: &str = "--session-worker";
const ROUND_TRIPS: usize = 20_000;
const PIECE: usize = 64 << 10;
const PIECES: usize = 1_000_000_000_usize.div_ceil(PIECE);
/// A message that starts with this byte asks for the stream, and any other is echoed.
const SEND_STREAM: u8 = 0xff;

/// Never returns if this process is a job, a bridge or a worker.
pub fn act_as_worker_if_asked() {
    if let Some(code) = openai4s_cluster::worker_entry() {
        process::exit((0..=u8::MAX).find(|&it| ExitCode::from(it) == code).map_or(1, i32::from));
    } else if env::args().any(|arg| arg == AS_WORKER) {
        serve(connect_worker().unwrap());
        process::exit(0);
    }
}

pub fn run(bench: &Bench) {
    if !["session.tls", "session.stream", "session.bridge"].iter().any(|name| bench.wants(name)) {
        return;
    }
    let (folder, never) = (folder_on_disk(), Cancel::new());
    let sessions = Cluster::builder(&folder).build().unwrap().sessions().build().unwrap();
    let worker = Request::new([env::current_exe().unwrap(), AS_WORKER.into()]);
    let direct = sessions.start(&worker, WorkerIo::Direct, &never).unwrap();
    let bridged = sessions.start(&Request::new(["cat"]), WorkerIo::Stdio, &never).unwrap();

    let (mut ours, mut bare) = (direct.connect(None, &never).unwrap().0, bare_connection(serve));
    if bench.wants("session.tls") {
        bench.compare("session.tls", 15, || round_trips(&mut ours), || round_trips(&mut bare));
    }
    if bench.wants("session.stream") {
        bench.compare("session.stream", 7, || download(&mut ours), || download(&mut bare));
    }
    let (mut ours, mut bare) = (bridged.connect(None, &never).unwrap().0, bare_connection(relay));
    if bench.wants("session.bridge") {
        bench.compare("session.bridge", 15, || round_trips(&mut ours), || round_trips(&mut bare));
    }
    for session in [direct, bridged] {
        session.close(&never).unwrap();
    }
}

fn round_trips(stream: &mut (impl Read + Write)) -> f64 {
    per_operation(scaled(ROUND_TRIPS), || {
        for index in 0..scaled(ROUND_TRIPS) {
            let (sent, mut echoed) = ([(index % 100) as u8; 64], [0; 64]);
            stream.write_all(&sent).and_then(|()| stream.read_exact(&mut echoed)).unwrap();
            assert_eq!(echoed, sent);
        }
    })
}

fn download(stream: &mut (impl Read + Write)) -> f64 {
    let (mut piece, mut offset) = (vec![0; PIECE], 0);
    per_operation(1, || {
        stream.write_all(&[SEND_STREAM; 64]).unwrap();
        while offset < PIECES * PIECE {
            let count = stream.read(&mut piece).unwrap();
            assert!(count > 0 && piece[0] == (offset % PIECE % 251) as u8);
            offset += count;
        }
        assert_eq!(offset, PIECES * PIECE);
    })
}

fn serve(mut stream: impl Read + Write) {
    let (piece, mut message) = (Vec::from_iter((0..PIECE).map(|at| (at % 251) as u8)), [0; 64]);
    while stream.read_exact(&mut message).is_ok() {
        match message[0] {
            SEND_STREAM => (0..PIECES).for_each(|_| stream.write_all(&piece).unwrap()),
            _ => stream.write_all(&message).unwrap(),
        }
        stream.flush().unwrap();
    }
}

fn relay(mut stream: impl Read + Write) {
    let mut cat = Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, mut output) = (cat.stdin.take().unwrap(), cat.stdout.take().unwrap());
    let mut message = [0; 64];
    while stream.read_exact(&mut message).is_ok() {
        input.write_all(&message).and_then(|()| output.read_exact(&mut message)).unwrap();
        stream.write_all(&message).unwrap();
    }
    drop(input);
    cat.wait().unwrap();
}

/// Returns the service's end of a connection whose other end is given to `worker`.
fn bare_connection(
    worker: fn(StreamOwned<ClientConnection, BufferedSocket>),
) -> StreamOwned<ServerConnection, BufferedSocket> {
    let (server, client) = configs();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let socket = BufferedSocket::new(TcpStream::connect(listener.local_addr().unwrap()).unwrap());
    let client = ClientConnection::new(client, ServerName::from(Ipv4Addr::LOCALHOST)).unwrap();
    thread::spawn(move || worker(StreamOwned::new(client, socket)));
    let socket = BufferedSocket::new(listener.accept().unwrap().0);
    StreamOwned::new(ServerConnection::new(server).unwrap(), socket)
}

struct BufferedSocket(BufReader<TcpStream>);

impl BufferedSocket {
    fn new(socket: TcpStream) -> Self {
        socket.set_nodelay(true).unwrap();
        Self(BufReader::with_capacity(128 << 10, socket))
    }
}

impl Read for BufferedSocket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for BufferedSocket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.get_mut().write(bytes)
    }

    fn write_vectored(&mut self, slices: &[io::IoSlice<'_>]) -> io::Result<usize> {
        self.0.get_mut().write_vectored(slices)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
