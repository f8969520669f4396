//! Notices that Slurm ended a step. Its exit code cannot say so: a command may exit 0 on `SIGTERM`.

use slurm_broker::slurm_parse::Stderr;

/// Room for the notice, with a long host name.
const KEPT: usize = 512;

/// Watches a step's stderr, piece by piece, for Slurm's notice that it cancelled the step.
#[derive(Debug)]
pub(crate) struct CancellationDetector {
    job: u32,
    tail: Vec<u8>,
    seen: bool,
}

impl CancellationDetector {
    pub(crate) fn of_job(job: u32) -> Self {
        Self { job, tail: Vec::new(), seen: false }
    }

    pub(crate) fn read(&mut self, piece: &[u8]) {
        self.tail.extend_from_slice(piece);
        self.seen |= Stderr::new(&self.tail).reports_cancelled_step(self.job);
        self.tail.drain(..self.tail.len().saturating_sub(KEPT));
    }

    pub(crate) fn was_seen(&self) -> bool {
        self.seen
    }
}

#[cfg(test)]
mod tests {
    use super::CancellationDetector;

    #[test]
    fn only_our_jobs_line_counts_however_the_stream_is_cut() {
        let line =
            b"50%slurmstepd: error: *** STEP 71.2 ON n1 CANCELLED AT 2026-01-02T03:04:05 ***\n";
        for (job, size) in
            [71, 7].into_iter().flat_map(|job| (1..line.len()).map(move |n| (job, n)))
        {
            let mut watch = CancellationDetector::of_job(job);
            line.chunks(size).for_each(|piece| watch.read(piece));
            assert_eq!(watch.was_seen(), job == 71, "pieces of {size}");
        }
    }
}
