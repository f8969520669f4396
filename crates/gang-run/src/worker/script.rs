//! The thread that takes a node from the plan to its ranks: check, vote, start. It may block on
//! files for as long as it likes. If the gang ends first, nobody waits for it.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::mpsc::Receiver;

use gloo_frame::{AllGather, Consensus, GatherError};

use super::crew::{Crew, Launch};
use super::preflight::{self, Checked};
use super::uplink::Note;
use crate::environment::Place;
use crate::mailbox::Mailbox;
use crate::message::{Findings, Report};
use crate::{Plan, interface};

pub(super) struct Script {
    pub(super) epoch: u64,
    pub(super) node: u32,
    pub(super) nodes: u32,
    /// This node's address on its link to the gate.
    pub(super) address: IpAddr,
    pub(super) crew: Crew,
    pub(super) uplink: Mailbox<Note>,
    pub(super) cues: Receiver<Cue>,
}

/// What the script waits for from the controller.
pub(super) enum Cue {
    Gathered(Vec<u8>),
    Start { master: SocketAddr },
}

impl Script {
    pub(super) fn run(mut self, plan: &Plan, secrets_file: Option<PathBuf>) {
        let first = (self.node == 0).then_some(self.address);
        let Checked { setting, secrets, procs, port: _port, master, faults } =
            preflight::check(plan, secrets_file.as_deref(), first, &self.crew);
        let ready = faults.is_empty();
        self.report(Report::Checked(Findings {
            procs,
            faults,
            master,
            network_id: interface::network_id(),
            external: first.and_then(|_| interface::external_address()),
            master_is_fixed: plan.interface().is_some(),
        }));

        let agreed = self.vote(ready, procs).unwrap_or(false);
        self.report(Report::Voted { agreed });
        // The controller only relays the vote: a node starts nothing that it did not see agreed.
        if agreed && let Ok(Cue::Start { master }) = self.cues.recv() {
            let Self { epoch, node, nodes, .. } = self;
            let mut env = setting.env;
            env.extend(secrets);
            self.crew.launch(Launch {
                command: plan.command().to_vec(),
                folder: setting.folder,
                env,
                place: Place { epoch, node, nodes, procs, master },
                preamble: setting.printed,
            });
            // The claim on the port lasts as long as the worker.
            while self.cues.recv().is_ok() {}
        }
    }

    fn vote(&mut self, ready: bool, procs: u32) -> Result<bool, gloo_frame::Error> {
        let mut consensus = Consensus::tagged(self)?;
        Ok(consensus.vote(0, ready)?.is_unanimous() && consensus.agree_on_record(&procs).is_ok())
    }

    fn report(&self, report: Report) {
        self.uplink.post(Note::Report(report));
    }
}

impl AllGather for Script {
    fn rank(&self) -> usize {
        self.node as usize
    }

    fn world_size(&self) -> usize {
        self.nodes as usize
    }

    fn all_gather(&mut self, block: &[u8], gathered: &mut [u8]) -> Result<(), GatherError> {
        self.uplink.post(Note::Share(block.to_vec()));
        match self.cues.recv() {
            Ok(Cue::Gathered(blocks)) if blocks.len() == gathered.len() => {
                gathered.copy_from_slice(&blocks);
                Ok(())
            }
            _ => Err(std::io::Error::other("the controller did not relay the vote").into()),
        }
    }
}
