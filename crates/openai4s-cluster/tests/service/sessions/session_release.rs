//! Giving allocations back.

use std::time::{Duration, Instant};
use std::{fs, thread};

use openai4s_cluster::{Cancel, Phase, Stream, WorkerIo};
use slurm_lab::eventually;

use super::support::{
    Site, ask, connect, fake_pair, read_error, role, shared_folder, shell, start, state_folder,
};
use crate::fixture::{Fixture, request, seconds};

pub(crate) fn only_a_session_that_holds_its_nodes_unused_is_released() {
    let fixture = Fixture::new();
    let sessions = fixture.cluster.sessions().idle_timeout(seconds(4)).build().unwrap();
    let [queued, never_connects] = [(); 2].map(|()| start(&sessions, &request()));
    fixture.fake.start(never_connects.id()).unwrap();
    let (idle, [idle_stream, _worker]) = fake_pair(&fixture, &sessions);
    let (kept, [_, busy_worker]) = fake_pair(&fixture, &sessions);

    let began = Instant::now();
    eventually("the unused sessions are released", || {
        busy_worker.keep_alive();
        let are_released =
            [&idle, &never_connects].iter().all(|it| it.status().phase.is_terminal());
        (are_released && began.elapsed() > seconds(6)).then_some(())
    });
    assert_eq!(read_error(&idle_stream).code(), "session_idle");
    let mut expected = [queued.id().clone(), kept.id().clone()];
    let mut live = fixture.fake.live();
    expected.sort();
    live.sort();
    assert_eq!(live, expected);
}

pub(crate) fn restarts_of_the_service_do_not_restart_the_idle_time() {
    let fixture = Fixture::new();
    let build = || fixture.cluster.sessions().idle_timeout(seconds(5)).build().unwrap();
    let sessions = build();
    let (session, _ends) = fake_pair(&fixture, &sessions);
    sessions.server().shutdown();
    eventually("the session is released", || {
        let _sessions = build();
        thread::sleep(Duration::from_millis(2500));
        session.status().phase.is_terminal().then_some(())
    });
}

pub(crate) fn closing_lets_the_worker_save_and_leaves_no_file() {
    let site = Site::local("");
    let sessions = site.sessions();
    let script = "trap 'sleep 0.3; echo saved >&2; exit' TERM; read line; echo $line; read line";
    let session = start(&sessions, &shell(script));
    assert_eq!(ask(&connect(&session).0, "up"), "up");
    assert_eq!(session.close(&Cancel::new()).unwrap().phase, Phase::Cancelled);
    assert!(site.log(session.id(), Stream::Stderr).contains("saved\n"));
    assert_eq!(session.connect(None, &Cancel::new()).unwrap_err().code(), "session_closed");

    eventually("the session is gone", || sessions.server().sessions().is_empty().then_some(()));
    for folder in [state_folder(&site.folder), shared_folder(&site.folder)] {
        let mut names = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name());
        assert!(!names.any(|name| name.to_string_lossy().contains("run_")));
    }
}

pub(crate) fn a_worker_whose_service_never_returns_ends_its_job() {
    let site = Site::local("");
    let sessions = site.cluster.sessions().service_timeout(seconds(5)).build().unwrap();
    // Neither program looks at its input.
    let bridged = start(&sessions, &shell("sleep 300"));
    let direct = sessions.start(&role("busy"), WorkerIo::Direct, &Cancel::new()).unwrap();
    let _streams = [&bridged, &direct].map(connect);
    sessions.server().shutdown();

    assert_eq!(site.wait(bridged.id()).exit_code, Some(125));
    assert!(site.log(bridged.id(), Stream::Stderr).contains("could not be reached for 5s"));
    assert_eq!(site.wait(direct.id()).exit_code, Some(143));
    assert_eq!(site.sessions().attach(bridged.id()).unwrap_err().code(), "session_ended");
}
