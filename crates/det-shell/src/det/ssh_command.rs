//! Reads the line that `det shell show-ssh-command` prints. It is compared with what det must
//! print for our settings, and is never run.

use crate::config::values::{CertName, MasterUrl};
use crate::error::Error;
use crate::shell_id::ShellId;
use std::path::PathBuf;

const UNKNOWN_FORM: &str = "it is not of the form that det 0.26 to 0.38 prints";

/// What the command must agree with.
pub(crate) struct Expected<'a> {
    pub(crate) shell: &'a ShellId,
    pub(crate) master: &'a MasterUrl,
    pub(crate) noverify: bool,
    /// The `XDG_CACHE_HOME` that det was given.
    pub(crate) cache: &'a str,
}

/// How the tunnel decides to trust the master.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Trust {
    /// By det's defaults.
    Default,
    /// By the certificates that det copied beside the key.
    Bundle,
    NoVerify,
}

/// The values that are taken from det's ssh command.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Route {
    pub(crate) user: String,
    pub(crate) python: PathBuf,
    pub(crate) trust: Trust,
    pub(crate) cert_name: Option<CertName>,
}

/// Where det puts a shell's files, under its cache folder.
pub(crate) fn shell_folder(cache: &str, shell: &ShellId) -> String {
    format!("{cache}/determined/shell/{shell}")
}

pub(crate) fn read(output: &[u8], expected: &Expected) -> Result<Route, Error> {
    let refused = Error::ssh_command;
    let text = without_colour(&String::from_utf8_lossy(output));
    let mut lines = text.split(['\r', '\n']).map(str::trim).filter(|line| line.starts_with("ssh "));
    let (Some(line), None) = (lines.next(), lines.next()) else {
        return Err(refused("det printed no ssh command, or several"));
    };
    let words = split(line).filter(|_| !line.contains(char::is_control));
    let words = words.ok_or_else(|| refused(UNKNOWN_FORM))?;
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    let [
        "ssh",
        "-o",
        proxy,
        "-o",
        "StrictHostKeyChecking=no",
        "-tt",
        "-o",
        "IdentitiesOnly=yes",
        "-i",
        key,
        target,
    ] = words[..]
    else {
        return Err(refused(UNKNOWN_FORM));
    };

    let folder = shell_folder(expected.cache, expected.shell);
    if key.strip_prefix(&folder) != Some("/key") {
        return Err(refused("its key is not in the launcher's private folder"));
    }
    let (user, _) = (target.rsplit_once('@'))
        .filter(|(_, host)| *host == expected.shell.as_str())
        .ok_or_else(|| refused("it leads to another shell"))?;
    let plain = |b: u8| b.is_ascii_alphanumeric() || b"_.@-".contains(&b);
    if !user.starts_with(|c| c != '-') || !user.bytes().all(plain) {
        return Err(refused("its user's name is not made of ASCII letters, digits and `_.@-`"));
    }

    // det quotes neither its interpreter nor what is inside its quotes, so a shell could not split
    // this. Its fixed parts can.
    let (python, master, options) = (proxy.strip_prefix("ProxyCommand="))
        .and_then(|proxy| proxy.split_once(" -m determined.cli.tunnel "))
        .and_then(|(python, rest)| rest.split_once(" %h").map(|(url, rest)| (python, url, rest)))
        .filter(|(python, ..)| python.starts_with('/'))
        .ok_or_else(|| refused("its proxy is not det's tunnel"))?;
    if MasterUrl::try_from(master.to_owned()).as_ref() != Ok(expected.master) {
        return Err(refused("its master is not `master.url`"));
    }
    let bundle = format!(" --cert-file \"{folder}/cert_bundle\"");
    let (trust, options) = [(Trust::NoVerify, " --cert-file noverify"), (Trust::Bundle, &bundle)]
        .into_iter()
        .find_map(|(trust, option)| Some((trust, options.strip_prefix(option)?)))
        .unwrap_or((Trust::Default, options));
    if trust == Trust::NoVerify && !expected.noverify && !expected.master.is_plain_http() {
        return Err(Error::TlsNotVerified);
    }
    let cert_name = (options.strip_prefix(" --cert-name \""))
        .and_then(|name| CertName::try_from(name.strip_suffix('"')?.to_owned()).ok());
    if cert_name.is_none() && !options.is_empty() {
        return Err(refused("its tunnel has an unknown option, or a certificate from elsewhere"));
    }
    Ok(Route { user: user.to_owned(), python: python.into(), trust, cert_name })
}

fn without_colour(text: &str) -> String {
    let mut pieces = text.split("\x1b[");
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |plain, piece| {
        plain + piece.split_once(|c| ('@'..='~').contains(&c)).map_or("", |(_, rest)| rest)
    })
}

/// Undoes Python's `subprocess.list2cmdline`, in which a backslash is special only before a quote.
pub(crate) fn split(line: &str) -> Option<Vec<String>> {
    let mut words = Vec::new();
    let mut word: Option<String> = None;
    let (mut quoted, mut backslashes) = (false, 0);
    for c in line.chars() {
        if c == ' ' && !quoted {
            words.extend(word.take());
        } else if c == '"' {
            let word = word.get_or_insert_default();
            word.truncate(word.len() - usize::div_ceil(backslashes, 2));
            if backslashes % 2 == 1 {
                word.push('"');
            } else {
                quoted = !quoted;
            }
        } else {
            word.get_or_insert_default().push(c);
        }
        backslashes = if c == '\\' { backslashes + 1 } else { 0 };
    }
    words.extend(word);
    (!quoted).then_some(words)
}
