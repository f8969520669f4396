//! What the site has: its release, controllers, nodes, partitions and accounting.

use std::time::{Duration, SystemTime};

use bounded_command::Cancel;
use slurm_argv::{AccountingQuery, ClusterName, Invocation, NodeQuery, Show, Tool};
use slurm_parse::{ErrorClass, Row, TimeSpan, Tres};

use crate::broker::Broker;
use crate::error::Error;
use crate::rows::unix_time;

pub(crate) const COLUMNS: [&str; 10] = [
    "Partition",
    "Available",
    "Time",
    "Size",
    "NodeList",
    "NodeHost",
    "NodeAddr",
    "CPUs",
    "Memory",
    "Gres",
];

/// A host that runs the controller, or a backup for it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Controller {
    /// The host name.
    pub host: String,
    /// The name or address at which Slurm reaches it.
    pub address: String,
}

/// A compute node.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Node {
    /// Slurm's name for it.
    pub name: String,
    /// The host name.
    pub host: String,
    /// The name or address at which Slurm reaches it.
    pub address: String,
    /// The number of CPUs.
    pub cpus: u32,
    /// The memory, in MiB.
    pub memory_mib: u64,
    /// The number of GPUs, of all models.
    pub gpus: u32,
    /// The site's names for those models, where it has any.
    pub gpu_types: Vec<String>,
}

/// A partition that has nodes, and that the caller may see.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Partition {
    /// The partition's name.
    pub name: String,
    /// Whether this is the default partition.
    pub is_default: bool,
    /// Whether it accepts and starts jobs.
    pub is_up: bool,
    /// The longest time limit that a job may request, if there is a maximum.
    pub time_limit: Option<Duration>,
    /// The most nodes that a job may ask for, if there is a limit.
    pub max_nodes: Option<u32>,
    /// The partition's nodes, which may differ in size.
    pub nodes: Vec<Node>,
}

/// A node that is drained or down.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UnavailableNode {
    /// Slurm's name for the node.
    pub name: String,
    /// The reason that Slurm or an administrator gave, such as `Prolog error`.
    pub reason: String,
    /// When that reason was set, by the controller's clock.
    pub since: Option<SystemTime>,
}

impl Broker {
    /// Returns the release of the tools, such as `24.11.5`, without contacting the controller.
    ///
    /// # Errors
    /// If sbatch cannot be run.
    pub fn version(&self, cancel: &Cancel) -> Result<String, Error> {
        let output = self.run(&Invocation::version(Tool::Sbatch, &self.env), cancel)?;
        let text = String::from_utf8_lossy(&output.stdout.bytes);
        let mut releases =
            text.lines().filter_map(|line| line.strip_prefix("slurm")?.split(' ').nth(1));
        let release = releases.find(|word| word.starts_with(|c: char| c.is_ascii_digit()));
        let release =
            release.ok_or_else(|| Error::unreadable(Tool::Sbatch, "it names no release"))?;
        Ok(release.replace(char::is_control, ""))
    }

    /// Lists the controllers of `cluster`, or else of the default cluster. The primary comes first.
    ///
    /// # Errors
    /// If no controller answers.
    pub fn controllers(
        &self,
        cluster: Option<&ClusterName>,
        cancel: &Cancel,
    ) -> Result<Vec<Controller>, Error> {
        let call = Show::config().cluster(cluster.cloned()).scontrol(&self.env);
        let output = self.run(&call, cancel)?;
        let controllers = read_controllers(&String::from_utf8_lossy(&output.stdout.bytes));
        if controllers.is_empty() {
            return Err(Error::unreadable(Tool::Scontrol, "it names no SlurmctldHost"));
        }
        Ok(controllers)
    }

    /// Lists the partitions of `cluster`, or else of the default cluster, sorted by name. A node
    /// can be in several partitions.
    ///
    /// # Errors
    /// If the controller does not answer.
    pub fn partitions(
        &self,
        cluster: Option<&ClusterName>,
        cancel: &Cancel,
    ) -> Result<Vec<Partition>, Error> {
        let query =
            |columns| Ok(NodeQuery::new(columns).cluster(cluster.cloned()).sinfo(&self.env));
        let (mut partitions, mut unreadable) = (Vec::<Partition>::new(), false);
        self.table((Tool::Sinfo, &COLUMNS), query, cancel)?.for_each_row(|row| {
            // The header, or a partition without nodes.
            if matches!(row.get("NodeList"), Some("NODELIST" | "")) {
                return;
            }
            match read_partition(row) {
                Some(new) => match partitions.iter_mut().find(|known| known.name == new.name) {
                    Some(known) => known.nodes.extend(new.nodes),
                    None => partitions.push(new),
                },
                None => unreadable = true,
            }
        })?;
        if unreadable {
            return Err(Error::unreadable(Tool::Sinfo, "a node's CPUs or memory is no number"));
        }
        partitions.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(partitions)
    }

