//! A second process that releases the shell if the launcher cannot.
//!
//! Its input is a pipe from the launcher, which closes however the launcher ends. Its standard
//! error is the lock file, so the lock is held until the release is over.

use crate::error::Error;
use crate::event::Event;
use crate::release::Releaser;
use crate::status::StatusFile;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, TryLockError};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

const READY: &str = "det-shell watchdog 1 ready";
const START_TIMEOUT: Duration = Duration::from_secs(60);
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How long after the budget and the cleanup the watchdog waits for a live launcher to release the
/// shell.
const OVERDUE_MARGIN: Duration = Duration::from_secs(10);

/// Describes how to start the watchdog, a second process that releases the shell if the launcher is
/// killed. See the [crate documentation](crate) for an example.
#[derive(Clone, Debug)]
pub struct Watchdog {
    args: Vec<OsString>,
}

impl Watchdog {
    /// Uses the current program as the watchdog. It is started again with `args`, and must then
    /// call [`serve`](Self::serve).
    pub fn this_program(args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        Self { args: args.into_iter().map(|arg| arg.as_ref().to_owned()).collect() }
    }

    /// Runs the watchdog in this process until the launcher has ended. Exit the process when this
    /// returns.
    ///
    /// The process starts a new session, and ignores `SIGHUP`, `SIGINT`, `SIGQUIT` and `SIGTERM`.
    ///
    /// # Errors
    /// Fails if the process was not started by a [`Launcher`](crate::Launcher).
    pub fn serve() -> Result<(), Error> {
        serve().map_err(|cause| Error::Watchdog { cause })
    }
}

/// All that the watchdog needs to finish in the launcher's place.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct WatchdogState {
    pub(crate) releaser: Releaser,
    pub(crate) status_path: PathBuf,
    pub(crate) identity: Value,
    pub(crate) private_folder: PathBuf,
    pub(crate) log_path: PathBuf,
    /// How long the node may take to stop its commands and clean up.
    pub(crate) cleanup_timeout: Duration,
}

#[derive(Serialize, Deserialize)]
enum ToWatchdog {
    /// The shell is active, and has this much of its budget left.
    Arm(Duration),
    Stop,
}

/// The launcher's handle on its watchdog. If it is dropped without `stop`, as in a panic, the
/// watchdog takes over.
pub(crate) struct WatchdogHandle<'a> {
    watchdog: &'a Watchdog,
    watchdog_state: WatchdogState,
    lock: &'a File,
    child: Child,
    deadline: Option<Instant>,
    checked: Instant,
}

impl<'a> WatchdogHandle<'a> {
    pub(crate) fn start(
        watchdog: &'a Watchdog,
        watchdog_state: WatchdogState,
        lock: &'a File,
    ) -> Result<Self, Error> {
        let child =
            spawn(watchdog, &watchdog_state, lock).map_err(|cause| Error::Watchdog { cause })?;
        Ok(Self { watchdog, watchdog_state, lock, child, deadline: None, checked: Instant::now() })
    }

    pub(crate) fn arm(&mut self, deadline: Instant) {
        self.deadline = Some(deadline);
        // If this fails the watchdog is dead, and `restart_if_dead` arms the next.
        let _ = send(
            &mut self.child,
            &ToWatchdog::Arm(deadline.saturating_duration_since(Instant::now())),
        );
    }

    /// Replaces a watchdog that was killed.
    pub(crate) fn restart_if_dead(&mut self) {
        if self.checked.elapsed() < CHECK_INTERVAL {
            return;
        }
        if matches!(self.child.try_wait(), Ok(Some(status)) if !status.success())
            && let Ok(child) = spawn(self.watchdog, &self.watchdog_state, self.lock)
        {
            self.child = child;
            self.deadline.into_iter().for_each(|deadline| self.arm(deadline));
        }
        self.checked = Instant::now();
    }

    pub(crate) fn stop(mut self) {
        // The message stops the watchdog even if this process dies right now. The signal avoids
        // waiting for it to exit.
        let _ = send(&mut self.child, &ToWatchdog::Stop);
        let _ = (self.child.kill(), self.child.wait());
    }
}

