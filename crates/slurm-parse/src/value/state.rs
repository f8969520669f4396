use std::fmt;
use std::str::FromStr;

use super::error::ValueError;
use super::text::{is_nothing, number, pad, strip_word};

/// Declares an open enum of Slurm's words, so that each word is spelled in one place.
macro_rules! words {
    ($(#[$doc:meta])* $name:ident { $($variant:ident $long:literal $short:literal $about:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $name {
            $(#[doc = concat!("`", $long, "`: ", $about)] $variant,)*
            /// A state that this crate does not know, in capitals.
            Other(Box<str>),
        }

        impl $name {
            const WORDS: &[(Self, &str, &str)] = &[$((Self::$variant, $long, $short)),*];

            /// The long form, such as sacct prints.
            pub fn as_str(&self) -> &str {
                match self {
                    $(Self::$variant => $long,)*
                    Self::Other(word) => word,
                }
            }

            /// The short form of `squeue -o %t`, or the long one where there is none.
            pub fn short(&self) -> &str {
                match self {
                    $(Self::$variant => if $short.is_empty() { $long } else { $short },)*
                    Self::Other(word) => word,
                }
            }

            #[inline(always)]
            fn exactly(word: &str) -> Option<Self> {
                match word {
                    $($long => Some(Self::$variant),)*
                    _ => None,
                }
            }

            fn known(word: &str) -> Option<Self> {
                let is = |form: &str| !form.is_empty() && form.eq_ignore_ascii_case(word);
                let found = Self::WORDS.iter().find(|(_, long, short)| is(long) || is(short));
                found.map(|(known, ..)| known.clone())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.as_str())
            }
        }
    };
}

words! {
    /// The base state of a job or step.
    JobState {
        Pending "PENDING" "PD" "waits for resources.",
        Running "RUNNING" "R" "holds its allocation.",
        Suspended "SUSPENDED" "S" "is paused, and its CPUs are free for other jobs.",
        Completed "COMPLETED" "CD" "ended with exit code 0.",
        Cancelled "CANCELLED" "CA" "was cancelled by its user or an administrator.",
        Failed "FAILED" "F" "ended with another exit code, or could not be launched.",
        Timeout "TIMEOUT" "TO" "reached its time limit.",
        NodeFail "NODE_FAIL" "NF" "lost a node.",
        Preempted "PREEMPTED" "PR" "was stopped to make room for another job.",
        BootFail "BOOT_FAIL" "BF" "a node did not boot.",
        Deadline "DEADLINE" "DL" "could not meet its deadline.",
        OutOfMemory "OUT_OF_MEMORY" "OOM" "was killed for using too much memory.",
    }
}

words! {
    /// A flag on a job's state. Text output prints it in place of the base state; JSON prints both.
    StateFlag {
        Completing "COMPLETING" "CG" "has ended, but some nodes are not yet free.",
        StageOut "STAGE_OUT" "SO" "copies files out of a burst buffer.",
        Configuring "CONFIGURING" "CF" "waits for its nodes to be ready.",
        Expediting "EXPEDITING" "" "is being requeued ahead of other jobs.",
        Resizing "RESIZING" "RS" "is changing size.",
        Requeued "REQUEUED" "RQ" "goes back into the queue.",
        RequeueFed "REQUEUE_FED" "RF" "is requeued by a federation.",
        RequeueHold "REQUEUE_HOLD" "RH" "is requeued and held.",
        SpecialExit "SPECIAL_EXIT" "SE" "is requeued and held because of its exit code.",
        Stopped "STOPPED" "ST" "got SIGSTOP, and keeps its CPUs.",
        Revoked "REVOKED" "RV" "runs on another cluster of the federation.",
        ResvDelHold "RESV_DEL_HOLD" "RD" "is held because its reservation was deleted.",
        Signaling "SIGNALING" "SI" "is being sent a signal.",
        LaunchFailed "LAUNCH_FAILED" "" "could not be launched.",
        UpdateDb "UPDATE_DB" "" "has a change that the database has not stored yet.",
        PowerUpNode "POWER_UP_NODE" "" "waits for nodes to power up.",
        ReconfigFail "RECONFIG_FAIL" "" "could not have its nodes reconfigured.",
    }
}

/// A job's state as Slurm prints it: a base state, flags or both, and who cancelled the job.
///
/// It accepts long and short forms in any letter case, `CANCELLED by 1001`, and a list such as
/// `CANCELLED,COMPLETING`. It also accepts a word that was cut short, such as `OUT_OF_ME+`, if only
/// one state starts with it.
///
/// ```
/// let state: slurm_parse::State = "CANCELLED by 1001".parse()?;
/// assert_eq!((state.name(), state.cancelled_by()), ("CANCELLED", Some(1001)));
/// assert!(state.is_terminal());
/// # Ok::<(), slurm_parse::ValueError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct State {
    base: Option<JobState>,
    flags: Vec<StateFlag>,
    cancelled_by: Option<u32>,
}

impl State {
    /// The base state, or `None` where a flag such as `COMPLETING` hides it.
    #[inline]
    pub fn base(&self) -> Option<&JobState> {
        self.base.as_ref()
    }

    /// The flags, in the order printed.
    pub fn flags(&self) -> &[StateFlag] {
        &self.flags
    }

    /// The long form of the base state, or of the flag that hides it.
    pub fn name(&self) -> &str {
        let flag = || self.flags.first().map(StateFlag::as_str);
        self.base.as_ref().map(JobState::as_str).or_else(flag).unwrap_or_default()
    }

