//! Starts the user's ssh. Only the host's name and a fixed command appear among its arguments.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use openai4s_cluster::Cancel;

use super::diagnosis::diagnose;
use super::settings::{Notice, Settings};
use crate::error::Error;
use crate::sync::{lock, spawn};

/// These undo what a host's entry may set up for interactive logins, as scp does.
const OPENSSH_OPTIONS: [&str; 6] =
    ["-T", "-o", "RemoteCommand=none", "-o", "ClearAllForwardings=yes", "--"];
/// A login that runs a command often has a short `PATH`, so this also looks where the program is
/// usually installed. It is one line without `'`, `!` or `\`, which every login shell passes on.
const FIND_PROGRAM: &str = "for p in \"$HOME/.local/bin/$0\" \"$(command -v \"$0\")\" \
    \"$HOME/.cargo/bin/$0\"; do [ -x \"$p\" ] && exec \"$p\" serve --stdio; done; \
    echo \"$0 is not on the PATH, or in ~/.local/bin or ~/.cargo/bin\" >&2; exit 127";
/// How long ssh gets to exit by itself once its output has ended.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);
const KEPT_LINES: usize = 20;
const MAX_LINE_BYTES: u64 = 2048;

pub(super) fn check_host(host: &str) -> Result<(), Error> {
    // ssh puts the name into a ProxyCommand, which a shell reads.
    let is_plain = |c: char| c.is_alphanumeric() || "._-@:[]%/+=".contains(c);
    let is_option = host.split('@').any(|part| part.starts_with('-'));
    if (1..=255).contains(&host.len()) && host.chars().all(is_plain) && !is_option {
        return Ok(());
    }
    Err(Error::InvalidHost { host: host.chars().take(300).collect() })
}

/// Quotes the program's name or path for the host's shell, which expands only a leading `~/`.
pub(super) fn quote_program(program: &str) -> Result<String, Error> {
    let (home, rest) = program.strip_prefix("~/").map_or(("", program), |rest| ("~/", rest));
    let refuse = || Error::invalid(format_args!("{program:?} cannot be the name of a program"));
    if rest.is_empty() || program.starts_with('-') || program.contains(char::is_control) {
        return Err(refuse());
    }
    Ok(format!("{home}{}", shlex::try_quote(rest).map_err(|_| refuse())?))
}

/// Returns the command that starts the server on the host.
pub(super) fn serve_command(program: &str) -> Result<String, Error> {
    let quoted = quote_program(program)?;
    Ok(if program.contains('/') {
        format!("{quoted} serve --stdio")
    } else {
        format!("sh -c '{FIND_PROGRAM}' {quoted}")
    })
}

/// A running ssh command. Dropping it kills the command.
pub(super) struct SshProcess {
    child: Child,
    settings: Arc<Settings>,
    /// The last lines that ssh and the login printed.
    said: Arc<Mutex<VecDeque<String>>>,
    stderr_ended: Cancel,
    logged_in: Cancel,
}

impl SshProcess {
    pub(super) fn start(
        settings: &Arc<Settings>,
        remote_command: &str,
    ) -> Result<(Self, ChildStdin, ChildStdout), Error> {
        // ssh must stay in the terminal's process group to prompt, and so it gets Ctrl-C too. It
        // has to outlive that, to carry the request to stop and the run's last output.
        let mut script = OsString::from("trap '' INT QUIT; ");
        script.push(settings.ssh.as_deref().unwrap_or("exec ssh".as_ref()));
        script.push(" \"$@\"");
        // As with Git, a command that is not OpenSSH gets only the host and the remote command.
        let is_openssh = Path::new(&ssh_name(settings)).file_name() == Some(OsStr::new("ssh"));
        let mut child = Command::new("/bin/sh")
            .args(["-c".as_ref(), &*script, "sh".as_ref()])
            .args(OPENSSH_OPTIONS.iter().filter(|_| is_openssh))
            .args([&settings.host, remote_command])
            .env_clear()
            .envs(&settings.variables)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .map_err(|cause| Error::SshMissing { cause: cause.to_string() })?;
        let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let (said, stderr_ended, logged_in) = Default::default();
        let process = Self { child, settings: settings.clone(), said, stderr_ended, logged_in };
        let ((stdin, stdout), stderr) =
            pipes.ok_or_else(|| Error::SshMissing { cause: "it has no pipes".into() })?;
        process.read_stderr(stderr)?;
        Ok((process, stdin, stdout))
    }

