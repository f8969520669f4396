//! What the machine has to offer: CPUs, GPUs, and ports for the ranks' rendezvous.

use std::ffi::OsStr;
use std::net::{IpAddr, Ipv4Addr, TcpListener};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::{env, fs, io, thread};

use crate::interface::boot_id;
use crate::message::NodeInfo;
use crate::os_text::Env;

/// Below the range from which Linux gives ports to those who ask for any, and PyTorch's default.
const MASTER_PORTS: std::ops::Range<u16> = 20_000..29_400;

/// The CPUs that this process may run on.
pub(super) struct Cpus {
    pub(super) count: u32,
    /// Equal for processes that have the same CPUs of the same host.
    pub(super) set_id: String,
}

impl Cpus {
    pub(super) fn read() -> Self {
        let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
        let allowed = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"));
        let set_id = format!("{} {}", boot_id(), allowed.unwrap_or_default().trim());
        let count = thread::available_parallelism().map_or(1, |count| count.get() as u32);
        Self { count, set_id }
    }
}

/// Returns this node's name, and what Slurm says that it has allocated here.
pub(super) fn node_info() -> NodeInfo {
    let number = |name| env::var(name).ok()?.parse::<u32>().ok().filter(|&number| number > 0);
    let cpus = number("SLURM_CPUS_ON_NODE");
    let memory_mib =
        number("SLURM_MEM_PER_NODE").or_else(|| number("SLURM_MEM_PER_CPU")?.checked_mul(cpus?));
    let host = env::var("SLURMD_NODENAME")
        .unwrap_or_else(|_| rustix::system::uname().nodename().to_string_lossy().into_owned());
    NodeInfo { host, cpus, memory_bytes: memory_mib.map(|mib| u64::from(mib) << 20) }
}

/// Returns the GPUs that this process may use, as `CUDA_VISIBLE_DEVICES` or `ROCR_VISIBLE_DEVICES`
/// would name them. If neither is set, they are all the GPUs of this machine.
#[must_use]
pub fn visible_gpus() -> Vec<String> {
    list_gpus(&env::vars_os().collect())
}

pub(super) fn count_gpus(env: &Env) -> u32 {
    list_gpus(env).len().try_into().unwrap_or(u32::MAX)
}

fn list_gpus(env: &Env) -> Vec<String> {
    let list = ["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"].map(OsStr::new);
    match list.into_iter().find_map(|name| env.get(name)) {
        Some(list) => listed_gpus(&list.to_string_lossy()),
        None => (0..count_installed()).map(|number| number.to_string()).collect(),
    }
}

/// As the drivers read it: the list ends at the first entry that names no device, such as `-1` or
/// Slurm's `NoDevFiles`.
pub(super) fn listed_gpus(list: &str) -> Vec<String> {
    let is_device = |entry: &&str| {
        entry.parse::<u32>().is_ok() || entry.starts_with("GPU-") || entry.starts_with("MIG-")
    };
    list.split(',').map(str::trim).take_while(is_device).map(str::to_owned).collect()
}

fn count_installed() -> usize {
    let entries = |folder| fs::read_dir(folder).into_iter().flatten().flatten();
    let nvidia = entries("/dev").filter(|entry| {
        let name = entry.file_name();
        name.to_str().and_then(|name| name.strip_prefix("nvidia")?.parse::<u32>().ok()).is_some()
    });
    // AMD's driver lists the processors too, with 0 as their GPU id.
    let amd = entries("/sys/class/kfd/kfd/topology/nodes").filter(|entry| {
        fs::read_to_string(entry.path().join("gpu_id")).is_ok_and(|id| id.trim() != "0")
    });
    nvidia.count() + amd.count()
}

/// An even TCP port and the one after it. Both were free, and no other worker on this machine will
/// choose them until this is dropped.
pub(super) struct MasterPort {
    pub(super) number: u16,
    /// The port itself cannot be held, because rank 0 has to bind it.
    _claim: UnixDatagram,
}

impl MasterPort {
    pub(super) fn choose(address: IpAddr) -> io::Result<Self> {
        let claim = |number| {
            let name = SocketAddr::from_abstract_name(format!("openai4s-master-port-{number}"))?;
            let claimed = Self { number, _claim: UnixDatagram::bind_addr(&name)? };
            for port in [number, number + 1] {
                TcpListener::bind((Ipv4Addr::UNSPECIFIED, port))?;
                TcpListener::bind((address, port))?;
            }
            Ok(claimed)
        };
        let attempt = || claim(fastrand::u16(MASTER_PORTS) & !1);
        (0..500).fold(attempt(), |chosen, _| chosen.or_else(|_| attempt()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_devices_ends_at_the_first_that_is_none() {
        let lists = ["", "0", "3, 1,2", "0,-1,2", "NoDevFiles", "GPU-8932f937,MIG-1a/2/0", "0,1,"];
        assert_eq!(lists.map(|list| listed_gpus(list).len()), [0, 1, 3, 1, 0, 2, 2]);
    }

    #[test]
    fn a_chosen_port_can_be_bound_and_is_not_chosen_twice() {
        let address = Ipv4Addr::LOCALHOST.into();
        let held: Vec<_> = (0..400).map(|_| MasterPort::choose(address).unwrap()).collect();
        let numbers: std::collections::BTreeSet<_> = held.iter().map(|port| port.number).collect();
        assert_eq!(numbers.len(), held.len());
        TcpListener::bind((address, held[0].number)).unwrap();
    }
}
