//! Opens a gate for one attempt and hosts its gang: in the submitting process for an attached run,
//! and on the first node for a detached one.

use std::sync::Arc;
use std::time::Duration;

use bootstrap_cred::{Authority, Claims};
use gang_run::{Gang, Output};
use worker_gate::Gate;

use crate::model::order::GangSpec;
use crate::node::network::Endpoint;
use crate::reconciler::engine::allocation;
use crate::store::system::OS;
use crate::store::work_folder::RunFolder;
use crate::{Error, RunId};

pub(crate) const CREDENTIAL_LIFETIME: Duration = Duration::from_secs(24 * 3600);

#[derive(Debug)]
pub(crate) struct GangHost<'a> {
    pub(crate) authority: Arc<Authority>,
    pub(crate) run: &'a RunId,
    pub(crate) epoch: u64,
    pub(crate) folder: &'a RunFolder,
    pub(crate) spec: &'a GangSpec,
    pub(crate) lifetime: Duration,
}

impl GangHost<'_> {
    /// Leaves in the attempt's folder all that a worker needs to join the gang.
    pub(crate) fn open(
        &self,
        endpoint: &Endpoint,
        rank_variable: &str,
        output: Output,
    ) -> Result<Gang, Error> {
        let (spec, allocation) = (self.spec, allocation(self.run)?);
        let folder = self.folder.attempt(self.epoch);
        folder.create(OS)?;
        let gate = Gate::builder(self.authority.clone(), allocation, self.epoch, spec.nodes)
            .listen_on(endpoint.listen)
            .ports(endpoint.ports.clone())
            .build()?;
        self.issue()?;
        let mut gang = Gang::builder(gate, spec.plan.clone())
            .gang_timeout(spec.gang_timeout)
            .grace(spec.grace)
            .stop_timeout(spec.stop_grace.unwrap_or(crate::model::order::DEFAULT_STOP_GRACE))
            .time_limit(spec.time_limit)
            .warn_before(spec.warn_before)
            .output(output);
        if spec.has_secrets {
            gang = gang.secrets_file(self.folder.secrets());
        }
        let gang = gang.start()?;
        let ticket = gang.ticket(folder.credentials(), rank_variable).host(&endpoint.dial);
        ticket.write_to(folder.ticket())?;
        Ok(gang)
    }

    /// Writes a credential for each node. Doing it again renews them, and admits no rank twice.
    pub(crate) fn issue(&self) -> Result<(), Error> {
        let (allocation, folder) =
            (allocation(self.run)?, self.folder.attempt(self.epoch).credentials());
        let claims: Vec<_> = (0..self.spec.nodes.get())
            .map(|rank| Claims::new(allocation.clone(), self.epoch, rank))
            .collect();
        for credential in self.authority.issue_all(&claims, self.lifetime)? {
            credential.write_to(&folder)?;
        }
        Ok(())
    }
}
