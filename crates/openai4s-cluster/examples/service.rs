//! Submits three shards, gives them a minute, and cancels what is left:
//! `cargo run --example service -- DATA_DIR`. Run it again, and it finds the same three runs.
#![allow(clippy::print_stdout, reason = "this is a program")]

use std::env;
use std::error::Error;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use openai4s_cluster::{Cancel, Cluster, Event, Phase, Request, Stream};

fn main() -> Result<ExitCode, Box<dyn Error>> {
    // Jobs run this same program as their worker.
    if let Some(code) = openai4s_cluster::worker_entry() {
        return Ok(code);
    }
    let cluster =
        Cluster::builder(env::args_os().nth(1).ok_or("usage: service DATA_DIR")?).build()?;
    let (runs, never) = (cluster.runs(), Cancel::new());

    let mut shards = Vec::new();
    for shard in ["a", "b", "c"] {
        let request = Request::new(["sh", "-c", "echo shard $SHARD is done"])
            .env("SHARD", shard)
            .chdir("/")
            .retries(2)
            .key(format!("demo-{shard}").parse()?);
        shards.push(cluster.submit(&request, &never)?.run);
    }

    let deadline = Instant::now() + Duration::from_secs(60);
    let waited = runs.wait_all(&shards, deadline, &never, |event| {
        if let Event::Status(status) = event {
            println!("{} is {}", status.run, status.phase);
        }
    });
    let ended = match waited {
        Err(error) if error.code() == "timed_out" => runs.cancel_all(&shards, &never)?,
        waited => waited?,
    };

    for status in &ended {
        runs.logs(&status.run, Stream::Stdout, &never, std::io::stdout())?;
    }
    let all_completed = ended.iter().all(|status| status.phase == Phase::Completed);
    Ok(if all_completed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
