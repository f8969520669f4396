//! Tracks and terminates every descendant of this process, including daemonized ones.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, set_child_subreaper, wait};

use crate::error::Error;

/// The longest delay before an exit is noticed.
const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// Finds and terminates all descendants of this process. It makes the process a child subreaper, so
/// descendants cannot escape with `setsid` or a double fork.
///
/// This affects the whole process. Use it in a program whose only job is to run its children, not
/// in a service where other code waits for children of its own.
///
/// ```
/// use bounded_command::Reaper;
/// use std::time::Duration;
///
/// let reaper = Reaper::new()?;
/// std::process::Command::new("sh").args(["-c", "sleep 60 &"]).status()?;
/// assert_eq!(reaper.descendants().len(), 1);
/// reaper.end_all(Duration::from_secs(1));
/// assert!(reaper.descendants().is_empty());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Reaper(());

impl Reaper {
    /// Makes this process a child subreaper, for the rest of its life.
    ///
    /// # Errors
    /// Fails if the kernel refuses, or if `/proc` is not mounted.
    pub fn new() -> Result<Self, Error> {
        fs::metadata("/proc/self/task").map_err(|cause| Error::Reaper { cause })?;
        set_child_subreaper(Some(getpid()))
            .map_err(|errno| Error::Reaper { cause: errno.into() })?;
        Ok(Self(()))
    }

    /// Returns the process ids of this process's children, including adopted orphans.
    #[must_use]
    pub fn children(&self) -> Vec<u32> {
        ProcessTree::read().children_of(std::process::id())
    }

    /// Returns the process ids of all descendants, parents first. A process that starts during the
    /// call may be missed.
    #[must_use]
    pub fn descendants(&self) -> Vec<u32> {
        let tree = ProcessTree::read();
        let mut found = tree.children_of(std::process::id());
        let mut seen: HashSet<u32> = found.iter().copied().collect();
        let mut next = 0;
        while let Some(&parent) = found.get(next) {
            found.extend(tree.children_of(parent).into_iter().filter(|&pid| seen.insert(pid)));
            next += 1;
        }
        found
    }

    /// Sends `SIGTERM` to every descendant, and `SIGKILL` to those still alive after `grace`.
    /// Returns when all of them have been reaped, and discards their exit codes.
    pub fn end_all(&self, grace: Duration) {
        let began = Instant::now();
        let mut terminated = HashSet::new();
        let mut backoff = Duration::from_micros(200);
        while reap() {
            if began.elapsed() >= grace {
                self.descendants().into_iter().for_each(|pid| send(pid, Signal::KILL));
            } else {
                // After the first pass only orphans get `SIGTERM`, because a process that a signal
                // handler starts is part of that handler's cleanup.
                let targets =
                    if terminated.is_empty() { self.descendants() } else { self.children() };
                for pid in targets.into_iter().filter(|&pid| terminated.insert(pid)) {
                    send(pid, Signal::TERM);
                    send(pid, Signal::CONT);
                }
            }
            thread::sleep(backoff);
            backoff = POLL_INTERVAL.min(backoff * 2);
        }
    }
}

/// Reaps the children that have exited, and returns `true` if any child is left.
fn reap() -> bool {
    loop {
        match wait(WaitOptions::NOHANG) {
            Ok(Some(_)) | Err(Errno::INTR) => {}
            Ok(None) => return true,
            Err(_) => return false,
        }
    }
}

fn send(pid: u32, signal: Signal) {
    if let Some(pid) = i32::try_from(pid).ok().and_then(Pid::from_raw) {
        // It may have exited since it was listed.
        let _ = kill_process(pid, signal);
    }
}

/// The parent-child relations between processes.
enum ProcessTree {
    /// The kernel lists each thread's children, so the cost does not grow with the machine's load.
    Listed,
    Scanned(HashMap<u32, Vec<u32>>),
}

impl ProcessTree {
    fn read() -> Self {
        if Path::new("/proc/thread-self/children").exists() { Self::Listed } else { Self::scan() }
    }

    fn scan() -> Self {
        let mut children: HashMap<u32, Vec<u32>> = HashMap::new();
        for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
            let pid = entry.file_name().to_str().and_then(|name| name.parse().ok());
            if let Some(pid) = pid
                && let Ok(stat) = fs::read(entry.path().join("stat"))
                && let Some(parent) = parent_in(&String::from_utf8_lossy(&stat))
            {
                children.entry(parent).or_default().push(pid);
            }
        }
        Self::Scanned(children)
    }

    fn children_of(&self, pid: u32) -> Vec<u32> {
        match self {
            Self::Scanned(children) => children.get(&pid).cloned().unwrap_or_default(),
            Self::Listed => {
                let mut children = Vec::new();
                for task in
                    fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten()
                {
                    let list = fs::read_to_string(task.path().join("children")).unwrap_or_default();
                    children.extend(list.split_whitespace().flat_map(str::parse::<u32>));
                }
                children
            }
        }
    }
}

/// Reads `PID (NAME) STATE PARENT ...`, where the name may hold spaces and brackets.
fn parent_in(stat: &str) -> Option<u32> {
    stat.rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_forge_its_parent() {
        assert_eq!(parent_in("7 (a) S 1 (b) R 42 7 7 0"), Some(42));
    }

    #[test]
    fn both_ways_of_listing_find_a_child() {
        let mut child = std::process::Command::new("sleep").arg("60").spawn().unwrap();
        let found =
            [ProcessTree::read(), ProcessTree::scan()].map(|f| f.children_of(std::process::id()));
        child.kill().unwrap();
        child.wait().unwrap();
        assert_eq!(found, [[child.id()], [child.id()]]);
    }
}
