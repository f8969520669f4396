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

/// Room for strangers, beside one place for each worker.
const SPARE_CONNECTIONS: u64 = 512;
/// Files left to the rest of the process.
const SPARE_FILES: u64 = 128;

/// Listens for the workers of one epoch of one allocation, and admits one for each rank.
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

/// The settings of a [`Gate`].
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
    /// A gate for ranks `0..size`, whose credentials `authority` issued for `allocation` and `epoch`.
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

    /// The address and port that it listens on.
    #[must_use]
    pub fn local_addr(&self) -> SocketAddr {
        self.local_addr
    }

    /// What its workers must pin. No other gate has the same.
    #[must_use]
    pub fn fingerprint(&self) -> Fingerprint {
        self.fingerprint
    }

    /// The allocation that it admits.
    #[must_use]
    pub fn allocation(&self) -> &AllocationId {
        &self.allocation
    }

    /// The epoch that it admits.
    #[must_use]
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// The number of workers in its gang.
    #[must_use]
    pub fn size(&self) -> NonZeroU32 {
        self.size
    }

    /// The next worker to be let in, or back in. `None` at the deadline, or once the gate is closed
    /// and every admission has been taken. Workers are admitted whether or not anyone waits here.
    /// To stop the wait from another thread, [`close`](Self::close) the gate.
    pub fn accept(&self, deadline: Instant) -> Option<Admission> {
        self.admissions.take(deadline)
    }

    /// Frees the port, hangs up on everyone not yet admitted, and wakes [`accept`](Self::accept).
    /// Admitted links stay open. Dropping the gate does the same.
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

    /// Takes the first free port of `ports`. The default is `0..=0`, which is any free port.
    pub fn ports(mut self, ports: RangeInclusive<u16>) -> Self {
        self.ports = ports;
        self
    }

    /// Also admits the Python worker, whose handshake has no TLS. Whoever can read its traffic can
    /// take its place. The default is not to.
    pub fn allow_plain(mut self, allow: bool) -> Self {
        self.allow_plain = allow;
        self
    }

    /// How long a connection has to present its credential. The default is 30 seconds.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Makes a certificate, binds the port and starts admitting. It raises the process's soft limit
    /// on open files if the gang needs that.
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

/// Says how many connections may wait for admission, and leaves files for the admitted ones.
/// Children inherit the limit, so it is raised no further than needed.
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
