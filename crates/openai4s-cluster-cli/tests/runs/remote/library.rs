//! The library's calls, as a service makes them.

use std::time::Duration;

use cluster_remote::Error;
use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use openai4s_cluster::{Cancel, Cluster, ErrorKind, Event, LogQuery, Phase, Request, Stream};
use slurm_lab::eventually;

use super::laptop::Laptop;
use crate::site::Site;

fn script(site: &Site, script: &str) -> Request {
    Request::new(["sh", "-c", script]).chdir(site.path(""))
}

#[test]
#[ignore = "needs ssh and sshd"]
fn many_async_calls_share_one_connection_and_an_unread_stream_delays_none() {
    let site = Site::here();
    let laptop = Laptop::of(&site);
    let remote = laptop.library().build().unwrap();
    let stdout = LogQuery::new(Stream::Stdout).follow(true);
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let calls = async {
        let large = remote.submit(&script(&site, "head -c 8000000 /dev/zero")).await?.run;
        let mut unread = remote.logs(&large, stdout);
        let first = unread.try_next().await?.unwrap();
        remote.wait(&large).await?;

        let requests = (0..8).map(|n| script(&site, &format!("exit {n}")));
        let submitted = try_join_all(requests.map(|request| remote.submit(&request))).await?;
        let waits = submitted.iter().cycle().take(2000).map(|it| remote.wait(&it.run));
        for (n, status) in try_join_all(waits).await?.into_iter().enumerate() {
            assert_eq!(status.exit_code, Some((n % 8) as u8));
        }
        assert_eq!(first.len() + unread.try_concat().await?.len(), 8_000_000);
        Ok::<_, Error>((remote.details(&large).await?, large))
    };
    let (details, run) = runtime.block_on(calls).unwrap();
    let there = Cluster::builder(site.path("data")).build().unwrap();
    assert_eq!(details, there.runs().details(&run, &Cancel::new()).unwrap());

    let unknown = remote.status(&"run_0".parse().unwrap()).blocking(&Cancel::new()).unwrap_err();
    assert_eq!((unknown.code(), unknown.kind()), ("unknown_run", ErrorKind::NotFound));
    let huge = remote.submit(&Request::new(["x".repeat(9 << 20)])).blocking(&Cancel::new());
    assert_eq!(huge.unwrap_err().code(), "message_too_large");
    assert_eq!(remote.list().blocking(&Cancel::new()).unwrap().len(), 9);
    assert_eq!(laptop.sshd.accepted(), 1);
    drop(remote);
    laptop.assert_nothing_left();
}

#[test]
#[ignore = "needs ssh and sshd"]
fn a_watch_notices_a_silent_link_and_repeats_no_status() {
    let site = Site::here();
    let laptop = Laptop::of(&site);
    let remote = laptop.library().silence_timeout(Duration::ZERO).build().unwrap();
    let never = Cancel::new();
    let request = script(&site, "until [ -e go ]; do sleep 0.1; done");
    let mut events = remote.watch(&remote.submit(&request).blocking(&never).unwrap().run);
    let mut next_phase = || match events.blocking_next(&never).unwrap() {
        Some(Event::Status(status)) => Some(status.phase),
        _ => None,
    };
    while next_phase().unwrap() != Phase::Active {}
    laptop.sshd.silence();
    let phases = std::thread::scope(|scope| {
        scope.spawn(|| {
            remote.list().blocking(&never).unwrap();
            site.write("go", "");
        });
        Vec::from_iter(std::iter::from_fn(next_phase))
    });
    assert!(
        !phases.contains(&Phase::Active) && phases.ends_with(&[Phase::Completed]),
        "{phases:?}"
    );
    assert_eq!(laptop.sshd.accepted(), 2);
}

#[test]
#[ignore = "needs Slurm and sshd, from .ci/install-debian"]
fn a_submission_that_cannot_be_confirmed_names_the_key_that_finds_its_run() {
    let site = Site::on_slurm();
    let laptop = Laptop::of(&site);
    site.wrap(
        "sbatch",
        "touch $site/asked; until [ -e $site/go ]; do sleep 0.1; done; real \"$@\"",
    );
    let remote = laptop.library().reconnect_timeout(Duration::from_secs(1)).build().unwrap();
    let request = script(&site, "echo ran >> runs");
    let submit = |request: &Request| remote.submit(request).blocking(&Cancel::new());
    let failed = std::thread::scope(|scope| {
        let submitting = scope.spawn(|| submit(&request));
        site.await_file("asked");
        laptop.sshd.set_down(true);
        laptop.sshd.cut_now();
        submitting.join().unwrap()
    });
    let Err(Error::SubmissionUnknown { key, .. }) = failed else { panic!("{failed:?}") };
    site.write("go", "");
    site.await_file("runs");
    laptop.sshd.set_down(false);
    let run = eventually("the host is back", || submit(&request.clone().key(key.clone())).ok()).run;
    assert_eq!(remote.wait(&run).blocking(&Cancel::new()).unwrap().phase, Phase::Completed);
    assert_eq!((site.read("runs").as_str(), site.statuses().len()), ("ran\n", 1));
}
