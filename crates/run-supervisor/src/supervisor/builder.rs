//! Sets a supervisor up.

use std::path::{self, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::runs::Supervisor;
use crate::backend::Backend;
use crate::error::{At, Error};
use crate::handle::watcher::Watcher;
use crate::local::LocalBackend;
use crate::metrics::MeteredBackend;
use crate::node::gang_host::CREDENTIAL_LIFETIME;
use crate::reconciler::driver::Driver;
use crate::reconciler::engine::Engine;
use crate::store::system::Os;
#[cfg(feature = "testing")]
use crate::testing::FakeScheduler;

/// Builds a [`Supervisor`].
#[derive(Debug)]
#[must_use]
pub struct SupervisorBuilder {
    state_folder: PathBuf,
    work_folder: PathBuf,
    program: Option<PathBuf>,
    backends: Vec<Arc<dyn Backend>>,
    poll_interval: Option<Duration>,
    credential_lifetime: Duration,
    #[cfg(feature = "testing")]
    fake: Option<FakeScheduler>,
}

impl Supervisor {
    /// Creates a builder. `state_folder` holds the journal, and may be on a local disk.
    /// `work_folder` must have the same path on every node. Both need hard links.
    pub fn builder(
        state_folder: impl AsRef<Path>,
        work_folder: impl AsRef<Path>,
    ) -> SupervisorBuilder {
        SupervisorBuilder {
            state_folder: state_folder.as_ref().to_owned(),
            work_folder: work_folder.as_ref().to_owned(),
            program: None,
            backends: Vec::new(),
            poll_interval: None,
            credential_lifetime: CREDENTIAL_LIFETIME,
            #[cfg(feature = "testing")]
            fake: None,
        }
    }
}

impl SupervisorBuilder {
    /// Adds a backend. The backend for [this machine](crate::Placement::local) is always present.
    pub fn backend(mut self, backend: Arc<dyn Backend>) -> Self {
        self.backends.push(backend);
        self
    }

    /// Gives every run to a fake scheduler in place of any backend, and uses that scheduler's
    /// clock. No worker program is needed. This needs the feature `testing`.
    #[cfg(feature = "testing")]
    pub fn fake_scheduler(mut self, fake: &FakeScheduler) -> Self {
        self.fake = Some(fake.clone());
        self
    }

    /// Names the program that jobs run, which must call [`worker_entry`](crate::worker_entry) first
    /// in its `main`. The default is this process's own.
    pub fn worker_program(mut self, program: impl AsRef<Path>) -> Self {
        self.program = Some(program.as_ref().to_owned());
        self
    }

    /// Sets how often the scheduler is asked while nothing happens. The default is 10 s, and the
    /// minimum is 10 ms.
    pub fn poll_interval(mut self, interval: Duration) -> Self {
        self.poll_interval = Some(interval.max(Duration::from_millis(10)));
        self
    }

    /// Sets how long an attached run's credentials are valid, up to 30 days. While the job waits,
    /// they are renewed after half of that time. The default is 24 hours.
    pub fn credential_lifetime(mut self, lifetime: Duration) -> Self {
        self.credential_lifetime = lifetime;
        self
    }

    /// Creates the supervisor. Nothing is written until there is a run.
    ///
    /// # Errors
    /// Fails if a path is relative and the current folder no longer exists.
    pub fn build(self) -> Result<Supervisor, Error> {
        let absolute = |path: &Path| path::absolute(path).at(path);
        let (state_folder, work_folder) =
            (absolute(&self.state_folder)?, absolute(&self.work_folder)?);
        let mut engine = Engine::new(Arc::new(Os), &state_folder, &work_folder);
        engine.backends = self.backends;
        engine.backends.push(Arc::new(LocalBackend));
        #[cfg(feature = "testing")]
        if let Some((system, backend)) = self.fake.as_ref().map(FakeScheduler::parts) {
            engine = Engine::new(system, &state_folder, &work_folder);
            (engine.backends, engine.is_fake) = (vec![backend], true);
        }
        for backend in &mut engine.backends {
            let counters = engine.counters.clone();
            *backend = Arc::new(MeteredBackend { inner: backend.clone(), counters });
        }
        engine.poll_interval = self.poll_interval.unwrap_or(engine.poll_interval);
        let program = self.program.as_deref().map(absolute).transpose()?;
        let driver = Driver::new(engine);
        let watcher = Watcher::new(driver.clone());
        #[cfg(feature = "testing")]
        self.fake.inspect(|fake| fake.attach(&watcher));
        Ok(Supervisor { driver, watcher, program, credential_lifetime: self.credential_lifetime })
    }
}
