//! A listening port, and the thread that admits workers on it.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use mio::net::TcpListener;
use mio::{Poll, Waker};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::acceptor::{Acceptor, AdmissionCallback, Settings, WAKER};
use crate::admission_state::AdmissionRules;
use crate::error::Error;
use crate::hello::Hello;
use crate::verifier::CredentialVerifier;

/// How long a connection may take to present its credential.
pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// Pending connections that are allowed in addition to one for each worker.
const SPARE_CONNECTIONS: u64 = 512;
/// File descriptors reserved for the rest of the process.
const SPARE_FILES: u64 = 128;

#[derive(Debug)]
pub(crate) struct Listener {
    pub(crate) local_addr: SocketAddr,
    closed: Arc<AtomicBool>,
    waker: Arc<Waker>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Listener {
    /// Starts the event loop, and the thread that calls `verify`.
    pub(crate) fn start(
        socket: TcpListener,
        settings: Settings,
        rules: impl AdmissionRules + 'static,
        verify: impl Fn(&[Hello]) -> Vec<Result<(), &'static str>> + Send + 'static,
        on_admission: AdmissionCallback,
    ) -> io::Result<Self> {
        let local_addr = socket.local_addr()?;
        let poll = Poll::new()?;
        let waker = Arc::new(Waker::new(poll.registry(), WAKER)?);
        let verifier = CredentialVerifier::new(verify, waker.clone())?;
        let acceptor =
            Acceptor::new(poll, socket, settings, Box::new(rules), verifier, on_admission)?;
        let closed = Arc::new(AtomicBool::new(false));
        let thread = thread::Builder::new().name("gate".into()).spawn({
            let (closed, span) = (closed.clone(), tracing::info_span!("gate", %local_addr));
            move || span.in_scope(|| acceptor.run(&closed))
        })?;
        Ok(Self { local_addr, closed, waker, thread: Mutex::new(Some(thread)) })
    }

    /// Returns once the port is closed.
    pub(crate) fn close(&self) {
        self.closed.store(true, Ordering::SeqCst);
        let mut thread = self.thread.lock().unwrap_or_else(PoisonError::into_inner);
        if self.waker.wake().is_ok()
            && let Some(thread) = thread.take()
        {
            let _ = thread.join();
        }
    }
}

/// Binds the first free port of the range.
pub(crate) fn bind(address: IpAddr, ports: RangeInclusive<u16>) -> Result<TcpListener, Error> {
    first_free_port(address, ports.clone()).map_err(|cause| Error::Listen { address, ports, cause })
}

fn first_free_port(address: IpAddr, ports: RangeInclusive<u16>) -> io::Result<TcpListener> {
    let mut refusal = io::Error::new(ErrorKind::InvalidInput, "the range is empty");
    for port in ports {
        match TcpListener::bind(SocketAddr::new(address, port)) {
            Ok(listener) => {
                // A whole gang dials at once; the kernel cuts this to the longest queue it allows.
                rustix::net::listen(&listener, i32::MAX)?;
                return Ok(listener);
            }
            Err(error) if error.kind() == ErrorKind::AddrNotAvailable => return Err(error),
            Err(error) => refusal = error,
        }
    }
    Err(refusal)
}

/// Raises the limit on open files if needed, and returns how many connections may be pending. Child
/// processes inherit the limit, so it is raised no further than necessary.
///
/// # Errors
/// [`Error::TooFewFiles`].
pub fn reserve_file_descriptors(size: u32) -> Result<usize, Error> {
    let (kept, max_pending) = (u64::from(size) + SPARE_FILES, u64::from(size) + SPARE_CONNECTIONS);
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let mut limit = current.unwrap_or(u64::MAX);
    let wanted = (kept + max_pending).min(maximum.unwrap_or(u64::MAX));
    if limit < wanted
        && setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum }).is_ok()
    {
        limit = wanted;
    }
    match limit.saturating_sub(kept).min(max_pending) {
        0..64 => Err(Error::TooFewFiles { size, limit }),
        max_pending => Ok(max_pending as usize),
    }
}
