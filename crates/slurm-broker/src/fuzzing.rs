//! Properties of the private readers, for the fuzz targets. Each function panics if one fails.

use slurm_argv::Tool;
use slurm_parse::{Reader, Row, State};

use crate::error::parser_tool;
use crate::limits::SizeLimits;
use crate::lookup::Status;
use crate::lookup::columns::{ACCOUNTING, QUEUE};
use crate::lookup::merge::{JobRow, MatchedRows};
use crate::pending::{self, PendingJob};
use crate::site::{COLUMNS, read_controllers, read_partition};

/// Reads rows in which each field ends in `|`, up to the first that is malformed.
fn each_row(tool: Tool, columns: &[&str], output: &[u8], mut each: impl FnMut(&Row<'_>)) {
    let reader = Reader::builder(parser_tool(tool)).columns(columns).terminator("|");
    let mut reader = reader.build(output).unwrap();
    while let Ok(Some(row)) = reader.next_row() {
        each(&row);
    }
}

/// Reads what scontrol and sinfo say about a site. No limit makes a node larger than it is.
pub fn check_site(config: &[u8], partitions: &[u8], nodes: &[u8], sinfo: &[u8]) {
    let text = String::from_utf8_lossy(config);
    for controller in read_controllers(&text) {
        assert!(text.contains(&controller.host) && text.contains(&controller.address));
    }
    let Ok(limits) = SizeLimits::parse(config, partitions, nodes) else { return };
    each_row(Tool::Sinfo, &COLUMNS, sinfo, |row| {
        let Some(partition) = read_partition(row) else { return };
        let node = &partition.nodes[0];
        let capacity = limits.capacity(&partition, node);
        assert!(capacity.cpus <= node.cpus && capacity.memory_mib <= node.memory_mib);
    });
}

/// Reads why job 7 waits. No other job, and no job that has started, is taken for it.
pub fn check_pending(queue: &[u8]) {
    each_row(Tool::Squeue, &pending::COLUMNS, queue, |row| {
        let Some(job) = PendingJob::read(row, "7") else { return };
        assert_eq!(row.job_id().unwrap().unwrap().to_string(), "7");
        assert_eq!(row.state().unwrap().unwrap().name(), "PENDING");
        assert!(job.reason().is_none() || !row.get_index(2).unwrap().is_empty());
        assert!(job.estimated_start().is_none() || row.get_index(3) != Some("N/A"));
    });
}

/// Merges the rows of squeue and sacct that a lookup has matched. While the queue has a row, the
/// answer is never that there is no job. While its only row is live, the job has not ended.
pub fn check_lookup(queue: &[u8], accounting: &[u8]) {
    let (mut matched, mut queued) = (MatchedRows::default(), Vec::<Option<State>>::new());
    each_row(Tool::Squeue, &QUEUE, queue, |row| {
        queued.push(row.state().ok().flatten());
        matched.add(Tool::Squeue, JobRow::read(Tool::Squeue, row));
    });
    each_row(Tool::Sacct, &ACCOUNTING, accounting, |row| {
        matched.add(Tool::Sacct, JobRow::read(Tool::Sacct, row));
    });
    match matched.into_status(None, None) {
        Status::Present(found) => {
            assert!(found.jobs().is_sorted_by(|a, b| a.id().number() < b.id().number()));
            assert_eq!(found.jobs().iter().any(|job| job.is_in_queue()), !queued.is_empty());
            if let [Some(state)] = &queued[..] {
                assert!(state.is_terminal() || !found.has_ended());
            }
        }
        Status::Unknown(_) => assert!(!queued.is_empty()),
        status => assert!(queued.is_empty(), "{status:?}"),
    }
}
