//! The most CPUs and memory that a site lets one job have on a node.

use std::collections::HashMap;

use bounded_command::Cancel;
use slurm_argv::{ClusterName, Show, Tool};
use slurm_parse::{Reader, Row};

use crate::broker::Broker;
use crate::error::Error;
use crate::site::{Node, Partition};

/// The limits on a job's size that a cluster, its partitions and its nodes set. Those of accounts
/// and qualities of service are not included.
#[derive(Clone, Debug, Default)]
pub struct SizeLimits {
    cluster: Option<MemoryLimit>,
    partitions: HashMap<String, PartitionLimits>,
    nodes: HashMap<String, NodeLimits>,
}

/// The most that one job may request on one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capacity {
    /// The CPUs.
    pub cpus: u32,
    /// The memory in MiB, for a job that has all of those CPUs.
    pub memory_mib: u64,
}

#[derive(Clone, Copy, Debug)]
enum MemoryLimit {
    PerNode(u64),
    PerCpu(u64),
}

#[derive(Clone, Copy, Debug, Default)]
struct PartitionLimits {
    cpus_per_node: Option<u32>,
    cpus_per_socket: Option<u32>,
    memory: Option<MemoryLimit>,
}

#[derive(Clone, Copy, Debug, Default)]
struct NodeLimits {
    usable_cpus: Option<u32>,
    sockets: Option<u32>,
    reserved_mib: u64,
}

impl SizeLimits {
    /// Returns the most that a job in `partition` may request on `node`.
    #[must_use]
    pub fn capacity(&self, partition: &Partition, node: &Node) -> Capacity {
        let partition = self.partitions.get(&partition.name).copied().unwrap_or_default();
        let own = self.nodes.get(&node.name).copied().unwrap_or_default();
        let by_socket = partition.cpus_per_socket.zip(own.sockets);
        let by_socket = by_socket.map(|(each, sockets)| each.saturating_mul(sockets));
        let limits = [own.usable_cpus, partition.cpus_per_node, by_socket];
        let cpus = limits.into_iter().flatten().fold(node.cpus, u32::min);
        // A partition's limit replaces the cluster's, even if it is higher.
        let allowed = match partition.memory.or(self.cluster) {
            Some(MemoryLimit::PerNode(mib)) => mib,
            Some(MemoryLimit::PerCpu(mib)) => mib.saturating_mul(cpus.into()),
            None => u64::MAX,
        };
        Capacity { cpus, memory_mib: node.memory_mib.saturating_sub(own.reserved_mib).min(allowed) }
    }
}

impl Broker {
    /// Reads the limits on a job's size on `cluster`, or else on the default cluster.
    ///
    /// # Errors
    /// If the controller does not answer, or the site hides its nodes or partitions.
    pub fn size_limits(
        &self,
        cluster: Option<&ClusterName>,
        cancel: &Cancel,
    ) -> Result<SizeLimits, Error> {
        let show = |what: Show| {
            let call = what.cluster(cluster.cloned()).scontrol(&self.env);
            self.run(&call, cancel).map(|output| output.stdout.bytes)
        };
        SizeLimits::parse(&show(Show::config())?, &show(Show::partitions())?, &show(Show::nodes())?)
    }
}

impl SizeLimits {
    /// Reads the output of `scontrol show` for the configuration, the partitions and the nodes.
    pub(crate) fn parse(config: &[u8], partitions: &[u8], nodes: &[u8]) -> Result<Self, Error> {
        let config = String::from_utf8_lossy(config);
        let setting = |key: &str| {
            let mut settings = config.lines().filter_map(|line| line.split_once('='));
            settings.find(|(name, _)| name.trim() == key).map(|(_, value)| value.trim())
        };
        let partition = |row: &Row<'_>| PartitionLimits {
            cpus_per_node: number(row.get("MaxCPUsPerNode")),
            cpus_per_socket: number(row.get("MaxCPUsPerSocket")),
            memory: memory_limit(|key| row.get(key)),
        };
        let node = |row: &Row<'_>| NodeLimits {
            usable_cpus: number(row.get("CPUEfctv")),
            sockets: number(row.get("Sockets")),
            reserved_mib: number(row.get("MemSpecLimit")).unwrap_or(0),
        };
        Ok(Self {
            cluster: memory_limit(setting),
            partitions: records(partitions, "PartitionName", partition)?,
            nodes: records(nodes, "NodeName", node)?,
        })
    }
}

/// Slurm writes "no limit" as `UNLIMITED` or as zero.
fn number<T: std::str::FromStr>(text: Option<&str>) -> Option<T> {
    text.filter(|text| *text != "0")?.parse().ok()
}

fn memory_limit<'a>(get: impl Fn(&str) -> Option<&'a str>) -> Option<MemoryLimit> {
    let per_cpu = number(get("MaxMemPerCPU")).map(MemoryLimit::PerCpu);
    per_cpu.or(number(get("MaxMemPerNode")).map(MemoryLimit::PerNode))
}

/// Reads the records of `scontrol show`, by the value of their field `key`.
fn records<T>(
    output: &[u8],
    key: &str,
    read: impl Fn(&Row<'_>) -> T,
) -> Result<HashMap<String, T>, Error> {
    let unreadable = |error| Error::unreadable(Tool::Scontrol, error);
    let reader = Reader::builder(slurm_parse::Tool::Scontrol).build(output);
    let (mut reader, mut records) = (reader.map_err(unreadable)?, HashMap::new());
    while let Some(row) = reader.next_row().map_err(unreadable)? {
        records.extend(row.get(key).map(|name| (name.to_owned(), read(&row))));
    }
    Ok(records)
}
