//! Asks the scheduler for the job's real time limit, and records it for the host of the gang.

use std::time::{Duration, Instant};
use std::{env, thread};

use bounded_command::{Command, Ending};

use crate::model::manifest::TimeLimitQuery;
use crate::model::paths::AttemptFolder;
use crate::model::spec::GangSpec;
use crate::model::time_limit::SchedulerLimit;
use crate::store::system::OS;

/// A job that is shorter than this never asks.
const FIRST_QUERY: Duration = Duration::from_secs(2);
/// How long before the warning, and before the limit, the job makes sure that they are still due.
const LEAD: Duration = Duration::from_millis(1500);
const QUERY_TIMEOUT: Duration = Duration::from_secs(30);

/// Follows the limit on a thread of its own, until the process exits.
pub(super) fn follow(query: TimeLimitQuery, spec: GangSpec, folder: AttemptFolder) {
    let started = Instant::now();
    let run = move || {
        let (mut known, mut regular) = (None, FIRST_QUERY);
        loop {
            let limit = known.map_or(spec.time_limit, |real| spec.follow_limit(real).limit);
            let warning =
                limit.zip(spec.warn_before).and_then(|(limit, lead)| limit.checked_sub(lead));
            let checks = [limit, warning].into_iter().filter_map(|time| time?.checked_sub(LEAD));
            let elapsed = started.elapsed();
            let next = checks.filter(|time| *time > elapsed).fold(regular, Duration::min);
            thread::sleep(next.saturating_sub(elapsed));
            if let Some(real) = ask(&query.command).filter(|real| known != Some(*real))
                && folder.write_time_limit(OS, real).is_ok()
            {
                known = Some(real);
            }
            regular = started.elapsed().saturating_add(query.interval);
        }
    };
    // Without the thread, the run keeps the limit that it asked for.
    let _ = thread::Builder::new().name("time-limit".into()).spawn(run);
}

fn ask(command: &[String]) -> Option<SchedulerLimit> {
    let (program, args) = command.split_first()?;
    let command = Command::new(program).args(args).envs(env::vars_os()).timeout(QUERY_TIMEOUT);
    let output = command.output().ok().filter(|output| output.ending == Ending::Exited(0))?;
    SchedulerLimit::parse(&String::from_utf8_lossy(&output.stdout.bytes))
}
