//! A private Slurm cluster with the frameworks on `PATH`, in a network that has only loopback.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::{env, fs, thread};

use slurm_lab::Lab;
use tempfile::TempDir;

const INSIDE: &str = "OPENAI4S_TEST_IN_NAMESPACE";

pub(crate) struct Cluster {
    lab: Lab,
    pub(crate) home: TempDir,
    pub(crate) path: Vec<PathBuf>,
}

/// The folder into which `.ci/install-frameworks` has put this environment.
pub(crate) fn installed(name: &str) -> PathBuf {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let cache = cache.unwrap_or_else(|| env::home_dir().unwrap().join(".cache"));
    let folder = cache.join("openai4s-cluster").join(name);
    assert!(folder.exists(), "no {folder:?}; run .ci/install-frameworks");
    folder
}

/// Runs the calling test again in namespaces of its own, and there calls `test`.
///
/// PyTorch's store and JAX's coordinator listen on every interface, so they must have only loopback.
/// The namespace for processes ends whatever a test leaves behind.
pub(crate) fn isolated(slurm_conf: &str, test: impl FnOnce(&mut Cluster)) {
    if env::var_os(INSIDE).is_some() {
        return test(&mut Cluster::start(slurm_conf));
    }
    // The C library resolves no name for Slurm on a host whose only address is 127.0.0.1.
    let prepare = r#"ip link set lo up && ip address add 127.0.0.2/8 dev lo && timeout 900 "$@""#;
    let output = Command::new("unshare")
        .args(["--net", "--pid", "--mount-proc", "--kill-child", "sh", "-c", prepare, "sh"])
        .arg(env::current_exe().unwrap())
        .args(["--ignored", "--exact", thread::current().name().unwrap()])
        .env(INSIDE, "1")
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && printed.contains(" 1 passed"), "{printed}");
}

impl Cluster {
    fn start(slurm_conf: &str) -> Self {
        let program = Path::new(env!("CARGO_BIN_EXE_openai4s-cluster")).parent().unwrap();
        let ours = ["frameworks", "torch", "mpich"].map(|name| installed(name).join("bin"));
        let system = env::var_os("PATH").unwrap();
        let path = ours.into_iter().chain([program.into()]).chain(env::split_paths(&system));
        let lab = Lab::without_accounting(slurm_conf);
        let cluster = Self { lab, home: tempfile::tempdir().unwrap(), path: path.collect() };
        cluster.configure("");
        cluster
    }

    /// Writes a `cluster.toml` with the profile `default`, followed by `more`.
    pub(crate) fn configure(&self, more: &str) {
        let profile = "[profiles.default]\ncpus = 2\nmemory_mb = 2000\nmax_nodes = 2";
        self.write("cluster.toml", &format!("[cluster]\npoll_interval_s = 1\n{profile}\n{more}"));
    }

    pub(crate) fn write(&self, name: &str, text: &str) {
        fs::write(self.home.path().join(name), text).unwrap();
    }

    pub(crate) fn output(&self, script: &str) -> Output {
        Command::new("sh")
            .args(["-ec", script])
            .current_dir(&self.home)
            .env_clear()
            .env("PATH", env::join_paths(&self.path).unwrap())
            .env("HOME", self.home.path())
            .env("OPENAI4S_DATA_DIR", self.home.path())
            .env("SLURM_CONF", self.lab.conf())
            // conda-forge's mpicc would use conda-forge's compiler, which knows the library's path.
            .env("MPICH_CC", "gcc")
            .env("LD_RUN_PATH", installed("mpich").join("lib"))
            .output()
            .unwrap()
    }

    /// Runs a script that must succeed, and returns its lines of output, sorted.
    #[track_caller]
    pub(crate) fn lines(&self, script: &str) -> Vec<String> {
        let output = self.output(script);
        assert!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
        let stdout = String::from_utf8(output.stdout).unwrap();
        // Some versions of Gloo log their connections to standard output.
        let lines = stdout.lines().filter(|line| !line.contains("[Gloo]"));
        let mut lines: Vec<_> = lines.map(str::to_owned).collect();
        lines.sort_unstable();
        lines
    }
}