fn send(child: &mut Child, value: &impl Serialize) -> io::Result<()> {
    let line = serde_json::to_string(value)? + "\n";
    child.stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?.write_all(line.as_bytes())
}

fn spawn(watchdog: &Watchdog, watchdog_state: &WatchdogState, lock: &File) -> io::Result<Child> {
    // The link in /proc still leads to this very program after an upgrade has replaced its file.
    let (name, running) = (std::env::current_exe()?, Path::new("/proc/self/exe"));
    let mut child = Command::new(if running.exists() { running } else { &name })
        .arg0(&name)
        .args(&watchdog.args)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(lock.try_clone()?)
        .spawn()?;
    match send(&mut child, watchdog_state).and_then(|()| await_ready(&mut child)) {
        Ok(()) => Ok(child),
        Err(error) => {
            let _ = (child.kill(), child.wait());
            Err(error)
        }
    }
}

fn await_ready(child: &mut Child) -> io::Result<()> {
    let stdout = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
    let (sender, ready) = mpsc::channel();
    thread::Builder::new().spawn(move || {
        let mut lines = BufReader::new(stdout.take(1 << 20)).lines().map_while(Result::ok);
        sender.send(lines.any(|line| line.ends_with(READY)))
    })?;
    match ready.recv_timeout(START_TIMEOUT) {
        Ok(true) => Ok(()),
        _ => Err(io::Error::other("it did not answer")),
    }
}

fn serve() -> io::Result<()> {
    // Signals meant for the launcher's terminal, process group or name must not stop the watchdog.
    rustix::process::setsid()?;
    for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::new(AtomicBool::new(false)))?;
    }
    let watchdog_state: WatchdogState =
        serde_json::from_str(&io::stdin().lines().next().unwrap_or(Ok(String::new()))?)?;
    let (sender, messages) = mpsc::channel();
    thread::Builder::new().spawn(move || {
        let mut messages =
            io::stdin().lines().map_while(|line| serde_json::from_str(&line.ok()?).ok());
        messages.try_for_each(|message: ToWatchdog| sender.send(message))
    })?;
    writeln!(io::stdout(), "{READY}")?;

    let mut overdue_in = None;
    let launcher_lives = loop {
        match messages.recv_timeout(overdue_in.unwrap_or(Duration::MAX)) {
            Ok(ToWatchdog::Arm(budget)) => {
                overdue_in = Some(budget + watchdog_state.cleanup_timeout + OVERDUE_MARGIN)
            }
            Ok(ToWatchdog::Stop) => return Ok(()),
            Err(error) => break error == RecvTimeoutError::Timeout,
        }
    };
    if launcher_lives {
        // It is suspended, stuck, or still releasing. The status file remains its own.
        watchdog_state.releaser.release(drop);
        if matches!(messages.recv(), Ok(ToWatchdog::Stop)) {
            return Ok(());
        }
    }
    take_over(watchdog_state, overdue_in.is_some());
    Ok(())
}

fn take_over(watchdog_state: WatchdogState, armed: bool) {
    let mut status = StatusFile::resume(watchdog_state.status_path, watchdog_state.identity);
    status.merge(json!({ "watchdog": true }));
    let unfinished = !status.has_result();
    // There is nobody to tell of a failure, and it must not stop the release.
    let mut emit = |event: Event| drop(status.record(&event));
    if unfinished {
        let message = "the launcher was killed".to_owned();
        emit(Event::Failed { error_code: "launcher_lost", message, remote_exit_code: None });
    }
    if armed {
        await_ssh(&watchdog_state.log_path, watchdog_state.cleanup_timeout);
    }
    let _ = fs::remove_dir_all(&watchdog_state.private_folder);
    if armed {
        watchdog_state.releaser.release(emit);
    } else {
        emit(Event::QueuePreserved);
    }
}

/// Lets the node clean up before its container goes. ssh holds a lock on the log until it exits.
fn await_ssh(log: &Path, cleanup_timeout: Duration) {
    let Ok(log) = File::open(log) else { return };
    let deadline = Instant::now() + cleanup_timeout;
    while matches!(log.try_lock_shared(), Err(TryLockError::WouldBlock))
        && Instant::now() < deadline
    {
        thread::sleep(Duration::from_millis(50));
    }
}
