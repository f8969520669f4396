//! The secret and state file of a Python OpenAI4S.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::fs::{File, TryLockError};
use std::io::{self, Read};
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::OFlags;
use serde::de::{self, Deserializer, MapAccess, Visitor};
use serde::{Deserialize, Serialize};

use super::state::{AllocationStatus, Hour, Key, LogRecord, RankBitmap};
use crate::error::Error;
use crate::file_names::LOG;
use crate::limits::MAX_LIFETIME;
use crate::lock;
use crate::private_file;
use crate::python_json;
use crate::secret::{Secret, SecretId};

const SECRET: &str = "worker-bootstrap-secret";
const STATE: &str = "worker-bootstrap-state.json";
/// About four million nonces. Python rewrites the whole file for each.
const MAX_STATE_LEN: u64 = 256 << 20;

const NOTE: &str = "This secret and fence have moved to openai4s-cluster. To run this service \
    again, delete worker-bootstrap-secret and then this file. Never delete this file alone.";

/// A summary of what [`Authority::import_python`](crate::Authority::import_python) imported.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Imported {
    /// The number of spent credentials that the Python service had recorded.
    pub spent: usize,
    /// The number of allocations for which it had recorded a current attempt.
    pub allocations: usize,
    /// Whether the service had a state file. It writes none until its first credential, so a
    /// deleted file cannot be detected. If this is `false` but the service did issue credentials,
    /// rotate the secret.
    pub had_state: bool,
    /// The service's secret file. To give the service a new secret, delete this file and then
    /// [`state_file`](Self::state_file).
    pub secret_file: PathBuf,
    /// The service's state file, which the service now refuses to load.
    pub state_file: PathBuf,
}

/// Python's state file. Python refuses a file with a third key, so adding `moved` disables it.
#[derive(Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct PythonState {
    #[serde(deserialize_with = "distinct")]
    consumed: BTreeMap<String, f64>,
    #[serde(deserialize_with = "distinct")]
    epochs: BTreeMap<String, u64>,
    #[serde(rename = "moved_to_openai4s_cluster", default, deserialize_with = "present")]
    #[serde(skip_serializing_if = "Option::is_none")]
    moved: Option<Moved>,
}

#[derive(Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Moved {
    /// The fingerprint that the importing fence had before. Only that fence may finish an import
    /// that was cut short, and once it has, no fence has this fingerprint any more.
    fence: String,
    note: String,
}

impl PythonState {
    pub(crate) fn parse(json: &[u8]) -> Result<Self, String> {
        if !python_json::is_object(json) {
            return Err("it is not a JSON object".to_owned());
        }
        // Serde's own message may quote the file, at any length.
        serde_json::from_slice(json).map_err(|error| {
            format!("it is damaged at line {}, column {}", error.line(), error.column())
        })
    }
}

fn present<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Moved>, D::Error> {
    Moved::deserialize(input).map(Some)
}

/// Reads an object whose keys are neither empty nor repeated.
fn distinct<'de, D: Deserializer<'de>, V: Deserialize<'de>>(
    input: D,
) -> Result<BTreeMap<String, V>, D::Error> {
    struct Distinct<V>(PhantomData<V>);

    impl<'de, V: Deserialize<'de>> Visitor<'de> for Distinct<V> {
        type Value = BTreeMap<String, V>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut input: A) -> Result<Self::Value, A::Error> {
            let mut map = BTreeMap::new();
            while let Some((key, value)) = input.next_entry::<String, V>()? {
                if key.is_empty() || map.insert(key, value).is_some() {
                    return Err(de::Error::custom("an empty or repeated key"));
                }
            }
            Ok(map)
        }
    }

    input.deserialize_map(Distinct(PhantomData))
}

pub(crate) struct PythonService {
    folder: PathBuf,
    pub(crate) secret: Secret,
    state: PythonState,
    had_state: bool,
    /// Keeps another import from finding the secret free before this one has marked it as taken.
    _lock: File,
}

impl PythonService {
    pub(crate) fn read(folder: &Path, timeout: Duration) -> Result<Self, Error> {
        let (secret_file, state_file) = (folder.join(SECRET), folder.join(STATE));
        let folder =
            secret_file.parent().filter(|path| *path != Path::new("")).unwrap_or(".".as_ref());
        // Our secret's file has the same name, and an import ends with the advice to delete it.
        if folder.join(LOG).exists() {
            let problem =
                "it belongs to one of this library's own state folders, not to a Python service"
                    .to_owned();
            return Err(Error::ImportUnusable { path: secret_file, problem });
        }
        let secret = read_secret(&secret_file).map_err(|cause| unusable(&secret_file, cause))?;
        let _lock = lock_secret(&secret_file, timeout)?;
        let state = read_state(&state_file).map_err(|cause| unusable(&state_file, cause))?;
        let had_state = state.is_some();
        Ok(Self {
            folder: folder.to_owned(),
            secret,
            state: state.unwrap_or_default(),
            had_state,
            _lock,
        })
    }

