//! The controller's handle on a listening gate.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::num::NonZeroU32;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bootstrap_cred::{AllocationId, Authority};

use crate::accept_queue::{AcceptQueue, Admission, QueueSender};
use crate::acceptor::Settings;
use crate::admission_state::{AdmissionState, MAX_SIZE};
use crate::error::Error;
use crate::listener::{self, DEFAULT_TIMEOUT, Listener};
use crate::tls::{self, Fingerprint, Identity};
use crate::verifier;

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
    listener: Listener,
    fingerprint: Fingerprint,
    allocation: AllocationId,
    epoch: u64,
    size: NonZeroU32,
    admissions: Arc<AcceptQueue>,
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
            timeout: DEFAULT_TIMEOUT,
        }
    }

    /// Returns the address and port that the gate listens on.
    #[must_use]
    pub fn local_addr(&self) -> SocketAddr {
        self.listener.local_addr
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
        self.listener.close();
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
        let Self { authority, allocation, epoch, size, address, ports, allow_plain, timeout } =
            self;
        if size.get() > MAX_SIZE {
            return Err(Error::InvalidSize { size: size.get() });
        }
        let max_pending = listener::reserve_file_descriptors(size.get())?;
        let socket = listener::bind(address, ports)?;
        let (tls, fingerprint) = Identity::generate().and_then(tls::server).map_err(Error::io)?;
        let admissions = Arc::<AcceptQueue>::default();
        let sender = QueueSender(admissions.clone());
        let listener = Listener::start(
            socket,
            Settings { tls, allow_plain, timeout, max_pending },
            AdmissionState::new(allocation.clone(), epoch, size.get()),
            move |hellos| verifier::consume(&authority, hellos),
            Box::new(move |_, admission| sender.send(admission)),
        )
        .map_err(Error::io)?;
        Ok(Gate { listener, fingerprint, allocation, epoch, size, admissions })
    }
}
