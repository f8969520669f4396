//! The cluster that a command acts on: this host's, or another host's over ssh.
//!
//! Both give the same values, so each command has one piece of code that prints them.

use std::ffi::OsString;
use std::io::{self, Write};
use std::time::Duration;

use cluster_remote::{Remote, RerunOptions};
use openai4s_cluster::{
    Cancel, Cluster, Event, ExecOptions, Key, LogQuery, Order, Output, Request, RunDetails, RunId,
    Status, Stream, Submitted, Task, TaskState, run_supervisor,
};

use crate::failure::Failure;

#[derive(Debug)]
pub(crate) enum Target {
    Local(Cluster),
    Remote(Remote),
}

/// A request that is ready to be started on its target.
#[derive(Debug)]
pub(crate) enum Prepared<'a> {
    Local(&'a Cluster, Box<Order>),
    Remote(&'a Remote, Box<Request>),
}

impl Target {
    /// Returns the id that each word stands for. An unknown id is passed on, because each command
    /// has its own way with those: `status`, for one, still shows the other runs.
    pub(crate) fn run_ids(&self, words: &[String]) -> Result<Vec<RunId>, Failure> {
        match self {
            _ if words.is_empty() => Ok(Vec::new()),
            Self::Local(cluster) => {
                let resolve = |word: &String| match cluster.runs().resolve(word) {
                    Ok(run) | Err(run_supervisor::Error::UnknownRun { run, .. }) => Ok(run),
                    Err(error) => Err(error.into()),
                };
                words.iter().map(resolve).collect()
            }
            Self::Remote(remote) => {
                let unknown = |error: cluster_remote::Error| match error.run() {
                    Some(run) if error.code() == "unknown_run" => Ok(run.clone()),
                    _ => Err(error.into()),
                };
                let resolved = remote.resolve_all(words).blocking(&Cancel::new())?;
                resolved.into_iter().map(|run| run.or_else(unknown)).collect()
            }
        }
    }

    pub(crate) fn run_id(&self, word: &str) -> Result<RunId, Failure> {
        let run = self.run_ids(&[word.to_owned()])?.pop();
        run.ok_or_else(|| Failure::new("protocol", "the other host named no run"))
    }

    pub(crate) fn status_all(
        &self,
        runs: &[RunId],
    ) -> Result<Vec<Result<Status, Failure>>, Failure> {
        Ok(match self {
            Self::Local(cluster) => each(cluster.runs().status_all(runs, &Cancel::new())).collect(),
            Self::Remote(remote) => {
                each(remote.status_all(runs).blocking(&Cancel::new())?).collect()
            }
        })
    }

    pub(crate) fn list_statuses(&self) -> Result<Vec<Result<Status, Failure>>, Failure> {
        Ok(match self {
            Self::Local(cluster) => each(cluster.runs().list_statuses(&Cancel::new())?).collect(),
            Self::Remote(remote) => {
                let mut statuses = self.status_all(&remote.list().blocking(&Cancel::new())?)?;
                // Such a run was pruned after it was listed.
                statuses
                    .retain(|it| !it.as_ref().is_err_and(|error| error.code() == "unknown_run"));
                statuses
            }
        })
    }

    pub(crate) fn details(&self, run: &RunId) -> Result<RunDetails, Failure> {
        Ok(match self {
            Self::Local(cluster) => cluster.runs().details(run, &Cancel::new())?,
            Self::Remote(remote) => remote.details(run).blocking(&Cancel::new())?,
        })
    }

    /// Returns a sweep's tasks that are in one of `states`, or all of them if there is no state.
    pub(crate) fn tasks(
        &self,
        run: &RunId,
        states: &[TaskState],
    ) -> Result<Box<dyn Iterator<Item = Result<Task, Failure>>>, Failure> {
        let (states, never) = (states.to_vec(), Cancel::new());
        Ok(match self {
            Self::Local(cluster) => {
                Box::new(each(cluster.runs().tasks(run, &never)?.in_states(states)))
            }
            Self::Remote(remote) => {
                let mut tasks = remote.tasks(run, states);
                Box::new(each(std::iter::from_fn(move || tasks.blocking_next(&never).transpose())))
            }
        })
    }

    pub(crate) fn wait_all(
        &self,
        runs: &[RunId],
        cancel: &Cancel,
        events: impl FnMut(Event),
    ) -> Result<Vec<Status>, Failure> {
        Ok(match self {
            Self::Local(cluster) => cluster.runs().wait_all(runs, None, cancel, events)?,
            Self::Remote(remote) => remote.wait_all(runs, cancel, events)?,
        })
    }

    pub(crate) fn cancel_all(&self, runs: &[RunId]) -> Result<Vec<Status>, Failure> {
        Ok(match self {
            Self::Local(cluster) => cluster.runs().cancel_all(runs, &Cancel::new())?,
            Self::Remote(remote) => remote.cancel_all(runs).blocking(&Cancel::new())?,
        })
    }

    pub(crate) fn read_logs(
        &self,
        run: &RunId,
        query: LogQuery,
        cancel: &Cancel,
        sink: impl Write,
    ) -> Result<(), Failure> {
        match self {
            Self::Local(cluster) => Ok(cluster.runs().read_logs(run, query, cancel, sink)?),
            Self::Remote(remote) => Ok(remote.read_logs(run, query, cancel, sink)?),
        }
    }

    pub(crate) fn exec(
        &self,
        run: &RunId,
        command: &[OsString],
        options: &ExecOptions,
        cancel: &Cancel,
        sink: impl FnMut(Stream, &[u8]) -> io::Result<()>,
    ) -> Result<u8, Failure> {
        Ok(match self {
            Self::Local(cluster) => {
                cluster.runs().exec_with(run, command, options, cancel, sink)?
            }
            Self::Remote(remote) => remote.exec_with(run, command, options, cancel, sink)?,
        })
    }

    pub(crate) fn prune(&self, age: Duration) -> Result<Vec<RunId>, Failure> {
        Ok(match self {
            Self::Local(cluster) => cluster.runs().prune(age)?,
            Self::Remote(remote) => remote.prune(age).blocking(&Cancel::new())?,
        })
    }

    /// Returns the code and the message of each of the request's warnings.
    pub(crate) fn warnings(&self, request: &Request) -> Result<Vec<(String, String)>, Failure> {
        Ok(match self {
            Self::Local(cluster) => {
                let warnings = cluster.warnings(request)?.into_iter();
                warnings.map(|warning| (warning.code().to_owned(), warning.to_string())).collect()
            }
            Self::Remote(remote) => {
                let warnings = remote.warnings(request).blocking(&Cancel::new())?.into_iter();
                warnings.map(|warning| (warning.code, warning.message)).collect()
            }
        })
    }

    /// On this host, checks the request and hashes its pins. Another host does that when it starts.
    pub(crate) fn prepare(&self, request: &Request) -> Result<Prepared<'_>, Failure> {
        Ok(match self {
            Self::Local(cluster) => Prepared::Local(cluster, cluster.order(request)?.into()),
            Self::Remote(remote) => Prepared::Remote(remote, request.clone().into()),
        })
    }

    pub(crate) fn rerun(
        &self,
        run: &RunId,
        key: Option<Key>,
        after: Vec<RunId>,
        more_secrets: &[OsString],
        cancel: &Cancel,
    ) -> Result<Submitted, Failure> {
        Ok(match self {
            Self::Local(cluster) => {
                let order = cluster.rerun_order(run, more_secrets)?.key(key);
                let order = if after.is_empty() { order } else { order.after_all(after) };
                cluster.runs().submit(&order.build()?, cancel)?
            }
            Self::Remote(remote) => {
                let options = RerunOptions::default().key(key).after_all(after);
                let options = more_secrets.iter().fold(options, RerunOptions::inherit_secret);
                remote.rerun(run, options).blocking(cancel)?
            }
        })
    }
}

