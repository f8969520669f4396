//! Gives each rank the PMI connection of one Slurm task, so that the ranks form one MPI world.
//!
//! For MPI, srun starts the worker program once for each rank. On each node, the first task is the
//! worker. Every other task sends it its PMI variables and descriptor over a Unix socket, and then
//! waits for it to exit. The ranks stay the worker's children, like those of any other gang.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsRawFd, RawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::{Duration, Instant};
use std::{env, thread};

use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use rustix::net::sockopt::socket_peercred;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::error::WorkerError;
use super::external::ExternalEvents;
use crate::environment::is_pmi;
use crate::os_text::{Env, Pairs};
use crate::ticket::Ticket;

/// The most that one task may send, which also fits into a socket's buffer.
const MAX_HANDOVER: u64 = 64 << 10;
const RETRY_PAUSE: Duration = Duration::from_millis(10);

/// What a launcher gave one task for MPI. It is empty if the step has no MPI plugin.
pub(super) struct PmiTask {
    pub(super) variables: Env,
    /// The socket that `PMI_FD` names. PMIx has none.
    pub(super) socket: Option<UnixStream>,
}

impl PmiTask {
    pub(super) fn has_mpi(&self) -> bool {
        self.socket.is_some() || self.variables.contains_key(OsStr::new("PMIX_NAMESPACE"))
    }
}

/// What this process turned out to be.
pub(super) enum Role {
    Worker {
        /// The node's tasks in order, beginning with this one.
        tasks: Vec<PmiTask>,
        /// The other tasks exit when these are closed.
        helpers: Vec<UnixStream>,
    },
    /// Another task of the node was the worker, and it has exited.
    Helper,
}

#[derive(Serialize, Deserialize)]
struct Handover {
    local_id: usize,
    variables: Pairs,
}

/// Meets the other tasks of this node. In a helper, it returns only when the worker has exited.
pub(super) fn join(
    ticket: &Ticket,
    node: u32,
    external: &mut ExternalEvents,
) -> Result<Role, WorkerError> {
    let (local_id, count) = place_on_node(ticket).unwrap_or((0, 1));
    let deadline = Instant::now() + ticket.grace;
    let pause = || {
        external.check_running().map_err(io::Error::other)?;
        thread::sleep(RETRY_PAUSE);
        if Instant::now() < deadline { Ok(()) } else { Err(ErrorKind::TimedOut.into()) }
    };
    let role = socket_address(ticket, node).and_then(|address| match local_id {
        0 => collect(&address, count, pause),
        _ => hand_over(&address, local_id, pause),
    });
    role.map_err(|error| {
        format!(
            "node {node}: its {count} tasks could not connect to each other: {error}; \
             check that they all started, as one user and in one network namespace"
        )
    })
}

/// Returns this task's index on its node and the node's number of tasks, if they share one worker.
fn place_on_node(ticket: &Ticket) -> Option<(usize, usize)> {
    // With another variable, each task is a node of its own, even where several share a host.
    (ticket.rank_variable == "SLURM_NODEID").then_some(())?;
    let local_id = env::var("SLURM_LOCALID").ok()?.parse().ok()?;
    Some((local_id, env::var("SLURM_GTIDS").ok()?.split(',').count()))
}

/// The name depends on the gate's key, so that another user cannot take it in advance.
fn socket_address(ticket: &Ticket, node: u32) -> io::Result<SocketAddr> {
    let step = env::var("SLURM_STEP_ID").unwrap_or_default();
    let unique = (ticket.fingerprint, ticket.allocation.to_string(), ticket.epoch, step, node);
    let digest = hex::encode(Sha256::digest(serde_json::to_vec(&unique)?));
    SocketAddr::from_abstract_name(format!("openai4s-pmi-{digest}"))
}

