//! The controller's part in the preflight vote: it relays the nodes' all-gathers, and collects the
//! reasons for a failure.
//!
//! A node only needs to learn whether any block differs from its own. So the controller relays at
//! most two different blocks, and the vote's traffic grows with the number of nodes, not its square.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::net::{IpAddr, SocketAddr};

use crate::channel::ProtocolError;
use crate::limits::MAX_PROCS;
use crate::message::{MAX_SHARE, PreflightError, PreflightResult};
use crate::outcome::Problem;

const MAX_PROBLEMS: usize = 32;

pub(super) struct PreflightVote {
    procs: Answers<u32>,
    shares: Answers<Vec<u8>>,
    block_len: Option<usize>,
    votes: Answers<bool>,
    /// Some worker is of the first release, and expects every node's block.
    relays_every_block: bool,
    master: Option<SocketAddr>,
    /// What replaces a loopback `master` if the nodes are on several hosts.
    external: Option<IpAddr>,
    network_ids: BTreeSet<String>,
    workers_by_cpu_set: BTreeMap<String, u32>,
    problems: Vec<Problem>,
}

/// What the ranks need to know to start.
pub(super) struct VoteResult {
    pub(super) procs: u32,
    pub(super) master: SocketAddr,
    pub(super) shared_cpus: BTreeMap<String, u32>,
}

impl PreflightVote {
    /// `outward` is an address at which another host has reached the controller.
    pub(super) fn new(nodes: usize, outward: Option<IpAddr>) -> Self {
        let (procs, shares, votes) =
            (Answers::new(nodes), Answers::new(nodes), Answers::new(nodes));
        let (master, network_ids, workers_by_cpu_set, problems) = Default::default();
        Self {
            procs,
            shares,
            block_len: None,
            votes,
            relays_every_block: false,
            master,
            external: outward,
            network_ids,
            workers_by_cpu_set,
            problems,
        }
    }

    pub(super) fn checked(
        &mut self,
        node: u32,
        result: PreflightResult,
    ) -> Result<(), ProtocolError> {
        self.procs.insert(node, result.procs)?;
        self.relays_every_block |= result.node.is_none();
        if node == 0 {
            self.master = result.master;
            // A first node on loopback shares the controller's host, whose address is known to work.
            self.external = self.external.or(result.external).filter(|_| !result.master_is_fixed);
        }
        self.network_ids.insert(result.network_id);
        *self.workers_by_cpu_set.entry(result.cpu_set_id).or_default() += 1;
        for fault in result.faults {
            self.add_problem(node, PreflightError::new(&fault.code, fault.message));
        }
        Ok(())
    }

    /// Takes one node's block, and returns the blocks to relay once every node has given one.
    pub(super) fn share(
        &mut self,
        node: u32,
        block: Vec<u8>,
    ) -> Result<Option<Vec<u8>>, ProtocolError> {
        if block.len() > MAX_SHARE || *self.block_len.get_or_insert(block.len()) != block.len() {
            return Err(ProtocolError::Malformed);
        } else if !self.shares.insert(node, block)? {
            return Ok(None);
        }
        let empty = Answers::new(self.shares.slots.len());
        let mut blocks =
            Vec::from_iter(mem::replace(&mut self.shares, empty).slots.into_iter().flatten());
        self.block_len = None;
        if !self.relays_every_block {
            blocks.dedup();
            blocks.truncate(2);
        }
        Ok(Some(blocks.concat()))
    }

    /// Takes one node's view of the vote, and returns the result once every node has given one.
    pub(super) fn voted(
        &mut self,
        node: u32,
        agreed: bool,
    ) -> Result<Option<Result<VoteResult, Vec<Problem>>>, ProtocolError> {
        Ok(self.votes.insert(node, agreed)?.then(|| self.result()))
    }

