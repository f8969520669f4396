//! Keeps a gang's [`GangProgress`] up to date, for other threads to read.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use crate::message::{FromWorker, PreflightResult};
use crate::progress::{GangProgress, NodeProgress, RankProgress};

#[derive(Clone)]
pub(super) struct ProgressTracker(Arc<Mutex<GangProgress>>);

impl ProgressTracker {
    pub(super) fn new(nodes: u32) -> Self {
        let nodes = vec![NodeProgress::default(); nodes as usize];
        Self(Arc::new(Mutex::new(GangProgress { nodes, ..GangProgress::default() })))
    }

    pub(super) fn snapshot(&self) -> GangProgress {
        self.lock().clone()
    }

    pub(super) fn job_started(&self) {
        self.lock().started.get_or_insert_with(SystemTime::now);
    }

    pub(super) fn ranks_started(&self, procs: u32) {
        let mut progress = self.lock();
        progress.restarts += u32::from(!progress.ranks.is_empty());
        let ranks = (0..progress.nodes.len() as u32 * procs).map(|rank| RankProgress {
            node: rank / procs,
            running: true,
            exit_code: None,
            last_output: None,
        });
        progress.ranks = ranks.collect();
    }

    pub(super) fn output(&self, rank: u32) {
        if let Some(rank) = self.lock().ranks.get_mut(rank as usize) {
            rank.last_output = Some(SystemTime::now());
        }
    }

    pub(super) fn report(&self, node: u32, report: &FromWorker) {
        let GangProgress { nodes, ranks, .. } = &mut *self.lock();
        let procs = ranks.len() / nodes.len();
        let (node, ranks) = (&mut nodes[node as usize], &mut ranks[node as usize * procs..]);
        match *report {
            FromWorker::Checked(PreflightResult { node: Some(ref info), .. }) => {
                node.host = Some(info.printable_host());
                (node.allocated_cpus, node.allocated_memory_bytes) = (info.cpus, info.memory_bytes);
            }
            FromWorker::Usage(usage) => {
                node.cpu_time = Some(usage.cpu_time);
                node.peak_memory_bytes = Some(usage.peak_memory_bytes);
            }
            FromWorker::Exited { local_rank, exit } => {
                // A rank that calls `MPI_Abort` is reported twice, and its own code comes first.
                if let Some(rank) = ranks[..procs].get_mut(local_rank as usize) {
                    rank.running = false;
                    rank.exit_code.get_or_insert(exit.code());
                }
            }
            _ => {}
        }
    }

    pub(super) fn ended(&self) {
        let mut progress = self.lock();
        progress.ended = Some(SystemTime::now());
        progress.ranks.iter_mut().for_each(|rank| rank.running = false);
    }

    fn lock(&self) -> MutexGuard<'_, GangProgress> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
