//! Turns Ctrl-C, SIGTERM and a hang-up into a cancellation, so that clean-up can finish.

use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};
use std::{io, thread};

use openai4s_cluster::bounded_command::Cancel;
use rustix::event::{PollFd, PollFlags, poll};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::failure::Failure;

/// `timeout` and `sudo` deliver one signal twice, and no person presses a key again this soon.
const DUPLICATE_SIGNAL_WINDOW: Duration = Duration::from_millis(100);

/// Whether an [`Interrupt`] has taken over the signals.
static IS_CAUGHT: AtomicBool = AtomicBool::new(false);

/// Held by a thread that is about to end this process with a signal.
static DYING: Mutex<()> = Mutex::new(());

/// The signals that this process has received, as cancellation tokens.
#[derive(Debug)]
pub(crate) struct Interrupt {
    /// Cancelled by the first signal.
    pub(crate) cancel: Cancel,
    /// Cancelled by a Ctrl-C or Ctrl-\ that follows the first signal.
    pub(crate) kill: Cancel,
    signal: Arc<OnceLock<u8>>,
}

impl Interrupt {
    /// Starts catching signals. From now on, none of them ends this process.
    pub(crate) fn catch() -> Result<Self, Failure> {
        Self::catch_with(Cancel::new(), || {})
    }

    /// Like [`catch`](Self::catch), with a token that exists already. It calls `on_ctrl_c` if the
    /// first signal is a Ctrl-C.
    pub(crate) fn catch_with(
        cancel: Cancel,
        on_ctrl_c: impl FnOnce() + Send + 'static,
    ) -> Result<Self, Failure> {
        // Catching SIGHUP would undo `nohup`.
        let wanted =
            [SIGINT, SIGTERM, SIGQUIT].into_iter().chain((!is_ignored(SIGHUP)).then_some(SIGHUP));
        let mut signals = Signals::new(wanted)
            .map_err(|error| Failure::new("signals", format!("cannot catch signals: {error}")))?;
        IS_CAUGHT.store(true, Ordering::Relaxed);
        let this = Self { cancel, kill: Cancel::new(), signal: Arc::default() };
        let (cancel, kill, recorded) =
            (this.cancel.clone(), this.kill.clone(), this.signal.clone());
        thread::spawn(move || {
            let mut signals = signals.forever();
            let Some(first) = signals.next() else { return };
            let received = Instant::now();
            recorded.get_or_init(|| first as u8);
            cancel.cancel();
            if first == SIGINT {
                // Its message can block on a stopped terminal, and the next signal must not wait.
                thread::spawn(on_ctrl_c);
            }
            for signal in signals {
                if matches!(signal, SIGINT | SIGQUIT)
                    && received.elapsed() > DUPLICATE_SIGNAL_WINDOW
                {
                    kill.cancel();
                }
            }
        });
        Ok(this)
    }

    /// Returns 128 plus the first signal, if one came.
    pub(crate) fn exit_code(&self) -> Option<u8> {
        self.signal.get().map(|signal| 128 + signal)
    }

    /// Gives a failure the exit code of the signal, if one came.
    pub(crate) fn apply_exit_code(&self, failure: Failure) -> Failure {
        self.exit_code().into_iter().fold(failure, Failure::exit)
    }
}

/// Lets `work` clean up after a signal. If it then fails, the exit code is the signal's.
pub(crate) fn interruptible(
    work: impl FnOnce(&Cancel) -> Result<ExitCode, Failure>,
) -> Result<ExitCode, Failure> {
    let interrupt = Interrupt::catch()?;
    work(&interrupt.cancel).map_err(|failure| interrupt.apply_exit_code(failure))
}

/// Calls `clean_up` before Ctrl-C or Ctrl-\ ends this process, unless an [`Interrupt`] catches them.
pub(crate) fn before_ctrl_c_exits(clean_up: impl FnOnce() + Send + 'static) {
    // Without this, the signals still end the process.
    let Ok(mut signals) = Signals::new([SIGINT, SIGQUIT].into_iter().filter(|it| !is_ignored(*it)))
    else {
        return;
    };
    thread::spawn(move || {
        if let Some(signal) = signals.forever().next()
            && !IS_CAUGHT.load(Ordering::Relaxed)
        {
            let _dying = DYING.lock();
            clean_up();
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    });
}

/// Never returns if a signal is ending this process, so an error from its clean-up is not reported.
pub(crate) fn yield_to_signal() {
    drop(DYING.lock());
}

/// Calls `act` on a thread of its own a moment after the reader of our stdout has gone. The moment
/// lets `run ... | head -1` succeed.
pub(crate) fn on_stdout_closed(act: impl FnOnce() + Send + 'static) {
    thread::spawn(move || {
        let stdout = io::stdout();
        let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
        while poll(&mut watched, None) == Err(rustix::io::Errno::INTR) {}
        if watched[0].revents().contains(PollFlags::ERR) {
            thread::sleep(Duration::from_secs(1));
            act();
        }
    });
}

/// A parent that ignores SIGCHLD hands that down, and the kernel then discards our children's exit
/// codes. Catching it undoes that.
pub(crate) fn reset_sigchld() {
    if is_ignored(SIGCHLD) {
        let _ = signal_hook::flag::register(SIGCHLD, Arc::default());
    }
}

fn is_ignored(signal: i32) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = ignored.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| mask & (1 << (signal - 1)) != 0)
}
