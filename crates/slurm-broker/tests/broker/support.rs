use std::ffi::OsStr;
use std::num::NonZeroU32;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};
use std::{env, fs};

use slurm_argv::{JobName, JobRef, JobSpec, JobSpecBuilder, Script, Targets};
use slurm_broker::{Broker, Cancel, Job, Status, Submission, Wanted};
use slurm_lab::{Lab, eventually};
use tempfile::TempDir;

pub(crate) fn count(n: u32) -> NonZeroU32 {
    n.try_into().unwrap()
}

pub(crate) fn never() -> Cancel {
    Cancel::new()
}

pub(crate) fn path() -> String {
    env::var("PATH").unwrap()
}

pub(crate) fn broker_on(path: &str, conf: &Path) -> Broker {
    let vars = [("PATH", OsStr::new(path)), ("SLURM_CONF", conf.as_ref())];
    Broker::new(vars).timeout(Duration::from_secs(120))
}

pub(crate) fn broker(lab: &Lab) -> Broker {
    broker_on(&path(), &lab.conf())
}

pub(crate) fn name(text: &str) -> JobName {
    text.parse().unwrap()
}

pub(crate) fn wanted(text: &str) -> Wanted {
    Wanted::new(name(text), SystemTime::now())
}

/// A job that runs `code` in a shell, and whose output is dropped.
pub(crate) fn shell(job_name: &str, code: &str) -> JobSpecBuilder {
    let script = Script::new(format!("#!/bin/sh\n{code}\n")).unwrap();
    JobSpec::builder(name(job_name), script).stdout("/dev/null").chdir("/tmp")
}

/// A job that waits in the queue.
pub(crate) fn held(job_name: &str) -> JobSpecBuilder {
    shell(job_name, "true").extra(slurm_argv::ExtraOptions::parse(["--hold"]).unwrap())
}

#[track_caller]
pub(crate) fn submit(broker: &Broker, job: JobSpecBuilder) -> JobRef {
    match broker.submit(&job.build().unwrap(), &never()) {
        Submission::Created(id) => id,
        other => panic!("{other:?}"),
    }
}

pub(crate) fn find(broker: &Broker, wanted: Wanted) -> Status {
    broker.find(&[wanted], &never()).remove(0)
}

pub(crate) fn status(broker: &Broker, id: &JobRef) -> Status {
    broker.status([id], &never()).remove(0)
}

#[track_caller]
pub(crate) fn jobs(status: Status) -> Vec<Job> {
    match status {
        Status::Present(found) => found.jobs().to_vec(),
        other => panic!("{other:?}"),
    }
}

/// The job, once it meets `check`.
#[track_caller]
pub(crate) fn once(broker: &Broker, id: &JobRef, check: impl Fn(&Job) -> bool) -> Job {
    eventually(&format!("job {id} is as expected"), || match status(broker, id) {
        Status::Present(found) => found.jobs().first().filter(|job| check(job)).cloned(),
        _ => None,
    })
}

#[track_caller]
pub(crate) fn running(broker: &Broker, id: &JobRef) -> Job {
    once(broker, id, |job| job.state().name() == "RUNNING")
}

#[track_caller]
pub(crate) fn ended(broker: &Broker, id: &JobRef) -> Job {
    once(broker, id, Job::has_ended)
}

#[track_caller]
pub(crate) fn cancel(broker: &Broker, id: &JobRef) {
    broker.cancel(&Targets::from(id.clone()), &never()).unwrap();
}

/// Runs a job to its success, and returns what it printed.
#[track_caller]
pub(crate) fn output_of(broker: &Broker, job: JobSpecBuilder) -> Vec<u8> {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("out");
    let job = ended(broker, &submit(broker, job.stdout(&file)));
    let printed = fs::read(file).unwrap();
    assert!(job.outcome().succeeded(), "{job:?}: {}", printed.escape_ascii());
    printed
}

/// Texts that Slurm or a shell would like to read as something else.
pub(crate) fn awkward_words() -> Vec<std::ffi::OsString> {
    use std::os::unix::ffi::OsStringExt;
    let words: [&[u8]; 12] = [
        b"it's",
        b"1,ALL",
        b"",
        b":",
        b"::",
        b"%j",
        b"--wait",
        b"a\r\nb",
        b"\n#SBATCH --array=0-3\n#PBS -t 0-3\n",
        b"$(echo x) `y` \"z\" \\ *",
        b"\xff\x81\x88\x01",
        b" \t",
    ];
    words.map(|word| std::ffi::OsString::from_vec(word.to_vec())).into()
}

/// What `printf '%s\0'` prints for these words.
pub(crate) fn with_nuls(words: &[std::ffi::OsString]) -> Vec<u8> {
    words.iter().flat_map(|word| [word.as_encoded_bytes(), b"\0"].concat()).collect()
}

/// A folder of scripts that stand in for Slurm's tools, or in front of them.
pub(crate) struct Stubs(TempDir);

impl Stubs {
    pub(crate) fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// In `code`, `real` runs the tool that the stub hides, and `$HERE` is this folder.
    pub(crate) fn tool(self, tool: &str, code: &str) -> Self {
        let script = format!(
            "#!/bin/sh\nHERE=${{0%/*}}; PATH='{}'; echo {tool} >>\"$HERE/calls\"\n\
             real() {{ {tool} \"$@\"; }}\n{code}\n",
            path()
        );
        // Written by a child: a descriptor of ours could be inherited by another test's fork, and
        // the script would then be busy.
        let mut write = Command::new("sh");
        write.args(["-c", r#"printf %s "$1" >"$0""#]).arg(self.file(tool)).arg(script);
        assert!(write.status().unwrap().success());
        fs::set_permissions(self.file(tool), fs::Permissions::from_mode(0o755)).unwrap();
        self
    }

    /// Counts the calls to the real squeue and sacct.
    pub(crate) fn counting() -> Self {
        Self::new().tool("squeue", r#"real "$@""#).tool("sacct", r#"real "$@""#)
    }

    /// The stubs that ran since this was last asked.
    pub(crate) fn calls(&self) -> Vec<String> {
        let calls = fs::read_to_string(self.file("calls")).unwrap_or_default();
        fs::write(self.file("calls"), "").unwrap();
        calls.lines().map(str::to_owned).collect()
    }

    /// A broker that can find nothing but the stubs.
    pub(crate) fn alone(&self) -> Broker {
        broker_on(self.0.path().to_str().unwrap(), &self.file("slurm.conf"))
    }

    pub(crate) fn before(&self, lab: &Lab) -> Broker {
        broker_on(&format!("{}:{}", self.0.path().display(), path()), &lab.conf())
    }
}
