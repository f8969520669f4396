//! What the tests share.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bootstrap_cred::{AllocationId, Authority, Claims, Clock, Credential, Error, Storage};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

pub(crate) const SECRET: &str = "worker-bootstrap-secret";
pub(crate) const LOG: &str = "fence.log";
pub(crate) const PYTHON_STATE: &str = "worker-bootstrap-state.json";
pub(crate) const HEAD_LEN: usize = 168;
pub(crate) const ENTRY_LEN: usize = 88;

pub(crate) const KEY: [u8; 32] = [7; 32];
pub(crate) const HOUR: Duration = Duration::from_hours(1);
pub(crate) const RETENTION: Duration = Duration::from_hours(24);
/// A whole hour.
pub(crate) const START: f64 = 1_800_000_000.0;

pub(crate) fn id(id: &str) -> AllocationId {
    id.parse().unwrap()
}

pub(crate) fn claims(allocation: &str, epoch: u64, rank: u32) -> Claims {
    Claims::new(id(allocation), epoch, rank)
}

pub(crate) fn issue(authority: &Authority, allocation: &str, epoch: u64, rank: u32) -> Credential {
    authority.issue(&claims(allocation, epoch, rank), HOUR).unwrap()
}

/// The error's code, or `ok`.
pub(crate) fn code<T>(result: Result<T, Error>) -> &'static str {
    result.err().map_or("ok", |error| error.code())
}

/// Signs without the crate's help. The strings must need no escapes.
pub(crate) fn signed(key: &[u8], claims: &Claims, expiry: &str, nonce: &str) -> Credential {
    let (id, epoch, rank) = (claims.allocation(), claims.epoch(), claims.rank());
    let fields = format!(
        r#""allocation_id":"{id}","epoch":{epoch},"expires_at":{expiry},"nonce":"{nonce}","rank":{rank}"#
    );
    let signature = hmac_hex(key, &format!("{{{fields}}}"));
    format!(r#"{{{fields},"signature":"{signature}"}}"#).parse().unwrap()
}

pub(crate) fn hmac_hex(key: &[u8], message: &str) -> String {
    let mac = Hmac::<Sha256>::new_from_slice(key).unwrap();
    hex::encode(mac.chain_update(message).finalize().into_bytes())
}

#[derive(Clone)]
pub(crate) struct TestClock(Arc<Mutex<f64>>);

impl TestClock {
    pub(crate) fn at(seconds: f64) -> Self {
        Self(Arc::new(Mutex::new(seconds)))
    }

    pub(crate) fn set(&self, seconds: f64) {
        *self.0.lock().unwrap() = seconds;
    }

    pub(crate) fn seconds(&self) -> f64 {
        *self.0.lock().unwrap()
    }

    pub(crate) fn open(&self, storage: &(impl Storage + Clone)) -> Result<Authority, Error> {
        Authority::builder(storage.clone()).clock(self.clone()).build()
    }
}

impl Clock for TestClock {
    fn now(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_secs_f64(self.seconds())
    }
}

pub(crate) fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cred/fixtures").join(name)
}

pub(crate) fn json_lines(path: PathBuf) -> Vec<serde_json::Value> {
    let text = fs::read_to_string(path).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub(crate) fn set_mode(path: impl AsRef<Path>, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

pub(crate) fn mode(path: impl AsRef<Path>) -> u32 {
    fs::symlink_metadata(path).unwrap().permissions().mode() & 0o7777
}

pub(crate) fn write_private(path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
    fs::write(&path, bytes).unwrap();
    set_mode(path, 0o600);
}

pub(crate) fn read_file(storage: &(impl Storage + Clone), name: &str) -> Vec<u8> {
    let mut storage = storage.clone();
    let mut bytes = vec![0; storage.size(name).unwrap().unwrap() as usize];
    storage.read(name, 0, &mut bytes).unwrap();
    bytes
}

pub(crate) fn write_file(storage: &(impl Storage + Clone), name: &str, bytes: &[u8]) {
    let mut storage = storage.clone();
    storage.create(name).unwrap();
    storage.write(name, 0, bytes).unwrap();
}

const CHILD: &str = "BOOTSTRAP_CRED_TEST_FOLDER";

/// Runs the calling test again in a process of its own, where [`child_folder`] gives `folder`.
pub(crate) fn child(folder: &Path) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.arg(std::thread::current().name().unwrap());
    command.args(["--exact", "--include-ignored", "--nocapture", "--quiet"]).env(CHILD, folder);
    command
}

pub(crate) fn child_folder() -> Option<PathBuf> {
    std::env::var_os(CHILD).map(PathBuf::from)
}

pub(crate) fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..<_>::default() }
}
