//! What the tools' error texts mean. The phrases are those of Slurm's `slurm_errno.c`.

use crate::Tool;

/// What kind of failure a tool's standard error reports.
///
/// Ask only about a call that failed: sbatch also prints `error:` lines on its way to a success.
///
/// ```
/// use slurm_parse::{ErrorClass, Tool};
///
/// let text = "sbatch: error: Batch job submission failed: Socket timed out on send/recv operation";
/// let class = ErrorClass::of(Tool::Sbatch, text);
/// assert_eq!(class, ErrorClass::TimedOut);
/// assert!(class.may_have_acted());
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorClass {
    /// The controller answered, and does not know the job.
    UnknownJob,
    /// The job has ended, or is ending.
    JobFinished,
    /// The job has not started, so it cannot run a step.
    JobPending,
    /// No connection to the controller was made.
    ControllerUnreachable,
    /// The connection broke, or the answer made no sense, after the request may have been sent.
    ConnectionLost,
    /// No answer came in time.
    TimedOut,
    /// munge is down, or a credential was refused.
    Authentication,
    /// The accounting database does not answer.
    AccountingDown,
    /// The site keeps no accounting.
    AccountingDisabled,
    /// The site limits how long a period, or how many rows, sacct may ask for.
    QueryTooWide,
    /// This user may not do that.
    Permission,
    /// Refused for now: the resources are in use, or the controller sheds load.
    Busy,
    /// The request was refused, and nothing was done.
    Rejected,
    /// srun started the step, but the program could not be executed.
    ExecFailed,
    /// srun ran the step, and a task failed.
    TaskFailed,
    /// Anything else. It says nothing of the job, and never means that the job is gone.
    Other,
}

use ErrorClass as C;

/// Signs that the question went unanswered, which outrank whatever else is said. The most doubtful
/// come first: a request that timed out may have landed, even if a later try found nobody there.
const OUTAGES: &[(ErrorClass, &[&str])] = &[
    (
        C::AccountingDisabled,
        &["accounting storage is disabled", "not running a supported accounting_storage"],
    ),
    (
        C::TimedOut,
        &["socket timed out", "connection timed out writing", "connection timed out reading"],
    ),
    (C::ConnectionLost, &["(send failure)", "(receive failure)", "(shutdown failure)"]),
    (
        C::Authentication,
        &[
            "authentication error",
            "authentication credential",
            "munge encode failed",
            "munge decode failed",
            "authentication failure",
        ],
    ),
    (
        C::ConnectionLost,
        &[
            "zero bytes were transmitted",
            "message send failure",
            "message receive failure",
            "communication shutdown failure",
            "unexpected message received",
            "insane message length",
            "connection reset by peer",
            "missing socket error",
            "header lengths are longer",
        ],
    ),
    (
        C::ControllerUnreachable,
        &[
            "unable to contact slurm controller",
            "communication connection failure",
            "in standby mode",
            "could not establish a configuration source",
            "unable to establish control machine",
            "connection timed out establishing",
        ],
    ),
    (
        C::AccountingDown,
        &[
            "problem talking to the database",
            "unable to connect to database",
            "sending persistinit msg",
            "failed to open persistent connection",
            "database connection reference is invalid",
        ],
    ),
];

/// Answers, looked for in one line at a time.
const ANSWERS: &[(ErrorClass, &[&str])] = &[
    (C::QueryTooWide, &["too wide of a date range", "query result exceeds size limit"]),
    (C::ExecFailed, &["execve()", "could not execve"]),
    (
        C::Permission,
        &[
            "access/permission denied",
            "not permitted to use",
            "access denied",
            "operation not permitted",
            "invalid user id",
            "not authorized",
        ],
    ),
    (C::JobPending, &["job is pending execution"]),
    (
        C::JobFinished,
        &["already completing or completed", "job has already finished", " has expired"],
    ),
    (C::UnknownJob, &["invalid job id specified"]),
    (
        C::Busy,
        &[
            "nodes are busy",
            "rate limit exceeded",
            "temporarily unavailable",
            "maxjobcount limit",
            "try again later",
            "ports are in use",
            "immediate execution impossible",
            "temporarily unable to accept job",
            "temporarily disabled",
            "is still running",
        ],
    ),
    (C::TaskFailed, &["exited with exit code", ": task ", ": tasks "]),
    (
        C::Rejected,
        &[
            "invalid",
            "violates",
            "not available",
            "unavailable",
            "than permitted",
            "dependency problem",
            "circular job dependency",
            "no partition specified",
            "not in this partition",
            "too long",
            "specification",
            "not supported",
            "unsupported",
            "disabled",
            "can not be satisfied",
            "not usable",
            "breached",
            "in down state",
            "can not start",
            "limit reached",
            "exceed",
            "batch script",
            "script arguments",
            "unrecognized",
            "is not valid",
            "requires an argument",
            "is ambiguous",
            "mutually exclusive",
            "unable to open file",
            "is missing in job",
            "permission denied",
            "cannot request more",
            "not specified",
            "required, but not provided",
            "must be",
        ],
    ),
];

