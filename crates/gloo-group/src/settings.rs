//! The settings with which a rank joins its group.

use std::net::IpAddr;
use std::time::Duration;

use bounded_command::Cancel;

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) rank: usize,
    pub(crate) world_size: usize,
    pub(crate) master_addr: String,
    pub(crate) master_port: u16,
    pub(crate) listen_on: Option<IpAddr>,
    pub(crate) timeout: Duration,
    pub(crate) cancel: Cancel,
    /// Set if torchrun hosts the store: how many times it has restarted the group.
    pub(crate) torchrun_attempt: Option<u32>,
}
