//! Whatever reads as a job or a step renders, survives a round trip, and keeps its text as data.
#![no_main]

use std::collections::HashSet;
use std::ffi::OsString;
use std::fmt::Debug;

use libfuzzer_sys::fuzz_target;
use serde::Serialize;
use serde::de::DeserializeOwned;
use slurm_argv::{ExtraOptions, JobSpec, Script, StepSpec, Targets, ToolEnv};

/// What sbatch may be told only by the specification, and then once.
const OURS: [&str; 15] = [
    "array",
    "chdir",
    "clusters",
    "comment",
    "dependency",
    "error",
    "export",
    "export-file",
    "job-name",
    "no-requeue",
    "nodes",
    "output",
    "parsable",
    "requeue",
    "time",
];
const NEVER: [&str; 6] = ["wait", "wrap", "test-only", "quiet", "uid", "get-user-env"];

fn read<T: Serialize + DeserializeOwned + PartialEq + Debug>(data: &[u8]) -> Option<T> {
    let value: T = serde_json::from_slice(data).ok()?;
    assert_eq!(serde_json::from_slice::<T>(&serde_json::to_vec(&value).unwrap()).unwrap(), value);
    Some(value)
}

fn option_name(word: &OsString) -> String {
    assert!(!word.as_encoded_bytes().contains(&0));
    let word = word.to_string_lossy();
    word.strip_prefix("--").expect("an option").split('=').next().unwrap().to_owned()
}

fn check_job(job: &JobSpec, env: &ToolEnv) {
    let call = job.sbatch(env, "/env");
    let mut seen = HashSet::new();
    for name in call.args().iter().map(option_name) {
        assert!(!NEVER.iter().any(|never| never.starts_with(&name)), "{name}");
        if OURS.iter().any(|ours| ours.starts_with(&name)) {
            assert!(OURS.contains(&name.as_str()) && seen.insert(name));
        }
    }
    assert!(seen.contains("requeue") != seen.contains("no-requeue"));
    Script::new(call.stdin()).expect("no directive, and nothing that sbatch refuses");
    assert!(!call.to_string().contains(char::is_control));

    let stored = serde_json::to_value(job).unwrap();
    let file = job.export_file(env);
    for entry in file.strip_suffix(b"\0").unwrap().split(|byte| *byte == 0) {
        let name = str::from_utf8(entry.split(|byte| *byte == b'=').next().unwrap()).unwrap();
        let asked = stored["environment"]["vars"].get(name).is_some();
        assert!(asked || ["PATH", "SLURM_JOB_NAME"].contains(&name), "{name}");
    }
}

fuzz_target!(|data: &[u8]| {
    let env = ToolEnv::default();
    if let Some(job) = read::<JobSpec>(data) {
        check_job(&job, &env);
    }
    if let Some(step) = read::<StepSpec>(data) {
        let call = step.srun(&env, None);
        assert!(call.args().contains(&format!("--jobid={}", step.job().number()).into()));
        assert!(!call.args().contains(&":".into()));
    }
    for call in read::<Targets>(data).iter().flat_map(|targets| targets.cancel(&env)) {
        assert!(call.args().last().unwrap().as_encoded_bytes()[0].is_ascii_digit());
    }

    // The same bytes as bare words, which mutate more freely than JSON does.
    let words = || data.split(|byte| *byte == b' ').map(String::from_utf8_lossy);
    let script = Script::command(words().map(String::from));
    if let (Ok(extra), Ok(script)) = (ExtraOptions::parse(words().skip(1)), script) {
        assert_eq!(ExtraOptions::parse(extra.as_slice()).as_ref(), Ok(&extra));
        if let Ok(job) = JobSpec::builder("job".parse().unwrap(), script).extra(extra).build() {
            check_job(&job, &env);
        }
    }
});
