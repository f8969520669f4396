//! Takes a node, runs `hostname` there as a step, and gives the node back.
#![expect(clippy::print_stdout, clippy::print_stderr, reason = "this is a program")]

use std::env;
use std::error::Error;
use std::time::Duration;

use slurm_broker::slurm_argv::{JobRef, JobSpec, Script, StepSpec};
use slurm_broker::{Broker, Cancel, Status, Submission};

fn main() -> Result<(), Box<dyn Error>> {
    let (broker, cancel) = (Broker::new(env::vars_os()), Cancel::new());
    let job = JobSpec::builder("borrowed".parse()?, Script::command(["sleep", "120"])?);
    let job = job.time_limit(Duration::from_secs(120)).stdout("/dev/null").build()?;
    let id = match broker.submit(&job, &cancel) {
        Submission::Created(id) => id,
        // After `Unknown`, a service would look for the job with `Broker::find`.
        Submission::Rejected(error) | Submission::Unknown(error) => return Err(error.into()),
    };
    let result = use_node(&broker, &id, &cancel);
    broker.cancel(&id.into(), &cancel)?;
    result
}

fn use_node(broker: &Broker, id: &JobRef, cancel: &Cancel) -> Result<(), Box<dyn Error>> {
    for _ in 0..60 {
        match &broker.status([id], cancel)[0] {
            Status::Present(found) if found.has_ended() => break,
            Status::Present(found) if !found.jobs()[0].running_ids().is_empty() => {
                let step = StepSpec::builder(id.clone(), ["hostname"]).build()?;
                let output = broker.step_output(&step, cancel)?;
                print!("{}", String::from_utf8_lossy(&output.stdout.bytes));
                return Ok(());
            }
            Status::NotInQueue(error) | Status::Unknown(error) => eprintln!("{error}"),
            Status::Present(_) | Status::Absent => {}
        }
        cancel.sleep(Duration::from_secs(5));
    }
    Err(format!("job {id} was not seen running").into())
}
