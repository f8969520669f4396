//! A service with a Python worker: `cargo run --example notebook -- DATA_DIR NAME`.
//!
//! Each line that you type is a cell, which runs on a node of the default profile. End this program
//! in any way and start it again with the same name, and the variables are still there. The cell
//! `close` gives the allocation back, and so do ten idle minutes.
#![allow(clippy::print_stdout, clippy::print_stderr, reason = "this is a program")]

use std::env;
use std::error::Error;
use std::io::{self, BufRead, BufReader, Write};
use std::process::ExitCode;
use std::time::Duration;

use openai4s_cluster::{
    Cancel, Cluster, Continuity, Request, Session, SessionStream, WorkerIo, worker_session,
};

const WORKER: &str = include_str!("notebook_worker.py");

pub(crate) fn main() -> Result<ExitCode, Box<dyn Error>> {
    // Jobs run this same program, as their worker and as the bridge to Python.
    if let Some(code) = openai4s_cluster::worker_entry() {
        return Ok(code);
    }
    let [_, data_folder, name] = &Vec::from_iter(env::args())[..] else {
        return Err("usage: notebook DATA_DIR NAME".into());
    };
    let cluster = Cluster::builder(data_folder).build()?;
    let sessions = cluster.sessions().idle_timeout(Duration::from_secs(600)).build()?;

    // With a key, the same request finds the session that an earlier process started.
    let request = Request::new(["python3", "-c", WORKER]).chdir("/").retries(3).key(name.parse()?);
    let session = sessions.start(&request, WorkerIo::Stdio, &Cancel::new())?;
    let mut worker = connect(&session)?;

    for (number, code) in io::stdin().lines().enumerate() {
        let code = code?;
        if code == "close" {
            session.close(&Cancel::new())?;
            break;
        }
        // The id tells this cell's reply from one that an earlier process never read.
        let id = format!("{}-{number}", std::process::id());
        match run_cell(&mut worker, &id, &code) {
            Ok(output) => print!("{output}"),
            Err(error) if is_state_lost(&error) => worker = connect(&session)?,
            Err(error) => return Err(error.to_string().into()),
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn connect(session: &Session) -> Result<BufReader<SessionStream>, Box<dyn Error>> {
    let (mut stream, continuity) = session.connect(None, &Cancel::new())?;
    match continuity {
        Continuity::New => println!("# {} is ready", session.id()),
        Continuity::Replaced => println!("# the worker was lost, with all its variables"),
        _ => println!("# {} is back, with its variables", session.id()),
    }
    // This ends a request that an earlier process had only begun to send.
    stream.write_all(b"\n")?;
    Ok(BufReader::new(stream))
}

fn run_cell(worker: &mut BufReader<SessionStream>, id: &str, code: &str) -> io::Result<String> {
    let request = serde_json::to_string(&[id, code])? + "\n";
    worker.get_mut().write_all(request.as_bytes())?;
    for line in worker.lines() {
        match serde_json::from_str::<[String; 2]>(&line?) {
            Ok([reply_to, output]) if reply_to == id => return Ok(output),
            _ => eprintln!("# skipped a reply to an earlier process"),
        }
    }
    Err(io::Error::other("the worker has exited"))
}

fn is_state_lost(error: &io::Error) -> bool {
    matches!(worker_session::Error::from_io(error), Some(worker_session::Error::StateLost { .. }))
}