/// What a tool prints ahead of the reason why the controller did not take a job.
const NOT_SUBMITTED: [&str; 2] = ["batch job submission failed: ", "allocation failure: "];

fn find(table: &[(ErrorClass, &[&str])], text: &str) -> Option<ErrorClass> {
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| text.contains(phrase));
    table.iter().find(|(_, phrases)| says(phrases)).map(|&(class, _)| class)
}

/// Returns `true` if a site's `cli_filter` or `job_submit` plugin refused the job. The site's own
/// message comes first, and can contain any of the phrases above without meaning them.
fn is_plugins_refusal(text: &str) -> bool {
    let says = |phrase| text.contains(phrase);
    // A plugin that returns a plain error gets this text. It counts unless a reply was lost.
    let unspecified = NOT_SUBMITTED.iter().any(|words| {
        text.lines().filter_map(|line| line.split_once(words)).any(|(_, reason)| {
            reason.trim_end() == "unspecified error" || reason.starts_with("unknown error")
        })
    });
    let may_have_sent = || {
        let mut lost = OUTAGES.iter().filter(|it| matches!(it.0, C::TimedOut | C::ConnectionLost));
        says("munge decode failed") || lost.any(|(_, phrases)| phrases.iter().copied().any(says))
    };
    says("cli_filter plugin terminated with error") || unspecified && !may_have_sent()
}

/// Text that Slurm wrote as a diagnostic: a tool's standard error, a job's log, or a node's reason.
///
/// [`ErrorClass`] says what kind of failure a call had. This type answers narrower questions.
///
/// ```
/// use slurm_parse::Stderr;
///
/// let text = "sbatch: error: QOSMaxSubmitJobPerUserLimit";
/// assert!(Stderr::new(text).is_temporary_refusal());
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Stderr<'a>(&'a [u8]);

impl<'a> Stderr<'a> {
    /// The words with which Slurm's notice in a job's log says that the job was preempted. The whole
    /// notice reads `*** JOB 7 ON n1 CANCELLED AT 2026-01-02T03:04:05 DUE TO PREEMPTION ***`.
    pub const PREEMPTED: &'static str = "DUE TO PREEMPTION";
    /// The words with which that notice says that one of the job's nodes failed.
    pub const NODE_FAILED: &'static str = "DUE TO NODE";
    /// The words with which that notice says that somebody requeued the job.
    pub const REQUEUED: &'static str = "DUE TO JOB REQUEUE";
    /// The words with which that notice says that the job reached its time limit.
    pub const TIMED_OUT: &'static str = "DUE TO TIME LIMIT";

    /// Wraps the text, which need not be UTF-8.
    pub fn new(text: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self(text.as_ref())
    }

    fn contains(self, phrase: &str) -> bool {
        self.0.windows(phrase.len()).any(|window| window == phrase.as_bytes())
    }

    /// Returns `true` if the text, from an sbatch that failed, proves that no job was created.
    pub fn proves_no_job(self) -> bool {
        match ErrorClass::of(Tool::Sbatch, self.0) {
            // sbatch prints this when it cannot read its options, under whatever name it was run.
            C::Other => self.contains("Try \"sbatch --help\""),
            // Authentication can also fail on the reply, but an unsigned request was not sent.
            C::Authentication => {
                self.contains("Munge encode failed") && !self.contains("Munge decode failed")
            }
            class => !class.may_have_acted(),
        }
    }

    /// Returns `true` if sbatch refused a job because the user has too many jobs queued, or the
    /// partition is closed. The same job may be accepted later.
    pub fn is_temporary_refusal(self) -> bool {
        self.contains("SubmitJob") || self.contains("(inactive or drain)")
    }

    /// Returns `true` if a job's log, or the reason why a node is drained, says that the node's
    /// `Prolog` failed.
    pub fn reports_failed_prolog(self) -> bool {
        const PHRASES: [&str; 4] = [
            "Error running slurm prolog",
            "Job prolog failed",
            "Prolog error",
            "Prolog failure on node",
        ];
        PHRASES.iter().any(|phrase| self.contains(phrase))
    }

