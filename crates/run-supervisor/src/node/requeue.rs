//! Has the scheduler put this job back in its queue, so that the next attempt needs no supervisor.

use std::env;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::time::Duration;

use bounded_command::{Command, Ending};

use super::job_log::log;
use crate::model::manifest::JobManifest;
use crate::model::result::Interruption;
use crate::store::system::OS;

const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);
/// How much of the end of the job's log is searched for the scheduler's notice.
const LOG_TAIL: u64 = 256 << 10;
/// How often a request to requeue is made, and the pause between two. The scheduler may be busy.
const REQUEUE_TRIES: (u32, Duration) = (3, Duration::from_secs(5));

/// The scheduler's requeue command, for one attempt of this job.
#[derive(Clone, Debug)]
pub(super) struct Requeuer {
    pub(super) manifest: JobManifest,
    /// The log of the job, which all of its attempts share.
    pub(super) job_log: PathBuf,
}

impl Requeuer {
    /// Marks the start of the attempt in the log, and tells the scheduler whether the job may be
    /// requeued. The last attempt may not be, so that the scheduler's final state shows its end.
    pub(super) fn begin_attempt(&self, is_first_of_job: bool) {
        let JobManifest { allowance, detached, .. } = self.manifest;
        // An attached run's supervisor submits its attempts, but the program may ask for a requeue.
        let is_wanted = if detached { allowance.has_any() } else { allowance.resumes > 0 };
        if is_wanted || !is_first_of_job {
            log(&self.start_line());
            self.ask(if is_wanted { "allow" } else { "forbid" }, Vec::new());
        }
    }

    fn start_line(&self) -> String {
        format!("attempt {} starts", self.manifest.epoch)
    }

    /// Returns why the scheduler ended this attempt, if it did.
    pub(super) fn explain(&self) -> Option<Interruption> {
        let mut tail = Vec::new();
        let _ = File::open(&self.job_log).and_then(|mut file| {
            file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(LOG_TAIL)))?;
            file.take(LOG_TAIL).read_to_end(&mut tail)
        });
        let tail = String::from_utf8_lossy(&tail);
        let of_attempt = tail.rsplit(&self.start_line()).next().unwrap_or_default();
        Interruption::parse(&self.ask("explain", of_attempt.into())?)
    }

    /// Returns `true` if the scheduler has said that it is ending the job. It says so in the log
    /// before it signals any process, so with an empty log there is nothing to ask.
    pub(super) fn has_notice(&self) -> bool {
        self.job_log.metadata().is_ok_and(|log| log.len() > 0) && self.explain().is_some()
    }

    /// Records why the scheduler is ending the job. It then requeues the job at once if another
    /// attempt may follow, because the job may be killed before its ranks have ended.
    pub(super) fn handle_interruption(&self) {
        if !self.manifest.allowance.has_any() {
            return;
        }
        let interruption = self.explain();
        if let Some(interruption) = interruption {
            let _ = self
                .manifest
                .attempt_folder()
                .record_interruption(OS, interruption)
                .inspect_err(log);
        }
        if interruption != Some(Interruption::Requeued) {
            self.requeue_if_allowed();
        }
    }

    /// Requeues the job if the attempt's files show that another attempt may follow.
    pub(super) fn requeue_if_allowed(&self) {
        let (tries, pause) = REQUEUE_TRIES;
        for _ in 0..tries {
            let Ok(files) = self.manifest.attempt_folder().files(OS) else { return };
            let is_allowed = self.manifest.detached
                && self.manifest.requeue_command.is_some()
                && files.next.is_none()
                && self.manifest.next_cause(&files).is_some();
            if !is_allowed {
                return;
            } else if self.ask("requeue", Vec::new()).is_some() {
                let folder = self.manifest.attempt_folder();
                return drop(
                    folder.record_interruption(OS, Interruption::Requeued).inspect_err(log),
                );
            }
            std::thread::sleep(pause);
        }
        log(
            &"the job could not be requeued, so its next attempt starts when the run is next checked",
        );
    }

    /// Runs the command with one verb, and returns what it printed if it succeeded.
    fn ask(&self, verb: &str, input: Vec<u8>) -> Option<String> {
        let (program, args) = self.manifest.requeue_command.as_ref()?.split_first()?;
        let command = Command::new(program).args(args).arg(verb).envs(env::vars_os());
        let output =
            command.stdin(input).timeout(COMMAND_TIMEOUT).output().inspect_err(log).ok()?;
        if output.ending != Ending::Exited(0) {
            let said = String::from_utf8_lossy(&output.stderr.bytes);
            log(&format_args!("the scheduler did not answer `{verb}`: {}", said.trim()));
            return None;
        }
        Some(String::from_utf8_lossy(&output.stdout.bytes).into_owned())
    }
}
