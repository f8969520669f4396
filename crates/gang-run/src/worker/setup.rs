//! Runs the plan's setup lines in a login bash, and reads back the state that they left.
//!
//! The shell ends by starting this program, which prints the state that it inherited. The ranks are
//! then started directly, so no shell ever sees their arguments or their secrets.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, PipeReader, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc::Receiver;
use std::thread;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{MemfdFlags, Mode, memfd_create};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit, umask};
use serde::{Deserialize, Serialize};

use super::processes::ProcessHandle;
use crate::environment;
use crate::message::{Exit, PreflightError};
use crate::os_text::{Env, OsText, Pairs};
use crate::program::{DESCRIBE, WORKER, own_program};

/// Its arguments are the folder, the two parts of the caller's `PATH`, the three words of the
/// command that prints the shell's state, and the setup lines. It writes to its stdin: each line's
/// number as the line starts, and then that state.
const SCRIPT: &str = r#"
exec 199>&0 </dev/null
cd -- "$1" || exit
# The login profile may have replaced PATH, or put another Python before the caller's.
case ":$PATH:" in *":$3:"*) ;; *) PATH=$PATH${3:+:$3} ;; esac
case "$PATH:" in "$2:"*) ;; *) PATH=${2:+$2:}$PATH ;; esac
for __openai4s_line in "${!__openai4s_keep_@}"; do
  export "${__openai4s_line#__openai4s_keep_}=${!__openai4s_line}"
  unset "$__openai4s_line"
done
__openai4s_describe=("${@:4:3}") __openai4s_lines=("${@:7}")
set --
for __openai4s_line in "${!__openai4s_lines[@]}"; do
  builtin echo "$__openai4s_line" >&199
  eval "${__openai4s_lines[__openai4s_line]}"
  __openai4s_status=$?
  ((__openai4s_status == 0)) || exit "$__openai4s_status"
done
unset __openai4s_line __openai4s_status
exec "${__openai4s_describe[@]}" >&199
"#;

/// How much of the end of the lines' output is shown, and how much of that a failure quotes.
const KEPT_OUTPUT: usize = 64 << 10;
const QUOTED: usize = 400;
const MAX_DESCRIPTION: u64 = 32 << 20;
const RESOURCES: [Resource; 10] = [
    Resource::As,
    Resource::Core,
    Resource::Cpu,
    Resource::Data,
    Resource::Fsize,
    Resource::Memlock,
    Resource::Nofile,
    Resource::Nproc,
    Resource::Rss,
    Resource::Stack,
];

