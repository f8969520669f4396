//! The columns that a lookup asks for, and their positions.

// The owner comes first, so a banner that lacks its newline spoils only the header.
pub(crate) const QUEUE: [&str; 12] = [
    "UserID",
    "Name",
    "JobArrayID",
    "JobID",
    "State",
    "Reason",
    "exit_code",
    "Comment",
    "PreemptTime",
    "NodeList",
    "EndTime",
    "WorkDir",
];
pub(crate) const ACCOUNTING: [&str; 10] = [
    "UID", "JobName", "JobID", "State", "Reason", "ExitCode", "Submit", "NodeList", "End",
    "WorkDir",
];

// Positions in both tables.
pub(super) const OWNER: usize = 0;
pub(super) const NAME: usize = 1;
pub(super) const ID: usize = 2;

// Positions in the queue's table alone.
pub(super) const OWN_NUMBER: usize = 3;
pub(super) const COMMENT: usize = 7;
pub(super) const PREEMPT_TIME: usize = 8;

/// Returns the nodes, the end time and the working directory, with which both tables end.
pub(super) fn last_three<'a>(row: &slurm_parse::Row<'a>) -> [&'a str; 3] {
    let is_queue = row.tool() == slurm_parse::Tool::Squeue;
    let count = if is_queue { QUEUE.len() } else { ACCOUNTING.len() };
    [3, 2, 1].map(|from_end| row.get_index(count - from_end).unwrap_or_default())
}
