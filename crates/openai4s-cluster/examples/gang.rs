//! Starts four ranks and streams their output: `cargo run --example gang -- DATA_DIR [PROFILE]`.
//! With no `cluster.toml` in that folder they run on this machine.

use std::error::Error;
use std::process::ExitCode;
use std::{env, io};

use openai4s_cluster::{Cancel, Cluster, Output, Request};

fn main() -> Result<ExitCode, Box<dyn Error>> {
    // Jobs run this same program as their worker.
    if let Some(code) = openai4s_cluster::worker_entry() {
        return Ok(code);
    }
    let mut args = env::args().skip(1);
    let cluster = Cluster::builder(args.next().ok_or("usage: gang DATA_DIR [PROFILE]")?).build()?;

    let mut request =
        Request::new(["sh", "-c", "echo rank $RANK of $WORLD_SIZE"]).nodes(4.try_into()?);
    if let Some(profile) = args.next() {
        request = request.profile(profile);
    }
    let output = Output::new(io::stdout(), io::stderr());
    let status = cluster.run(&request, output, &Cancel::new(), |_event| {})?;
    Ok(status.process_exit_code().into())
}
