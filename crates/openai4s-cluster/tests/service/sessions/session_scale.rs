//! Many sessions, and slow readers.
#![allow(clippy::print_stdout, reason = "the full-size run reports its counts")]

use std::io::{ErrorKind, Read, Write};
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use openai4s_cluster::{Session, SessionStream};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::support::{ROLE, connect, fake_pair, pattern, receive, send, start};
use crate::fixture::{Fixture, request};

pub(crate) fn one_port_and_eight_threads_serve_every_session() {
    // In a process of its own, so that the threads of other tests are not counted.
    assert!(
        Command::new(env::current_exe().unwrap()).env(ROLE, "crowd").status().unwrap().success()
    );
}

/// Counts the threads, apart from the main one and those that play the workers.
fn service_threads() -> usize {
    let tasks = fs::read_dir("/proc/self/task").unwrap().flatten();
    let names = tasks.filter_map(|task| fs::read_to_string(task.path().join("comm")).ok());
    names.filter(|name| name != "session-worker\n").count() - 1
}

fn listening_sockets() -> usize {
    let own: Vec<_> =
        fs::read_dir("/proc/self/fd").unwrap().flatten().map(|it| it.path()).collect();
    let own: Vec<_> = own.iter().filter_map(|path| fs::read_link(path).ok()).collect();
    let table = fs::read_to_string("/proc/self/net/tcp").unwrap();
    let rows = table.lines().map(|row| Vec::from_iter(row.split_whitespace()));
    let listening = rows.filter(|row| row[3] == "0A");
    listening.filter(|row| own.contains(&format!("socket:[{}]", row[9]).into())).count()
}

pub(super) fn serve_a_crowd() {
    let count = env::var("SESSIONS").map_or(200, |count| count.parse().unwrap());
    // The workers' ends are in this process too.
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let fixture = Fixture::new();
    let first = fixture.cluster.sessions().build().unwrap();
    let started: Vec<_> = (0..count).map(|_| start(&first, &request())).collect();
    let workers: Vec<_> = started.iter().map(|it| it.connect_test_worker().unwrap()).collect();
    let check = |sessions: &[Session]| {
        let streams: Vec<SessionStream> = sessions.iter().map(|it| connect(it).0).collect();
        for ((session, stream), worker) in sessions.iter().zip(&streams).zip(&workers) {
            send(worker, session.id().as_str());
            assert_eq!(receive(stream, session.id().as_str().len()), session.id().as_str());
        }
        let (threads, ports) = (service_threads(), listening_sockets());
        assert!(threads <= 8 && ports == 1, "{threads} threads and {ports} ports");
        println!("{count} sessions: {threads} threads, {ports} port");
    };
    check(&started);

    // All the workers now dial at once.
    first.server().shutdown();
    let second = fixture.cluster.sessions().build().unwrap();
    check(&Vec::from_iter(started.iter().map(|it| second.attach(it.id()).unwrap())));
}

pub(crate) fn a_slow_reader_stops_only_its_own_writer_after_one_megabyte() {
    let fixture = Fixture::new();
    let sessions = fixture.cluster.sessions().build().unwrap();
    let [(_, slow), (_, quick)] = [(); 2].map(|()| fake_pair(&fixture, &sessions));
    let bytes = pattern(3 << 20);
    for (from, to) in [(0, 1), (1, 0)] {
        let mut writer = slow[from].clone();
        assert_eq!(writer.write(&bytes).unwrap(), 1 << 20);
        writer.wait_until_delivered().unwrap();
        writer.set_timeout(Duration::from_millis(200));
        assert_eq!(writer.write(b"more").unwrap_err().kind(), ErrorKind::TimedOut);

        for (ends, unsent) in [(&quick, &bytes[..]), (&slow, &bytes[1 << 20..])] {
            let mut received = vec![0; bytes.len()];
            thread::scope(|scope| {
                scope.spawn(|| (&ends[from]).write_all(unsent).unwrap());
                (&ends[to]).read_exact(&mut received).unwrap();
            });
            assert!(received == bytes);
        }
    }
}
