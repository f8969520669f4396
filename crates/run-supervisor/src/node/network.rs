//! Chooses the address that a gate listens on, and the host that workers dial.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::ops::RangeInclusive;

use nix::ifaddrs::getifaddrs;
use nix::net::if_::InterfaceFlags;

use crate::backend::{Backend, Placement};
use crate::error::Error;
use crate::model::manifest::JobManifest;
use crate::order::Order;
use crate::store::system::OS;

/// Any port will do to look up a route.
const DISCARD_PORT: u16 = 9;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Endpoint {
    pub(crate) listen: IpAddr,
    pub(crate) ports: RangeInclusive<u16>,
    pub(crate) dial: String,
}

impl Endpoint {
    /// Returns the endpoint of a gate in the submitting process.
    pub(crate) fn of_controller(order: &Order, backend: &dyn Backend) -> Result<Self, Error> {
        let (listen, advertise) = (order.listen.as_deref(), order.advertise.as_deref());
        let (listen, dial) = Self::addresses(backend, &order.spec.placement, listen, advertise)?;
        Ok(Self { listen, ports: order.spec.gang.ports.clone(), dial })
    }

    /// Returns the address for this process to listen on, and the host that the nodes dial.
    pub(crate) fn addresses(
        backend: &dyn Backend,
        placement: &Placement,
        listen: Option<&str>,
        advertise: Option<&str>,
    ) -> Result<(IpAddr, String), Error> {
        // No other address is tried, because a login node's other interfaces may be public.
        let routed = || route_to(&backend.landmark(placement)?);
        let listen = match listen {
            Some(host) => resolve(host)?.ip(),
            None => routed()?,
        };
        let dial = match advertise {
            Some(host) => host.to_owned(),
            None if listen.is_unspecified() => routed()?.to_string(),
            None => listen.to_string(),
        };
        let dials_loopback =
            dial == "localhost" || dial.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        if (listen.is_loopback() || dials_loopback) && !backend.nodes_are_this_host(placement)? {
            let address = if dials_loopback { dial } else { listen.to_string() };
            let cause = format!(
                "the gate's address {address} is a loopback address, and the nodes are other machines"
            );
            return Err(Error::NoRoute { cause });
        }
        Ok((listen, dial))
    }

    /// Returns the endpoint of a gate on a job's first node.
    pub(crate) fn of_first_node(manifest: &JobManifest) -> Result<Self, Error> {
        let spec = &manifest.gang;
        let hosts = manifest.landmark.iter().cloned().chain([OS.host_name()]);
        let mut routes = hosts.filter_map(|host| route_to(&host).ok());
        let listen = match spec.plan.interface() {
            _ if spec.nodes.get() == 1 => Ipv4Addr::LOCALHOST.into(),
            Some(name) => gang_run::interface_address(name)?,
            None if !manifest.spans_hosts => routes.next().unwrap_or(Ipv4Addr::LOCALHOST.into()),
            // Many systems resolve their own name to a loopback address.
            None => {
                routes.find(|address| !address.is_loopback()).map_or_else(outward_address, Ok)?
            }
        };
        // No firewall stands before loopback, and jobs that share a node must not share few ports.
        let ports = if listen.is_loopback() { 0..=0 } else { spec.ports.clone() };
        Ok(Self { listen, ports, dial: listen.to_string() })
    }
}

/// Returns `true` if this machine resolves `host` to a loopback address.
pub(crate) fn is_loopback(host: &str) -> bool {
    resolve(host).is_ok_and(|address| address.ip().is_loopback())
}

/// Returns the address of the first network interface that leads to other machines.
fn outward_address() -> Result<IpAddr, Error> {
    let usable = InterfaceFlags::IFF_UP | InterfaceFlags::IFF_RUNNING;
    let addresses = getifaddrs().into_iter().flatten().filter(|it| it.flags.contains(usable));
    let addresses = addresses.filter_map(|interface| {
        let address = interface.address?;
        let v4 = address.as_sockaddr_in().map(|it| it.ip()).filter(|ip| !ip.is_link_local());
        let v6 =
            address.as_sockaddr_in6().map(|it| it.ip()).filter(|ip| !ip.is_unicast_link_local());
        v4.map(IpAddr::from).or(v6.map(IpAddr::from))
    });
    addresses.filter(|address| !address.is_loopback()).min_by_key(IpAddr::is_ipv6).ok_or_else(
        || {
            let cause = "this host has only loopback addresses, and the nodes are other machines";
            Error::NoRoute { cause: cause.to_owned() }
        },
    )
}

fn no_route(host: &str, error: &io::Error) -> Error {
    Error::NoRoute { cause: format!("there is no route to {host}: {error}") }
}

fn resolve(host: &str) -> Result<SocketAddr, Error> {
    let found = (host, DISCARD_PORT).to_socket_addrs().map_err(|error| no_route(host, &error))?;
    // Clusters that have both kinds of address nearly always talk over IPv4.
    found
        .min_by_key(SocketAddr::is_ipv6)
        .ok_or_else(|| no_route(host, &io::ErrorKind::NotFound.into()))
}

/// Returns the address that this machine would send from to reach `host`. Nothing is sent.
fn route_to(host: &str) -> Result<IpAddr, Error> {
    let target = resolve(host)?;
    let any = if target.is_ipv4() {
        IpAddr::from(Ipv4Addr::UNSPECIFIED)
    } else {
        Ipv6Addr::UNSPECIFIED.into()
    };
    let source = UdpSocket::bind((any, 0)).and_then(|socket| {
        socket.connect(target)?;
        socket.local_addr()
    });
    source.map(|address| address.ip()).map_err(|error| no_route(host, &error))
}
