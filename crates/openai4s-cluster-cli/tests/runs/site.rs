//! A user's data folder, with or without a cluster behind it.

use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use slurm_lab::{Lab, eventually};
use tempfile::TempDir;

pub(crate) const PROGRAM: &str = env!("CARGO_BIN_EXE_openai4s-cluster");

pub(crate) struct Site<'a> {
    folder: TempDir,
    pub(crate) lab: Option<&'a Lab>,
}

impl Site<'static> {
    pub(crate) fn here() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), lab: None }
    }

    pub(crate) fn on_slurm() -> Self {
        Self::on(Lab::shared())
    }
}

impl<'a> Site<'a> {
    pub(crate) fn on(lab: &'a Lab) -> Self {
        Self::below(&std::env::temp_dir(), Some(lab))
    }

    /// A configured site in a new folder inside `parent`.
    pub(crate) fn below(parent: &Path, lab: Option<&'a Lab>) -> Self {
        let site = Self { folder: tempfile::tempdir_in(parent).unwrap(), lab };
        site.configure("", "");
        site
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub(crate) fn await_file(&self, name: &str) {
        eventually(name, || self.path(name).exists().then_some(()));
    }

    /// Our jobs' names start with this, which tells them from other tests'.
    pub(crate) fn prefix(&self) -> String {
        self.folder.path().file_name().unwrap().to_str().unwrap().replace('.', "t")
    }

    /// One small profile, with these lines added to the two tables.
    pub(crate) fn configure(&self, cluster: &str, profile: &str) {
        let (prefix, backend) = (self.prefix(), if self.lab.is_some() { "slurm" } else { "local" });
        let head =
            format!("[cluster]\njob_name_prefix = '{prefix}'\npoll_interval_s = 1\n{cluster}");
        // Some tests' ranks ignore SIGTERM, and would wait out the default grace.
        let grace = if profile.contains("grace_s") { "" } else { "grace_s = 2" };
        let body = format!(
            "[profiles.p]\nbackend = '{backend}'\nmemory_mb = 100\nmax_nodes = 4\n{grace}\n{profile}"
        );
        self.write("data/cluster.toml", format!("{head}\n{body}\n"));
    }

    /// Puts a shell script in front of one of Slurm's tools, which it can call as `real`.
    pub(crate) fn wrap(&self, tool: &str, script: &str) {
        let (name, home) = (format!("bin/{tool}"), self.folder.path().display());
        self.write(
            &name,
            format!("#!/bin/sh\nsite='{home}'\nreal() {{ /usr/bin/{tool} \"$@\"; }}\n{script}\n"),
        );
        fs::set_permissions(self.path(&name), fs::Permissions::from_mode(0o755)).unwrap();
    }

    pub(crate) fn variables(&self) -> Vec<(&'static str, PathBuf)> {
        let path = format!("{}:/usr/bin:/bin", self.path("bin").display());
        let ours = [
            ("PATH", path.into()),
            ("HOME", self.folder.path().into()),
            ("OPENAI4S_DATA_DIR", self.path("data")),
        ];
        ours.into_iter().chain(self.lab.map(|lab| ("SLURM_CONF", lab.conf()))).collect()
    }

    /// The program with these words, split at spaces.
    pub(crate) fn command(&self, words: &str) -> Command {
        self.tool(PROGRAM, words)
    }

    pub(crate) fn tool(&self, program: impl AsRef<OsStr>, words: &str) -> Command {
        let mut command = Command::new(program);
        command
            .args(words.split_whitespace())
            .env_clear()
            .envs(self.variables())
            .current_dir(self.folder.path());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        command
    }

    pub(crate) fn script(&self, words: &str, script: &str) -> Command {
        let mut command = self.command(words);
        command.args(["--", "sh", "-c", script]);
        command
    }

    pub(crate) fn call(&self, words: &str) -> Ran {
        self.command(words).ran()
    }

    pub(crate) fn submit(&self, options: &str, script: &str) -> String {
        self.script(&format!("submit {options}"), script).ran().exits(0).stdout.trim().to_owned()
    }

    pub(crate) fn statuses(&self) -> Vec<Value> {
        self.call("status --json --verbose").exits(0).json()
    }

    pub(crate) fn status(&self, run: &str) -> Value {
        self.call(&format!("status --json --verbose {run}")).exits(0).json().remove(0)
    }

    /// The status of the latest run, once it is in this phase.
    pub(crate) fn await_phase(&self, phase: &str) -> Value {
        eventually(phase, || self.statuses().pop().filter(|status| status["phase"] == phase))
    }

    /// Our jobs in these states, as `squeue` formats them.
    pub(crate) fn jobs(&self, states: &str, format: &str) -> Vec<String> {
        let Some(lab) = self.lab else { return Vec::new() };
        let queue = lab.run(&["squeue", "-h", "-t", states, "-o", &format!("%j {format}")]);
        let ours = queue.lines().filter(|line| line.starts_with(&self.prefix()));
        ours.map(|line| line.split_once(' ').unwrap().1.to_owned()).collect()
    }

    /// The command lines of the processes that name our folder, as workers do, or that have it as
    /// their home, as ranks do.
    pub(crate) fn processes(&self) -> Vec<String> {
        let read = |path: PathBuf| {
            String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).replace('\0', " ")
        };
        let home = self.folder.path().to_str().unwrap();
        let all = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
        let all = all.map(|process| (read(process.join("cmdline")), read(process.join("environ"))));
        all.filter(|(line, variables)| line.contains(home) || variables.contains(home))
            .map(|(line, _)| line)
            .collect()
    }

