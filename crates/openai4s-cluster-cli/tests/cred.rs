//! The `cred` commands, as a script sees them.
#![cfg(test)]

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

struct Site(TempDir);

impl Site {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn cred(&self, words: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_openai4s-cluster"));
        command.current_dir(&self.0).args(["--data-dir", "data", "cred"]).args(words.split(' '));
        command
    }

    fn ok(&self, words: &str) -> String {
        let output = self.cred(words).output().unwrap();
        assert!(output.status.success(), "{words}: {output:?}");
        String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
    }

    fn fails(&self, words: &str, exit: i32, code: &str) -> String {
        let output = self.cred(words).arg("--json").output().unwrap();
        let error: Value = serde_json::from_slice(&output.stderr).unwrap();
        assert_eq!((output.status.code(), &error["error"]), (Some(exit), &json!(code)), "{words}");
        assert!(output.stdout.is_empty());
        error["message"].as_str().unwrap().to_owned()
    }

    fn issue(&self, options: &str) -> String {
        self.ok(&format!("issue --out out {options}"))
    }

    fn refuses(&self, file: &str, code: &str) -> String {
        self.fails(&format!("consume {file}"), 1, code)
    }
}

#[test]
fn a_credential_is_consumed_once_from_a_file_or_stdin() {
    let site = Site::new();
    let file = site.issue("--allocation a --epoch 2 --rank 3 --ttl 86400");
    assert_eq!(file, "out/bootstrap-a-2-r3.json");
    let input = File::open(site.path(&file)).unwrap();
    let output = site.cred("consume - --json").stdin(input).output().unwrap();
    let admitted: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(admitted, json!({ "allocation": "a", "epoch": 2, "rank": 3 }));
    site.refuses(&file, "replayed");
}

#[test]
fn each_refusal_has_its_code() {
    let site = Site::new();
    let [stale, revoked] = ["a", "b"].map(|id| site.issue(&format!("--allocation {id} --epoch 0")));
    site.ok("fence --allocation a --epoch 1");
    site.ok("revoke --allocation b");
    site.refuses(&stale, "stale_epoch");
    site.refuses(&revoked, "revoked");
    site.fails("fence --allocation a --epoch 0", 1, "stale_epoch");
    site.fails("issue --allocation a --epoch 0 --out out", 1, "stale_epoch");
    site.fails("issue --allocation b --epoch 1 --out out", 1, "revoked");
    site.refuses(&site.issue("--allocation c --epoch 0 --ttl 0.000001"), "expired");
    let foreign = Site::new();
    fs::copy(foreign.path(&foreign.issue("--allocation a --epoch 0")), site.path("f")).unwrap();
    site.refuses("f", "forged");
    site.refuses("-", "malformed");
    site.refuses("missing", "credential_file");
}

#[test]
fn endless_input_is_refused() {
    let site = Site::new();
    let output = site.cred("consume -").stdin(File::open("/dev/zero").unwrap()).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("longer than 16 KiB"));
}

#[test]
fn bad_options_change_nothing() {
    let site = Site::new();
    for options in ["-1", "1.5", "0 --rank -1", "0 --rank 4294967296"] {
        site.fails(&format!("issue --out out --allocation a --epoch {options}"), 2, "usage");
    }
    for ttl in ["0", "-5", "nan", "inf", "1e300", "2592001", "soon"] {
        site.fails(&format!("issue --out out --allocation a --epoch 0 --ttl {ttl}"), 2, "usage");
    }
    site.fails("revoke --allocation=", 2, "usage");
    fs::write(site.path("file"), "").unwrap();
    site.fails("issue --allocation a --epoch 0 --out file/out", 1, "credential_file");
    assert_eq!(fs::read_dir(&site.0).unwrap().count(), 1);
}

#[test]
fn an_id_steers_neither_the_path_nor_the_terminal() {
    let site = Site::new();
    let file = site.issue("--allocation /../../\x1b[2J\n --epoch 0");
    assert_eq!(site.path(&file).parent().unwrap(), site.path("out"));
    assert!(!site.ok(&format!("consume {file}")).contains(char::is_control));
}

#[test]
fn one_of_sixteen_racing_consumers_wins() {
    let site = Site::new();
    let consume = format!("consume {}", site.issue("--allocation a --epoch 0"));
    let start = |_| site.cred(&consume).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    let racers: Vec<_> = (0..16).map(start).collect();
    let exits = racers.into_iter().map(|racer| racer.unwrap().wait().unwrap());
    assert_eq!(exits.filter(|exit| exit.success()).count(), 1);
}

#[test]
fn a_deleted_fence_names_its_remedy_and_the_remedy_works() {
    let site = Site::new();
    let file = site.issue("--allocation a --epoch 0");
    fs::remove_file(site.path("data/cluster/fence.log")).unwrap();
    let message = site.refuses(&file, "fence_unusable");
    assert!(message.contains("data/cluster/fence.log") && message.contains("cred rotate"));
    site.ok("rotate");
    site.refuses(&file, "forged");
    site.ok(&format!("consume {}", site.issue("--allocation a --epoch 0")));
}

#[test]
fn import_takes_over_and_says_how_to_give_python_a_new_secret() {
    let site = Site::new();
    fs::create_dir(site.path("data")).unwrap();
    let secret = site.path("data/worker-bootstrap-secret");
    fs::write(&secret, [7; 32]).unwrap();
    fs::set_permissions(&secret, Permissions::from_mode(0o600)).unwrap();
    let state = json!({ "consumed": {}, "epochs": { "a": 4 } }).to_string();
    fs::write(site.path("data/worker-bootstrap-state.json"), state).unwrap();

    site.issue("--allocation ours --epoch 0");
    site.fails("import data", 1, "fence_in_use");
    site.fails("import data/cluster", 1, "fence_unusable");
    site.ok("rotate");
    for words in ["import data", "import data --json"] {
        assert!(site.ok(words).contains("new secret: delete data/worker-bootstrap-secret"));
    }
    site.fails("issue --allocation a --epoch 3 --out out", 1, "stale_epoch");
    assert_eq!(fs::read(site.path("data/cluster/worker-bootstrap-secret")).unwrap(), [7; 32]);
    site.fails("import nowhere", 1, "fence_unusable");
}
