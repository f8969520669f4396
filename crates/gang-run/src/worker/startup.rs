//! The thread that takes a node from the plan to its ranks: check, vote, start. It may block on
//! files for as long as it likes. If the gang ends first, nobody waits for it.

use std::collections::BTreeMap;
use std::mem;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::mpsc::Receiver;

use gloo_frame::{AllGather, Consensus, GatherError};

use super::launch::Launch;
use super::message::DriverMessage;
use super::pmi::PmiTask;
use super::preflight::{self, Checked};
use super::processes::ProcessHandle;
use super::resources::{Cpus, node_info};
use super::stdin::Stdin;
use crate::interface;
use crate::mailbox::Mailbox;
use crate::message::{FromWorker, PreflightResult};
use crate::plan::Plan;
use crate::rank_variables::{HEARTBEAT, RankLayout, starts_torchrun};

pub(super) struct Startup {
    pub(super) run_id: String,
    pub(super) tasks: Vec<PmiTask>,
    pub(super) epoch: u64,
    pub(super) max_restarts: u32,
    pub(super) heartbeat_file: Option<PathBuf>,
    pub(super) node: u32,
    pub(super) nodes: u32,
    /// This node's address on its link to the gate.
    pub(super) address: IpAddr,
    pub(super) processes: ProcessHandle,
    pub(super) driver: Mailbox<DriverMessage>,
    pub(super) messages: Receiver<StartupMessage>,
}

/// What the startup thread waits for from the controller.
pub(super) enum StartupMessage {
    Gathered(Vec<u8>),
    Start { master: SocketAddr, shared_cpus: BTreeMap<String, u32>, stdin: Stdin },
    Restart,
}

impl Startup {
    pub(super) fn run(mut self, plan: &Plan, secrets_file: Option<PathBuf>) {
        let first = (self.node == 0).then_some(self.address);
        let (secrets_file, may_restart) = (secrets_file.as_deref(), self.max_restarts > 0);
        let Checked { mut context, secrets, procs, mut faults } =
            preflight::check(plan, secrets_file, &self.tasks, may_restart, &self.processes);
        context.env.extend(secrets);
        context.env.extend(self.heartbeat_file.take().map(|path| (HEARTBEAT.into(), path.into())));
        // Ranks that shared the one task's PMI connection would hang, so none gets it.
        if self.tasks.len() != procs as usize {
            self.tasks.clear();
        }
        let cpus = Cpus::read();
        let mut port = None;
        for restarts in 0.. {
            // The pins come after the setup lines, which may take long or change the files. The
            // last port is still claimed while the next is chosen, so the two differ.
            let _last_port =
                mem::replace(&mut port, preflight::check_start(plan, first, &mut faults));
            let ready = faults.is_empty();
            self.report(FromWorker::Checked(PreflightResult {
                procs,
                faults: mem::take(&mut faults),
                master: port.as_ref().map(|(master, _)| *master),
                cpu_set_id: cpus.set_id.clone(),
                network_id: interface::network_id(),
                external: first.and_then(|_| interface::external_address()),
                master_is_fixed: plan.interface().is_some(),
                node: Some(node_info()),
            }));
            let agreed = self.vote(ready, procs).unwrap_or(false);
            self.report(FromWorker::Voted { agreed });
            // The controller only relays the vote: a node starts nothing that it did not see agreed.
            let Some(Ok(StartupMessage::Start { master, shared_cpus, stdin })) =
                agreed.then(|| self.messages.recv())
            else {
                return;
            };
            let layout = RankLayout {
                run_id: self.run_id.clone(),
                epoch: self.epoch,
                restarts,
                max_restarts: self.max_restarts,
                node: self.node,
                nodes: self.nodes,
                procs,
                master,
                interface: plan.interface().map(str::to_owned),
                visible_cpus: cpus.count,
                workers_on_cpus: shared_cpus.get(&cpus.set_id).copied().unwrap_or(1),
                starts_torchrun: starts_torchrun(plan.command()),
            };
            let term = stdin.term_variable().filter(|(name, _)| !plan.env().contains_key(name));
            self.processes.launch(Launch {
                command: plan.command().to_vec(),
                folder: context.folder.clone(),
                env: context.env.clone(),
                layout,
                tasks: mem::take(&mut self.tasks).into_iter(),
                stdin,
                term,
                preamble: mem::take(&mut context.printed),
            });
            if !matches!(self.messages.recv(), Ok(StartupMessage::Restart)) {
                return;
            }
        }
    }

    fn vote(&mut self, ready: bool, procs: u32) -> Result<bool, gloo_frame::Error> {
        let mut consensus = Consensus::tagged(self)?;
        Ok(consensus.vote(0, ready)?.is_unanimous() && consensus.agree_on_record(&procs).is_ok())
    }

    fn report(&self, report: FromWorker) {
        self.driver.post(DriverMessage::Report(report));
    }
}

/// The vote only asks whether all blocks are equal. So this node is one member of the group, and the
/// other member stands for all the rest: its block differs from ours if any node's does.
impl AllGather for Startup {
    fn rank(&self) -> usize {
        0
    }

    fn world_size(&self) -> usize {
        2
    }

    fn all_gather(&mut self, block: &[u8], gathered: &mut [u8]) -> Result<(), GatherError> {
        self.driver.post(DriverMessage::Share(block.to_vec()));
        match self.messages.recv() {
            Ok(StartupMessage::Gathered(blocks)) if !blocks.is_empty() => {
                let other = blocks.chunks(block.len()).find(|other| *other != block);
                let both = [block, other.unwrap_or(block)].concat();
                if both.len() == gathered.len() {
                    gathered.copy_from_slice(&both);
                    return Ok(());
                }
            }
            _ => {}
        }
        Err(std::io::Error::other("the controller did not relay the vote").into())
    }
}
