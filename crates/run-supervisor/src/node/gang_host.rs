//! Opens a gate for one attempt and hosts its gang. That happens in the submitting process for an
//! attached run, and on the first node for a detached one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bootstrap_cred::{AllocationId, Authority, Claims};
use gang_run::{Event, Gang, Input, Output, OutputMark, Stream};
use worker_gate::Gate;

use super::network::Endpoint;
use super::progress_writer::ProgressWriter;
use crate::error::{At, Error};
use crate::id::RunId;
use crate::model::paths::{AttemptFolder, RunFolder};
use crate::model::result::{AttemptFiles, AttemptResult};
use crate::model::spec::{DEFAULT_STOP_GRACE, GangSpec};
use crate::model::time_limit::{GangLimit, SchedulerLimit};
use crate::store::log_index::LogIndexWriter;
use crate::store::system::OS;

pub(crate) const CREDENTIAL_LIFETIME: Duration = Duration::from_secs(24 * 3600);
/// How often the host of a gang reads its attempt's folder.
pub(crate) const FILE_INTERVAL: Duration = Duration::from_millis(250);
/// How long dismissed workers have to disconnect.
const DISMISS_TIMEOUT: Duration = Duration::from_secs(5);

/// Returns the name that a run's credentials carry.
pub(crate) fn allocation(run: &RunId) -> Result<AllocationId, Error> {
    Ok(run.as_str().parse()?)
}

/// Makes `output`, which appends to the run's logs, keep the index beside each of them.
pub(crate) fn with_log_indexes(output: Output, folder: &RunFolder) -> Result<Output, Error> {
    [Stream::Stdout, Stream::Stderr].into_iter().try_fold(output, |output, stream| {
        let log = folder.log(stream);
        let mut index = LogIndexWriter::open(&log).at(&log)?;
        Ok(output.on_mark(stream, move |mark| match mark {
            OutputMark::Begin { labelled, .. } => index.begin(labelled),
            OutputMark::Added { count, .. } => index.added(count),
            _ => Ok(()),
        }))
    })
}

/// All that is needed to host the gang of one attempt.
#[derive(Debug)]
pub(crate) struct GangHost<'a> {
    pub(crate) authority: Arc<Authority>,
    pub(crate) run: &'a RunId,
    pub(crate) epoch: u64,
    pub(crate) folder: &'a RunFolder,
    pub(crate) spec: &'a GangSpec,
    pub(crate) credential_lifetime: Duration,
}

/// A gang whose gate is open.
#[derive(Debug)]
pub(crate) struct HostedGang<'a> {
    pub(crate) gang: Gang,
    pub(crate) host: GangHost<'a>,
    pub(crate) ranks_started: bool,
    limit: Option<SchedulerLimit>,
    progress: ProgressWriter,
}

impl<'a> GangHost<'a> {
    /// Opens the gate, and leaves in the attempt's folder all that a worker needs to join.
    pub(crate) fn open(
        self,
        endpoint: &Endpoint,
        rank_variable: &str,
        input: Option<Input>,
        output: Output,
    ) -> Result<HostedGang<'a>, Error> {
        let (spec, folder) = (self.spec, self.attempt_folder());
        folder.create(OS)?;
        let gate =
            Gate::builder(self.authority.clone(), allocation(self.run)?, self.epoch, spec.nodes)
                .listen_on(endpoint.listen)
                .ports(endpoint.ports.clone())
                .build()?;
        self.issue_credentials()?;
        let mut gang = Gang::builder(gate, spec.plan.clone())
            .gang_timeout(spec.gang_timeout)
            .grace(spec.controller_grace)
            .stop_timeout(spec.stop_grace.unwrap_or(DEFAULT_STOP_GRACE))
            .time_limit(spec.time_limit)
            .warn_before(spec.warn_before)
            .restarts(spec.restarts)
            .resumable(spec.resumes > 0)
            .hang_timeout(spec.hang_timeout)
            .input(input)
            .output(output);
        if spec.has_secrets {
            gang = gang.secrets_file(self.folder.secrets());
        }
        let gang = gang.start()?;
        let ticket = gang.ticket(folder.credentials(), rank_variable).host(&endpoint.dial);
        ticket.write_to(folder.ticket())?;
        Ok(HostedGang {
            gang,
            host: self,
            ranks_started: false,
            limit: None,
            progress: ProgressWriter::new(folder),
        })
    }

    /// Writes a credential for each node. Doing it again renews them, and admits no rank twice.
    pub(crate) fn issue_credentials(&self) -> Result<(), Error> {
        let (allocation, folder) = (allocation(self.run)?, self.attempt_folder().credentials());
        let claims: Vec<_> = (0..self.spec.nodes.get())
            .map(|rank| Claims::new(allocation.clone(), self.epoch, rank))
            .collect();
        for credential in self.authority.issue_all(&claims, self.credential_lifetime)? {
            credential.write_to(&folder)?;
        }
        Ok(())
    }

    fn attempt_folder(&self) -> AttemptFolder {
        self.folder.attempt(self.epoch)
    }
}

impl HostedGang<'_> {
    pub(crate) fn next_event(&mut self, timeout: Duration) -> Option<Event> {
        let event = self.gang.next_event(Instant::now() + timeout);
        let just_started = matches!(event, Some(Event::Started { .. }));
        self.ranks_started |= just_started;
        self.progress.update(&self.gang, just_started);
        event
    }

    /// Reads the attempt's folder, and passes a changed time limit on to the gang.
    pub(crate) fn read_files(&mut self) -> Result<AttemptFiles, Error> {
        let folder = self.host.attempt_folder();
        let files = folder.files(OS)?;
        if files.has_time_limit
            && let Some(real) = folder.time_limit(OS)?
            && self.limit.replace(real) != Some(real)
        {
            let GangLimit { limit, overrun } = self.host.spec.follow_limit(real);
            self.gang.set_time_limit(limit, overrun);
        }
        Ok(files)
    }

    /// Records how the gang ended. Call it before [`dismiss`](Self::dismiss), which lets the job end.
    pub(crate) fn record_end(&self, result: Option<&AttemptResult>) -> Result<(), Error> {
        let folder = self.host.attempt_folder();
        self.progress.write(&self.gang.progress());
        if !self.ranks_started {
            folder.mark_no_rank_started(OS)?;
        }
        result.map_or(Ok(()), |result| folder.write_result(OS, result))
    }

    pub(crate) fn dismiss(&self) {
        self.gang.dismiss(Instant::now() + DISMISS_TIMEOUT);
    }
}
