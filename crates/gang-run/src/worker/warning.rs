//! Chooses which of a rank's processes get the warning, `SIGUSR1`.
//!
//! The signal kills a process that does not handle it, such as a wrapper script or `tee`. It also
//! must not reach the forked children of a program, which inherit its handler and would all start
//! to save a checkpoint. So it goes to the outermost processes that handle it.

use std::fs;

use signal_hook::consts::{SIGQUIT, SIGTSTP, SIGTTOU, SIGUSR1, SIGVTALRM};

const SHELLS: [&str; 9] = ["sh", "ash", "bash", "dash", "ksh", "ksh93", "mksh", "zsh", "busybox"];

/// What decides whether a process gets the warning.
pub(super) struct ProcessInfo {
    pid: u32,
    parent: u32,
    handling: Handling,
    /// A shell starts its background commands with `SIGQUIT` ignored.
    in_background: bool,
    /// A shell with job control ignores the signals that would stop it.
    pub(super) is_interactive_shell: bool,
}

#[derive(Clone, Copy)]
enum Handling {
    None,
    Program,
    ShellTrap,
    /// A shell that catches every fatal signal, as bash does to run its `EXIT` trap before it dies.
    /// Whether it also has a trap for the warning cannot be seen.
    ShellExitTrap,
}

impl ProcessInfo {
    /// Returns `None` if the process has exited.
    pub(super) fn read(pid: u32) -> Option<Self> {
        let status = fs::read(format!("/proc/{pid}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let field = |name| status.lines().find_map(|line| Some(line.strip_prefix(name)?.trim()));
        let has = |mask, signal: i32| {
            let bits = field(mask).and_then(|hex| u128::from_str_radix(hex, 16).ok());
            bits.is_some_and(|bits| bits >> (signal - 1) & 1 == 1)
        };
        let program = fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
        let is_shell = SHELLS.iter().any(|shell| program.ends_with(shell));
        let handling = match (has("SigCgt:", SIGUSR1), is_shell) {
            (false, _) => Handling::None,
            (true, false) => Handling::Program,
            (true, true) if has("SigCgt:", SIGVTALRM) => Handling::ShellExitTrap,
            (true, true) => Handling::ShellTrap,
        };
        let parent = field("PPid:")?.parse().ok()?;
        let in_background = has("SigIgn:", SIGQUIT);
        let is_interactive_shell = has("SigIgn:", SIGTSTP) && has("SigIgn:", SIGTTOU);
        Some(Self { pid, parent, handling, in_background, is_interactive_shell })
    }
}

/// Returns the processes to signal for the rank whose first process is `rank`. If none of them
/// handles the warning, that is the rank itself, as it would be under Slurm. An interactive shell
/// has nothing to save, and is spared.
pub(super) fn recipients(rank: u32, processes: &[ProcessInfo]) -> Vec<u32> {
    let first = processes.iter().find(|process| process.pid == rank);
    let found = first.map(|first| handlers(first, processes)).unwrap_or_default();
    let is_spared = first.is_some_and(|first| first.is_interactive_shell);
    if found.is_empty() && !is_spared { vec![rank] } else { found }
}

fn handlers(process: &ProcessInfo, processes: &[ProcessInfo]) -> Vec<u32> {
    let below = |include_background: bool| -> Vec<u32> {
        let children = processes.iter().filter(|child| child.parent == process.pid);
        let children = children.filter(|child| include_background || !child.in_background);
        children.flat_map(|child| handlers(child, processes)).collect()
    };
    match process.handling {
        _ if process.is_interactive_shell => below(true),
        Handling::None => below(true),
        Handling::Program => vec![process.pid],
        // A trap can forward the signal to a background command, which must not get it twice. But
        // a shell runs no trap until its foreground command has ended.
        Handling::ShellTrap => [vec![process.pid], below(false)].concat(),
        Handling::ShellExitTrap => {
            Some(below(true)).filter(|found| !found.is_empty()).unwrap_or(vec![process.pid])
        }
    }
}
