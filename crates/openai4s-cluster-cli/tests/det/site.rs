//! A project folder, a master to steer, and launchers to watch.

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};
use tempfile::TempDir;

pub(crate) const SHELL: &str = "11111111-2222-4333-8444-555555555555";
pub(crate) const HERE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/det");
/// Special to ssh, to a shell, to det's quoting or to our placeholders.
const AWKWARD: &str = r#"a b%x ${HOME} é'"\ {{stage}}"#;

pub(crate) fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(300);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Runs a script in `folder`, and returns what it printed.
pub(crate) fn sh(folder: &Path, script: &str) -> String {
    let output = Command::new("sh").args(["-ec", script]).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub(crate) fn is_alive(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

fn quoted(path: impl AsRef<Path>) -> String {
    serde_json::to_string(path.as_ref()).unwrap()
}

pub(crate) struct Site {
    /// The files that steer the master.
    pub(crate) master: TempDir,
    pub(crate) project: PathBuf,
    server: Option<Child>,
    settings: Vec<String>,
    secret: String,
}

impl Site {
    fn new(state: &str) -> Self {
        let master = tempfile::tempdir().unwrap();
        let project = master.path().join(AWKWARD);
        fs::create_dir_all(project.join("staging")).unwrap();
        let secret = "TOP-SECRET".to_owned();
        let mut site = Self { master, project, server: None, settings: Vec::new(), secret };
        site.steer("state", state);
        site.steer("after-kill", "TERMINATED");
        sh(&site.project, "mkdir run; echo '{}' > run/plan.json");
        site.pin("plan", "run/plan.json");
        site.set(
            "master.allow_http = true\nshell.workspace_id = 123\nshell.pool = 'compute'
            limits.budget_s = 3600\nlimits.poll_interval_s = 0.1\nlimits.stop_grace_s = 1
            limits.outage_timeout_s = 240
            node.staging_dir = 'staging'\npayload.command = ['touch', 'ran']",
        );
        site
    }

    /// With a script for det, which contacts nothing.
    pub(crate) fn scripted(state: &str) -> Self {
        let mut site = Self::new(state);
        let (script, name) = (quoted(format!("{HERE}/fake-det")), site.master.path().file_name());
        site.set(&format!(
            "master.url = 'http://127.0.0.1/{}'
            tools.det = {script}\ntools.python = {script}\ntools.ssh = 'false'",
            name.unwrap().display()
        ));
        site
    }

    pub(crate) fn real(state: &str) -> Self {
        Self::new(state).serve("http")
    }

    /// Its certificate is `tls.pem` in the master's folder, for the name `master.test`.
    pub(crate) fn real_with_tls() -> Self {
        let site = Self::new("RUNNING");
        sh(
            site.master.path(),
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout tls.key \
             -out tls.pem -subj /CN=master.test -addext subjectAltName=DNS:master.test",
        );
        site.serve("https")
    }

    fn serve(mut self, scheme: &str) -> Self {
        let cache = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
        let cache = cache.unwrap_or_else(|| std::env::home_dir().unwrap().join(".cache"));
        let det = std::env::var_os("OPENAI4S_DET")
            .map_or(cache.join("openai4s-cluster/det/bin/det"), PathBuf::from);
        assert!(det.exists(), "run .ci/install-det, or set OPENAI4S_DET");
        assert!(Path::new("/usr/sbin/sshd").exists(), "install OpenSSH's server");
        if rustix::process::geteuid().is_root() {
            fs::create_dir_all("/run/sshd").unwrap();
        }
        // As in Determined, one key is both the host's and the user's.
        let folder = self.master.path();
        self.secret = sh(
            folder,
            "ssh-keygen -q -t rsa -b 2048 -m PEM -N '' -f key; cp key host; sed -n 3p key",
        );
        self.steer(
            "sshd_config",
            &format!(
                "HostKey {0}/host\nAuthorizedKeysFile {0}/key.pub\nStrictModes no\nUsePAM yes
                PasswordAuthentication no\nKbdInteractiveAuthentication no\nSetEnv HOME={0}\n",
                folder.display()
            ),
        );
        let mut server = Command::new(det.with_file_name("python3"))
            .args([&Path::new(HERE).join("master.py"), folder])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::create(folder.join("master.log")).unwrap())
            .spawn()
            .unwrap();
        let port = BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        self.server = Some(server);
        self.set(&format!(
            "master.url = '{scheme}://127.0.0.1:{port}'\ntools.det = {}",
            quoted(det)
        ));
        self
    }

    /// Sets dotted keys of the configuration, one to a line.
    pub(crate) fn set(&mut self, lines: &str) {
        for line in lines.lines().map(str::trim) {
            self.settings.retain(|old| old.split(' ').next() != line.split(' ').next());
            self.settings.push(line.to_owned());
        }
        fs::write(self.project.join("launch.toml"), self.settings.join("\n")).unwrap();
    }

    pub(crate) fn script(&mut self, table: &str, script: &str) {
        self.set(&format!("{table}.command = ['sh', '-c', {}, 'sh']", quoted(script)));
    }

    pub(crate) fn digest(&self, file: &str) -> String {
        sh(&self.project, &format!("sha256sum < {file}"))[..64].to_owned()
    }

    pub(crate) fn pin(&mut self, table: &str, file: &str) {
        self.set(&format!("{table}.path = '{file}'\n{table}.sha256 = '{}'", self.digest(file)));
    }

    pub(crate) fn steer(&self, file: &str, text: &str) {
        fs::write(self.master.path().join("new"), text).unwrap();
        fs::rename(self.master.path().join("new"), self.master.path().join(file)).unwrap();
    }

    pub(crate) fn mend(&self, file: &str) {
        fs::remove_file(self.master.path().join(file)).unwrap();
    }

    pub(crate) fn calls(&self, name: &str) -> usize {
        let calls = fs::read_to_string(self.master.path().join("calls")).unwrap_or_default();
        calls.lines().filter(|call| *call == name).count()
    }

    pub(crate) fn has(&self, file: &str) -> bool {
        self.project.join(file).exists()
    }

    pub(crate) fn read(&self, file: &str) -> String {
        fs::read_to_string(self.project.join(file)).unwrap()
    }

    pub(crate) fn status(&self) -> Value {
        serde_json::from_str(&self.read("run/queue-launcher-status.json")).unwrap()
    }

    pub(crate) fn log(&self) -> String {
        sh(&self.project, "cat run/launcher-ssh-*.log 2>/dev/null || true")
    }

    pub(crate) fn staging_is_empty(&self) -> bool {
        self.project.join("staging").read_dir().unwrap().next().is_none()
    }

    pub(crate) fn command(&self, subcommand: &str, args: &[&str]) -> Command {
        let mut command = Command::new("env");
        command
            // The tests themselves may be running under nohup.
            .args(["--default-signal=HUP", env!("CARGO_BIN_EXE_openai4s-cluster")])
            .args(["--json", "det", subcommand])
            .arg(self.project.join("launch.toml"))
            .args(args)
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .env("HOME", &self.project)
            .env("DET_TEST_MASTER", self.master.path())
            .envs([("DET_USER", "alice"), ("DET_PASS", "Password1")]);
        command
    }

    pub(crate) fn run(&self) -> Command {
        self.command("run", &["--shell-id", SHELL])
    }

    /// The exit code of `det check`, and its result or its error.
    pub(crate) fn check(&self) -> (i32, Value) {
        let Output { status, stdout, stderr } = self.command("check", &[]).output().unwrap();
        (status.code().unwrap(), serde_json::from_slice(&[stdout, stderr].concat()).unwrap())
    }

    pub(crate) fn launch(&self) -> Launch<'_> {
        self.launch_with(&mut self.run())
    }

    pub(crate) fn launch_with(&self, command: &mut Command) -> Launch<'_> {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let output = self.master.path().join(COUNT.fetch_add(1, Ordering::Relaxed).to_string());
        let file = File::create(&output).unwrap();
        command.stdout(file.try_clone().unwrap()).stderr(file).process_group(0);
        Launch { site: self, child: command.spawn().unwrap(), output }
    }

    #[track_caller]
    pub(crate) fn assert_released(&self) {
        let status = self.status();
        assert_eq!(status["release_confirmed"], true, "{status}");
        assert!(self.calls("kill") > 0 && self.staging_is_empty());
        assert_eq!(self.calls("start"), 0);
        assert!(!self.has(&format!(".openai4s/cluster/det/{SHELL}")), "the key is left");
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "{}",
                sh(self.master.path(), "tail -n 20 [0-9]* master.log || true") + &self.log()
            );
        }
        if let Some(server) = &mut self.server {
            drop(server.stdin.take());
            let _ = server.wait();
        }
    }
}