/// The directory and the variables that the ranks start with.
pub(super) struct RankContext {
    pub(super) env: Env,
    pub(super) folder: PathBuf,
    /// What the setup lines printed.
    pub(super) printed: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
struct ShellState {
    env: Pairs,
    folder: OsText,
    umask: u32,
    limits: [(Option<u64>, Option<u64>); RESOURCES.len()],
}

/// Prints this process's variables, directory and limits. The setup shell runs it last.
pub(super) fn print_shell_state() -> io::Result<()> {
    let state = ShellState {
        env: Pairs::new(&std::env::vars_os().collect()),
        folder: OsText::new(std::env::current_dir()?),
        umask: umask(Mode::empty()).bits(),
        limits: RESOURCES.map(getrlimit).map(|limit| (limit.current, limit.maximum)),
    };
    let mut stdout = io::stdout();
    stdout.write_all(&serde_json::to_vec(&state)?)?;
    stdout.flush()
}

/// Runs the lines, and takes on their `umask` and limits, for the ranks to inherit.
pub(super) fn run(
    lines: &[String],
    before: &RankContext,
    processes: &ProcessHandle,
) -> Result<RankContext, PreflightError> {
    let (exit, record, printed) = run_shell(lines, before, processes).map_err(|error| {
        PreflightError::new(
            "setup_failed",
            format!("cannot run bash for the setup lines: {error}; check that the node has it"),
        )
    })?;
    let mut record = record.rsplit(|&byte| byte == b'\n');
    let state = record.next().and_then(|json| serde_json::from_slice(json).ok());
    let Some(ShellState { env, folder, umask: mask, limits }) = state else {
        let number = record.next().and_then(|line| str::from_utf8(line).ok()?.parse().ok());
        return Err(failure(lines, number, exit, &printed));
    };
    umask(Mode::from_bits_truncate(mask));
    for (resource, (current, maximum)) in RESOURCES.into_iter().zip(limits) {
        // Our child could set them, so we can.
        let _ = setrlimit(resource, Rlimit { current, maximum });
    }
    let env = environment::after_setup(env.into_env());
    Ok(RankContext { env, folder: folder.into_path(), printed })
}

fn run_shell(
    lines: &[String],
    before: &RankContext,
    processes: &ProcessHandle,
) -> io::Result<(Exit, Vec<u8>, Vec<u8>)> {
    let mut record = File::from(memfd_create("setup", MemfdFlags::CLOEXEC)?);
    let (output, sink) = io::pipe()?;
    let usual = ["/bin/bash", "/usr/bin/bash"].into_iter().find(|path| Path::new(path).exists());
    let path = before.env.get(OsStr::new("PATH")).map_or(OsStr::new(""), AsRef::as_ref);
    // The script restores these after the login profile has run.
    let kept = environment::USER_CHOICES.into_iter().filter_map(|name| {
        Some((format!("__openai4s_keep_{name}"), before.env.get(OsStr::new(name))?))
    });
    let mut bash = Command::new(usual.unwrap_or("bash"));
    bash.args(["--login", "-c", SCRIPT, "setup"])
        .arg(&before.folder)
        .args(environment::split_path(path))
        .arg(own_program())
        .args([WORKER, DESCRIBE])
        .args(lines)
        .env_clear()
        .envs(&before.env)
        .envs(kept)
        .stdin(record.try_clone()?)
        .stdout(sink.try_clone()?)
        .stderr(sink);
    let (exit, printed) = follow(output, &processes.run(bash))?;
    let mut recorded = Vec::new();
    record.rewind()?;
    record.take(MAX_DESCRIPTION).read_to_end(&mut recorded)?;
    Ok((exit, recorded, printed))
}

/// Reads the shell's output until it exits. A daemon that a line started may keep the pipe open.
fn follow(
    mut output: PipeReader,
    exit: &Receiver<io::Result<Exit>>,
) -> io::Result<(Exit, Vec<u8>)> {
    let (mut printed, mut buffer) = (Vec::new(), vec![0; KEPT_OUTPUT]);
    let exit = loop {
        let exited = exit.try_recv().ok();
        let wait = Timespec { tv_sec: 0, tv_nsec: if exited.is_some() { 0 } else { 20_000_000 } };
        if poll(&mut [PollFd::new(&output, PollFlags::IN)], Some(&wait)) == Ok(1) {
            let read = output.read(&mut buffer)?;
            printed.extend_from_slice(&buffer[..read]);
            printed.drain(..printed.len().saturating_sub(KEPT_OUTPUT));
            if read == 0 {
                let exit = exited.map_or_else(|| exit.recv().map_err(io::Error::other), Ok)??;
                return Ok((exit, printed));
            }
        }
        if let Some(exit) = exited {
            break exit?;
        }
    };
    thread::Builder::new().spawn(move || io::copy(&mut output, &mut io::sink()))?;
    Ok((exit, printed))
}

fn failure(lines: &[String], index: Option<usize>, exit: Exit, printed: &[u8]) -> PreflightError {
    let subject = match index.and_then(|index| Some((index + 1, lines.get(index)?))) {
        Some((number, line)) => {
            format!("setup line {number} ({:?})", &line[..line.floor_char_boundary(200)])
        }
        None => "the login shell for the setup lines".to_owned(),
    };
    let ending = match exit.code() {
        0 => "ended the shell".to_owned(),
        code => format!("failed with code {code}"),
    };
    let quoted =
        match String::from_utf8_lossy(&printed[printed.len().saturating_sub(QUOTED)..]).trim() {
            "" => String::new(),
            tail => format!(" after printing {tail:?}"),
        };
    PreflightError::new("setup_failed", format!("{subject} {ending}{quoted}; correct it"))
}
