//! Handles, their streams, the counters and the traces.

use std::fs::{self, File};
use std::pin::pin;
use std::sync::Arc;

use futures_util::{FutureExt, StreamExt, TryStreamExt};
use openai4s_cluster::{Cluster, ErrorKind, Event, Phase, RunHandle, Status, Stream};

use crate::fixture::{Fixture, block_on, poll_once, request, seconds};

fn status_of(event: Event) -> Status {
    let Event::Status(status) = event else { panic!("{event:?}") };
    status
}

pub(crate) fn many_tasks_await_one_run_after_its_cluster_is_gone() {
    fn is_shareable<T: Clone + Send + Sync + 'static>() {}
    is_shareable::<(Cluster, RunHandle)>();

    let site = Fixture::new();
    let (run, handle) = site.watch(&request());
    let Fixture { cluster, fake, folder: _folder } = site;
    drop(cluster);
    block_on(async {
        let tasks: Vec<_> = (0..10).map(|_| tokio::spawn(handle.ended())).collect();
        tokio::task::yield_now().await;
        fake.fail(&run, 7).unwrap();
        for task in tasks {
            assert_eq!(task.await.unwrap().unwrap().exit_code, Some(7));
        }
        assert_eq!(handle.ended().await.unwrap().exit_code, Some(7));
    });
}

pub(crate) fn a_slow_reader_skips_old_statuses_and_delays_no_other() {
    let site = Fixture::new();
    let (run, handle) = site.watch(&request().retries(40));
    let (slow, mut quick) = (handle.events(), handle.events().map_ok(status_of));
    for epoch in 0..40 {
        assert_eq!(quick.next().now_or_never().unwrap().unwrap().unwrap().epoch, epoch);
        site.fake.preempt(&run).unwrap();
    }
    site.fake.finish(&run).unwrap();
    let seen: Vec<Status> = block_on(slow.map_ok(status_of).try_collect()).unwrap();
    assert_eq!((seen.len(), seen[0].epoch, seen[31].phase), (32, 10, Phase::Completed));
}

pub(crate) fn output_arrives_whole_in_bounded_chunks() {
    let site = Fixture::new();
    let (run, handle) = site.watch(&request().retries(1));
    let mut output = handle.output(Stream::Stdout);
    assert!(poll_once(pin!(output.next())).is_pending());
    site.fake.write_output(&run, Stream::Stdout, "first attempt\n").unwrap();
    assert_eq!(block_on(output.next()).unwrap().unwrap(), b"first attempt\n");

    let text: Vec<u8> = (0..300_000).map(|at: u32| (at % 251) as u8).collect();
    assert!(poll_once(pin!(output.next())).is_pending());
    site.fake.preempt(&run).unwrap();
    site.fake.write_output(&run, Stream::Stdout, &text).unwrap();
    site.fake.finish(&run).unwrap();
    let chunks: Vec<Vec<u8>> = block_on(output.try_collect()).unwrap();
    assert!(chunks.iter().all(|chunk| chunk.len() <= 64 << 10));
    assert!(chunks.concat() == text);
    assert_eq!(block_on(handle.output(Stream::Stderr).count()), 0);
}

pub(crate) fn a_watch_outlasts_an_io_error() {
    let site = Fixture::new();
    let (run, handle) = site.watch(&request());
    let (mut ended, mut output) = (pin!(handle.ended()), handle.output(Stream::Stdout));
    site.fake.settle();
    let work = site.folder.path().join("cluster-work");
    let moved = site.folder.path().join("moved");
    fs::rename(&work, &moved).unwrap();
    File::create(&work).unwrap();
    assert!(poll_once(pin!(output.next())).is_pending());
    site.fake.advance(seconds(60));
    assert!(handle.status().stale && poll_once(ended.as_mut()).is_pending());
    assert!(poll_once(pin!(output.next())).is_pending());

    fs::remove_file(&work).unwrap();
    fs::rename(&moved, &work).unwrap();
    site.fake.write_output(&run, Stream::Stdout, "done").unwrap();
    assert!(!handle.status().stale);
    site.fake.finish(&run).unwrap();
    assert_eq!(block_on(ended).unwrap().phase, Phase::Completed);
    assert_eq!(block_on(output.try_concat()).unwrap(), b"done");
}

pub(crate) fn a_watch_ends_when_the_entry_is_deleted() {
    let site = Fixture::new();
    let (run, handle) = site.watch(&request());
    site.fake.settle();
    fs::remove_file(site.entry(&run)).unwrap();
    site.fake.advance(seconds(1));
    assert_eq!(block_on(handle.ended()).unwrap_err().kind(), ErrorKind::NotFound);
    let events: Vec<_> = block_on(handle.events().map(|event| event.is_ok()).collect());
    assert_eq!(events, [true, false]);
    assert_eq!(site.cluster.watch(&run).unwrap_err().code(), "unknown_run");
}

pub(crate) fn counters_follow_phases_calls_and_failures() {
    let site = Fixture::new();
    let handles = [(); 5].map(|()| site.watch(&request()).1);
    site.fake.start(handles[0].id()).unwrap();
    site.fake.finish(handles[1].id()).unwrap();
    block_on(handles[2].cancel()).unwrap();
    block_on(handles[2].cancel()).unwrap();
    site.fake.settle();
    let before = site.cluster.metrics();
    let phases = [Phase::Pending, Phase::Active, Phase::Completed, Phase::Cancelled, Phase::Lost];
    assert_eq!(phases.map(|phase| before.runs[&phase]), [2, 1, 1, 1, 0]);
    assert_eq!((before.submissions.calls, before.cancellations.calls), (5, 1));
    assert!(before.lookups.failures == 0 && !before.lookups.total_latency.is_zero());

    site.fake.advance(seconds(1));
    assert_eq!(site.cluster.metrics().lookups.calls, before.lookups.calls + 1);
    site.fake.begin_outage();
    assert!(site.cluster.metrics().lookups.failures > 0);
    drop(handles);
    site.fake.settle();
    assert_eq!(phases.map(|phase| site.cluster.metrics().runs[&phase]), [0, 0, 1, 1, 0]);
}

pub(crate) fn traces_carry_the_runs_id() {
    let site = Fixture::new();
    let path = site.folder.path().join("trace");
    let tracer = tracing_subscriber::fmt()
        .with_max_level(tracing::Level::DEBUG)
        .with_span_events(tracing_subscriber::fmt::format::FmtSpan::CLOSE)
        .with_writer(Arc::new(File::create(&path).unwrap()));
    // With a single subscriber, `tracing` lets the first thread to reach a call site decide whether
    // it is enabled, and that may be the thread of another test.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    let run = tracing::subscriber::with_default(tracer.finish(), || {
        let (run, handle) = site.watch(&request());
        block_on(handle.cancel()).unwrap();
        site.fake.settle();
        run
    });
    let trace = fs::read_to_string(path).unwrap();
    for span in ["submit", "reconcile", "cancel"] {
        assert!(trace.contains(&format!("{span}{{run={run}}}")), "{span} in {trace}");
    }
    assert!(trace.contains(&format!("status changed run={run} phase=cancelled")), "{trace}");
}
