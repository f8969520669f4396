//! What specifications render to, and what they refuse.
#![cfg(test)]

mod calls;
mod env;
mod job;
mod releases;
mod reports;
mod sbatch;
#[cfg(feature = "serde")]
mod serde;
mod text_stays_data;

use std::num::NonZeroU32;

use slurm_argv::{ClusterName, Invocation, JobRef, JobSpec, JobSpecBuilder, Script, ToolEnv};

fn count(n: u32) -> NonZeroU32 {
    n.try_into().unwrap()
}

fn id(text: &str) -> JobRef {
    text.parse().unwrap()
}

fn tools() -> ToolEnv {
    ToolEnv::new([("PATH", "/usr/bin:/bin"), ("SLURM_CONF", "/etc/slurm.conf")])
}

fn job() -> JobSpecBuilder {
    JobSpec::builder("job".parse().unwrap(), Script::command(["true"]).unwrap())
}

fn args(call: &Invocation) -> Vec<&str> {
    call.args().iter().map(|arg| arg.to_str().unwrap()).collect()
}

fn sbatch(job: JobSpecBuilder) -> Invocation {
    job.build().unwrap().sbatch(&tools(), "/env")
}

#[track_caller]
fn assert_has(call: &Invocation, expected: &[&str]) {
    for word in expected {
        assert!(args(call).contains(word), "{word} in {call}");
    }
}
