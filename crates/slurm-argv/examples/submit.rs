//! Submits a command to two nodes, and prints the job's id: `submit python train.py`.
#![expect(clippy::print_stdout, reason = "this is a program")]

use std::env;
use std::error::Error;
use std::io::Write;
use std::num::NonZeroU32;
use std::process::Stdio;
use std::time::Duration;

use slurm_argv::{JobRef, JobSpec, Launcher, Sbatch, Script, ToolEnv};

fn main() -> Result<(), Box<dyn Error>> {
    env::args_os().nth(1).ok_or("usage: submit COMMAND...")?;
    let nodes = NonZeroU32::try_from(2)?;
    let script = Script::command(Launcher::new(nodes).words(env::args_os().skip(1)))?;
    let job = JobSpec::builder("example".parse()?, script)
        .nodes(nodes)
        .time_limit(Duration::from_secs(600))
        .build()?;

    let tools = ToolEnv::new(env::vars_os());
    let call = Sbatch::new(&job).invocation(&tools);
    println!("{call}");

    let mut sbatch = call.command().stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    sbatch.stdin.take().ok_or("sbatch has no input")?.write_all(call.stdin())?;
    let reply = sbatch.wait_with_output()?;
    if !reply.status.success() {
        return Err("sbatch failed".into());
    }
    println!("{}", str::from_utf8(&reply.stdout)?.trim().parse::<JobRef>()?);
    Ok(())
}
