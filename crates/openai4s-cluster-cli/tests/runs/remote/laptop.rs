//! A user's own machine, which has no Slurm, no data folder and none of the site's variables.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use cluster_remote::{Remote, RemoteBuilder};
use slurm_lab::eventually;
use tempfile::TempDir;

use super::sshd::Sshd;
use crate::site::{PROGRAM, Ran, Run, Site};

pub(super) struct Laptop<'a> {
    folder: TempDir,
    pub(super) site: &'a Site<'a>,
    pub(super) sshd: Sshd,
}

impl<'a> Laptop<'a> {
    /// A laptop that can log in to the site, where the program is on the `PATH`.
    pub(super) fn of(site: &'a Site<'a>) -> Self {
        fs::create_dir_all(site.path("bin")).unwrap();
        symlink(PROGRAM, site.path("bin/openai4s-cluster")).unwrap();
        Self::without_program(site)
    }

    pub(super) fn without_program(site: &'a Site<'a>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let sshd = Sshd::start(site, &folder.path().join("keys"));
        let this = Self { folder, site, sshd };
        // Its PATH has an ssh that reads this laptop's configuration, and none of Slurm's tools.
        let config = this.sshd.client_config.display();
        this.write_script("bin/ssh", &format!("exec /usr/bin/ssh -F {config} \"$@\""));
        symlink("/usr/bin/setsid", this.path("bin/setsid")).unwrap();
        this
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(super) fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    pub(super) fn write_script(&self, name: &str, script: &str) -> PathBuf {
        // A file that this process has open for writing could not be run by another test's child.
        self.write(&format!("{name}.text"), format!("#!/bin/bash\n{script}\n"));
        let (text, path) = (self.path(&format!("{name}.text")), self.path(name));
        assert!(Command::new("cp").args([&text, &path]).status().unwrap().success());
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        path
    }

    fn variables(&self) -> [(&'static str, OsString); 3] {
        [
            ("PATH", self.path("bin").into()),
            ("HOME", self.folder.path().into()),
            ("OPENAI4S_REMOTE", "login".into()),
        ]
    }

    /// The program with these words, split at spaces.
    pub(super) fn command(&self, words: &str) -> Command {
        // Tests that a script starts in the background inherit an ignored SIGINT.
        let mut command = Command::new("/usr/bin/env");
        command.args(["--default-signal=INT", PROGRAM]);
        command.args(words.split_whitespace()).env_clear().envs(self.variables());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.current_dir(self.folder.path()).process_group(0);
        command
    }

    /// A script that runs in the site's folder.
    pub(super) fn script(&self, words: &str, script: &str) -> Command {
        let mut command = self.command(words);
        command.arg("--chdir").arg(self.site.path("")).args(["--", "sh", "-c", script]);
        command
    }

    pub(super) fn call(&self, words: &str) -> Ran {
        self.command(words).ran()
    }

    pub(super) fn submit(&self, options: &str, script: &str) -> String {
        self.script(&format!("submit {options}"), script).ran().exits(0).stdout.trim().to_owned()
    }

    pub(super) fn library(&self) -> RemoteBuilder {
        Remote::builder("login").variables(self.variables())
    }

    /// Requires that the command gives the same output and exit code here as on the site.
    #[track_caller]
    pub(super) fn assert_same(&self, words: &str) -> Ran {
        let (accepted, there) = (self.sshd.accepted(), self.site.call(words));
        let here = self.call(words);
        let parts = |ran: &Ran| (ran.code, ran.stdout.clone(), ran.stderr.clone());
        assert_eq!(parts(&here), parts(&there), "{words}");
        assert_eq!(self.sshd.accepted(), accepted + 1, "{words}");
        here
    }

    /// Waits until the servers have exited, and requires that no job or process is left.
    #[track_caller]
    pub(super) fn assert_nothing_left(&self) {
        eventually("the site is idle", || self.site.processes().is_empty().then_some(()));
        self.site.assert_nothing_left();
        assert!(!self.path(".openai4s").exists());
    }
}
