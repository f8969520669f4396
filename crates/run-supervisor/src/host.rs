//! Opens a gate for one attempt and hosts its gang: in the submitting process for an attached run,
//! and on the first node for a detached one.

use std::sync::Arc;
use std::time::Duration;

use bootstrap_cred::{Authority, Claims};
use gang_run::{Gang, Output, Ticket};
use worker_gate::Gate;

use crate::engine::allocation;
use crate::folder::RunFolder;
use crate::network::Endpoint;
use crate::order::GangSpec;
use crate::system::OS;
use crate::{Error, RunId};

pub(crate) const CREDENTIAL_LIFETIME: Duration = Duration::from_secs(24 * 3600);

#[derive(Debug)]
pub(crate) struct Host<'a> {
    pub(crate) authority: Arc<Authority>,
    pub(crate) run: &'a RunId,
    pub(crate) epoch: u64,
    pub(crate) folder: &'a RunFolder,
    pub(crate) spec: &'a GangSpec,
    pub(crate) lifetime: Duration,
}

impl Host<'_> {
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
        let gate =
            Gate::builder(self.authority.clone(), allocation.clone(), self.epoch, spec.nodes)
                .listen(endpoint.listen, endpoint.ports.clone())
                .build()?;
        self.issue()?;
        let (host, port) = (endpoint.dial.clone(), gate.local_addr().port());
        let (credentials, rank_variable) = (folder.credentials(), rank_variable.to_owned());
        Ticket::new(
            host,
            port,
            gate.fingerprint(),
            allocation,
            self.epoch,
            credentials,
            rank_variable,
            spec.grace,
        )
        .write_to(folder.ticket())?;
        Ok(Gang::builder(gate, spec.plan.clone())
            .gang_timeout(spec.gang_timeout)
            .grace(spec.grace)
            .time_limit(spec.time_limit)
            .warn_before(spec.warn_before)
            .secrets_file(spec.has_secrets.then(|| self.folder.secrets()))
            .output(output)
            .start()?)
    }

    /// Writes a credential for each node. Doing it again renews them, and admits no rank twice.
    pub(crate) fn issue(&self) -> Result<(), Error> {
        let (allocation, folder) =
            (allocation(self.run)?, self.folder.attempt(self.epoch).credentials());
        let claims: Vec<_> = (0..self.spec.nodes)
            .map(|rank| Claims::new(allocation.clone(), self.epoch, rank))
            .collect();
        for credential in self.authority.issue_all(&claims, self.lifetime)? {
            credential.write_to(&folder)?;
        }
        Ok(())
    }
}
