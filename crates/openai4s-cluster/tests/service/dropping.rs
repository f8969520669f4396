//! Futures and handles that are dropped.

use std::fs;
use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Wake, Waker};

use futures_util::{StreamExt, TryStreamExt};
use openai4s_cluster::{Cancel, Error, Phase, Request, Stream};

use crate::fixture::{Fixture, block_on, poll_once, request, seconds};

struct Signal(mpsc::Sender<()>);

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        let _ = self.0.send(());
    }
}

/// Awaits each kind of future in turn. The run is made to move only once a future has had to wait.
async fn serve(site: &Fixture, request: &Request) -> Result<(), Error> {
    let run = site.cluster.submit_async(request).await?.run;
    site.cluster.submit_async(request).await?;
    drop(site.cluster.watch_live().await?);
    let handle = site.cluster.watch_async(&run).await?;
    let (mut events, mut output) = (handle.events(), handle.output(Stream::Stdout));
    events.try_next().await?;
    let start = async { site.fake.start(&run) };
    futures_util::future::join(events.next(), start).await.1?;
    let print = async { site.fake.write_output(&run, Stream::Stdout, "hello") };
    futures_util::future::join(output.next(), print).await.1?;
    handle.ended().await.map(drop)
}

pub(crate) fn a_service_dropped_at_any_await_neither_cancels_nor_duplicates() {
    let request = request().key("once".parse().unwrap());
    // `serve` waits at most eight times, the last time for an end that never comes.
    for (polls, lets_work_finish) in (0..=8).flat_map(|polls| [(polls, false), (polls, true)]) {
        let site = Fixture::new();
        let (sender, wakes) = mpsc::channel();
        let waker = Waker::from(Arc::new(Signal(sender)));
        let mut service = Box::pin(serve(&site, &request));
        for poll in 1..=polls {
            assert!(service.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
            if poll < polls || lets_work_finish {
                site.fake.settle();
                // The read of the output is the only work that `settle` does not wait for.
                let _ = wakes.recv_timeout(seconds(1) / 20);
            }
        }
        drop(service);

        let (run, handle) = site.watch(&request);
        site.fake.advance(seconds(2));
        site.fake.finish(&run).unwrap();
        assert_eq!(handle.status().phase, Phase::Completed, "after {polls} polls");
        assert_eq!(site.cluster.runs().list().unwrap(), site.fake.submitted());
        assert_eq!(site.fake.submitted(), [run], "after {polls} polls");
    }
}

pub(crate) fn a_cancellation_dropped_after_its_first_poll_is_carried_through() {
    let site = Fixture::new();
    let run = site.submit(&request());
    site.fake.start(&run).unwrap();
    drop(site.cluster.cancel_async(&run));
    assert_eq!(site.fake.live(), std::slice::from_ref(&run));

    let _ = poll_once(pin!(site.cluster.cancel_async(&run)));
    assert_eq!(site.fake.live(), []);
    assert_eq!(site.cluster.watch(&run).unwrap().status().phase, Phase::Cancelled);
}

pub(crate) fn a_run_is_watched_until_its_last_handle_or_stream_is_dropped() {
    let site = Fixture::new();
    let (run, handle) = site.watch(&request().retries(2));
    let events = handle.events();
    drop(handle);
    site.fake.preempt(&run).unwrap();
    assert_eq!(site.fake.submitted().len(), 2);

    drop(events);
    site.fake.preempt(&run).unwrap();
    assert_eq!(site.fake.submitted().len(), 2);
    let status = site.cluster.runs().status(&run, &Cancel::new()).unwrap();
    assert_eq!((status.phase, status.epoch), (Phase::Pending, 2));
}

pub(crate) fn a_restarted_service_watches_its_live_runs() {
    let site = Fixture::new();
    let [ended, preempted, damaged] = [(); 3].map(|()| site.submit(&request().retries(1)));
    block_on(site.cluster.cancel_async(&ended)).unwrap();
    site.fake.preempt(&preempted).unwrap();
    fs::write(site.entry(&damaged), "nonsense").unwrap();

    let watched = block_on(site.another_cluster().watch_live()).unwrap();
    let (handles, errors): (Vec<_>, Vec<_>) = watched.into_iter().partition(Result::is_ok);
    let ([Ok(handle)], [Err(error)]) = (&handles[..], &errors[..]) else { panic!("{handles:?}") };
    assert_eq!((handle.id(), error.code()), (&preempted, "journal_damaged"));
    site.fake.finish(&preempted).unwrap();
    assert_eq!((handle.status().phase, handle.status().epoch), (Phase::Completed, 1));
}
