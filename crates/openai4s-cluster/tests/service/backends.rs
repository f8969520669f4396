//! A backend of the user's own, with the real clock.

use std::io;
use std::sync::{Arc, Mutex, RwLock};

use futures_util::StreamExt;
use openai4s_cluster::run_supervisor::{
    Attempt, BackendError, JobEnd, JobRequest, JobState, Placement, Sighting, Step, Submission,
};
use openai4s_cluster::{Backend, Cancel, Cluster, ErrorKind, JobId, Phase, Stream};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::fixture::{block_on, builder, poll_once, request};

/// Its jobs are pending until they are cancelled.
#[derive(Debug, Default)]
struct Queue {
    /// A test holds this to make submissions hang.
    pause: RwLock<()>,
    settings: Mutex<Vec<Value>>,
    cancelled: Mutex<Vec<String>>,
}

impl Backend for Queue {
    fn name(&self) -> &'static str {
        "queue"
    }

    fn rank_variable(&self) -> &'static str {
        "QUEUE_RANK"
    }

    fn describe(&self, request: &JobRequest<'_>) -> Result<String, BackendError> {
        match request.name {
            // Unlike `panic!`, this prints nothing.
            Some("panic") => std::panic::resume_unwind(Box::new(())),
            Some("full") => Err(BackendError::new("full", "").with_kind(ErrorKind::Unavailable)),
            _ => Ok(String::new()),
        }
    }

    fn submit(&self, request: &JobRequest<'_>) -> Submission {
        self.settings.lock().unwrap().push(request.attempt.placement.settings.clone());
        drop(self.pause.read());
        Submission::Created(request.attempt.token.parse().unwrap())
    }

    fn observe(&self, attempts: &[Attempt<'_>], _: &Cancel) -> Vec<Sighting> {
        let cancelled = self.cancelled.lock().unwrap();
        let find = |attempt: &Attempt<'_>| {
            let has_ended = cancelled.iter().any(|token| token == attempt.token);
            let state =
                if has_ended { JobState::Ended(JobEnd::Exited) } else { JobState::Pending(None) };
            Sighting::Jobs(vec![(attempt.token.parse().unwrap(), state)])
        };
        attempts.iter().map(find).collect()
    }

    fn cancel(&self, attempt: &Attempt<'_>, _: &[JobId]) -> Result<(), BackendError> {
        self.cancelled.lock().unwrap().push(attempt.token.to_owned());
        Ok(())
    }

    fn exec(
        &self,
        _: &Attempt<'_>,
        _: &Step<'_>,
        _: &mut dyn FnMut(Stream, &[u8]) -> io::Result<()>,
        _: &Cancel,
    ) -> Result<u8, BackendError> {
        Err(BackendError::new("not_running", "no job of this queue ever runs"))
    }

    fn landmark(&self, _: &Placement) -> Result<String, BackendError> {
        Ok("127.0.0.1".into())
    }

    fn nodes_are_this_host(&self, _: &Placement) -> Result<bool, BackendError> {
        Ok(true)
    }
}

fn cluster() -> (Cluster, Arc<Queue>, TempDir) {
    let (queue, folder) = (Arc::new(Queue::default()), tempfile::tempdir().unwrap());
    let builder = builder(&folder).backend(queue.clone()).worker_program("/bin/true");
    (builder.build().unwrap(), queue, folder)
}

pub(crate) fn an_own_backend_gets_the_runs_of_every_profile() {
    let (cluster, queue, folder) = cluster();
    block_on(cluster.submit_async(&request().gpus(2))).unwrap();
    let without_config = Cluster::builder(&folder).backend(queue.clone());
    let without_config = without_config.worker_program("/bin/true").build().unwrap();
    block_on(without_config.submit_async(&request())).unwrap();
    let settings = queue.settings.lock().unwrap().clone();
    assert_eq!((&settings[0]["gpus"], &settings[1]["profile"]), (&json!(2), &json!("local")));

    let refused = block_on(cluster.submit_async(&request().name("full".parse().unwrap())));
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::Unavailable);
}

pub(crate) fn slow_submissions_delay_no_output_or_cancellation() {
    let (cluster, queue, folder) = cluster();
    let run = block_on(cluster.submit_async(&request())).unwrap().run;
    let log = folder.path().join("cluster-work/runs").join(run.as_str()).join("stdout");
    std::fs::write(log, "hello").unwrap();

    let pause = queue.pause.write().unwrap();
    let mut hanging: Vec<_> = (0..20).map(|_| Box::pin(cluster.submit_async(&request()))).collect();
    assert!(hanging.iter_mut().all(|submission| poll_once(submission.as_mut()).is_pending()));
    let submissions = || queue.settings.lock().unwrap().len();
    slurm_lab::eventually("three hanging submissions", || (submissions() == 4).then_some(()));
    block_on(async {
        let handle = cluster.watch_async(&run).await.unwrap();
        assert_eq!(handle.output(Stream::Stdout).next().await.unwrap().unwrap(), b"hello");
        assert_eq!(handle.cancel().await.unwrap().phase, Phase::Cancelled);
    });

    // Those that are dropped before their turn are never made.
    hanging.drain(3..19);
    drop(pause);
    block_on(futures_util::future::try_join_all(hanging)).unwrap();
    assert_eq!((submissions(), cluster.runs().list().unwrap().len()), (5, 5));
}

pub(crate) fn a_backends_panic_is_an_error_and_spares_later_calls() {
    let (cluster, _queue, _folder) = cluster();
    for _ in 0..4 {
        let panicked = block_on(cluster.submit_async(&request().name("panic".parse().unwrap())));
        assert_eq!(panicked.unwrap_err().code(), "backend_fault");
    }
    block_on(cluster.submit_async(&request())).unwrap();
}
