//! Times two sides in turn, so that a busy machine slows both alike.

use std::env;
use std::time::{Duration, Instant};

use tempfile::TempDir;

/// Chooses, measures and prints the ratios.
pub struct Bench {
    prefix: String,
}

impl Bench {
    pub fn new(prefix: String) -> Self {
        Self { prefix }
    }

    /// Whether the ratio was asked for. Ask before any costly set-up.
    pub fn wants(&self, name: &str) -> bool {
        name.starts_with(&self.prefix)
    }

    /// Reports that the other side is not installed.
    pub fn skip(&self, name: &str) {
        println!("{name}\tskipped");
    }

    /// Prints the median of each side over `rounds` turns, after one turn to warm up. A side does
    /// its work, checks the result, and returns the seconds that one operation took.
    pub fn compare(
        &self,
        name: &str,
        rounds: usize,
        mut ours: impl FnMut() -> f64,
        mut other: impl FnMut() -> f64,
    ) {
        assert!(rounds >= 5);
        let (a, b) = (0..=rounds).map(|_| (ours(), other())).skip(1).unzip();
        let (a, b) = (median(a), median(b));
        println!("{name}\t{}\t{}\t{:.2}", show(a), show(b), b / a);
    }
}

/// The usual size of an input, times `$SCALE` if that is set.
pub fn scaled(usual: usize) -> usize {
    usual * env::var("SCALE").map_or(1, |scale| scale.parse().expect("SCALE is a whole number"))
}

/// The seconds that each of `operations` took, when `work` does them all.
pub fn per_operation(operations: usize, work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64() / operations as f64
}

/// A scratch folder under `target`, because `/tmp` may be in memory, where a sync is free.
pub fn folder_on_disk() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

fn median(mut seconds: Vec<f64>) -> f64 {
    seconds.sort_by(f64::total_cmp);
    seconds[seconds.len() / 2]
}

fn show(seconds: f64) -> String {
    format!("{:.2?}", Duration::from_secs_f64(seconds))
}
