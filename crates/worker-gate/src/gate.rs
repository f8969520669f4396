//! The controller's handle on a listening gate.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::num::NonZeroU32;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use bootstrap_cred::{AllocationId, Authority};
use mio::net::TcpListener;
use mio::{Poll, Waker};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::accept_queue::{AcceptQueue, Admission, QueueSender};
use crate::acceptor::{Acceptor, Settings, WAKER};
use crate::admission_state::{AdmissionState, MAX_SIZE};
use crate::error::Error;
use crate::tls::{self, Fingerprint};
use crate::verifier::CredentialVerifier;

/// Pending connections that are allowed in addition to one for each worker.
const SPARE_CONNECTIONS: u64 = 512;
/// File descriptors reserved for the rest of the process.
const SPARE_FILES: u64 = 128;

/// Listens for the workers of one attempt (epoch) of one allocation, and admits one worker for each
/// rank.
///
/// ```
/// use std::{sync::Arc, time::Instant};
/// use worker_gate::{Gate, bootstrap_cred::Authority};
///
/// let authority = Arc::new(Authority::in_memory());
/// let gate = Gate::builder(authority, "training".parse()?, 0, 4.try_into()?).build()?;
/// println!("connect to {} and expect {}", gate.local_addr(), gate.fingerprint());
/// assert!(gate.accept(Instant::now()).is_none(), "no worker has connected yet");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// The [crate documentation](crate) shows a worker being admitted.
#[derive(Debug)]
pub struct Gate {
    local_addr: SocketAddr,
    fingerprint: Fingerprint,
    allocation: AllocationId,
    epoch: u64,
    size: NonZeroU32,
    admissions: Arc<AcceptQueue>,
    closed: Arc<AtomicBool>,
    waker: Arc<Waker>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

/// Configures a [`Gate`]. Create one with [`Gate::builder`].
#[derive(Debug)]
#[must_use]
pub struct GateBuilder {
    authority: Arc<Authority>,
    allocation: AllocationId,
    epoch: u64,
    size: NonZeroU32,
    address: IpAddr,
    ports: RangeInclusive<u16>,
    allow_plain: bool,
    timeout: Duration,
}

impl Gate {
    /// Returns a builder for a gate that admits ranks `0..size`. Workers need credentials that
    /// `authority` issued for `allocation` and the attempt `epoch`.
    pub fn builder(
        authority: Arc<Authority>,
        allocation: AllocationId,
        epoch: u64,
        size: NonZeroU32,
    ) -> GateBuilder {
        GateBuilder {
            authority,
            allocation,
            epoch,
            size,
            address: Ipv4Addr::LOCALHOST.into(),
            ports: 0..=0,
            allow_plain: false,
            timeout: Duration::from_secs(30),
        }
    }

    /// Returns the address and port that the gate listens on.
    #[must_use]
    pub fn local_addr(&self) -> SocketAddr {
        self.local_addr
    }

    /// Returns the fingerprint of the gate's certificate, which workers need in order to connect.
    /// Every gate has a different one.
    #[must_use]
    pub fn fingerprint(&self) -> Fingerprint {
        self.fingerprint
    }

    /// Returns the allocation whose workers the gate admits.
    #[must_use]
    pub fn allocation(&self) -> &AllocationId {
        &self.allocation
    }

    /// Returns the number of the attempt whose workers the gate admits.
    #[must_use]
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Returns the number of workers in the gang.
    #[must_use]
    pub fn size(&self) -> NonZeroU32 {
        self.size
    }

    /// Waits for the next worker that is admitted or reconnects.
    ///
    /// Returns `None` at the deadline, or when the gate is closed and every admission has been
    /// returned. The gate admits workers in the background, whether or not this is called. To
    /// interrupt the wait from another thread, [`close`](Self::close) the gate.
    pub fn accept(&self, deadline: Instant) -> Option<Admission> {
        self.admissions.take(deadline)
    }

    /// Stops listening, disconnects everyone who is not admitted yet, and wakes
    /// [`accept`](Self::accept). Admitted links stay open. Dropping the gate has the same effect.
    pub fn close(&self) {
        self.closed.store(true, Ordering::SeqCst);
        let mut thread = self.thread.lock().unwrap_or_else(PoisonError::into_inner);
        if self.waker.wake().is_ok()
            && let Some(thread) = thread.take()
        {
            let _ = thread.join();
        }
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.close();
    }
}

impl GateBuilder {
    /// Sets the address to listen on. The default is `127.0.0.1`, which no other host can reach.
    pub fn listen_on(mut self, address: IpAddr) -> Self {
        self.address = address;
        self
    }

    /// Listens on the first free port in `ports`. The default is `0..=0`, which means any free
    /// port.
    pub fn ports(mut self, ports: RangeInclusive<u16>) -> Self {
        self.ports = ports;
        self
    }

    /// Sets whether to also admit the Python worker, whose handshake does not use TLS. Anyone who
    /// can read that traffic can impersonate the worker. The default is `false`.
    pub fn allow_plain(mut self, allow: bool) -> Self {
        self.allow_plain = allow;
        self
    }

    /// Sets how long a connection may take to present its credential. The default is 30 seconds.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Generates a certificate, binds the port and starts admitting workers. It raises the
    /// process's soft limit on open files if the gang needs more.
    ///
    /// # Errors
    /// [`Error::InvalidSize`], [`Error::TooFewFiles`], [`Error::Listen`] or [`Error::Io`].
    pub fn build(self) -> Result<Gate, Error> {
        let (size, address) = (self.size.get(), self.address);
        if size > MAX_SIZE {
            return Err(Error::InvalidSize { size });
        }
        let max_pending = reserve_file_descriptors(size)?;
        match bind(address, self.ports.clone()) {
            Ok(listener) => self.start(listener, max_pending).map_err(Error::io),
            Err(cause) => Err(Error::Listen { address, ports: self.ports, cause }),
        }
    }

    fn start(self, listener: TcpListener, max_pending: usize) -> io::Result<Gate> {
        let Self { allocation, epoch, size, allow_plain, timeout, .. } = self;
        let local_addr = listener.local_addr()?;
        let (tls, fingerprint) = tls::server()?;

        let poll = Poll::new()?;
        let waker = Arc::new(Waker::new(poll.registry(), WAKER)?);
        let admissions = Arc::<AcceptQueue>::default();
        let acceptor = Acceptor::new(
            poll,
            listener,
            Settings { tls, allow_plain, timeout, max_pending },
            AdmissionState::new(allocation.clone(), epoch, size.get()),
            CredentialVerifier::new(self.authority, waker.clone())?,
            QueueSender(admissions.clone()),
        )?;
        let closed = Arc::new(AtomicBool::new(false));
        let thread = thread::Builder::new().name("gate".into()).spawn({
            let (closed, span) = (closed.clone(), tracing::info_span!("gate", %local_addr));
            move || span.in_scope(|| acceptor.run(&closed))
        })?;
        let thread = Mutex::new(Some(thread));
        Ok(Gate {
            local_addr,
            fingerprint,
            allocation,
            epoch,
            size,
            admissions,
            closed,
            waker,
            thread,
        })
    }
}

fn bind(address: IpAddr, ports: RangeInclusive<u16>) -> io::Result<TcpListener> {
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
fn reserve_file_descriptors(size: u32) -> Result<usize, Error> {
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