    fn result(&mut self) -> Result<VoteResult, Vec<Problem>> {
        self.avoid_loopback();
        let counts: Vec<u32> = self.procs.slots.iter().map(|procs| procs.unwrap_or(0)).collect();
        let procs = Some(counts[0]).filter(|first| {
            (1..=MAX_PROCS).contains(first) && counts.iter().all(|count| count == first)
        });
        if let (Some(procs), Some(master)) = (procs, self.master)
            && self.problems.is_empty()
            && self.votes.slots.iter().all(|&vote| vote == Some(true))
        {
            let mut shared_cpus = mem::take(&mut self.workers_by_cpu_set);
            shared_cpus.retain(|_, workers| *workers > 1);
            return Ok(VoteResult { procs, master, shared_cpus });
        }
        if self.problems.is_empty() {
            for (node, count) in (0..).zip(counts) {
                let fault = match procs {
                    Some(_) => {
                        PreflightError::new("vote_failed", "the vote could not be taken; run again")
                    }
                    None => PreflightError::new(
                        "unequal_gpus",
                        format!(
                            "the number of GPUs is {count}, unlike on other nodes; \
                             ask for GPUs per node, or give the number of ranks"
                        ),
                    ),
                };
                self.add_problem(node, fault);
            }
        }
        for problem in &mut self.problems {
            problem.nodes.sort_unstable();
            problem.nodes.dedup();
            problem.procs_per_node = procs;
        }
        self.problems.sort_by(|a, b| (&a.nodes, &a.message).cmp(&(&b.nodes, &b.message)));
        Err(mem::take(&mut self.problems))
    }

    fn avoid_loopback(&mut self) {
        if self.network_ids.len() > 1
            && let Some(master) = self.master.as_mut().filter(|master| master.ip().is_loopback())
        {
            if let Some(external) = self.external {
                return master.set_ip(external);
            }
            let message = "MASTER_ADDR would be a loopback address, which the nodes on other \
                           hosts cannot reach; choose a network interface that connects the nodes";
            self.add_problem(0, PreflightError::new("loopback_master", message));
        }
    }

    fn add_problem(&mut self, node: u32, PreflightError { code, message }: PreflightError) {
        if let Some(same) = self.problems.iter_mut().find(|problem| problem.message == message) {
            same.nodes.push(node);
        } else if self.problems.len() < MAX_PROBLEMS {
            self.problems.push(Problem { code, message, nodes: vec![node], procs_per_node: None });
        }
    }
}

/// One value from each node.
struct Answers<T> {
    slots: Vec<Option<T>>,
    missing: usize,
}

impl<T: Clone> Answers<T> {
    fn new(nodes: usize) -> Self {
        Self { slots: vec![None; nodes], missing: nodes }
    }

    /// Takes a node's only answer, and returns `true` if it was the last one missing.
    fn insert(&mut self, node: u32, value: T) -> Result<bool, ProtocolError> {
        match self.slots.get_mut(node as usize) {
            Some(slot @ None) => *slot = Some(value),
            _ => return Err(ProtocolError::Malformed),
        }
        self.missing -= 1;
        Ok(self.missing == 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::NodeInfo;

    /// Returns what is relayed when each node gives one byte of `blocks`.
    fn relayed(blocks: &[u8], has_old_worker: bool) -> Vec<u8> {
        let mut vote = PreflightVote::new(blocks.len(), None);
        let mut share = |(node, &block): (u32, &u8)| {
            let info = (node > 0 || !has_old_worker).then(NodeInfo::default);
            vote.checked(node, PreflightResult { node: info, ..Default::default() }).unwrap();
            vote.share(node, vec![block]).unwrap()
        };
        (0..).zip(blocks).find_map(&mut share).unwrap()
    }

    #[test]
    fn two_blocks_at_most_are_relayed_unless_a_worker_is_of_the_first_release() {
        assert_eq!(relayed(&[7; 4096], false), [7]);
        assert_eq!(relayed(&[7, 7, 8, 7, 9], false), [7, 8]);
        assert_eq!(relayed(&[7, 7, 8, 7, 9], true), [7, 7, 8, 7, 9]);
    }
}
