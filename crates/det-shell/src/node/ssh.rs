//! Our own ssh configuration. It holds no path from outside: ssh runs in the private folder, and
//! the tunnel's arguments are variables, so nothing depends on ssh's quoting or its expansions.

use crate::config::Config;
use crate::det::list::HostKey;
use crate::det::ssh_command::{Route, Trust, shell_folder};
use crate::error::Error;
use crate::private_files::{self, CACHE};
use crate::shell_id::ShellId;
use crate::tools::Tools;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

/// Where ssh puts its own messages, apart from the payload's.
pub(super) const LOG: &str = "ssh.log";
const PROBES: u64 = 4;

/// Writes the configuration into `folder`, and returns the command that starts the node's program.
pub(crate) fn prepare(
    config: &Config,
    tools: &Tools,
    folder: &Path,
    shell: &ShellId,
    route: &Route,
    host_key: Option<&HostKey>,
) -> Result<Command, Error> {
    if !tools.is_python(&route.python) {
        return Err(Error::ssh_command("its interpreter is not det's own; set `tools.python`"));
    }
    let key = folder.join(shell_folder(CACHE, shell)).join("key").symlink_metadata();
    if !key.is_ok_and(|key| key.is_file() && key.mode() & 0o077 == 0) {
        return Err(Error::ssh_command("its key is not a file that only you can read"));
    }
    let known_host = format!("{shell} {}\n", host_key.ok_or(Error::HostKeyMismatch)?.as_str());
    let text = configuration(shell, route, config.settings.limits.silence_timeout_s.0);
    private_files::write(&folder.join("known_hosts"), known_host.as_bytes())
        .and_then(|()| private_files::write(&folder.join("ssh_config"), text.as_bytes()))
        .map_err(Error::folder(folder))?;

    let python = config.program(config.settings.node.python.as_deref().unwrap_or("python3"));
    let python = python.to_string_lossy();
    let arguments = super::program::python_arguments();
    let words = [&*python].into_iter().chain(arguments.iter().map(String::as_str));
    let remote = shlex::try_join(words)
        .map_err(|error| Error::ConnectFailed { cause: error.to_string() })?;
    let mut command = Command::new(&tools.ssh);
    command
        .args(["-F", "ssh_config", "-E", LOG, shell.as_str(), &format!("exec {remote}")])
        .current_dir(folder)
        .envs(tools.settings.environment())
        // ssh hands the proxy to this shell.
        .env("SHELL", "/bin/sh")
        .env("TUNNEL_PYTHON", &tools.python)
        .env("TUNNEL_MASTER", &*config.settings.master.url)
        .env("TUNNEL_CERT_NAME", route.cert_name.as_deref().unwrap_or_default());
    Ok(command)
}

pub(crate) fn configuration(shell: &ShellId, route: &Route, silence_timeout: Duration) -> String {
    let files = shell_folder(CACHE, shell);
    let trust = match route.trust {
        Trust::Default => String::new(),
        Trust::Bundle => format!(" --cert-file {files}/cert_bundle"),
        Trust::NoVerify => " --cert-file noverify".to_owned(),
    };
    let name = route.cert_name.as_ref().map_or("", |_| r#" --cert-name "$TUNNEL_CERT_NAME""#);
    let (user, probe_s) = (&route.user, silence_timeout.as_secs().div_ceil(PROBES));
    format!(
        r#"User {user}
ProxyCommand "$TUNNEL_PYTHON" -m determined.cli.tunnel "$TUNNEL_MASTER" %h{trust}{name}
IdentityFile {files}/key
IdentitiesOnly yes
IdentityAgent none
PreferredAuthentications publickey
BatchMode yes
StrictHostKeyChecking yes
UserKnownHostsFile known_hosts
GlobalKnownHostsFile /dev/null
UpdateHostKeys no
CheckHostIP no
RequestTTY no
EscapeChar none
ConnectTimeout 60
ServerAliveInterval {probe_s}
ServerAliveCountMax {PROBES}
"#
    )
}
