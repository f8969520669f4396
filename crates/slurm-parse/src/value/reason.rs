use std::fmt;

use super::text::is_nothing;

/// The reason why a job is pending or failed: a code such as `Priority`, a code with details, or a
/// sentence.
///
/// ```
/// let reason = slurm_parse::Reason::new("(ReqNodeNotAvail, UnavailableNodes:n[1-2])").unwrap();
/// assert_eq!(reason.code(), Some("ReqNodeNotAvail"));
/// assert_eq!(reason.as_str(), "ReqNodeNotAvail, UnavailableNodes:n[1-2]");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Reason<'a>(&'a str);

impl<'a> Reason<'a> {
    /// Creates a reason, without the parentheses that squeue adds. Returns `None` for a placeholder
    /// such as `None`.
    pub fn new(text: &'a str) -> Option<Self> {
        let inner = text.strip_prefix('(').and_then(|text| text.strip_suffix(')')).unwrap_or(text);
        (!is_nothing(text) && !is_nothing(inner)).then_some(Self(inner))
    }

    /// The whole reason.
    pub fn as_str(self) -> &'a str {
        self.0
    }

    /// The code that the reason starts with, or `None` if the reason is a sentence.
    pub fn code(self) -> Option<&'a str> {
        let code = self.0.split([',', ':']).next()?;
        (!code.is_empty() && code.bytes().all(|b| b.is_ascii_alphanumeric())).then_some(code)
    }

    /// Returns `true` if the job is held, and stays pending until somebody releases it.
    pub fn is_held(self) -> bool {
        matches!(self.code(), Some("JobHeldUser" | "JobHeldAdmin" | "JobHoldMaxRequeue"))
            || self.0.replace('_', " ").contains("requeued held")
    }

    /// Returns `true` if the job cannot start as the cluster is configured now. Some of these
    /// reasons still clear by themselves, for example when a partition scales up from zero nodes.
    pub fn needs_change(self) -> bool {
        const CODES: [&str; 11] = [
            "AccountNotAllowed",
            "BadConstraints",
            "DependencyNeverSatisfied",
            "InvalidAccount",
            "InvalidQOS",
            "MaxMemPerLimit",
            "PartitionConfig",
            "PartitionNodeLimit",
            "PartitionTimeLimit",
            "QOSNotAllowed",
            "ReservationDeleted",
        ];
        self.code().is_some_and(|code| {
            let per_job = code.contains("PerJob") || code.ends_with("PerNode");
            CODES.contains(&code) || code.starts_with("QOSMin") || per_job
        })
    }
}

impl fmt::Display for Reason<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.0)
    }
}