    fn read_stderr(&self, stderr: ChildStderr) -> Result<(), Error> {
        let (settings, said) = (self.settings.clone(), self.said.clone());
        let (ended, logged_in) = (self.stderr_ended.clone(), self.logged_in.clone());
        spawn("remote-stderr", move || {
            let (mut stderr, mut line) = (BufReader::new(stderr), Vec::new());
            while let Ok(1..) = (&mut stderr).take(MAX_LINE_BYTES).read_until(b'\n', &mut line) {
                keep(&said, &line);
                if !logged_in.is_cancelled() {
                    let text = String::from_utf8_lossy(&line).trim_end().to_owned();
                    (settings.on_notice)(Notice::Login(text));
                }
                line.clear();
            }
            ended.cancel();
        })
    }

    /// Keeps a line that a login script printed on stdout, in case it explains a failure.
    pub(super) fn keep_noise(&self, line: &[u8]) {
        if !self.stderr_ended.is_cancelled() {
            keep(&self.said, &line[..line.len().min(MAX_LINE_BYTES as usize)]);
        }
    }

    pub(super) fn mark_logged_in(&self) {
        self.logged_in.cancel();
    }

    /// Waits a moment for ssh to exit, and returns its exit code.
    pub(super) fn wait(&mut self) -> Option<i32> {
        let deadline = Instant::now() + EXIT_TIMEOUT;
        while matches!(self.child.try_wait(), Ok(None)) && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(2));
        }
        self.child.try_wait().ok()??.code()
    }

    /// Returns the reason why the command ended before the handshake.
    pub(super) fn failure(mut self) -> Error {
        let exit = self.wait();
        // A master connection that persists keeps the pipe open.
        self.stderr_ended.sleep(Duration::from_millis(500));
        let said = Vec::from_iter(lock(&self.said).iter().cloned());
        diagnose(&self.settings.host, &ssh_name(&self.settings), exit, &said)
    }
}

impl Drop for SshProcess {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

/// Returns the first word of the ssh command.
fn ssh_name(settings: &Settings) -> String {
    let command = settings.ssh.as_deref().map(OsStr::to_string_lossy);
    let first = command.and_then(|command| shlex::Shlex::new(&command).next());
    first.unwrap_or_else(|| "ssh".to_owned())
}

fn keep(said: &Mutex<VecDeque<String>>, line: &[u8]) {
    let (mut said, text) = (lock(said), String::from_utf8_lossy(line));
    said.extend(Some(text.trim().to_owned()).filter(|text| !text.is_empty()));
    if said.len() > KEPT_LINES {
        said.pop_front();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_never_an_option_or_shell_syntax() {
        for host in ["login", "me@login.example", "ssh://me@[::1]:22", "me@site@jump", "a_b-c"] {
            assert!(check_host(host).is_ok(), "{host}");
        }
        for host in ["", "-oProxyCommand=x", "me@-v", "a b", "a;b", "$(x)", "`x`", "a\nb"] {
            assert_eq!(check_host(host).unwrap_err().code(), "invalid_host", "{host}");
        }
    }

    #[test]
    fn the_programs_path_stays_one_word() {
        assert_eq!(serve_command("~/my bin/x").unwrap(), "~/'my bin/x' serve --stdio");
        assert_eq!(serve_command("/a;b").unwrap(), "'/a;b' serve --stdio");
        assert!(!FIND_PROGRAM.contains(['\'', '!', '\\', '\n']));
    }
}