    /// The uid in `CANCELLED by 1001`.
    pub fn cancelled_by(&self) -> Option<u32> {
        self.cancelled_by
    }

    /// Returns `true` if this attempt has ended and freed its nodes. An unknown state is never
    /// terminal. See also [`State::may_requeue`].
    pub fn is_terminal(&self) -> bool {
        use {JobState as S, StateFlag as F};
        let settled = |flag: &F| {
            matches!(flag, F::LaunchFailed | F::UpdateDb | F::PowerUpNode | F::ReconfigFail)
        };
        !matches!(self.base, None | Some(S::Pending | S::Running | S::Suspended | S::Other(_)))
            && self.flags.iter().all(settled)
    }

    /// Returns `true` if Slurm may run the job again under the same id. `PREEMPTED`, `NODE_FAIL`
    /// and `BOOT_FAIL` are final only once squeue does not show the job as pending or running.
    pub fn may_requeue(&self) -> bool {
        matches!(self.base, Some(JobState::Preempted | JobState::NodeFail | JobState::BootFail))
    }

    /// Whether this crate knows the base state and every flag.
    pub(crate) fn is_known(&self) -> bool {
        !matches!(self.base, Some(JobState::Other(_)))
            && !self.flags.iter().any(|flag| matches!(flag, StateFlag::Other(_)))
    }

    /// Reads a base state as sacct spells it.
    #[inline(always)]
    pub(crate) fn from_usual(text: &str) -> Option<Self> {
        let (base, cancelled_by) = match text.strip_prefix("CANCELLED by ") {
            Some(uid) => (JobState::Cancelled, Some(number(uid)?)),
            None => (JobState::exactly(text)?, None),
        };
        Some(Self { base: Some(base), flags: Vec::new(), cancelled_by })
    }

    /// Reads a field that may be cut without a mark, as squeue's `COMPLETI` and `OUT_OF_M` are.
    pub(crate) fn from_unmarked(text: &str) -> Result<Self, ValueError> {
        let state: Self = text.parse()?;
        let is_cut = !state.is_known() && Self::beginning_with(text).next().is_some();
        if is_cut { Self::from_prefix(text) } else { Ok(state) }
    }

    fn beginning_with(prefix: &str) -> impl Iterator<Item = &'static str> {
        let bases = JobState::WORDS.iter().map(|word| word.1);
        let all = bases.chain(StateFlag::WORDS.iter().map(|word| word.1));
        all.filter(move |long| strip_word(long, prefix).is_some())
    }

    /// Reads a word that has lost its end.
    fn from_prefix(text: &str) -> Result<Self, ValueError> {
        let prefix = text.trim_end_matches('+').trim_end();
        // The digits that are left of a uid are not a uid.
        if strip_word(prefix, "CANCELLED ").is_some() {
            return Ok(JobState::Cancelled.into());
        }
        let mut readings = Self::beginning_with(prefix);
        match (readings.next(), readings.next()) {
            (Some(word), None) => word.parse(),
            _ => Err(ValueError::truncated(text)),
        }
    }

    fn from_words(text: &str) -> Result<Self, ValueError> {
        let invalid = || ValueError::invalid(text, "a job state such as RUNNING or PD");
        if text.ends_with('+') {
            return Self::from_prefix(text);
        }
        let mut state = Self { base: None, flags: Vec::new(), cancelled_by: None };
        let words = match text.split_once(' ') {
            Some((words, by)) => {
                state.cancelled_by = Some(strip_word(by, "by ").and_then(uid).ok_or_else(invalid)?);
                words
            }
            None => text,
        };
        for (index, word) in words.split([',', '+']).enumerate() {
            let other = || word.to_ascii_uppercase().into_boxed_str();
            match (JobState::known(word), StateFlag::known(word)) {
                (Some(base), _) if state.base.is_none() => state.base = Some(base),
                (_, Some(flag)) => state.flags.push(flag),
                (None, _) if is_word(word) && index == 0 => {
                    state.base = Some(JobState::Other(other()));
                }
                (None, _) if is_word(word) => state.flags.push(StateFlag::Other(other())),
                _ => return Err(invalid()),
            }
        }
        Ok(state)
    }
}

/// sacct prints a uid with `%d`, so one past 2^31 comes out negative.
fn uid(text: &str) -> Option<u32> {
    number(text).or_else(|| text.parse().ok().filter(|&uid| uid < 0).map(i32::cast_unsigned))
}

fn is_word(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_alphabetic())
        && word.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_')
        && !is_nothing(word)
}

impl From<JobState> for State {
    fn from(base: JobState) -> Self {
        Self { base: Some(base), flags: Vec::new(), cancelled_by: None }
    }
}

impl FromStr for State {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        if let Some(state) = Self::from_usual(text) {
            return Ok(state);
        }
        match StateFlag::exactly(text) {
            Some(flag) => Ok(Self { base: None, flags: vec![flag], cancelled_by: None }),
            None => Self::from_words(text),
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if f.width().is_some() {
            return pad(self, f);
        }
        f.write_str(self.name())?;
        for flag in self.flags.iter().skip(usize::from(self.base.is_none())) {
            write!(f, ",{flag}")?;
        }
        self.cancelled_by.map_or(Ok(()), |uid| write!(f, " by {uid}"))
    }
}