impl Prepared<'_> {
    pub(crate) fn describe(&self) -> Result<String, Failure> {
        Ok(match self {
            Self::Local(cluster, order) => cluster.runs().describe(order)?,
            Self::Remote(remote, request) => remote.describe(request).blocking(&Cancel::new())?,
        })
    }

    pub(crate) fn submit(&self, cancel: &Cancel) -> Result<Submitted, Failure> {
        Ok(match self {
            Self::Local(cluster, order) => cluster.runs().submit(order, cancel)?,
            Self::Remote(remote, request) => remote.submit(request).blocking(cancel)?,
        })
    }

    pub(crate) fn run(
        self,
        output: Output,
        cancel: &Cancel,
        kill: &Cancel,
        events: impl FnMut(Event),
    ) -> Result<Status, Failure> {
        Ok(match self {
            Self::Local(cluster, order) => {
                cluster.runs().run(&order.kill_on(kill), output, cancel, events)?
            }
            Self::Remote(remote, request) => {
                remote.run_with_kill(&request, output, cancel, kill, events)?
            }
        })
    }
}

fn each<T, E: Into<Failure>>(
    results: impl IntoIterator<Item = Result<T, E>>,
) -> impl Iterator<Item = Result<T, Failure>> {
    results.into_iter().map(|result| result.map_err(Into::into))
}
