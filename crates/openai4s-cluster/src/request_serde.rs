//! Deserializes a request, by calling the setters that a program would call.

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroU64};
use std::path::PathBuf;
use std::time::Duration;

use gang_run::Procs;
use run_supervisor::{Key, RunId, RunName};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use task_sweep::Sweep;

use crate::request::Request;

/// The `inherit_*` options are left out on purpose: they would hand a service's own variables and
/// secrets to whoever wrote the request.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a request")]
struct RequestFields {
    command: Vec<String>,
    name: Option<RunName>,
    profile: Option<String>,
    nodes: Option<NonZeroU32>,
    cpus: Option<NonZeroU32>,
    memory_mb: Option<NonZeroU64>,
    gpus: Option<u32>,
    mpi: Option<String>,
    procs_per_node: Option<ProcsField>,
    time_limit_s: Option<u64>,
    warn_before_s: Option<u64>,
    grace_s: Option<u64>,
    chdir: Option<PathBuf>,
    retries: Option<u32>,
    resumes: Option<u32>,
    restarts: Option<u32>,
    hang_timeout_s: Option<u64>,
    env: Option<BTreeMap<String, String>>,
    secrets: Option<SecretsField>,
    pins: Option<Vec<PinField>>,
    key: Option<Key>,
    after: Option<AfterField>,
    sweep: Option<Sweep>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "`procs_per_node` must be a number above 0, or \"gpu\"")]
enum ProcsField {
    Count(NonZeroU32),
    Word(ProcsWord),
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum ProcsWord {
    Gpu,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a pin, with a `path` and optionally a `sha256`")]
struct PinField {
    path: PathBuf,
    sha256: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "`after` must be the id of a run, or a list of such ids")]
enum AfterField {
    One(RunId),
    All(Vec<RunId>),
}

struct SecretsField(BTreeMap<String, String>);

impl<'de> Deserialize<'de> for SecretsField {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // The deserializer's own message would quote a value that has the wrong type.
        let refuse = |_| D::Error::custom("`secrets` must map each name to a string");
        BTreeMap::deserialize(deserializer).map(Self).map_err(refuse)
    }
}

impl<'de> Deserialize<'de> for Request {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let fields = RequestFields::deserialize(deserializer)?;
        let procs = fields.procs_per_node.map(|procs| match procs {
            ProcsField::Count(count) => Procs::Count(count),
            ProcsField::Word(ProcsWord::Gpu) => Procs::PerGpu,
        });
        let seconds = |count: Option<u64>| count.map(Duration::from_secs);
        let mut request = Self::new(fields.command);
        request = fields.name.into_iter().fold(request, Self::name);
        request = fields.profile.into_iter().fold(request, Self::profile);
        request = fields.nodes.into_iter().fold(request, Self::nodes);
        request = fields.cpus.into_iter().fold(request, Self::cpus);
        request = fields.memory_mb.into_iter().fold(request, Self::memory_mb);
        request = fields.gpus.into_iter().fold(request, Self::gpus);
        request = fields.mpi.into_iter().fold(request, Self::mpi);
        request = procs.into_iter().fold(request, Self::procs_per_node);
        request = seconds(fields.time_limit_s).into_iter().fold(request, Self::time_limit);
        request = seconds(fields.warn_before_s).into_iter().fold(request, Self::warn_before);
        request = seconds(fields.grace_s).into_iter().fold(request, Self::grace);
        request = fields.chdir.into_iter().fold(request, Self::chdir);
        request = fields.retries.into_iter().fold(request, Self::retries);
        request = fields.key.into_iter().fold(request, Self::key);
        request = fields.resumes.into_iter().fold(request, Self::resumes);
        request = fields.restarts.into_iter().fold(request, Self::restarts);
        request = seconds(fields.hang_timeout_s).into_iter().fold(request, Self::hang_timeout);
        request = fields.sweep.into_iter().fold(request, Self::sweep);
        request = match fields.after {
            Some(AfterField::One(run)) => request.after(run),
            Some(AfterField::All(runs)) => request.after_all(runs),
            None => request,
        };
        for (name, value) in fields.env.into_iter().flatten() {
            request = request.env(name, value);
        }
        for (name, value) in fields.secrets.into_iter().flat_map(|secrets| secrets.0) {
            request = request.secret(name, value);
        }
        for PinField { path, sha256 } in fields.pins.into_iter().flatten() {
            request = match sha256 {
                Some(sha256) => request.pin_digest(path, sha256),
                None => request.pin(path),
            };
        }
        Ok(request)
    }
}
