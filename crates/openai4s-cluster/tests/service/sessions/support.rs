//! A cluster with sessions, and short ways to talk to them.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Instant;
use std::{env, fs};

use openai4s_cluster::{
    Cancel, Cluster, Config, Continuity, Request, RunId, Session, SessionStream, Sessions, Status,
    Stream, WorkerIo, worker_session,
};
use tempfile::TempDir;

use crate::fixture::{Fixture, request, seconds};

/// Makes the test program act as a service or a worker.
pub(super) const ROLE: &str = "TEST_ROLE";

/// A cluster whose jobs are real processes.
pub(super) struct Site {
    pub(super) cluster: Cluster,
    pub(super) folder: TempDir,
}

impl Site {
    /// `settings` go into the `cluster` table.
    pub(super) fn local(settings: &str) -> Self {
        let text =
            format!("[cluster]\n{settings}\n[profiles.here]\nbackend = 'local'\nmax_nodes = 2");
        let (config, folder) = (Config::parse(&text, "cluster.toml"), tempfile::tempdir().unwrap());
        Self { cluster: Cluster::builder(&folder).config(config.unwrap()).build().unwrap(), folder }
    }

    pub(super) fn sessions(&self) -> Sessions {
        self.cluster.sessions().build().unwrap()
    }

    pub(super) fn wait(&self, run: &RunId) -> Status {
        self.cluster.runs().wait(run, Instant::now() + seconds(120), &Cancel::new()).unwrap()
    }

    pub(super) fn log(&self, run: &RunId, stream: Stream) -> String {
        let mut log = Vec::new();
        self.cluster.runs().logs(run, stream, &Cancel::new(), &mut log).unwrap();
        String::from_utf8(log).unwrap()
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        let runs = self.cluster.runs();
        let _ = runs.list().and_then(|all| runs.cancel_all(&all, &Cancel::new()));
    }
}

pub(super) fn shell(script: &str) -> Request {
    Request::new(["sh", "-c", script]).chdir("/").time_limit(seconds(300))
}

/// A request whose command is the test program in this role.
pub(super) fn role(name: &str) -> Request {
    Request::new([env::current_exe().unwrap()]).env(ROLE, name).time_limit(seconds(300))
}

pub(super) fn start(sessions: &Sessions, request: &Request) -> Session {
    sessions.start(request, WorkerIo::Stdio, &Cancel::new()).unwrap()
}

pub(super) fn connect(session: &Session) -> (SessionStream, Continuity) {
    let (mut stream, continuity) =
        session.connect(Instant::now() + seconds(120), &Cancel::new()).unwrap();
    stream.set_timeout(seconds(120));
    (stream, continuity)
}

/// Starts a session on the fake scheduler, and returns it with the service's and the worker's end.
pub(super) fn fake_pair(fixture: &Fixture, sessions: &Sessions) -> (Session, [SessionStream; 2]) {
    let session = start(sessions, &request().retries(1));
    fixture.fake.start(session.id()).unwrap();
    let mut worker = session.connect_test_worker().unwrap();
    worker.set_timeout(seconds(120));
    let ends = [connect(&session).0, worker];
    (session, ends)
}

/// Reads exactly this many bytes, as text.
pub(super) fn receive(stream: &SessionStream, count: usize) -> String {
    let mut bytes = vec![0; count];
    { stream }.read_exact(&mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

pub(super) fn send(stream: &SessionStream, text: &str) {
    { stream }.write_all(text.as_bytes()).unwrap();
}

/// Sends a line, and returns the next line without reading past it.
pub(super) fn ask(stream: &SessionStream, line: &str) -> String {
    send(stream, &format!("{line}\n"));
    BufReader::with_capacity(1, stream).lines().next().unwrap().unwrap()
}

/// Returns the error that the next read fails with.
pub(super) fn read_error(stream: &SessionStream) -> worker_session::Error {
    { stream }.read(&mut [0]).unwrap_err().downcast().unwrap()
}

pub(super) fn code<T: std::fmt::Debug>(result: io::Result<T>) -> &'static str {
    worker_session::Error::from_io(&result.unwrap_err()).unwrap().code()
}

/// Bytes in which a loss, a repeat or a change of order would show.
pub(super) fn pattern(length: usize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(length + 8);
    for word in 0..length.div_ceil(8) as u64 {
        bytes.extend_from_slice(&word.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_le_bytes());
    }
    bytes.truncate(length);
    bytes
}

pub(super) fn state_folder(data_folder: impl AsRef<Path>) -> PathBuf {
    Cluster::state_folder(data_folder).join("sessions")
}

/// Returns the folder with the address and the credentials.
pub(super) fn shared_folder(data_folder: impl AsRef<Path>) -> PathBuf {
    let servers = data_folder.as_ref().join("cluster-work/sessions");
    fs::read_dir(servers).unwrap().next().unwrap().unwrap().path()
}

/// The example service, in a process of its own. Dropping it sends `SIGKILL`.
pub(super) struct Notebook(Child, io::Lines<BufReader<ChildStdout>>);

impl Notebook {
    pub(super) fn start(mut program: Command, data_folder: &Path) -> Self {
        program.env(ROLE, "notebook").arg(data_folder).arg("demo");
        let mut child = program.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        Self(child, lines)
    }

    pub(super) fn type_in(&mut self, cells: &str) {
        writeln!(self.0.stdin.as_mut().unwrap(), "{cells}").unwrap();
    }

    pub(super) fn line(&mut self) -> Option<String> {
        self.1.next().map(Result::unwrap)
    }
}

impl Drop for Notebook {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}
