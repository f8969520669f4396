//! A lookup whose squeue runs while the caller is still working out which jobs it wants.

use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use bounded_command::Cancel;
use slurm_argv::ClusterName;

use crate::broker::Broker;
use crate::error::Error;
use crate::lookup::{Status, Wanted, by_cluster};
use crate::rows::Table;

/// A lookup that [`Broker::begin_find`] has started. If it is dropped, its squeue runs until it
/// exits, times out or is cancelled.
#[derive(Debug)]
#[must_use]
pub struct PendingFind<'a> {
    broker: &'a Broker,
    cluster: Option<ClusterName>,
    cancel: Cancel,
    /// `None` if no thread could be started. The queue is then read by `finish`.
    queue: Option<JoinHandle<Result<Table, Error>>>,
}

impl Broker {
    /// Starts to read the queue of `cluster`, or of the default cluster, on another thread, and
    /// returns at once. Use it in place of [`find`](Self::find) if it takes you some time to build
    /// the queries. The result may lack a job that is submitted after this call.
    ///
    /// ```
    /// use slurm_broker::{Broker, Cancel, Status, Wanted};
    /// use std::time::SystemTime;
    ///
    /// let broker = Broker::new([("PATH", "/nowhere")]);
    /// let lookup = broker.begin_find(None, &Cancel::new());
    /// // Read your own records here, while squeue runs.
    /// let wanted = Wanted::new("hello-7f3a9c".parse()?, SystemTime::now());
    /// assert!(matches!(lookup.finish([&wanted])[..], [Status::Unknown(_)]));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn begin_find(&self, cluster: Option<ClusterName>, cancel: &Cancel) -> PendingFind<'_> {
        let (broker, asked, token) = (self.clone(), cluster.clone(), cancel.clone());
        let tracer = tracing::dispatcher::get_default(Clone::clone);
        let (running, is_running) = mpsc::channel::<()>();
        let read = move || {
            drop(running);
            tracing::dispatcher::with_default(&tracer, || broker.queue(asked.as_ref(), [], &token))
        };
        let queue = thread::Builder::new().name("squeue".into()).spawn(read).ok();
        // Otherwise the new thread may wait for a time slice on the core that our caller keeps busy.
        let _ = is_running.recv();
        PendingFind { broker: self, cluster, cancel: cancel.clone(), queue }
    }
}

impl PendingFind<'_> {
    /// Waits for squeue, and returns one status for each query, as [`Broker::find`] does. The queue
    /// of any other cluster that a query names is read now.
    #[must_use]
    pub fn finish<'a>(mut self, wanted: impl IntoIterator<Item = &'a Wanted>) -> Vec<Status> {
        by_cluster(wanted, Wanted::target_cluster, |cluster, wanted| {
            let queue = self.queue.take_if(|_| cluster == self.cluster.as_ref());
            self.broker.find_on(cluster, wanted, queue, &self.cancel)
        })
    }
}