pub(crate) struct Launch<'a> {
    site: &'a Site,
    child: Child,
    output: PathBuf,
}

impl Launch<'_> {
    fn printed(&self) -> String {
        fs::read_to_string(&self.output).unwrap()
    }

    /// The names of the events so far, without repeats.
    pub(crate) fn events(&self) -> Vec<String> {
        let name =
            |line| Some(serde_json::from_str::<Value>(line).ok()?["event"].as_str()?.to_owned());
        let printed = self.printed();
        let mut names: Vec<_> = printed.lines().filter_map(name).collect();
        names.dedup();
        names
    }

    pub(crate) fn await_text(&mut self, text: &str) {
        wait_until(text, || {
            let ended = self.child.try_wait().unwrap().is_some();
            let found = self.printed().contains(text);
            assert!(found || !ended, "the launcher ended without {text}");
            found
        });
    }

    /// Signals the launcher's whole group, as a terminal does.
    pub(crate) fn signal(&self, signal: Signal) {
        kill_process_group(Pid::from_child(&self.child), signal).unwrap();
    }

    /// The launcher's child whose command line ends with `ending`.
    pub(crate) fn child(&self, ending: &str) -> Option<Pid> {
        let parent = format!("\nPPid:\t{}\n", self.child.id());
        fs::read_dir("/proc").unwrap().flatten().find_map(|entry| {
            let read = |name| fs::read_to_string(entry.path().join(name)).ok();
            let ours = read("status")?.contains(&parent)
                && read("cmdline")?.trim_end_matches('\0').ends_with(ending);
            Pid::from_raw(entry.file_name().to_str().filter(|_| ours)?.parse().ok()?)
        })
    }

    /// Asserts the exit code, the error's code or "" for none, and that the key did not leak.
    #[track_caller]
    pub(crate) fn expect(&mut self, exit: i32, error: &str) {
        wait_until("the launcher's end", || self.child.try_wait().unwrap().is_some());
        let printed = self.printed();
        let last: Value = serde_json::from_str(printed.lines().last().unwrap()).unwrap();
        let ending =
            (self.child.wait().unwrap().code(), last["error"].as_str().unwrap_or_default());
        assert_eq!(ending, (Some(exit), error));
        let written = printed + &sh(&self.site.project, "cat run/*launcher* || true");
        assert!(!written.contains(self.site.secret.trim()) && !written.contains("privateKey"));
    }
}

impl Drop for Launch<'_> {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}
