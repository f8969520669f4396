//! The builder with which a rank joins a group.

use std::ffi::OsString;
use std::net::IpAddr;
use std::str::FromStr;
use std::time::Duration;

use bounded_command::Cancel;
use gloo_frame::MAX_WORLD_SIZE;

use crate::error::Error;
use crate::group::Group;
use crate::settings::Settings;

/// Configures a rank before it joins its group. Create one with [`Group::builder`], or with
/// [`from_env`](Self::from_env) in a job.
///
/// ```
/// use std::time::Duration;
///
/// let builder = gloo_group::Group::builder(0, 1, "127.0.0.1", 29500);
/// let group = builder.timeout(Duration::from_secs(30)).join()?;
/// # Ok::<(), gloo_group::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct GroupBuilder(Settings);

impl Group {
    /// Returns a builder for rank `rank` in a group of `world_size` ranks.
    ///
    /// Rank 0 hosts the rendezvous store at `master_addr`, which is a host name or an IP address.
    /// Every rank must pass the same address and port.
    ///
    /// [`GroupBuilder::from_env`] reads all four values from PyTorch's environment variables
    /// instead.
    pub fn builder(
        rank: usize,
        world_size: usize,
        master_addr: impl Into<String>,
        master_port: u16,
    ) -> GroupBuilder {
        GroupBuilder::new(rank, world_size, master_addr.into(), master_port)
    }

    /// Joins the group that PyTorch's environment variables describe, with the default settings.
    ///
    /// # Errors
    /// Those of [`GroupBuilder::from_env`] and [`GroupBuilder::join`].
    pub fn from_env() -> Result<Self, Error> {
        GroupBuilder::from_env()?.join()
    }
}

impl GroupBuilder {
    fn new(rank: usize, world_size: usize, addr: String, port: u16) -> Self {
        Self(Settings {
            rank,
            world_size,
            master_addr: addr,
            master_port: port,
            listen_on: None,
            timeout: Duration::from_secs(300),
            cancel: Cancel::new(),
            torchrun_attempt: None,
        })
    }

    /// Creates a builder from `RANK`, `WORLD_SIZE`, `MASTER_ADDR` and `MASTER_PORT`. Under torchrun
    /// it also reads `TORCHELASTIC_USE_AGENT_STORE` and `TORCHELASTIC_RESTART_COUNT`, and uses
    /// torchrun's store.
    ///
    /// # Errors
    /// Fails if a variable is missing or has an invalid value.
    pub fn from_env() -> Result<Self, Error> {
        Self::from_variables(|name| std::env::var_os(name))
    }

    fn from_variables(get: impl Fn(&str) -> Option<OsString>) -> Result<Self, Error> {
        let mut builder = Self::new(
            parse(&get, "RANK", "a whole number, counted from 0")?,
            parse(&get, "WORLD_SIZE", "the number of ranks")?,
            parse(&get, "MASTER_ADDR", "the host name or IP address of rank 0")?,
            parse(&get, "MASTER_PORT", "a port from 1 to 65535")?,
        );
        if get("TORCHELASTIC_USE_AGENT_STORE").is_some_and(|value| value == "True") {
            let attempt = match parse(&get, "TORCHELASTIC_RESTART_COUNT", "a whole number") {
                Err(Error::MissingVariable { .. }) => 0,
                other => other?,
            };
            builder.0.torchrun_attempt = Some(attempt);
        }
        Ok(builder)
    }

    /// Sets the timeout for joining, and for each later all-gather. The default is five minutes.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.0.timeout = timeout;
        self
    }

    /// Sets the address at which the other ranks reach this one, as `GLOO_SOCKET_IFNAME` does for
    /// PyTorch. The default is the address that routes to the master.
    pub fn listen_on(mut self, address: IpAddr) -> Self {
        self.0.listen_on = Some(address.to_canonical());
        self
    }

    /// Makes joining and all-gathers fail with [`Error::Cancelled`] when `cancel` is cancelled.
    pub fn cancel_on(mut self, cancel: &Cancel) -> Self {
        self.0.cancel = cancel.clone();
        self
    }

    /// Joins the group, and blocks until this rank is connected to every other rank. The ranks may
    /// start in any order.
    ///
    /// # Errors
    /// Fails if a setting is out of range, or if some ranks do not join in time. [`Error::ranks`]
    /// returns the missing ranks.
    pub fn join(self) -> Result<Group, Error> {
        let Settings { rank, world_size, .. } = self.0;
        if rank >= world_size || world_size > MAX_WORLD_SIZE {
            return Err(Error::InvalidGroup { rank, world_size });
        }
        if self.0.master_port == 0 {
            return Err(Error::InvalidPort);
        }
        if let Some(address) = self.0.listen_on.filter(IpAddr::is_unspecified) {
            return Err(Error::WildcardAddress { address });
        }
        Group::join(self.0)
    }
}

fn parse<T: FromStr>(
    get: impl Fn(&str) -> Option<OsString>,
    name: &'static str,
    expected: &'static str,
) -> Result<T, Error> {
    let value = get(name).filter(|value| !value.is_empty());
    let value = value.ok_or(Error::MissingVariable { name })?;
    (value.to_str().and_then(|text| text.trim().parse().ok()))
        .ok_or(Error::InvalidVariable { name, expected })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(changes: &[(&str, &str)]) -> Result<GroupBuilder, Error> {
        let usual =
            [("RANK", "1"), ("WORLD_SIZE", "4"), ("MASTER_ADDR", "n1"), ("MASTER_PORT", "29500")];
        GroupBuilder::from_variables(|name| {
            changes.iter().chain(&usual).find(|(key, _)| *key == name).map(|pair| pair.1.into())
        })
    }

    #[test]
    fn pytorchs_variables_are_read() {
        let builder = read(&[]).unwrap();
        assert_eq!((builder.0.rank, builder.0.world_size), (1, 4));
        assert_eq!((builder.0.master_addr.as_str(), builder.0.master_port), ("n1", 29500));
        assert_eq!(builder.0.torchrun_attempt, None);
    }

    #[test]
    fn torchruns_store_is_used_only_when_it_says_so() {
        let restarts = ("TORCHELASTIC_RESTART_COUNT", "2");
        let attempt = |shared| read(&[("TORCHELASTIC_USE_AGENT_STORE", shared), restarts]);
        assert_eq!(attempt("True").unwrap().0.torchrun_attempt, Some(2));
        assert_eq!(attempt("False").unwrap().0.torchrun_attempt, None);
    }

    #[test]
    fn a_bad_variable_is_named() {
        for (name, value, code) in [
            ("RANK", "", "missing_variable"),
            ("RANK", "-1", "invalid_variable"),
            ("WORLD_SIZE", "four", "invalid_variable"),
            ("MASTER_ADDR", "", "missing_variable"),
            ("MASTER_PORT", "65536", "invalid_variable"),
        ] {
            let error = read(&[(name, value)]).unwrap_err();
            assert_eq!(error.code(), code);
            assert!(error.to_string().starts_with(name), "{error}");
        }
    }
}