    /// Returns `true` if srun's standard error has the notice that Slurm ended a step of this job:
    /// `*** STEP 7.1 ON n1 CANCELLED AT`.
    pub fn reports_cancelled_step(self, job: u32) -> bool {
        let (text, opening) = (String::from_utf8_lossy(self.0), format!("*** STEP {job}."));
        let mut notices = text.split(&opening).skip(1).filter_map(|rest| rest.lines().next());
        notices.any(|notice| notice.contains(" CANCELLED AT "))
    }
}

impl ErrorClass {
    /// Classifies what `tool` wrote to its standard error.
    pub fn of(tool: Tool, stderr: impl AsRef<[u8]>) -> Self {
        let text = String::from_utf8_lossy(stderr.as_ref()).to_ascii_lowercase();
        if tool == Tool::Sbatch && is_plugins_refusal(&text) {
            return C::Rejected;
        }
        if let Some(outage) = find(OUTAGES, &text) {
            // The only server that sacct talks to is the database's.
            let broke = matches!(outage, C::ConnectionLost | C::ControllerUnreachable);
            return if broke && tool == Tool::Sacct { C::AccountingDown } else { outage };
        }
        let is_error = |line: &&str| {
            ["error", "fatal", "option", NOT_SUBMITTED[1]].iter().any(|word| line.contains(word))
        };
        let mut lines: Vec<_> = text.lines().map(str::trim).filter(is_error).collect();
        if lines.is_empty() {
            lines.extend(text.lines().map(str::trim).filter(|line| !line.is_empty()));
            lines.retain(|line| find(ANSWERS, line) != Some(C::Rejected));
        }
        if tool == Tool::Sbatch { Self::of_submission(&lines) } else { Self::of_answers(&lines) }
    }

    fn of_submission(lines: &[&str]) -> Self {
        let verdict = lines.iter().rev().find_map(|line| {
            NOT_SUBMITTED.iter().find_map(|words| Some(line.split_once(words)?.1))
        });
        let class = match verdict {
            Some(verdict) => find(ANSWERS, verdict),
            // Without a verdict, only sbatch's own checks of the request are sure.
            None => lines.iter().find_map(|line| {
                // getopt's messages start with the path that the program was run by.
                let is_own =
                    line.split_once(": ").is_some_and(|(program, _)| program.ends_with("sbatch"));
                find(ANSWERS, line).filter(|&class| class == C::Rejected && is_own)
            }),
        };
        match class {
            Some(class @ (C::Permission | C::Busy)) => class,
            Some(_) => C::Rejected,
            None => C::Other,
        }
    }

    fn of_answers(lines: &[&str]) -> Self {
        let classes = lines.iter().map(|line| match find(ANSWERS, line) {
            Some(C::UnknownJob) if !line.ends_with("invalid job id specified") => C::Other,
            Some(C::JobFinished) if line.contains("expired") && !line.contains("slurm job ") => {
                C::Other
            }
            class => class.unwrap_or(C::Other),
        });
        // "Gone" needs every line to agree, so it ranks below even a line that we cannot read.
        let rank = |class: &Self| match class {
            C::ExecFailed => 0,
            C::UnknownJob => 4,
            C::JobFinished => 3,
            C::Other => 2,
            _ => 1,
        };
        classes.min_by_key(rank).unwrap_or(C::Other)
    }

    /// An identifier for programs to match on, which never changes.
    pub fn code(self) -> &'static str {
        match self {
            C::UnknownJob => "unknown_job",
            C::JobFinished => "job_finished",
            C::JobPending => "job_pending",
            C::ControllerUnreachable => "controller_unreachable",
            C::ConnectionLost => "connection_lost",
            C::TimedOut => "timed_out",
            C::Authentication => "authentication",
            C::AccountingDown => "accounting_down",
            C::AccountingDisabled => "accounting_disabled",
            C::QueryTooWide => "query_range_too_wide",
            C::Permission => "permission_denied",
            C::Busy => "busy",
            C::Rejected => "rejected",
            C::ExecFailed => "exec_failed",
            C::TaskFailed => "task_failed",
            C::Other => "other",
        }
    }

    /// Whether the same call may well succeed later.
    pub fn is_transient(self) -> bool {
        let unanswered = matches!(self, C::ControllerUnreachable | C::ConnectionLost | C::TimedOut);
        unanswered
            || matches!(self, C::Authentication | C::AccountingDown | C::Busy | C::JobPending)
    }

    /// Whether the request may have taken effect, so that a submission must be looked up before it
    /// is repeated. Authentication counts, because it can also fail on the reply.
    pub fn may_have_acted(self) -> bool {
        let unsure = matches!(self, C::ConnectionLost | C::TimedOut | C::Authentication | C::Other);
        unsure || matches!(self, C::ExecFailed | C::TaskFailed)
    }
}
