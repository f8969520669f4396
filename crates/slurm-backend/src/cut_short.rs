//! Notices that Slurm ended a step. Its exit code cannot say so: a command may exit 0 on `SIGTERM`.

/// Room for the line, with a long host name.
const KEPT: usize = 512;

/// Looks in a step's stderr for `*** STEP 7.1 ON n1 CANCELLED AT`.
#[derive(Debug)]
pub(crate) struct CutShort {
    opening: String,
    tail: Vec<u8>,
    seen: bool,
}

impl CutShort {
    pub(crate) fn of_job(job: u32) -> Self {
        Self { opening: format!("*** STEP {job}."), tail: Vec::new(), seen: false }
    }

    pub(crate) fn read(&mut self, piece: &[u8]) {
        self.tail.extend_from_slice(piece);
        let text = String::from_utf8_lossy(&self.tail);
        let mut lines = text.split(&self.opening).skip(1).filter_map(|rest| rest.lines().next());
        self.seen |= lines.any(|line| line.contains(" CANCELLED AT "));
        self.tail.drain(..self.tail.len().saturating_sub(KEPT));
    }

    pub(crate) fn was_seen(&self) -> bool {
        self.seen
    }
}

#[cfg(test)]
mod tests {
    use super::CutShort;

    #[test]
    fn only_our_jobs_line_counts_however_the_stream_is_cut() {
        let line =
            b"50%slurmstepd: error: *** STEP 71.2 ON n1 CANCELLED AT 2026-01-02T03:04:05 ***\n";
        for (job, size) in
            [71, 7].into_iter().flat_map(|job| (1..line.len()).map(move |n| (job, n)))
        {
            let mut watch = CutShort::of_job(job);
            line.chunks(size).for_each(|piece| watch.read(piece));
            assert_eq!(watch.was_seen(), job == 71, "pieces of {size}");
        }
    }
}
