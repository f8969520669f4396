//! The complete form of a request, in which `cluster-remote` sends it to another host.
//!
//! This is not part of the stable API. Unlike the form that a service accepts, it holds the values
//! of secrets, and can ask for the variables of the process that reads it.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::num::{NonZeroU32, NonZeroU64};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use gang_run::{Input, Procs};
use run_supervisor::{Key, RunId, RunName};
use serde::{Deserialize, Serialize};
use task_sweep::Sweep;

use crate::environment::{EnvRequest, NamedValues};
use crate::request::Request;

/// An argument, a path or a variable. It is a JSON string, or an array of bytes if it is not UTF-8.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "TextOrBytes", into = "TextOrBytes")]
pub struct OsText(pub OsString);

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "a string, or an array of bytes")]
enum TextOrBytes {
    Text(String),
    Bytes(Vec<u8>),
}

impl OsText {
    /// Copies the text.
    pub fn new(text: impl AsRef<OsStr>) -> Self {
        Self(text.as_ref().to_owned())
    }
}

impl AsRef<OsStr> for OsText {
    fn as_ref(&self) -> &OsStr {
        &self.0
    }
}

impl From<OsText> for PathBuf {
    fn from(text: OsText) -> Self {
        text.0.into()
    }
}

impl From<TextOrBytes> for OsText {
    fn from(text: TextOrBytes) -> Self {
        Self(match text {
            TextOrBytes::Text(text) => text.into(),
            TextOrBytes::Bytes(bytes) => OsString::from_vec(bytes),
        })
    }
}

impl From<OsText> for TextOrBytes {
    fn from(text: OsText) -> Self {
        text.0.into_string().map_or_else(|text| Self::Bytes(text.into_vec()), Self::Text)
    }
}

/// A duration, as a number of seconds that may have a fraction.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Seconds(f64);

impl From<Duration> for Seconds {
    fn from(span: Duration) -> Self {
        Self(span.as_secs_f64())
    }
}

impl From<Seconds> for Duration {
    fn from(seconds: Seconds) -> Self {
        Self::try_from_secs_f64(seconds.0.max(0.0)).unwrap_or(Self::MAX)
    }
}

/// A file whose content must be the same on every node.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[allow(missing_docs)]
pub struct PortablePin {
    pub path: OsText,
    pub sha256: Option<String>,
}

/// Each field stands for the setter of [`Request`] that has its name.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
// It holds the values of secrets, so it has no `Debug`.
#[allow(missing_docs, missing_debug_implementations)]
pub struct PortableRequest {
    pub command: Vec<OsText>,
    pub name: Option<RunName>,
    pub profile: Option<String>,
    pub nodes: Option<NonZeroU32>,
    pub cpus: Option<NonZeroU32>,
    pub memory_mb: Option<NonZeroU64>,
    pub gpus: Option<u32>,
    pub mpi: Option<String>,
    pub procs_per_node: Procs,
    pub time_limit_s: Option<Seconds>,
    pub warn_before_s: Option<Seconds>,
    pub grace_s: Option<Seconds>,
    pub hang_timeout_s: Option<Seconds>,
    pub chdir: Option<OsText>,
    pub snapshot: Option<OsText>,
    /// The path that `snapshot` had on the host that it was uploaded from.
    #[serde(skip)]
    pub snapshot_origin: Option<PathBuf>,
    pub retries: u32,
    pub resumes: u32,
    pub restarts: u32,
    /// Names and values. A name without a value takes the caller's.
    pub env: Vec<(OsText, Option<OsText>)>,
    pub secrets: Vec<(OsText, Option<OsText>)>,
    pub env_prefixes: BTreeSet<OsText>,
    pub inherit_all_env: bool,
    pub pins: Vec<PortablePin>,
    pub key: Option<Key>,
    pub after: Vec<RunId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sweep: Option<Sweep>,
    #[serde(skip)]
    pub input: Option<Input>,
}

impl PortableRequest {
    /// Returns `true` if the request takes this variable from the caller, by name or by prefix.
    #[must_use]
    pub fn reads_variable(&self, name: &OsStr) -> bool {
        let mut named = self.env.iter().chain(&self.secrets);
        named.any(|(wanted, value)| value.is_none() && wanted.0 == name)
            || self.env_prefixes.iter().any(|it| name.as_bytes().starts_with(it.0.as_bytes()))
    }
}

impl From<Request> for PortableRequest {
    fn from(request: Request) -> Self {
        // Every field is named, so that a new one cannot be left behind unnoticed.
        let Request {
            command,
            procs,
            folder,
            pins,
            gpus,
            mpi,
            env: EnvRequest { named, secrets, prefixes, inherit_all },
            name,
            profile,
            nodes,
            cpus,
            memory_mb,
            time_limit,
            warn_before,
            grace,
            retries,
            sweep,
            key,
            after,
            snapshot,
            snapshot_origin,
            resumes,
            restarts,
            hang_timeout,
            input,
        } = request;
        let pairs = |values: NamedValues| {
            values.into_iter().map(|(name, value)| (OsText(name), value.map(OsText::new))).collect()
        };
        let pin = |(path, sha256)| PortablePin { path: OsText::new(path), sha256 };
        Self {
            command: command.into_iter().map(OsText).collect(),
            name,
            profile,
            nodes,
            cpus,
            memory_mb,
            gpus,
            mpi,
            procs_per_node: procs,
            time_limit_s: time_limit.map(Into::into),
            warn_before_s: warn_before.map(Into::into),
            grace_s: grace.map(Into::into),
            hang_timeout_s: hang_timeout.map(Into::into),
            chdir: folder.map(OsText::new),
            snapshot: snapshot.map(OsText::new),
            snapshot_origin,
            retries,
            sweep,
            resumes,
            restarts,
            env: pairs(named),
            secrets: pairs(secrets),
            env_prefixes: prefixes.into_iter().map(OsText).collect(),
            inherit_all_env: inherit_all,
            pins: pins.into_iter().map(pin).collect(),
            key,
            after,
            input,
        }
    }
}

impl From<PortableRequest> for Request {
    fn from(it: PortableRequest) -> Self {
        let values = |pairs: Vec<(OsText, Option<OsText>)>| {
            pairs
                .into_iter()
                .map(|(name, value)| (name.0, value.map(|it| Arc::from(it.0))))
                .collect()
        };
        Self {
            command: it.command.into_iter().map(|word| word.0).collect(),
            procs: it.procs_per_node,
            folder: it.chdir.map(Into::into),
            pins: it.pins.into_iter().map(|pin| (pin.path.into(), pin.sha256)).collect(),
            gpus: it.gpus,
            mpi: it.mpi,
            env: EnvRequest {
                named: values(it.env),
                secrets: values(it.secrets),
                prefixes: it.env_prefixes.into_iter().map(|prefix| prefix.0).collect(),
                inherit_all: it.inherit_all_env,
            },
            name: it.name,
            profile: it.profile,
            nodes: it.nodes,
            cpus: it.cpus,
            memory_mb: it.memory_mb,
            time_limit: it.time_limit_s.map(Into::into),
            warn_before: it.warn_before_s.map(Into::into),
            grace: it.grace_s.map(Into::into),
            retries: it.retries,
            sweep: it.sweep,
            key: it.key,
            after: it.after,
            snapshot: it.snapshot.map(Into::into),
            snapshot_origin: it.snapshot_origin,
            resumes: it.resumes,
            restarts: it.restarts,
            hang_timeout: it.hang_timeout_s.map(Into::into),
            input: it.input,
        }
    }
}
