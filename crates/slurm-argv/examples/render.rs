//! Prints how a command would be submitted to two nodes: `render python train.py`.
#![expect(clippy::print_stdout, reason = "this is a program")]

use std::env;
use std::num::NonZeroU32;
use std::time::Duration;

use slurm_argv::{GpuFlag, Gpus, JobSpec, PerNode, Script, ToolEnv, Word};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (nodes, cpus) = (NonZeroU32::try_from(2)?, NonZeroU32::try_from(8)?);
    let command = env::args_os().skip(1).map(Word::from);
    let script = Script::command(PerNode::new(nodes, cpus).words(command))?;
    let job = JobSpec::builder("example".parse()?, script)
        .nodes(nodes)
        .cpus_per_task(cpus)
        .gpus(Gpus::new(GpuFlag::PerNode, NonZeroU32::MIN))
        .time_limit(Duration::from_secs(600))
        .build()?;

    let sbatch = job.sbatch(&ToolEnv::new(env::vars_os()), "job.env");
    print!("{sbatch}\n\n{}", String::from_utf8_lossy(sbatch.stdin()));
    Ok(())
}
