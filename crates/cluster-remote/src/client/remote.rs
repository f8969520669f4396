//! The client, and its calls that look at and end runs.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fmt};

use openai4s_cluster::{Cancel, RunDetails, RunId, Status};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::call::{Answer, Call, Caller, only};
use super::link::Link;
use super::settings::{Notice, Settings};
use super::ssh::{check_host, quote_program};
use crate::error::Error;
use crate::limits::PING_INTERVAL;
use crate::protocol::message::{Row, to_value};
use crate::protocol::method::Method;

/// A cluster on another host, reached through the user's own `ssh`.
///
/// It has the calls of [`Cluster`](openai4s_cluster::Cluster) and its supervisor. It is cheap to
/// clone, and all calls on it and its clones share one connection, which the first call makes. If
/// that is cut, the calls in progress go on over a new one. The [crate's page](crate) has an
/// example.
#[derive(Clone)]
pub struct Remote {
    pub(super) link: Arc<Link>,
}

/// Builds a [`Remote`].
#[must_use]
pub struct RemoteBuilder {
    settings: Settings,
    program: Option<String>,
}

impl RemoteBuilder {
    /// Sets the data folder on the host. The default is that of the program there. A relative path
    /// starts in the user's home folder.
    pub fn data_folder(mut self, path: impl AsRef<Path>) -> Self {
        self.settings.data_folder = Some(path.as_ref().to_owned());
        self
    }

    /// Sets the file on the host that holds the profiles. The default is `cluster.toml` in the
    /// data folder.
    pub fn config_file(mut self, path: impl AsRef<Path>) -> Self {
        self.settings.config_file = Some(path.as_ref().to_owned());
        self
    }

    /// Replaces `ssh` with a command for `sh`, such as `ssh -i /run/secrets/key`. The default is the
    /// variable `OPENAI4S_SSH`, if it is set.
    pub fn ssh_command(mut self, command: impl AsRef<OsStr>) -> Self {
        self.settings.ssh = Some(command.as_ref().to_owned());
        self
    }

    /// Sets the name or the path of the `openai4s-cluster` program on the host. The default is the
    /// variable `OPENAI4S_REMOTE_PROGRAM`, if it is set. A name is looked for in `~/.local/bin`, on
    /// the `PATH`, and in `~/.cargo/bin`.
    pub fn program(mut self, program: impl Into<String>) -> Self {
        self.program = Some(program.into());
        self
    }

    /// Makes the first connection copy this local build of the program to the host: to the
    /// [`program`](Self::program)'s path if it has one, and otherwise to `~/.local/bin`. An earlier
    /// copy is replaced only once the new one has been seen to run there.
    pub fn install(mut self, build: impl AsRef<Path>) -> Self {
        self.settings.install = Some(build.as_ref().to_owned());
        self
    }

    /// Uses these as the caller's variables, in place of this process's. ssh runs with them, and
    /// requests take values from them.
    pub fn variables(
        mut self,
        variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> Self {
        let owned = variables.into_iter().map(|it| (it.0.as_ref().into(), it.1.as_ref().into()));
        self.settings.variables = owned.collect();
        self
    }

    /// Sets how long a call tries to connect again after a cut. The default is two minutes. Calls
    /// that wait for a run, or read its log or tasks, try without a limit.
    pub fn reconnect_timeout(mut self, timeout: Duration) -> Self {
        self.settings.reconnect_timeout = timeout;
        self
    }

    /// Sets how long the host may be silent before the connection counts as cut. The default is
    /// one minute, and the least is ten seconds.
    pub fn silence_timeout(mut self, timeout: Duration) -> Self {
        self.settings.silence_timeout = timeout.max(2 * PING_INTERVAL);
        self
    }

    /// Calls `on_notice`, on a background thread, when something happens to the connection.
    pub fn on_notice(mut self, on_notice: impl Fn(Notice) + Send + Sync + 'static) -> Self {
        self.settings.on_notice = Box::new(on_notice);
        self
    }

    /// Creates the client. It does not connect yet.
    ///
    /// # Errors
    /// If the host or the program has a name that is not allowed.
    pub fn build(self) -> Result<Remote, Error> {
        let Self { mut settings, program } = self;
        check_host(&settings.host)?;
        let variable =
            |name| settings.variables.get(OsStr::new(name)).filter(|it| !it.is_empty()).cloned();
        let (ssh, named) = (variable("OPENAI4S_SSH"), variable("OPENAI4S_REMOTE_PROGRAM"));
        settings.ssh = settings.ssh.or(ssh);
        let named = named.map(|name| name.to_string_lossy().into_owned());
        settings.program = program.or(named).unwrap_or(settings.program);
        quote_program(&settings.program)?;
        Ok(Remote { link: Link::new(settings) })
    }
}

impl Remote {
    /// Creates a builder. `host` is what you would give to `ssh`: a name, an alias from your
    /// configuration, or `USER@HOST`.
    pub fn builder(host: impl Into<String>) -> RemoteBuilder {
        let settings = Settings {
            host: host.into(),
            ssh: None,
            program: "openai4s-cluster".to_owned(),
            data_folder: None,
            config_file: None,
            install: None,
            variables: env::vars_os().collect(),
            reconnect_timeout: Duration::from_secs(120),
            silence_timeout: Duration::from_secs(60),
            on_notice: Box::new(drop),
        };
        RemoteBuilder { settings, program: None }
    }

