//! Everything that a run needs, fixed before anything is written.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use gang_run::Plan;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{Error, Key, Placement, RunId};

const MAX_NODES: u32 = 4096;
const MAX_RETRIES: u32 = 1000;

/// What the gang is to do, and within which times. Both the journal and the job hold a copy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct GangSpec {
    pub(crate) plan: Plan,
    pub(crate) nodes: u32,
    pub(crate) time_limit: Option<Duration>,
    pub(crate) warn_before: Option<Duration>,
    pub(crate) gang_timeout: Duration,
    pub(crate) grace: Duration,
    pub(crate) ports: RangeInclusive<u16>,
    pub(crate) has_secrets: bool,
}

/// The part of an order that the journal keeps.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Terms {
    pub(crate) profile: String,
    pub(crate) placement: Placement,
    pub(crate) gang: GangSpec,
    pub(crate) retries: u32,
    pub(crate) key: Option<Key>,
    /// What a repeat of the key must match.
    pub(crate) identity: String,
    pub(crate) after: Option<RunId>,
}

/// A checked request for one run.
#[derive(Clone)]
pub struct Order {
    pub(crate) terms: Terms,
    pub(crate) secrets: BTreeMap<OsString, OsString>,
    pub(crate) listen: Option<String>,
    pub(crate) advertise: Option<String>,
}

impl Order {
    /// An order for one node with no time limit. `profile` is only a label.
    pub fn builder(profile: &str, placement: Placement, plan: Plan) -> OrderBuilder {
        let gang = GangSpec {
            plan,
            nodes: 1,
            time_limit: None,
            warn_before: None,
            gang_timeout: Duration::from_secs(300),
            grace: Duration::from_secs(120),
            ports: 0..=0,
            has_secrets: false,
        };
        let (profile, identity) = (profile.to_owned(), String::new());
        let terms =
            Terms { profile, placement, gang, retries: 0, key: None, identity, after: None };
        OrderBuilder(Self { terms, secrets: BTreeMap::new(), listen: None, advertise: None })
    }
}

impl fmt::Debug for Order {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Order").field("terms", &self.terms).finish_non_exhaustive()
    }
}

/// Builds an [`Order`].
#[derive(Clone, Debug)]
#[must_use]
pub struct OrderBuilder(Order);

impl OrderBuilder {
    /// Sets the number of nodes, up to 4,096. Each gets one worker.
    pub fn nodes(mut self, nodes: u32) -> Self {
        self.0.terms.gang.nodes = nodes;
        self
    }

    /// Ends the run this long after its job started.
    pub fn time_limit(mut self, limit: Option<Duration>) -> Self {
        self.0.terms.gang.time_limit = limit;
        self
    }

    /// Sends the ranks `SIGUSR1` this long before the time limit.
    pub fn warn_before(mut self, lead: Option<Duration>) -> Self {
        self.0.terms.gang.warn_before = lead;
        self
    }

    /// Fails a gang that is not whole this long after its job started. The default is 300 s.
    pub fn gang_timeout(mut self, timeout: Duration) -> Self {
        self.0.terms.gang.gang_timeout = timeout;
        self
    }

    /// Sets how long a worker goes on without its controller. The default is 120 s.
    pub fn controller_grace(mut self, grace: Duration) -> Self {
        self.0.terms.gang.grace = grace;
        self
    }

    /// Allows this many new epochs, up to 1,000, after a preemption or a node's failure.
    pub fn retries(mut self, retries: u32) -> Self {
        self.0.terms.retries = retries;
        self
    }

    /// Sets variables for the command alone. They are kept in a 0600 file until release.
    pub fn secrets(mut self, secrets: BTreeMap<OsString, OsString>) -> Self {
        self.0.terms.gang.has_secrets = !secrets.is_empty();
        self.0.secrets = secrets;
        self
    }

    /// Sets where the gate listens. A detached run's gate is on its first node, and takes only the
    /// ports. The default is a free port on the address that routes to the nodes.
    pub fn listen(mut self, host: Option<&str>, ports: RangeInclusive<u16>) -> Self {
        self.0.listen = host.map(str::to_owned);
        self.0.terms.gang.ports = ports;
        self
    }

    /// Sets the host that the nodes of an attached run dial, if not the address that it listens on.
    pub fn advertise(mut self, host: Option<&str>) -> Self {
        self.0.advertise = host.map(str::to_owned);
        self
    }

    /// Makes a detached submission safe to repeat. `request` is whatever makes the request what
    /// it is, of which a digest is kept: the same key with another is refused.
    pub fn key(mut self, key: Key, request: &impl Serialize) -> Self {
        self.0.terms.key = Some(key);
        let digest = serde_json::to_vec(request).map(Sha256::digest);
        self.0.terms.identity = digest.map(hex::encode).unwrap_or_default();
        self
    }

    /// Starts a detached run only once `run` has completed.
    pub fn after(mut self, run: Option<RunId>) -> Self {
        self.0.terms.after = run;
        self
    }

    /// Checks the order.
    ///
    /// # Errors
    /// [`Error::InvalidOrder`] if the nodes or the retries are out of range.
    pub fn build(self) -> Result<Order, Error> {
        if !(1..=MAX_NODES).contains(&self.0.terms.gang.nodes) {
            return Err(Error::InvalidOrder(format!("a run needs 1 to {MAX_NODES} nodes")));
        }
        if self.0.terms.retries > MAX_RETRIES {
            return Err(Error::InvalidOrder(format!("a run has at most {MAX_RETRIES} retries")));
        }
        if self.0.terms.key.is_some() && self.0.terms.identity.is_empty() {
            return Err(Error::InvalidOrder("the key's request cannot be written as JSON".into()));
        }
        Ok(self.0)
    }
}
