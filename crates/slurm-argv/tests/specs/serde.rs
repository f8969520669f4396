use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use serde_json::{Value, from_value, json, to_value};
use slurm_argv::{EnvPolicy, Environment, StepSpec, Targets};

use crate::*;

const STORED: &str = include_str!("fixtures/job.json");

#[test]
fn a_stored_job_reads_and_writes_the_same() {
    let spec: JobSpec = serde_json::from_str(STORED).unwrap();
    assert_has(&spec.sbatch(&tools(), "/env"), &["--gres=gpu:a100:2", "--output=/logs/%j.out"]);
    assert_eq!(to_value(&spec).unwrap(), serde_json::from_str::<Value>(STORED).unwrap());
}

#[test]
fn bytes_that_are_not_text_survive() {
    let bytes = OsStr::from_bytes(b"/\xff");
    let mut env = Environment::with_policy(EnvPolicy::allowing(["LD_LIBRARY_PATH"]));
    env.set("LD_LIBRARY_PATH", bytes).unwrap();
    let step = StepSpec::builder(id("1"), [bytes]).chdir(bytes).environment(env).build().unwrap();
    assert_eq!(from_value::<StepSpec>(to_value(&step).unwrap()).unwrap(), step);
}

#[test]
fn reading_goes_through_the_same_checks() {
    let with = |key: &str, value: Value| {
        let mut spec = json!({"name": "job", "script": "#!/bin/sh\ntrue"});
        spec[key] = value;
        from_value::<JobSpec>(spec)
    };
    with("nodes", json!(2)).unwrap();
    for (key, value) in [
        ("name", json!("a,b")),
        ("script", json!("#!/bin/sh\n#SBATCH --wait")),
        ("nodes", json!(0)),
        ("time_limit_s", json!(0)),
        ("partition", json!("a\nb")),
        ("chdir", json!("relative")),
        ("array", json!("1 --wait")),
        ("memory", json!({"per_node": "0"})),
        ("gpus", json!({"flag": "gres", "count": 1, "model": "a,b"})),
        ("extra", json!(["--job=x"])),
        ("environment", json!({"vars": {"HF_TOKEN": "x"}})),
        ("partitoin", json!("a")),
    ] {
        assert!(with(key, value).is_err(), "{key}");
    }
    assert!(from_value::<StepSpec>(json!({"command": ["true"]})).is_err());
    assert!(from_value::<Targets>(json!([])).is_err());
}