fn collect(
    address: &SocketAddr,
    count: usize,
    mut pause: impl FnMut() -> io::Result<()>,
) -> io::Result<Role> {
    let mut tasks = BTreeMap::from([(0, own_task()?)]);
    let mut helpers = Vec::new();
    if count > 1 {
        let listener = UnixListener::bind_addr(address)?;
        listener.set_nonblocking(true)?;
        while tasks.len() < count {
            match listener.accept() {
                Ok((stream, _)) if is_same_user(&stream) => {
                    tasks.extend([receive(&stream)?]);
                    helpers.push(stream);
                }
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
                _ => pause()?,
            }
        }
    }
    Ok(Role::Worker { tasks: tasks.into_values().collect(), helpers })
}

/// Takes the inherited `PMI_FD` out of the descriptors that every child would inherit.
fn own_task() -> io::Result<PmiTask> {
    let Some(descriptor) = inherited_descriptor() else {
        return Ok(PmiTask { variables: own_variables(), socket: None });
    };
    // Sending it to ourselves is the one way to own an inherited descriptor without `unsafe`.
    let (sender, receiver) = UnixStream::pair()?;
    send(&sender, 0)?;
    nix::unistd::close(descriptor)?;
    Ok(receive(&receiver)?.1)
}

fn hand_over(
    address: &SocketAddr,
    local_id: usize,
    mut pause: impl FnMut() -> io::Result<()>,
) -> io::Result<Role> {
    let mut stream = loop {
        match UnixStream::connect_addr(address) {
            Ok(stream) if is_same_user(&stream) => break stream,
            _ => pause()?,
        }
    };
    send(&stream, local_id)?;
    // Slurm may end the whole step when one task exits, so this one outlasts even a `SIGTERM`.
    io::copy(&mut stream, &mut io::sink())?;
    Ok(Role::Helper)
}

fn own_variables() -> Env {
    env::vars_os().filter(|(name, _)| is_pmi(name)).collect()
}

/// A stale `PMI_FD` may name nothing, or a descriptor that we opened ourselves. Ours are all
/// close-on-exec, which an inherited one cannot be.
fn inherited_descriptor() -> Option<RawFd> {
    let descriptor: RawFd = env::var("PMI_FD").ok()?.parse().ok().filter(|&number| number > 2)?;
    let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{descriptor}")).ok()?;
    let flags = info.lines().find_map(|line| line.strip_prefix("flags:"))?;
    let flags = u32::from_str_radix(flags.trim(), 8).ok()?;
    (flags & rustix::fs::OFlags::CLOEXEC.bits() == 0).then_some(descriptor)
}

fn is_same_user(stream: &UnixStream) -> bool {
    socket_peercred(stream).is_ok_and(|peer| peer.uid == rustix::process::geteuid())
}

/// Sends one byte that carries the descriptor, and then a [`Handover`] as JSON.
fn send(mut stream: &UnixStream, local_id: usize) -> io::Result<()> {
    let descriptors = Vec::from_iter(inherited_descriptor());
    let rights = [ControlMessage::ScmRights(&descriptors)];
    let byte = [IoSlice::new(&[0])];
    sendmsg::<()>(
        stream.as_raw_fd(),
        &byte,
        &rights[..descriptors.len()],
        MsgFlags::empty(),
        None,
    )?;
    let handover = Handover { local_id, variables: Pairs::new(&own_variables()) };
    stream.write_all(&serde_json::to_vec(&handover)?)?;
    stream.shutdown(Shutdown::Write)
}

fn receive(stream: &UnixStream) -> io::Result<(usize, PmiTask)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut ancillary = RecvAncillaryBuffer::new(&mut space);
    recvmsg(stream, &mut [IoSliceMut::new(&mut [0])], &mut ancillary, RecvFlags::CMSG_CLOEXEC)?;
    let descriptor = ancillary.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    let Handover { local_id, variables } =
        serde_json::from_reader(io::BufReader::new(stream.take(MAX_HANDOVER)))?;
    let task = PmiTask { variables: variables.into_env(), socket: descriptor.map(Into::into) };
    Ok((local_id, task))
}
