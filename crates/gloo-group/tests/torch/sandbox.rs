//! Each test runs itself again in a network namespace, with the `rank` example built for it.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::{env, thread};

use crate::namespace;

pub(crate) const PORT: u16 = 29500;
/// Set inside the namespace, to the path of the `rank` example.
const INSIDE: &str = "GLOO_TEST_EXAMPLE";

pub(crate) struct Sandbox {
    pub(crate) example: PathBuf,
    pub(crate) python: PathBuf,
}

impl Sandbox {
    pub(crate) fn python(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.python);
        command.args(arguments).env("GLOO_SOCKET_IFNAME", "lo").env("OMP_NUM_THREADS", "1");
        command
    }
}

pub(crate) fn as_rank(command: &mut Command, rank: usize, world_size: usize) -> &mut Command {
    command.env("RANK", rank.to_string()).env("WORLD_SIZE", world_size.to_string());
    command.env("MASTER_ADDR", "127.0.0.1").env("MASTER_PORT", PORT.to_string())
}

/// Runs the calling test in new namespaces.
pub(crate) fn enter(test: impl FnOnce(&Sandbox)) {
    static EXAMPLE: LazyLock<String> = LazyLock::new(build_example);
    // Each Python takes hundreds of megabytes, and seconds to start.
    static TURN: Mutex<()> = Mutex::new(());

    let python = namespace::python();
    if let Some(example) = env::var_os(INSIDE) {
        return test(&Sandbox { example: example.into(), python });
    }
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let output = namespace::loopback_only()
        .arg(env::current_exe().unwrap())
        .args(["--ignored", "--exact", thread::current().name().unwrap()])
        .env(INSIDE, &*EXAMPLE)
        .output()
        .unwrap();
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(output.status.success() && stdout.contains("1 passed"), "{stdout}{stderr}");
}

/// Cargo does not build examples for one test target, nor tell a test where they are.
fn build_example() -> String {
    let output = Command::new(env!("CARGO"))
        .args(["build", "--quiet", "--example=rank", "--message-format=json"])
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .stderr(Stdio::inherit())
        .output()
        .unwrap();
    assert!(output.status.success());
    serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<serde_json::Value>()
        .find_map(|message| Some(message.unwrap()["executable"].as_str()?.to_owned()))
        .unwrap()
}
