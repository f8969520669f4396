//! Describing the site.

use std::net::IpAddr;
use std::time::Duration;

use slurm_argv::Show;
use slurm_lab::Lab;

use crate::support::*;

#[test]
#[ignore = "needs Slurm"]
fn the_site_is_described() {
    let lab = Lab::shared();
    let broker = broker(lab);
    assert!(
        lab.run(&["sinfo", "-V"]).ends_with(&format!(" {}", broker.version(&never()).unwrap()))
    );
    assert_eq!(broker.has_accounting(&never()).unwrap(), lab.has_accounting());

    let [controller] = broker.controllers(None, &never()).unwrap().try_into().unwrap();
    assert!(controller.address.parse::<IpAddr>().unwrap().is_loopback());
    let partitions = broker.partitions(None, &never()).unwrap();
    let nodes = &partitions[0].nodes;
    assert!(nodes.iter().all(|n| (&n.host, &n.address) == (&controller.host, &controller.address)));
    let sizes: Vec<_> =
        nodes.iter().map(|n| (n.name.as_str(), n.cpus, n.memory_mib, n.gpus)).collect();
    assert_eq!(
        sizes,
        [("n1", 0), ("n2", 0), ("n3", 2), ("n4", 2)].map(|(n, gpus)| (n, 8, 16_000, gpus))
    );

    let facts = partitions
        .iter()
        .map(|p| (p.name.as_str(), p.is_default, p.is_up, p.time_limit, p.nodes.len()));
    let two_days = Some(Duration::from_secs(2 * 86_400));
    assert_eq!(
        facts.collect::<Vec<_>>(),
        [("cpu", true, true, None, 4), ("gpu", false, true, two_days, 2)]
    );
}

#[test]
#[ignore = "needs Slurm"]
fn scontrol_takes_every_show() {
    let lab = Lab::shared();
    let broker = broker(lab);
    let id = submit(&broker, held("shown"));
    for (show, expected) in [
        (Show::partitions(), "PartitionName=gpu"),
        (Show::nodes(), "NodeName=n4"),
        (Show::job(id.clone()), "JobName=shown"),
    ] {
        let call = show.scontrol(broker.tool_env());
        let output = call.command().output().unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains(expected), "{call}");
    }
    cancel(&broker, &id);
}

#[test]
#[ignore = "needs Slurm"]
fn a_capacity_is_within_every_limit_of_the_site() {
    let lab = Lab::without_accounting(
        "MaxMemPerNode=9000
        PartitionName=few Nodes=n1 MaxCPUsPerNode=3 MaxMemPerCPU=500
        PartitionName=high Nodes=n1 MaxMemPerNode=12000",
    );
    let broker = broker(&lab);
    let limits = broker.size_limits(None, &never()).unwrap();
    let partitions = broker.partitions(None, &never()).unwrap();
    let capacities = partitions.iter().map(|partition| {
        let capacity = limits.capacity(partition, &partition.nodes[0]);
        (partition.name.as_str(), capacity.cpus, capacity.memory_mib)
    });
    assert_eq!(
        capacities.collect::<Vec<_>>(),
        [("cpu", 8, 9000), ("few", 3, 1500), ("gpu", 8, 9000), ("high", 8, 12_000)]
    );

    lab.run(&["scontrol", "update", "NodeName=n3", "State=DRAIN", "Reason=bad fan"]);
    let [node] = broker.unavailable_nodes(None, &never()).unwrap().try_into().unwrap();
    assert_eq!((node.name.as_str(), node.reason.as_str()), ("n3", "bad fan"));
    assert!(node.since.is_some());
}