    /// Lists the nodes of `cluster`, or else of the default cluster, that are out of service for a
    /// stated reason. They are sorted by name.
    ///
    /// # Errors
    /// If the controller does not answer.
    pub fn unavailable_nodes(
        &self,
        cluster: Option<&ClusterName>,
        cancel: &Cancel,
    ) -> Result<Vec<UnavailableNode>, Error> {
        let query = |columns| {
            Ok(NodeQuery::new(columns).cluster(cluster.cloned()).with_hidden().sinfo(&self.env))
        };
        let mut nodes = Vec::new();
        let table =
            self.table((Tool::Sinfo, &["NodeList", "Reason", "TimeStamp"]), query, cancel)?;
        table.for_each_row(|row| {
            let name = row.get("NodeList").filter(|name| !matches!(*name, "NODELIST" | ""));
            let reason = row.get("Reason").filter(|reason| !matches!(*reason, "none" | "Unknown"));
            nodes.extend(name.zip(reason).map(|(name, reason)| UnavailableNode {
                name: name.to_owned(),
                reason: reason.to_owned(),
                since: unix_time(row.get("TimeStamp")),
            }));
        })?;
        // A node has a row for each of its partitions.
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        nodes.dedup();
        Ok(nodes)
    }

    /// Returns `true` if the site keeps a record of finished jobs. Without accounting, Slurm
    /// forgets a job a few minutes after it ends.
    ///
    /// # Errors
    /// If the site has accounting and its database does not answer.
    pub fn has_accounting(&self, cancel: &Cancel) -> Result<bool, Error> {
        let query = |columns| Ok(AccountingQuery::recent(columns, Duration::ZERO));
        match self.accounting_rows(query, cancel, |_| ()) {
            Ok(()) => Ok(true),
            Err(error) if error.class() == Some(ErrorClass::AccountingDisabled) => Ok(false),
            Err(error) => Err(error),
        }
    }
}

/// Reads lines such as `SlurmctldHost[0] = head(10.0.0.1)`.
pub(crate) fn read_controllers(config: &str) -> Vec<Controller> {
    let values =
        config.lines().filter_map(|line| line.strip_prefix("SlurmctldHost")?.split_once('='));
    let controller = |(_, value): (_, &str)| {
        let value = value.trim().trim_end_matches(')');
        let (host, address) = value.split_once('(').unwrap_or((value, value));
        Controller { host: host.to_owned(), address: address.to_owned() }
    };
    values.map(controller).collect()
}

/// A partition with the one node that the row is about.
pub(crate) fn read_partition(row: &Row<'_>) -> Option<Partition> {
    let (gpus, gpu_types) = read_gpus(row.get("Gres")?);
    let node = Node {
        name: row.get("NodeList")?.to_owned(),
        host: row.get("NodeHost")?.to_owned(),
        address: row.get("NodeAddr")?.to_owned(),
        cpus: row.get("CPUs")?.parse().ok()?,
        memory_mib: row.get("Memory")?.parse().ok()?,
        gpus,
        gpu_types,
    };
    let name = row.get("Partition")?;
    Some(Partition {
        name: name.trim_end_matches('*').to_owned(),
        is_default: name.ends_with('*'),
        is_up: row.get("Available")? == "up",
        time_limit: row.get("Time")?.parse().ok().and_then(TimeSpan::duration),
        // As `1-4`, `2` or `1-infinite`.
        max_nodes: row.get("Size")?.rsplit('-').next()?.parse().ok(),
        nodes: vec![node],
    })
}

/// The count and the types in a list such as `gpu:a100:2(S:0,2),gpu:1,shard:8`. Sites name their own
/// resources, so an entry that cannot be read costs no other.
fn read_gpus(gres: &str) -> (u32, Vec<String>) {
    let entries = gres.split(',').filter_map(|entry| Tres::parse(entry.split("(S:").next()?).ok());
    let entries: Vec<_> = entries.collect();
    let count = entries.iter().filter_map(Tres::gpus).fold(0, u64::saturating_add);
    let names = entries.iter().flat_map(Tres::iter).map(|(name, _)| name);
    let types = names.filter_map(|name| name.strip_prefix("gpu:")?.split(':').next());
    let types = types.filter(|name| *name != "no_consume").map(str::to_owned).collect();
    (count.try_into().unwrap_or(u32::MAX), types)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gpus_are_counted_in_every_spelling() {
        for (gres, count, types) in [
            ("(null)", 0, ""),
            ("gpu", 1, ""),
            ("10gbe:1,gpu:2", 2, ""),
            ("gpu:no_consume:2,tmpdisk:3T", 2, ""),
            ("gpu:(null):2", 2, ""),
            ("gpu:4(S:0-1)", 4, ""),
            ("gpu:a100:2(S:0,2),gpu:1g.5gb:7(S:1),shard:a100:8,gpumem:40G", 9, "a100 1g.5gb"),
            ("mps:100,gpu:2080:no_consume:3", 3, "2080"),
        ] {
            let (found, models) = read_gpus(gres);
            assert_eq!((found, models.join(" ").as_str()), (count, types), "{gres}");
            assert!(!models.contains(&String::new()), "{gres}");
        }
    }

    #[test]
    fn a_controller_without_an_address_is_reached_by_its_name() {
        let config = "SlurmctldPort = 1\nSlurmctldHost[0]  = a(fd00::1)\nSlurmctldHost[1]  = b\n";
        let addresses: Vec<_> = read_controllers(config).into_iter().map(|c| c.address).collect();
        assert_eq!(addresses, ["fd00::1", "b"]);
    }
}
