//! Chooses the address that a gate listens on, and the host that workers dial.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::ops::RangeInclusive;

use crate::model::order::GangSpec;
use crate::{Backend, Error, Order};

/// Any port will do to look up a route.
const DISCARD_PORT: u16 = 9;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Endpoint {
    pub(crate) listen: IpAddr,
    pub(crate) ports: RangeInclusive<u16>,
    pub(crate) dial: String,
}

impl Endpoint {
    /// For a gate in the submitting process.
    pub(crate) fn of_controller(order: &Order, backend: &dyn Backend) -> Result<Self, Error> {
        let placement = &order.terms.placement;
        let routed = || route_to(&backend.landmark(placement)?);
        let listen = order.listen.as_deref().map_or_else(routed, |host| Ok(resolve(host)?.ip()))?;
        let dial = match &order.advertise {
            Some(host) => host.clone(),
            None if listen.is_unspecified() => routed()?.to_string(),
            None => listen.to_string(),
        };
        let dials_loopback =
            dial == "localhost" || dial.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        if (listen.is_loopback() || dials_loopback) && !backend.nodes_are_this_host(placement)? {
            let address = if dials_loopback { dial } else { listen.to_string() };
            return Err(Error::NoRoute {
                cause: format!(
                    "the gate's address {address} is a loopback address, and the nodes are other machines"
                ),
            });
        }
        Ok(Self { listen, ports: order.terms.gang.ports.clone(), dial })
    }

    /// For a gate on a job's first node.
    pub(crate) fn of_first_node(spec: &GangSpec, landmark: Option<&str>) -> Result<Self, Error> {
        let by_own_name = || route_to(&host_name());
        let listen = match landmark {
            _ if spec.nodes.get() == 1 => Ipv4Addr::LOCALHOST.into(),
            Some(host) => route_to(host).or_else(|_| by_own_name())?,
            None => by_own_name()?,
        };
        // No firewall stands before loopback, and jobs that share a node must not share few ports.
        let ports = if listen.is_loopback() { 0..=0 } else { spec.ports.clone() };
        Ok(Self { listen, ports, dial: listen.to_string() })
    }
}

pub(crate) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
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

/// The address that this machine would send from to reach `host`. Nothing is sent.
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
