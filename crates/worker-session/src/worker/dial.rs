//! Keeps a worker connected to its service, until it is refused or the service stays away.

use std::path::PathBuf;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};
use std::{env, thread};

use bootstrap_cred::{Claims, Credential};
use worker_gate::policy_gate::{self, TlsParts};
use worker_gate::{DialError, Dialer};

use crate::error::{Error, StreamEnd};
use crate::protocol::StreamState;
use crate::store::shared_folder::{ServiceAddress, SharedFolder};
use crate::stream::SessionStream;
use crate::transport::channel::Channel;
use crate::transport::event_loop::EventLoop;

/// It also applies to a worker that cannot read the service's address, and so the real timeout.
pub(crate) const DEFAULT_SERVICE_TIMEOUT: Duration = Duration::from_mins(15);
const DIAL_TIMEOUT: Duration = Duration::from_secs(30);
const FIRST_BACKOFF: Duration = Duration::from_millis(20);
const MAX_BACKOFF: Duration = Duration::from_secs(2);
const MIN_HEARTBEAT: Duration = Duration::from_millis(500);
const MAX_HEARTBEAT: Duration = Duration::from_secs(5);

/// Returns the claims of the attempt that this process is a rank of.
pub(super) fn own_claims() -> Option<Claims> {
    let run = env::var("OPENAI4S_RUN").ok()?.parse().ok()?;
    Some(Claims::new(run, env::var("OPENAI4S_EPOCH").ok()?.parse().ok()?, 0))
}

/// A worker's end of a stream. Dropping it disconnects.
pub(crate) struct WorkerEnd {
    pub(super) channel: Arc<Channel>,
    attempt: u64,
}

impl WorkerEnd {
    /// Starts to dial, and waits until the service has answered. Once that has succeeded, `on_loss`
    /// is called on another thread if the session ends before this value is dropped.
    pub(crate) fn connect(
        folder: PathBuf,
        claims: Claims,
        on_loss: impl FnOnce(Error) + Send + 'static,
    ) -> Result<Self, Error> {
        let event_loop = EventLoop::new()?;
        let channel = event_loop.add_channel(StreamState::default());
        let end = Self { channel: channel.clone(), attempt: claims.epoch() };
        let mut redialer = Redialer::new(SharedFolder(folder), claims);
        let stay_connected = move || {
            channel.end(redialer.run(&event_loop, &channel));
            let loss = channel.inspect(|it| it.end.clone().filter(|_| it.is_established()));
            if let Some(loss) = loss.filter(|it| !matches!(it, StreamEnd::Closed)) {
                on_loss((&loss).into());
            }
        };
        let thread = thread::Builder::new().name("session-worker".into());
        thread.spawn(stay_connected).map_err(Error::system)?;
        let established = end.channel.block_on(None, |endpoint| match endpoint.is_established() {
            true => Poll::Ready(Ok(())),
            false => endpoint.fail_if_ended(),
        });
        established.map_err(|error| error.downcast().unwrap_or_else(Error::system))?;
        Ok(end)
    }

    /// Returns the stream. `wrap` makes the value that is dropped with the stream's last clone.
    pub(crate) fn into_stream<T: Send + Sync + 'static>(
        self,
        wrap: impl FnOnce(Self) -> T,
    ) -> SessionStream {
        SessionStream::new(self.channel.clone(), self.attempt, Arc::new(wrap(self)))
    }
}

impl Drop for WorkerEnd {
    fn drop(&mut self) {
        self.channel.end(StreamEnd::Closed);
    }
}

struct Redialer {
    folder: SharedFolder,
    claims: Claims,
    /// The last address that could be read.
    address: Option<ServiceAddress>,
    /// The file is deleted once the credential is spent.
    credential: Option<Credential>,
    /// Holds the key that proves that this is the worker which was admitted.
    dialer: Option<Dialer>,
}

enum DialFailure {
    Refused,
    Temporary(String),
}

impl From<Error> for DialFailure {
    fn from(error: Error) -> Self {
        Self::Temporary(error.to_string())
    }
}

impl Redialer {
    fn new(folder: SharedFolder, claims: Claims) -> Self {
        Self { folder, claims, address: None, credential: None, dialer: None }
    }

    fn run(&mut self, event_loop: &EventLoop, channel: &Channel) -> StreamEnd {
        let (mut alone_since, mut backoff) = (Instant::now(), FIRST_BACKOFF);
        loop {
            let cause = match self.dial() {
                Ok(connection) => {
                    if self.serve(connection, event_loop, channel) {
                        (alone_since, backoff) = (Instant::now(), FIRST_BACKOFF);
                    }
                    "the connection was lost".to_owned()
                }
                Err(DialFailure::Refused) => return StreamEnd::Refused,
                Err(DialFailure::Temporary(cause)) => cause,
            };
            let timeout = self.service_timeout();
            if let Some(end) = channel.inspect(|endpoint| endpoint.end.clone()) {
                return end;
            } else if alone_since.elapsed() >= timeout {
                return StreamEnd::ServiceLost { timeout, cause };
            }
            // Random, so that the workers of a restarted service do not all dial at once.
            thread::sleep(backoff.mul_f32(0.5 + fastrand::f32() / 2.0));
            backoff = (backoff * 2).min(MAX_BACKOFF).min(timeout / 4);
        }
    }

    /// Serves the connection until it is lost, and returns `true` if the service answered on it.
    fn serve(&self, connection: TlsParts, event_loop: &EventLoop, channel: &Channel) -> bool {
        let resumptions = || channel.inspect(|endpoint| endpoint.stream.resumptions());
        let before = resumptions();
        channel.attach(connection);
        let interval = (self.service_timeout() / 8).clamp(MIN_HEARTBEAT, MAX_HEARTBEAT);
        event_loop.run(interval, || channel.has_connection());
        resumptions() > before
    }

    /// Reads the address anew, because a restarted service may have another one.
    fn dial(&mut self) -> Result<TlsParts, DialFailure> {
        if self.credential.is_none() {
            self.folder.refresh();
        }
        let address =
            self.folder.read_address().or_else(|error| self.address.clone().ok_or(error))?;
        let ServiceAddress { host, port, fingerprint, .. } = self.address.insert(address).clone();
        let timeout = DIAL_TIMEOUT.min(self.service_timeout());
        let credential = match &mut self.credential {
            Some(credential) => credential,
            unread => unread.insert(self.folder.read_credential(&self.claims)?),
        };
        let deadline = Instant::now() + timeout;
        let dialer = self.dialer.get_or_insert_with(|| Dialer::new(&host, port, fingerprint));
        match policy_gate::dial(dialer, (&host, port, fingerprint), credential, deadline) {
            Err(DialError::Refused) => Err(DialFailure::Refused),
            result => result.map_err(|it| DialFailure::Temporary(format!("{host}:{port}: {it}"))),
        }
    }

    fn service_timeout(&self) -> Duration {
        self.address.as_ref().map_or(DEFAULT_SERVICE_TIMEOUT, ServiceAddress::service_timeout)
    }
}
