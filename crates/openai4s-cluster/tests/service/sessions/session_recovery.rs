//! Lost connections, restarts of the service, and new attempts.

use std::io::{Read, Write};
use std::path::Path;
use std::process::Command;
use std::sync::atomic::Ordering::SeqCst;
use std::{env, fs, thread};

use openai4s_cluster::worker_session::Error;
use openai4s_cluster::{Cluster, Continuity, Phase};
use slurm_lab::eventually;

use super::proxy::{Proxy, THROUGH_PROXY};
use super::support::{
    Notebook, Site, ask, code, connect, fake_pair, pattern, read_error, receive, send, shell,
    start, state_folder,
};
use crate::fixture::{Fixture, seconds};

pub(crate) fn every_byte_arrives_once_through_dropped_connections() {
    let megabytes = env::var("SESSION_MEGABYTES").map_or(6, |count| count.parse().unwrap());
    let site = Site::local(THROUGH_PROXY);
    let sessions = site.sessions();
    let proxy = Proxy::start(sessions.server().local_addr(), 200_003);
    let session = start(&sessions, &shell("cat"));
    let (stream, sent, mut echoed) = (connect(&session).0, pattern(megabytes << 20), Vec::new());
    thread::scope(|scope| {
        scope.spawn(|| (&stream).write_all(&sent).and_then(|()| stream.close_write()).unwrap());
        (&stream).read_to_end(&mut echoed).unwrap();
    });
    assert!(echoed == sent);
    assert!(proxy.connections.load(SeqCst) >= 5 * megabytes);
    assert!(!proxy.recording.lock().unwrap().windows(16).any(|seen| seen == &sent[64..80]));
    assert_eq!(site.wait(session.id()).phase, Phase::Completed);
}

pub(crate) fn a_connection_that_goes_silent_is_replaced() {
    let site = Site::local(THROUGH_PROXY);
    let sessions = site.cluster.sessions().service_timeout(seconds(10)).build().unwrap();
    let proxy = Proxy::start(sessions.server().local_addr(), usize::MAX);
    let stream = connect(&start(&sessions, &shell("cat"))).0;
    assert_eq!(ask(&stream, "before"), "before");
    proxy.silence();
    assert_eq!(ask(&stream, "after"), "after");
    assert!(proxy.connections.load(SeqCst) > 1);
}

pub(crate) fn a_restarted_service_learns_exactly_what_became_of_the_bytes_in_flight() {
    let site = Site::local(THROUGH_PROXY);
    let sessions = site.sessions();
    let proxy = Proxy::start(sessions.server().local_addr(), usize::MAX);
    let session = start(&sessions, &shell("cat"));
    let stream = connect(&session).0;
    send(&stream, "read|unread|");
    stream.wait_until_delivered().unwrap();
    assert_eq!(receive(&stream, 5), "read|");
    proxy.stop_accepting();
    proxy.silence();
    send(&stream, "lost|");
    assert_eq!(site.cluster.sessions().build().unwrap_err().code(), "sessions_in_use");
    sessions.server().shutdown();
    assert_eq!(read_error(&stream).code(), "server_stopped");

    // The next services are dialled directly. One that never gets to the stream must not use up
    // the report.
    let restart = || Cluster::builder(&site.folder).build().unwrap().sessions().build().unwrap();
    let between = restart().attach(session.id()).unwrap();
    eventually("the worker is back", || between.is_connected().then_some(()));
    drop(between);

    let (stream, continuity) = connect(&restart().attach(session.id()).unwrap());
    assert!(matches!(continuity, Continuity::Resumed { read: 5, written: 12, lost: 5, .. }));
    send(&stream, "new");
    assert_eq!(receive(&stream, 10), "unread|new");
}

pub(crate) fn a_service_without_its_position_is_told_that_bytes_may_repeat() {
    let fixture = Fixture::new();
    let sessions = fixture.cluster.sessions().build().unwrap();
    let (session, [service, worker]) = fake_pair(&fixture, &sessions);
    send(&worker, "one|two|");
    assert_eq!(receive(&service, 4), "one|");
    sessions.server().shutdown();
    // After a reboot the file's checksum is wrong. The new server also has another port and key.
    let folder = state_folder(&fixture.folder);
    fs::write(folder.join(format!("{}.position", session.id())), [0; 30]).unwrap();
    fs::remove_file(folder.join("identity")).unwrap();
    let _taken = std::net::TcpListener::bind(sessions.server().local_addr());

    let sessions = fixture.another_cluster().sessions().build().unwrap();
    let (service, continuity) = connect(&sessions.attach(session.id()).unwrap());
    let Continuity::Uncertain { read, written: 0, .. } = continuity else {
        panic!("{continuity:?}")
    };
    let rest = &"one|two|"[read as usize..];
    assert!(read <= 4 && receive(&service, rest.len()) == rest);
}

pub(crate) fn the_example_keeps_its_variables_through_a_kill() {
    let site = Site::local("");
    notebook_survives_kills(site.folder.path(), || Command::new(env::current_exe().unwrap()));
}

pub(super) fn notebook_survives_kills(folder: &Path, program: impl Fn() -> Command) {
    let kills = env::var("SESSION_KILLS").map_or(2, |count| count.parse().unwrap());
    let mut notebook = Notebook::start(program(), folder);
    assert!(notebook.line().unwrap().ends_with("is ready"));
    notebook.type_in("count = 0");
    for kill in 1..=kills {
        notebook.type_in("count += 1\ncount");
        assert_eq!(notebook.line().unwrap(), kill.to_string());
        drop(notebook);
        notebook = Notebook::start(program(), folder);
        assert!(notebook.line().unwrap().ends_with("is back, with its variables"));
    }
    notebook.type_in("count\nclose");
    assert_eq!((notebook.line().unwrap(), notebook.line()), (kills.to_string(), None));
}

pub(crate) fn a_new_attempt_is_reported_and_gets_a_stream_of_its_own() {
    let site = Site::local("");
    let script = "read line; echo $line in $OPENAI4S_EPOCH; [ $OPENAI4S_EPOCH = 1 ] || exit 75";
    let session = start(&site.sessions(), &shell(script).resumes(1));
    let old = connect(&session).0;
    assert_eq!(ask(&old, "first"), "first in 0");
    assert!(matches!(read_error(&old), Error::StateLost { attempt: 1, .. }));

    let (new, continuity) = connect(&session);
    assert_eq!((continuity, new.attempt()), (Continuity::Replaced, 1));
    assert_eq!(code((&old).write(b"stale\n")), "state_lost");
    assert_eq!(ask(&new, "second"), "second in 1");
    assert_eq!(site.wait(session.id()).phase, Phase::Completed);
}

pub(crate) fn a_preemption_while_the_service_is_away_is_reported_too() {
    let fixture = Fixture::new();
    let sessions = fixture.cluster.sessions().build().unwrap();
    let (session, [_, old_worker]) = fake_pair(&fixture, &sessions);
    sessions.server().shutdown();
    fixture.fake.preempt(session.id()).unwrap();

    let sessions = fixture.another_cluster().sessions().build().unwrap();
    assert_eq!(read_error(&old_worker).code(), "refused");
    let session = sessions.attach(session.id()).unwrap();
    let _worker = session.connect_test_worker().unwrap();
    assert_eq!(connect(&session).1, Continuity::Replaced);
}
