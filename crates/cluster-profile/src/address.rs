use crate::text::require;
use std::net::{IpAddr, Ipv6Addr};
use std::ops::RangeInclusive;

const FORMS: &str = "must be an address with a port or a range of ports, such as \
                     \"10.0.0.5:7000\", \"login1:7000-7100\" or \"[fd00::5]:7000\"";

/// Where the controller listens for its workers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listen {
    host: Option<String>,
    ports: RangeInclusive<u16>,
}

impl Listen {
    /// A host's name, or an IP address without brackets, as `(host, port).to_socket_addrs()` takes
    /// it. `None` if the file gives only ports.
    #[must_use]
    pub fn host(&self) -> Option<&str> {
        self.host.as_deref()
    }

    /// The ports to try, never empty. `0..=0` stands for any free port.
    #[must_use]
    pub fn ports(&self) -> RangeInclusive<u16> {
        self.ports.clone()
    }

    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        if let Some(host) = host(text) {
            return Ok(Self { host: Some(host.to_owned()), ports: 0..=0 });
        }
        let (address, ports) = text.rsplit_once(':').ok_or(FORMS)?;
        require(!address.contains(':') || address.starts_with('['), FORMS)?;
        let host = match address {
            "" => None,
            address => Some(host(address).ok_or(FORMS)?.to_owned()),
        };
        let (first, last) = ports.split_once('-').unwrap_or((ports, ports));
        let port = |text: &str| text.parse::<u16>().or(Err("must have ports from 0 to 65535"));
        let (first, last) = (port(first)?, port(last)?);
        require(first <= last, "must give the lower port first")?;
        require(first > 0 || last == 0, "must not start a range at 0, which means any port")?;
        Ok(Self { host, ports: first..=last })
    }
}

pub(crate) fn advertised(text: &str) -> Result<String, String> {
    let host = host(text).ok_or("must be a host's name or an IP address, without a port")?;
    let wildcard = host.parse::<IpAddr>().is_ok_and(|address| address.is_unspecified());
    require(!wildcard, "must be an address that nodes can dial, not the wildcard address")?;
    Ok(host.to_owned())
}

fn host(text: &str) -> Option<&str> {
    if let Some(inner) = text.strip_prefix('[') {
        return inner.strip_suffix(']').filter(|inner| inner.parse::<Ipv6Addr>().is_ok());
    }
    let label = |label: &str| {
        (1..=63).contains(&label.len())
            && !label.starts_with('-')
            && label.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
    };
    // Resolvers would take "7000" or "10.0.5" as an IPv4 address.
    let named = text.len() <= 253
        && text.bytes().any(|b| b.is_ascii_alphabetic())
        && text.strip_suffix('.').unwrap_or(text).split('.').all(label);
    (named || text.parse::<IpAddr>().is_ok()).then_some(text)
}