    /// Refuses a secret that has gone to any fence but this one.
    pub(crate) fn check_free_for(&self, fence: SecretId) -> Result<(), Error> {
        match &self.state.moved {
            Some(moved) if moved.fence != hex::encode(fence) => {
                Err(Error::AlreadyImported { path: self.folder.join(STATE) })
            }
            _ => Ok(()),
        }
    }

    /// Durably leaves the state file complete, but in a form that Python refuses.
    pub(crate) fn mark_imported(&mut self, fence: SecretId) -> Result<Imported, Error> {
        let state_file = self.folder.join(STATE);
        (self.state.moved)
            .get_or_insert_with(|| Moved { fence: hex::encode(fence), note: NOTE.to_owned() });
        let replace = || -> io::Result<()> {
            let staged = private_file::stage(&self.folder, &serde_json::to_vec(&self.state)?)?;
            staged.as_file().sync_all()?;
            staged.persist(&state_file)?;
            File::open(&self.folder)?.sync_all()
        };
        replace().map_err(|cause| unusable(&state_file, format_args!("writing it: {cause}")))?;
        Ok(Imported {
            spent: self.state.consumed.len(),
            allocations: self.state.epochs.len(),
            had_state: self.had_state,
            secret_file: self.folder.join(SECRET),
            state_file,
        })
    }

    pub(crate) fn records(&self, now: f64) -> impl Iterator<Item = LogRecord> {
        let record = |key, epoch, expiry, revoked| LogRecord {
            key,
            status: AllocationStatus { epoch, horizon: Hour::at_or_after(expiry), revoked },
            spent: RankBitmap::default(),
        };
        // Python does not limit lifetimes, and stores no expiry for an attempt. If a spent
        // credential has a longer lifetime than ours, stale credentials may have one too.
        let capped = now + MAX_LIFETIME.as_secs_f64();
        let last_expiry = self.state.consumed.values().copied().fold(capped, f64::max);
        let nonces = (self.state.consumed.iter())
            .map(move |(nonce, &expiry)| record(Key::nonce(nonce), 0, expiry, true));
        let epochs = (self.state.epochs.iter())
            .map(move |(id, &epoch)| record(Key::allocation(id), epoch, last_expiry, false));
        nonces.chain(epochs).chain([record(Key::import(), 0, last_expiry, true)])
    }
}

fn read_secret(path: &Path) -> io::Result<Secret> {
    let (file, metadata) = private_file::open_regular(path, OFlags::RDONLY)?;
    private_file::require_private(&metadata)?;
    Secret::new(&private_file::read_wiped(file, *Secret::LEN.end())?).map_err(|_| {
        io::Error::other(format!(
            "it has {} bytes, but a secret must have 32 to 1024",
            metadata.len()
        ))
    })
}

fn lock_secret(path: &Path, timeout: Duration) -> Result<File, Error> {
    let failed = |cause| unusable(path, cause);
    // NFS locks only a file that is open for writing.
    let open = |access| private_file::open_regular(path, access);
    let (file, _) = open(OFlags::RDWR).or_else(|_| open(OFlags::RDONLY)).map_err(failed)?;
    let try_lock = || match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    };
    let locked = lock::acquire(timeout, try_lock).map_err(failed)?;
    if locked { Ok(file) } else { Err(Error::Busy { path: path.to_owned() }) }
}

fn read_state(path: &Path) -> io::Result<Option<PythonState>> {
    // A dangling link is a lost file, not one that was never written.
    if path.symlink_metadata().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
        return Ok(None);
    }
    let (file, metadata) = private_file::open_regular(path, OFlags::RDONLY)?;
    if metadata.len() > MAX_STATE_LEN {
        return Err(io::Error::other("it is longer than 256 MiB"));
    }
    let mut json = Vec::new();
    file.take(MAX_STATE_LEN).read_to_end(&mut json)?;
    PythonState::parse(&json).map(Some).map_err(io::Error::other)
}

fn unusable(path: &Path, problem: impl Display) -> Error {
    Error::ImportUnusable { path: path.to_owned(), problem: problem.to_string() }
}
