//! A server's port and threads, which last until it is shut down or its last handle is dropped.

use std::mem;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use worker_gate::policy_gate::PolicyGate;

use super::registry::Registry;
use crate::error::Error;
use crate::store::shared_folder::ServiceAddress;
use crate::sync::lock;

/// Longer than a worker's, so that on a sound connection only the worker asks for signs of life.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(15);
const TICK_INTERVAL: Duration = Duration::from_secs(1);

/// Where the server listens, and what it tells its workers.
#[derive(Debug)]
pub(super) struct ListenSettings {
    pub(super) address: IpAddr,
    pub(super) ports: RangeInclusive<u16>,
    /// The host that workers dial.
    pub(super) host: String,
    pub(super) service_timeout: Duration,
}

pub(super) struct Runtime {
    pub(super) registry: Arc<Registry>,
    pub(super) local_addr: SocketAddr,
    is_running: Arc<AtomicBool>,
    /// The lock also makes a second call of `stop` wait for the first.
    parts: Mutex<(Option<PolicyGate>, Vec<JoinHandle<()>>)>,
}

impl Runtime {
    pub(super) fn start(registry: Arc<Registry>, settings: ListenSettings) -> Result<Self, Error> {
        // From here on an error drops this value, which frees the folder.
        let mut runtime = Self {
            registry: registry.clone(),
            local_addr: SocketAddr::new(settings.address, 0),
            is_running: Arc::new(AtomicBool::new(true)),
            parts: Mutex::default(),
        };
        let gate = open_gate(&registry, &settings)?;
        runtime.local_addr = gate.local_addr();
        registry.shared_folder.write_address(&ServiceAddress {
            listen: settings.address,
            host: settings.host,
            port: gate.local_addr().port(),
            fingerprint: gate.fingerprint(),
            service_timeout_ms: settings.service_timeout.as_millis() as u64,
        })?;
        lock(&runtime.parts).0 = Some(gate);

        let is_running = runtime.is_running.clone();
        runtime.spawn("session-io", move |registry| {
            registry.event_loop.run(HEARTBEAT_INTERVAL, || is_running.load(Ordering::SeqCst));
        })?;
        runtime.spawn("session-runs", |it| it.executor.run(TICK_INTERVAL, || it.tick()))?;
        Ok(runtime)
    }

    fn spawn(
        &self,
        name: &str,
        work: impl FnOnce(&Registry) + Send + 'static,
    ) -> Result<(), Error> {
        let registry = self.registry.clone();
        let thread = thread::Builder::new().name(name.into()).spawn(move || work(&registry));
        lock(&self.parts).1.push(thread.map_err(Error::system)?);
        Ok(())
    }

    /// Returns once nothing of this server will touch its folders again.
    pub(super) fn stop(&self) {
        let (registry, mut parts) = (&self.registry, lock(&self.parts));
        let (gate, threads) = mem::take(&mut *parts);
        *lock(&registry.is_stopped) = true;
        drop(gate);
        self.is_running.store(false, Ordering::SeqCst);
        registry.event_loop.wake();
        registry.executor.stop();
        for thread in threads.into_iter().filter(|it| it.thread().id() != thread::current().id()) {
            let _ = thread.join();
        }
        registry.disconnect_all();
        registry.state_folder.unlock();
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Prefers the port of the last server, which workers find without waiting for a file system's cache.
fn open_gate(registry: &Arc<Registry>, settings: &ListenSettings) -> Result<PolicyGate, Error> {
    let size = registry.reserve_files(0)?;
    let open = |ports| {
        let identity = registry.state_folder.identity()?;
        Ok(PolicyGate::open(settings.address, ports, size, identity, registry.clone())?)
    };
    let last_port = registry.shared_folder.read_address().ok().map(|address| address.port);
    let allowed =
        last_port.filter(|port| settings.ports == (0..=0) || settings.ports.contains(port));
    allowed.and_then(|port| open(port..=port).ok()).map_or_else(|| open(settings.ports.clone()), Ok)
}
