//! Puts Slurm's reasons for a pending job into plain words.

use slurm_broker::slurm_parse::Reason;

/// Returns an explanation, followed by Slurm's own reason, which a site's support will ask for.
pub(crate) fn explain(reason: Option<Reason<'_>>) -> String {
    let Some(reason) = reason else { return "Slurm has not considered the job yet".to_owned() };
    match in_words(reason) {
        Some(words) => format!("{words} ({reason})"),
        None => reason.to_string(),
    }
}

fn in_words(reason: Reason<'_>) -> Option<&'static str> {
    Some(match reason.code().unwrap_or_default() {
        "JobHeldAdmin" => "an administrator holds the job",
        _ if reason.is_held() => "the job is held until `scontrol release` frees it",
        "Resources" => "the job is next in line, and waits for resources to become free",
        "Priority" => "jobs with a higher priority are ahead of it in the queue",
        "Dependency" => "another job must end first",
        "DependencyNeverSatisfied" => "it depends on a job that did not end as required",
        "BeginTime" => "the earliest time at which it may start has not come yet",
        "Reservation" => "its reservation has not begun, or is full",
        "Licenses" => "the licences that it needs are in use",
        "ReqNodeNotAvail" | "NodeDown" => "nodes that it needs are down, drained or reserved",
        "PartitionDown" | "PartitionInactive" => "its partition is not starting jobs",
        "PartitionTimeLimit" => "it asks for more time than its partition allows",
        "PartitionNodeLimit" => "its partition cannot give it that number of nodes",
        "PartitionConfig" | "BadConstraints" => "no nodes of its partition fit the request",
        "InvalidAccount" | "AccountNotAllowed" => "its account may not be used here",
        "InvalidQOS" | "QOSNotAllowed" => "its quality of service may not be used here",
        "Cleaning" => "its previous run is still being cleaned up",
        "Prolog" => "its nodes are being prepared",
        _ if reason.needs_change() => "the request is outside the limits for a single job",
        code if code.starts_with("QOS") || code.starts_with("Assoc") || code.starts_with("Max") => {
            "you, your account or your quality of service are at a limit on jobs or resources"
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slurms_own_reason_is_always_kept() {
        let explained = |text| explain(Reason::new(text));
        assert_eq!(explained("Dependency"), "another job must end first (Dependency)");
        assert!(
            explained("QOSMaxJobsPerUserLimit").ends_with("resources (QOSMaxJobsPerUserLimit)")
        );
        assert!(explained("QOSMaxCpuPerJobLimit").contains("a single job"));
        assert_eq!(explained("NextYearsReason"), "NextYearsReason");
    }
}
