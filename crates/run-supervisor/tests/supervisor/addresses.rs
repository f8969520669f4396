//! The addresses that workers and ranks are given, in a network namespace of the test's own.

use std::env;
use std::process::{Command, ExitCode};

use crate::setup::Setup;

const MARKER: &str = "--in-namespace";
const NETWORK: &str = "ip link set lo up && ip link add eth0 type veth peer name ib0 &&
    ip addr add 192.0.2.1/25 dev eth0 && ip addr add 192.0.2.200/25 dev ib0 &&
    ip link set eth0 up && ip link set ib0 up && hostname localhost &&
    until [ $(ip -o link show | grep -c 'state UP') = 2 ]; do sleep 0.1; done && exec \"$@\"";

pub(crate) fn nodes_on_other_hosts_are_never_given_a_loopback_address() {
    let mut unshare = Command::new("unshare");
    unshare.args(["--map-root-user", "--net", "--uts", "sh", "-c", NETWORK, "sh"]);
    assert!(unshare.arg(env::current_exe().unwrap()).arg(MARKER).status().unwrap().success());
}

/// The test itself. This host's name, and the scheduler's, both resolve to loopback.
pub(crate) fn in_namespace() -> Option<ExitCode> {
    env::args().nth(1).filter(|word| word == MARKER)?;
    let setup = Setup::new();
    let plan = || setup.plan("[ $RANK = 0 ] || echo $MASTER_ADDR");
    let order = |plan| Setup::scheduled(plan).nodes(2.try_into().unwrap());
    let gate_and_master = |plan| {
        let run = setup.submit(order(plan));
        let master = setup.stdout(&run).replace("[1] ", "").trim().to_owned();
        let ticket = setup.read(&format!("work/runs/{run}/0/ticket"));
        let ticket: serde_json::Value = serde_json::from_str(&ticket).unwrap();
        [ticket["host"].as_str().unwrap().to_owned(), master]
    };
    let attached = setup.runs.check(&order(plan()).build().unwrap());
    assert_eq!(attached.unwrap_err().code(), "gate_unreachable");
    for address in gate_and_master(plan()) {
        assert!(address.starts_with("192.0.2."), "{address}");
    }
    assert_eq!(gate_and_master(plan().interface("eth0")), ["192.0.2.1"; 2]);
    assert_eq!(gate_and_master(plan().interface("ib0")), ["192.0.2.200"; 2]);
    Some(ExitCode::SUCCESS)
}
