//! The addresses of this host's network interfaces.

use std::io;
use std::net::IpAddr;

use nix::ifaddrs::getifaddrs;
use nix::net::if_::InterfaceFlags;

use crate::error::Error;

/// Linux's limit on the length of an interface's name, in bytes.
const MAX_NAME: usize = 15;

/// Returns this host's address on the network interface `name`, such as `ib0`.
///
/// An IPv4 address is preferred. A link-local IPv6 address is never returned, because another host
/// cannot use it as it stands.
///
/// ```
/// assert!(gang_run::interface_address("lo")?.is_loopback());
/// # Ok::<(), gang_run::Error>(())
/// ```
///
/// # Errors
/// [`Error::InvalidInterface`] if no interface can have this name, and [`Error::NoInterface`] if the
/// interface is missing, is down or has no address.
pub fn interface_address(name: &str) -> Result<IpAddr, Error> {
    check_name(name)?;
    let addresses = addresses().map_err(|cause| Error::Io { cause })?;
    if let Some((_, address)) = addresses.iter().find(|(interface, _)| interface == name) {
        return Ok(*address);
    }
    let mut available: Vec<_> = addresses.into_iter().map(|(interface, _)| interface).collect();
    available.sort();
    available.dedup();
    Err(Error::NoInterface { name: name.to_owned(), available })
}

pub(crate) fn check_name(name: &str) -> Result<(), Error> {
    let is_forbidden = |c: char| c == '/' || c.is_whitespace() || c.is_control();
    if !(1..=MAX_NAME).contains(&name.len()) || name.contains(is_forbidden) {
        return Err(Error::InvalidInterface { name: name.to_owned() });
    }
    Ok(())
}

/// Returns an address of this host that is not a loopback address, if it has one.
pub(crate) fn external_address() -> Option<IpAddr> {
    addresses().ok()?.into_iter().map(|(_, address)| address).find(|ip| !ip.is_loopback())
}

/// Identifies this process's network namespace among all hosts. Processes with the same id share
/// a loopback interface.
pub(crate) fn network_id() -> String {
    let namespace = std::fs::read_link("/proc/self/ns/net").unwrap_or_default();
    format!("{} {}", boot_id(), namespace.display())
}

/// Identifies this host, even among hosts that have the same name.
pub(crate) fn boot_id() -> String {
    let id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id");
    id.unwrap_or_default().trim().to_owned()
}

/// Lists the usable addresses of the interfaces that are up: IPv4 first, and link-local last.
fn addresses() -> io::Result<Vec<(String, IpAddr)>> {
    let mut found: Vec<_> = getifaddrs()?
        .filter(|entry| entry.flags.contains(InterfaceFlags::IFF_UP))
        .filter_map(|entry| {
            let address = entry.address?;
            let v4 = address.as_sockaddr_in().map(|v4| IpAddr::V4(v4.ip()));
            let v6 = address.as_sockaddr_in6().map(|v6| v6.ip());
            let v6 = v6.filter(|ip| !ip.is_unicast_link_local()).map(IpAddr::V6);
            Some((entry.interface_name, v4.or(v6)?))
        })
        .collect();
    found.sort_by_key(|(_, ip)| (matches!(ip, IpAddr::V4(v4) if v4.is_link_local()), ip.is_ipv6()));
    Ok(found)
}
