//! Reads `det shell list --json`, keeping nothing but a few checked fields of one shell.

use crate::shell_id::ShellId;
use serde::Serialize;
use serde_json::Value;
use std::fmt;

/// The state of a shell, as the Determined master reports it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "UPPERCASE")]
#[non_exhaustive]
pub enum State {
    /// The shell is waiting for resources.
    Queued,
    /// The shell's image is being pulled.
    Pulling,
    /// The shell's container is starting.
    Starting,
    /// The container is running, although sshd may not have started yet.
    Running,
    /// The shell holds its resources, and is waiting for something else.
    Waiting,
    /// The shell is being stopped.
    Terminating,
    /// The shell has ended and released its resources.
    Terminated,
    /// The master reported no state, or one that this crate does not know.
    Unspecified,
}

impl State {
    /// Returns `true` if the shell holds resources.
    #[must_use]
    pub fn is_active(self) -> bool {
        !matches!(self, Self::Queued | Self::Terminated | Self::Unspecified)
    }

    fn read(name: &str) -> Self {
        match name.strip_prefix("STATE_").unwrap_or(name) {
            "QUEUED" => Self::Queued,
            "PULLING" => Self::Pulling,
            "STARTING" => Self::Starting,
            "RUNNING" => Self::Running,
            "WAITING" => Self::Waiting,
            "TERMINATING" => Self::Terminating,
            "TERMINATED" => Self::Terminated,
            _ => Self::Unspecified,
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_uppercase())
    }
}

/// The fields of det's description of a shell that are safe to report.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Snapshot {
    /// The shell's id.
    pub shell_id: ShellId,
    /// The shell's state.
    pub state: State,
    /// The name of the user who owns the shell.
    pub username: String,
    /// The shell's resource pool.
    pub resource_pool: String,
    /// The id of the shell's workspace.
    pub workspace_id: u64,
}

/// A public key as `known_hosts` spells it: the type, a space and base64.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct HostKey(String);

impl HostKey {
    fn read(text: &str) -> Option<Self> {
        let mut words = text.split_ascii_whitespace();
        let (kind, blob) = (words.next()?, words.next()?);
        let kinds = [
            "ssh-rsa",
            "ssh-ed25519",
            "ecdsa-sha2-nistp256",
            "ecdsa-sha2-nistp384",
            "ecdsa-sha2-nistp521",
        ];
        let base64 = blob.bytes().all(|b| b.is_ascii_alphanumeric() || b"+/=".contains(&b));
        (kinds.contains(&kind) && base64).then(|| Self(format!("{kind} {blob}")))
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ListedShell {
    pub(crate) snapshot: Snapshot,
    pub(crate) host_key: Option<HostKey>,
}

/// The row of shell `id`, if it is listed. An error is fixed text: the reply holds private keys.
pub(crate) fn find(reply: &[u8], id: &ShellId) -> Result<Option<ListedShell>, &'static str> {
    let rows: Vec<Value> =
        serde_json::from_slice(reply).or(Err("its list of shells is not a JSON array"))?;
    let mut ours = rows.iter().filter(|row| row["id"] == id.as_str());
    let Some(row) = ours.next() else { return Ok(None) };
    if ours.next().is_some() {
        return Err("it lists the shell twice");
    }
    let name = |key: &str| {
        let plain = |text: &&str| text.len() <= 256 && !text.contains(char::is_control);
        row[key].as_str().filter(plain).map(str::to_owned)
    };
    let snapshot = Snapshot {
        shell_id: id.clone(),
        state: State::read(row["state"].as_str().ok_or("it gives the shell no state")?),
        username: name("username").ok_or("it gives the shell no usable owner")?,
        resource_pool: name("resourcePool").ok_or("it gives the shell no usable pool")?,
        workspace_id: row["workspaceId"].as_u64().ok_or("it gives the shell no workspace")?,
    };
    Ok(Some(ListedShell { snapshot, host_key: row["publicKey"].as_str().and_then(HostKey::read) }))
}
