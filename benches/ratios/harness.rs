//! Times two sides in turn, so that a busy machine slows both alike.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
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

    /// Runs the two sides in pairs, after one pair to warm up, and alternates which goes first. It
    /// prints each side's median, and the median and the range of the pairs' ratios. A side does its
    /// work, checks the result, and returns the seconds that one operation took.
    pub fn compare(
        &self,
        name: &str,
        rounds: usize,
        mut ours: impl FnMut() -> f64,
        mut other: impl FnMut() -> f64,
    ) {
        let pair = |round: usize| {
            if round.is_multiple_of(2) {
                (ours(), other())
            } else {
                let theirs = other();
                (ours(), theirs)
            }
        };
        let pairs: Vec<(f64, f64)> = (0..=rounds.max(7)).map(pair).skip(1).collect();
        let ratios: Vec<f64> = pairs.iter().map(|(ours, other)| other / ours).collect();
        let lowest = ratios.iter().copied().fold(f64::INFINITY, f64::min);
        let highest = ratios.iter().copied().fold(0.0, f64::max);
        let (ours, other) = pairs.into_iter().unzip();
        let (ours, other, ratio) = (show(median(ours)), show(median(other)), median(ratios));
        println!("{name}\t{ours}\t{other}\t{ratio:.2}\t{lowest:.2}-{highest:.2}");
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

/// Builds the optimised program, and returns its path.
pub fn build_program() -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    // ring's build script watches these, so inheriting them would rebuild the program on every run.
    let describes_us =
        |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in env::vars_os().filter(|(name, _)| describes_us(&name.to_string_lossy())) {
        cargo.env_remove(name);
    }
    assert!(
        cargo
            .args(["build", "--quiet", "--release", "--package", "openai4s-cluster-cli"])
            .status()
            .unwrap()
            .success()
    );
    Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("release/openai4s-cluster")
}

/// The Python that has PyTorch, if `.ci/install-torch` has been run.
pub fn torch_python() -> Option<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let cache = cache.or_else(|| Some(env::home_dir()?.join(".cache")));
    let named = env::var_os("OPENAI4S_TORCH_PYTHON").map(PathBuf::from);
    named.or_else(|| Some(cache?.join("openai4s-cluster/torch/bin/python"))).filter(|p| p.exists())
}

fn median(mut seconds: Vec<f64>) -> f64 {
    seconds.sort_by(f64::total_cmp);
    seconds[seconds.len() / 2]
}

fn show(seconds: f64) -> String {
    format!("{:.2?}", Duration::from_secs_f64(seconds))
}
