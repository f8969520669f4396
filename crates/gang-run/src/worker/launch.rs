//! Starts the process of one rank.

use std::ffi::OsString;
use std::io;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use rustix::io::{FdFlags, fcntl_setfd};

use super::pmi::PmiTask;
use super::pmi_relay;
use super::spawn::{Spawned, spawn};
use super::stdin::Stdin;
use crate::os_text::Env;
use crate::rank_variables::RankLayout;

/// Everything that a node needs to start its ranks.
pub(super) struct Launch {
    pub(super) command: Vec<OsString>,
    pub(super) folder: PathBuf,
    /// The variables that the node's ranks share.
    pub(super) env: Env,
    pub(super) layout: RankLayout,
    /// One task for each rank that has yet to start, or none at all.
    pub(super) tasks: std::vec::IntoIter<PmiTask>,
    /// For the first rank. The others have none.
    pub(super) stdin: Stdin,
    /// The first rank's `TERM`.
    pub(super) term: Option<(OsString, OsString)>,
    /// Goes before the first rank's stderr.
    pub(super) preamble: Vec<u8>,
}

impl Launch {
    /// Starts the next rank. `on_abort` gets the exit code if the rank calls `MPI_Abort`.
    ///
    /// No other thread may start a process meanwhile, or it would inherit this rank's PMI socket.
    pub(super) fn spawn(
        &mut self,
        local_rank: u32,
        on_abort: impl FnOnce(u8) + Send + 'static,
    ) -> io::Result<Spawned> {
        let mut env = self.layout.environment(&self.env, local_rank);
        env.extend(self.term.take());
        let server = self.tasks.next().and_then(|task| {
            env.extend(task.variables);
            task.socket
        });
        let socket = server.map(|server| pmi_relay::start(server, on_abort)).transpose()?;
        if let Some(socket) = &socket {
            fcntl_setfd(socket, FdFlags::empty())?;
            env.insert("PMI_FD".into(), socket.as_raw_fd().to_string().into());
        }
        spawn(&self.command, &std::mem::take(&mut self.stdin), |command| {
            command.current_dir(&self.folder).env_clear().envs(&env);
        })
    }
}
