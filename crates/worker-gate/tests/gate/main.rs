//! A real gate on loopback.
#![cfg(test)]

mod admission;
mod crowds;
mod plain;

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use bootstrap_cred::{Authority, Claims, Credential};
use worker_gate::{Dialer, Gate, GateBuilder};

const EPOCH: u64 = 3;
const TIMEOUT: Duration = Duration::from_secs(120);
const REFUSED: &str = "{\"ok\": false, \"error\": \"refused\"}\n";

fn deadline() -> Instant {
    Instant::now() + TIMEOUT
}

fn issue(authority: &Authority, allocation: &str, epoch: u64, rank: u32) -> Credential {
    let claims = Claims::new(allocation.parse().unwrap(), epoch, rank);
    authority.issue(&claims, Duration::from_secs(3600)).unwrap()
}

/// Everything that any gate of this process has logged.
static LOG: LazyLock<Arc<Mutex<Vec<u8>>>> = LazyLock::new(|| {
    tracing_subscriber::fmt().with_writer(|| LogWriter).init();
    Arc::default()
});

struct LogWriter;

impl Write for LogWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Rig {
    authority: Arc<Authority>,
    gate: Gate,
    /// Where this gate's part of the log starts, since an earlier one may have had its port.
    log_start: usize,
}

impl Rig {
    fn new(size: u32) -> Self {
        Self::with(Authority::in_memory(), size, |gate| gate)
    }

    fn with(authority: Authority, size: u32, settings: fn(GateBuilder) -> GateBuilder) -> Self {
        LazyLock::force(&LOG);
        let authority = Arc::new(authority);
        let size = size.try_into().unwrap();
        let gate = settings(Gate::builder(authority.clone(), "run".parse().unwrap(), EPOCH, size));
        let gate = gate.build().unwrap();
        Self { authority, gate, log_start: LOG.lock().unwrap().len() }
    }

    fn credential(&self, rank: u32) -> Credential {
        issue(&self.authority, "run", EPOCH, rank)
    }

    fn dialer(&self) -> Dialer {
        Dialer::new("127.0.0.1", self.gate.local_addr().port(), self.gate.fingerprint())
    }

    fn connect(&self) -> TcpStream {
        let socket = TcpStream::connect(self.gate.local_addr()).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        socket
    }

    /// All that the gate answers to `bytes`, sent in the plain.
    fn answer_to(&self, bytes: &[u8]) -> String {
        let (mut socket, mut answer) = (self.connect(), String::new());
        socket.write_all(bytes).unwrap();
        socket.read_to_string(&mut answer).unwrap();
        answer
    }

    fn log(&self) -> Vec<String> {
        let log = String::from_utf8(LOG.lock().unwrap()[self.log_start..].to_vec()).unwrap();
        let span = format!("local_addr={}}}", self.gate.local_addr());
        log.lines().filter(|line| line.contains(&span)).map(String::from).collect()
    }

    fn causes(&self) -> Vec<String> {
        let cause =
            |line: &String| Some(line.split_once("cause=\"")?.1.trim_end_matches('"').into());
        self.log().iter().filter_map(cause).collect()
    }
}