    #[track_caller]
    pub(crate) fn assert_nothing_left(&self) {
        assert_eq!(self.jobs("PD,R,CG,CF,S", "%i %T"), [""; 0], "jobs are left");
        assert_eq!(self.processes(), [""; 0], "processes are left");
    }

    /// Every file below the folder that holds these bytes.
    pub(crate) fn files_with(folder: &Path, needle: &str) -> Vec<String> {
        let found = Command::new("grep")
            .args(["-rlsF", "-D", "skip", needle])
            .arg(folder)
            .output()
            .unwrap();
        String::from_utf8_lossy(&found.stdout).lines().map(str::to_owned).collect()
    }
}

#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Ran {
    #[track_caller]
    pub(crate) fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}", self.stderr);
        self
    }

    /// For a call with `--json`. Gives the message.
    #[track_caller]
    pub(crate) fn fails(self, code: i32, error: &str) -> String {
        let ran = self.exits(code);
        let last: Value = serde_json::from_str(ran.stderr.lines().last().unwrap()).unwrap();
        assert_eq!(last["error"], error, "{last}");
        last["message"].as_str().unwrap().to_owned()
    }

    pub(crate) fn json(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub(crate) fn sorted_lines(&self) -> Vec<&str> {
        let mut lines: Vec<_> = self.stdout.lines().collect();
        lines.sort_unstable();
        lines
    }
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

pub(crate) trait Run {
    fn ran(&mut self) -> Ran;
    /// Starts it, and waits for this many lines of its output.
    fn started(&mut self, lines: usize) -> Running;
}

impl Run for Command {
    fn ran(&mut self) -> Ran {
        self.output().unwrap().into()
    }

    fn started(&mut self, lines: usize) -> Running {
        let mut child = self.spawn().unwrap();
        // One byte at a time, so that the rest stays in the pipe.
        let reader = BufReader::with_capacity(1, child.stdout.as_mut().unwrap());
        let seen: Vec<String> = reader.lines().take(lines).map(Result::unwrap).collect();
        assert_eq!(seen.len(), lines, "{:?}", Ran::from(child.wait_with_output().unwrap()));
        Running { child, seen }
    }
}

pub(crate) struct Running {
    pub(crate) child: Child,
    pub(crate) seen: Vec<String>,
}

impl Running {
    pub(crate) fn signal(self, signal: Signal) -> Ran {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        self.ended()
    }

    pub(crate) fn ended(self) -> Ran {
        self.child.wait_with_output().unwrap().into()
    }
}
