//! Sessions: with real local workers, with a fake scheduler, and on Slurm.

#[path = "../../../examples/notebook.rs"]
mod notebook;

mod proxy;
mod support;

pub(crate) mod session_admission;
pub(crate) mod session_bridge;
pub(crate) mod session_recovery;
pub(crate) mod session_release;
pub(crate) mod session_scale;
pub(crate) mod session_slurm;

use std::process::ExitCode;
use std::{env, io};

use openai4s_cluster::worker_session::connect_worker;

/// Plays the part that a test started this program for, if any.
pub(crate) fn play_role() -> Option<ExitCode> {
    match env::var(support::ROLE).ok()?.as_str() {
        "notebook" => return Some(notebook::main().unwrap()),
        "crowd" => session_scale::serve_a_crowd(),
        "echo" => {
            let stream = connect_worker().unwrap();
            assert_eq!(connect_worker().unwrap_err().code(), "invalid_request");
            io::copy(&mut &stream, &mut &stream).unwrap();
        }
        "busy" => {
            let _stream = connect_worker().unwrap();
            std::thread::sleep(std::time::Duration::from_secs(300));
        }
        other => panic!("there is no role {other}"),
    }
    Some(ExitCode::SUCCESS)
}