    /// Returns the host's name, as it was given.
    #[must_use]
    pub fn host(&self) -> &str {
        &self.link.settings.host
    }

    /// Connects now, so that a fault shows when a service starts. Any other call also connects.
    ///
    /// If the host's `cluster.toml` cannot be used, the result holds that error. Existing runs can
    /// still be followed and cancelled then.
    pub fn connect(&self) -> Call<Option<Error>> {
        let link = self.link.clone();
        Call::reading(async move {
            let timeout = Some(link.settings.reconnect_timeout);
            Ok(link.connection(timeout, &Cancel::new()).await?.config_error.clone())
        })
    }

    /// Ends a login that is in progress, and makes all later calls fail. The connection closes
    /// once the calls on it have ended. Dropping every clone and call has the same effect.
    pub fn close(&self) -> Call<()> {
        let link = self.link.clone();
        Call::reading(async move {
            link.close().await;
            Ok(())
        })
    }

    /// Returns the profiles, as the JSON object of [`Config::public`](openai4s_cluster::Config::public).
    pub fn profiles(&self) -> Call<Value> {
        self.read(Method::Profiles {}, Answer::result)
    }

    /// Returns the id of every run, in alphabetical order.
    pub fn list(&self) -> Call<Vec<RunId>> {
        self.read(Method::List {}, Answer::rows)
    }

    /// Returns the run that each name stands for: an id, a key, or the start of an id.
    pub fn resolve_all(
        &self,
        names: impl IntoIterator<Item = impl Into<String>>,
    ) -> Call<Vec<Result<RunId, Error>>> {
        self.read(Method::Resolve { names: names.into_iter().map(Into::into).collect() }, results)
    }

    /// Asks the scheduler about a run, and returns its status.
    pub fn status(&self, run: &RunId) -> Call<Status> {
        self.read(Method::Status { runs: vec![run.clone()] }, |answer| only(results(answer)?)?)
    }

    /// Returns the status of each run, in order, from one lookup for them all. A run that cannot be
    /// read does not affect the others.
    pub fn status_all(&self, runs: &[RunId]) -> Call<Vec<Result<Status, Error>>> {
        self.read(Method::Status { runs: runs.to_vec() }, results)
    }

    /// Returns everything that is known about a run. Text that is not UTF-8 gets replacement
    /// characters.
    pub fn details(&self, run: &RunId) -> Call<RunDetails> {
        self.read(Method::Details { run: run.clone() }, Answer::result)
    }

    /// Ends a run, and returns its status once its jobs have been seen to end.
    pub fn cancel(&self, run: &RunId) -> Call<Status> {
        self.change(Method::Cancel { runs: vec![run.clone()] }, |answer| only(answer.rows()?))
    }

    /// Cancels all the runs with one call to the scheduler. If one is unknown, none is cancelled.
    pub fn cancel_all(&self, runs: &[RunId]) -> Call<Vec<Status>> {
        self.change(Method::Cancel { runs: runs.to_vec() }, Answer::rows)
    }

    /// Forgets the runs that ended at least `age` ago, and returns their ids. If the connection is
    /// cut, the runs that were forgotten before that are missing from the list.
    pub fn prune(&self, age: Duration) -> Call<Vec<RunId>> {
        self.change(Method::Prune { older_than_s: age.into() }, Answer::rows)
    }

    /// Makes a call that only the `openai4s-cluster` program answers. It is repeated after a cut.
    #[doc(hidden)]
    pub fn call_extension<T: DeserializeOwned>(&self, params: impl Serialize) -> Call<T> {
        let (params, mut caller) = (to_value(params), Caller::new(&self.link));
        Call::reading(
            async move { caller.call(&Method::Extension { params: params? }).await?.result() },
        )
    }

    pub(super) fn read<T: 'static>(
        &self,
        method: Method,
        convert: fn(Answer) -> Result<T, Error>,
    ) -> Call<T> {
        let mut caller = Caller::new(&self.link);
        Call::reading(async move { convert(caller.call(&method).await?) })
    }

    fn change<T: 'static>(
        &self,
        method: Method,
        convert: fn(Answer) -> Result<T, Error>,
    ) -> Call<T> {
        let mut caller = Caller::new(&self.link);
        Call::changing(caller.stop.clone(), async move { convert(caller.call(&method).await?) })
    }

    pub(super) fn variable(&self, name: impl AsRef<OsStr>) -> Option<&OsString> {
        self.link.settings.variables.get(name.as_ref())
    }

    /// Returns this machine's own data folders, which no snapshot takes.
    pub(super) fn local_data_folders(&self) -> Vec<PathBuf> {
        let usual = self.variable("HOME").map(|home| Path::new(home).join(".openai4s"));
        usual.into_iter().chain(self.variable("OPENAI4S_DATA_DIR").map(PathBuf::from)).collect()
    }
}

fn results<T: DeserializeOwned>(answer: Answer) -> Result<Vec<Result<T, Error>>, Error> {
    Ok(answer.rows()?.into_iter().map(Row::into_result).collect())
}

// The caller's variables may hold secrets.
impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Remote").field("host", &self.host()).finish_non_exhaustive()
    }
}

impl fmt::Debug for RemoteBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RemoteBuilder").field("host", &self.settings.host).finish_non_exhaustive()
    }
}
