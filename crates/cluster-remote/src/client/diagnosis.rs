//! Decides why an ssh command ended before the handshake. No I/O.

use crate::error::Error;

/// What ssh says when another try would only risk locking the account.
const REFUSALS: [&str; 5] = [
    "Permission denied",
    "Host key verification failed",
    "Too many authentication failures",
    "Bad configuration option",
    "Bad owner or permissions",
];
/// What ssh says when it made no connection.
const NO_CONNECTION: [&str; 3] =
    ["Could not resolve hostname", "connect to host", "Can't open user config file"];
const NOT_FOUND: [&str; 4] =
    ["not found", "command not found", "No such file or directory", "Permission denied"];
/// The exit code of ssh for its own errors.
const SSH_FAILED: i32 = 255;
/// The exit codes of the script that installs the program.
pub(super) const CANNOT_RUN_BUILD: i32 = 86;
pub(super) const CANNOT_WRITE_BUILD: i32 = 87;

/// Returns the error for a login that ended with this exit code, after printing the lines `said`.
pub(super) fn diagnose(host: &str, ssh: &str, exit: Option<i32>, said: &[String]) -> Error {
    let find = |phrases: &[&str]| {
        said.iter().rfind(|line| phrases.iter().any(|phrase| line.contains(phrase))).cloned()
    };
    let cause = match (said, exit) {
        ([.., before, last], _) => format!("{before} / {last}"),
        ([last], _) => last.clone(),
        ([], Some(code)) => format!("ssh exited with code {code}"),
        ([], None) => "ssh was ended by a signal".to_owned(),
    };
    let (host, last) = (host.to_owned(), said.last().cloned().unwrap_or_else(|| cause.clone()));
    match exit {
        Some(126 | 127) if NOT_FOUND.iter().any(|it| last.ends_with(&format!("{ssh}: {it}"))) => {
            Error::SshMissing { cause: last }
        }
        Some(126 | 127) => Error::ProgramMissing { host, cause: last },
        // The dynamic loader exits with 1.
        Some(1) if last.contains("GLIBC_") => Error::ProgramMissing { host, cause: last },
        Some(2) if find(&["unrecognized subcommand"]).is_some() => {
            Error::VersionMismatch { host, found: "is too old to serve a client".into() }
        }
        Some(CANNOT_RUN_BUILD) => Error::NoSuitableBuild { host, cause: last },
        Some(CANNOT_WRITE_BUILD) => Error::io(format_args!("install the program on {host}"), last),
        Some(SSH_FAILED) => match (find(&REFUSALS), find(&NO_CONNECTION)) {
            (_, Some(cause)) => Error::Unreachable { host, cause },
            (Some(cause), _) => Error::LoginFailed { host, cause },
            _ => Error::ConnectionLost { host, cause },
        },
        _ => Error::ConnectionLost { host, cause },
    }
}
