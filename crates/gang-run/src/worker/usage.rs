//! Measures the CPU time and memory of a worker's descendants, without a scheduler's accounting.

use std::fs;
use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

use crate::message::Usage;

/// Samples are frequent at first, so that a short command is measured too.
const MIN_INTERVAL: Duration = Duration::from_millis(100);
const MAX_INTERVAL: Duration = Duration::from_secs(2);
/// The unit of the times in `/proc`, which Linux keeps the same whatever its own tick is.
const CLOCK_TICK_MS: u64 = 10;

pub(super) struct UsageMeter {
    began: Instant,
    pub(super) next_sample: Instant,
    usage: Usage,
}

impl UsageMeter {
    pub(super) fn new() -> Self {
        let began = Instant::now();
        Self { began, next_sample: began + MIN_INTERVAL, usage: Usage::default() }
    }

    /// Returns the totals if they have changed. In `live`, parents must come before their children,
    /// so that a child which is reaped meanwhile is not counted twice.
    pub(super) fn sample(&mut self, live: &[u32]) -> Option<Usage> {
        let now = Instant::now();
        self.next_sample = now + ((now - self.began) / 4).clamp(MIN_INTERVAL, MAX_INTERVAL);
        let reaped = getrusage(UsageWho::RUSAGE_CHILDREN).ok()?;
        let micros = (reaped.user_time() + reaped.system_time()).num_microseconds();
        let mut cpu_time = Duration::from_micros(micros.unsigned_abs());
        // The kernel keeps the peak of each process, which shows what happens between samples.
        let (mut largest_kib, mut total_kib) = (u64::try_from(reaped.max_rss()).unwrap_or(0), 0);
        for pid in live {
            let read = |name| fs::read(format!("/proc/{pid}/{name}")).unwrap_or_default();
            cpu_time += cpu_time_in(&String::from_utf8_lossy(&read("stat"))).unwrap_or_default();
            let status = read("status");
            let status = String::from_utf8_lossy(&status);
            total_kib += kib_in(&status, "VmRSS:").unwrap_or(0);
            largest_kib = largest_kib.max(kib_in(&status, "VmHWM:").unwrap_or(0));
        }
        let usage = Usage {
            cpu_time: self.usage.cpu_time.max(cpu_time),
            peak_memory_bytes: self.usage.peak_memory_bytes.max(largest_kib.max(total_kib) << 10),
        };
        (std::mem::replace(&mut self.usage, usage) != usage).then_some(usage)
    }
}

/// Adds the user and system times of a process, and of the children that it has reaped.
pub(super) fn cpu_time_in(stat: &str) -> Option<Duration> {
    // The program's name comes before these fields, and may hold any character.
    let fields = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(4);
    let ticks: u64 = fields.map(|field| field.parse::<u64>().ok()).sum::<Option<_>>()?;
    Some(Duration::from_millis(ticks * CLOCK_TICK_MS))
}

pub(super) fn kib_in(status: &str, name: &str) -> Option<u64> {
    let value = status.lines().find_map(|line| line.strip_prefix(name))?;
    value.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_time_includes_reaped_children_whatever_the_programs_name() {
        let stat = "7 (a) b 1) S 1 7 7 0 -1 4194304 90 0 0 0 100 20 3 4 20 0 1 0 5";
        assert_eq!(cpu_time_in(stat), Some(Duration::from_millis(1270)));
    }
}
