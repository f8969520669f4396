//! This process's resource limits, which a scheduler passes from a job's submitter to the job.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::model::spec::SoftLimits;

/// The order is that of the stored limits, so resources may only be added at the end.
const RESOURCES: [Resource; 10] = [
    Resource::As,
    Resource::Core,
    Resource::Cpu,
    Resource::Data,
    Resource::Fsize,
    Resource::Memlock,
    Resource::Nofile,
    Resource::Nproc,
    Resource::Rss,
    Resource::Stack,
];

pub(crate) fn current() -> SoftLimits {
    RESOURCES.into_iter().map(|resource| getrlimit(resource).current).collect()
}

/// Replaces the limits that this job got from its submitter with those of the run's caller. The two
/// differ for a retry. A limit that the site did not pass on is left as it is.
pub(crate) fn restore(of_caller: &SoftLimits, of_submitter: &SoftLimits) {
    let at_most = |limit: Option<u64>, maximum: Option<u64>| limit.into_iter().chain(maximum).min();
    for ((resource, caller), submitter) in RESOURCES.into_iter().zip(of_caller).zip(of_submitter) {
        let Rlimit { current, maximum } = getrlimit(resource);
        if caller != submitter && current == at_most(*submitter, maximum) {
            let _ = setrlimit(resource, Rlimit { current: at_most(*caller, maximum), maximum });
        }
    }
}
