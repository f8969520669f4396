//! Everything that is known about one run.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::id::JobId;
use crate::seconds::{duration, optional_duration, optional_time};
use crate::status::{Reason, Status};

/// A run's status, together with its attempts, its ranks and its use of resources.
///
/// [`Supervisor::details`](crate::Supervisor::details) returns it. A field is `None` if its value is
/// not known. It serializes as one object, which also has the keys of [`Status::verbose`]. Times
/// become seconds since 1970, and text that is not UTF-8 gets replacement characters.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RunDetails {
    /// The run's status.
    #[serde(flatten, serialize_with = "verbose")]
    pub status: Status,
    /// The program and its arguments.
    #[serde(serialize_with = "lossy_words", deserialize_with = "words")]
    pub command: Vec<OsString>,
    /// The folder that the ranks run in. With a snapshot, it is in the copy.
    #[serde(serialize_with = "lossy_path")]
    pub folder: PathBuf,
    /// When the first attempt started.
    #[serde(serialize_with = "unix_seconds", deserialize_with = "optional_time")]
    pub started: Option<SystemTime>,
    /// When the run ended.
    #[serde(serialize_with = "unix_seconds", deserialize_with = "optional_time")]
    pub ended: Option<SystemTime>,
    /// When the scheduler expects a pending job to start.
    #[serde(serialize_with = "unix_seconds", deserialize_with = "optional_time")]
    pub estimated_start: Option<SystemTime>,
    /// A message for people that says why a run has not started. Do not parse it.
    pub waiting_for: Option<String>,
    /// The host names of the current attempt's nodes, in the order of their ranks.
    pub nodes: Option<Vec<String>>,
    /// The attempts, oldest first. The last one is the current one. For a sweep, they are those of
    /// each of its jobs in turn.
    pub attempts: Vec<AttemptDetails>,
    /// The ranks of the current attempt, since its last restart.
    pub ranks: Option<Vec<RankDetails>>,
    /// What all the attempts together have used.
    pub usage: Option<ResourceUsage>,
}

/// One attempt of a run, which has one allocation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct AttemptDetails {
    /// The attempt's number, starting from 0.
    pub epoch: u64,
    /// The scheduler's id for the attempt's job.
    pub backend_id: Option<JobId>,
    /// When the job started.
    #[serde(serialize_with = "unix_seconds", deserialize_with = "optional_time")]
    pub started: Option<SystemTime>,
    /// When the attempt ended. If its job was killed, this is when the job last reported.
    #[serde(serialize_with = "unix_seconds", deserialize_with = "optional_time")]
    pub ended: Option<SystemTime>,
    /// Why the attempt ended, if it was not simply that the command exited.
    pub reason: Option<Reason>,
    /// How many times the ranks were started again within this attempt.
    pub restarts: Option<u32>,
}

/// One rank of a run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RankDetails {
    /// The rank's number.
    pub rank: u32,
    /// The host name of its node.
    pub node: Option<String>,
    /// Whether it still runs.
    pub state: RankState,
    /// Its exit code, or 128 plus the number of the signal that killed it.
    pub exit_code: Option<u8>,
    /// When it last printed anything.
    #[serde(serialize_with = "unix_seconds", deserialize_with = "optional_time")]
    pub last_output: Option<SystemTime>,
}

/// Whether a rank still runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RankState {
    /// The rank's process is running.
    Running,
    /// The rank's process has ended, or was lost with its node.
    Exited,
}

/// The time and memory that a run has used, as its workers measured them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ResourceUsage {
    /// How long the attempts have held their nodes. It serializes as `wall_s`.
    #[serde(rename = "wall_s", serialize_with = "seconds", deserialize_with = "duration")]
    pub wall_time: Duration,
    /// The CPU time on all nodes together. It serializes as `cpu_s`.
    #[serde(rename = "cpu_s", serialize_with = "optional_seconds")]
    #[serde(deserialize_with = "optional_duration")]
    pub cpu_time: Option<Duration>,
    /// The peak resident memory of the fullest node, in MiB.
    pub max_rss_mib: Option<u64>,
    /// The share of its CPUs' time that the run used, from 0 to 1.
    pub cpu_efficiency: Option<f64>,
    /// The share of a node's memory request that the fullest node used, from 0 to 1.
    pub memory_efficiency: Option<f64>,
}

fn verbose<S: Serializer>(status: &Status, serializer: S) -> Result<S::Ok, S::Error> {
    status.verbose().serialize(serializer)
}

fn lossy_words<S: Serializer>(words: &[OsString], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(words.iter().map(|word| word.to_string_lossy()))
}

fn words<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<OsString>, D::Error> {
    Ok(Vec::<String>::deserialize(from)?.into_iter().map(Into::into).collect())
}

fn lossy_path<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}

fn unix_seconds<S: Serializer>(time: &Option<SystemTime>, to: S) -> Result<S::Ok, S::Error> {
    let since_1970 = time.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
    since_1970.map(|span| span.as_secs()).serialize(to)
}

fn seconds<S: Serializer>(span: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    // Dividing whole milliseconds gives a number that prints with three decimals.
    serializer.serialize_f64(span.as_millis() as f64 / 1000.0)
}

fn optional_seconds<S: Serializer>(span: &Option<Duration>, to: S) -> Result<S::Ok, S::Error> {
    match span {
        Some(span) => seconds(span, to),
        None => to.serialize_none(),
    }
}
