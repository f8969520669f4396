//! Hints for a mistyped key, word or profile.

const MAX_COMPARED: usize = 128;
const MAX_LISTED: usize = 40;

pub(crate) const NO_PROFILES: &str = "the file has no profiles, so add a [profiles.NAME] table";

/// The candidate that `typed` most likely stands for.
pub(crate) fn nearest<'a>(
    typed: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let fold = |text: &str| -> String {
        let head: String = text.trim().chars().take(MAX_COMPARED).collect();
        head.to_lowercase().replace('-', "_")
    };
    let typed = fold(typed);
    let scored = candidates.into_iter().filter_map(|candidate| {
        let folded = fold(candidate);
        let distance = strsim::osa_distance(&typed, &folded);
        let close = distance <= typed.len().max(folded.len()).div_ceil(3);
        let abridged =
            typed.len() >= 3 && (folded.starts_with(&typed) || typed.starts_with(&folded));
        (close || abridged).then_some((distance, candidate))
    });
    scored.min_by_key(|(distance, _)| *distance).map(|(_, candidate)| candidate)
}

/// The hint for a profile name that is not among `names`.
pub(crate) fn profile<'a>(typed: &str, names: &(impl Iterator<Item = &'a str> + Clone)) -> String {
    let all = list(names.clone());
    match nearest(typed, names.clone()) {
        _ if all.is_empty() => NO_PROFILES.to_owned(),
        Some(near) => format!("did you mean `{near}`? The profiles are {all}"),
        None => format!("the profiles are {all}"),
    }
}

/// `` `a`, `b`, `c` ``, cut short if there are many.
pub(crate) fn list<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut names = names.into_iter();
    let shown: Vec<_> = names.by_ref().take(MAX_LISTED).map(|name| format!("`{name}`")).collect();
    match names.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// The key for a word that people bring from sbatch or from other tools.
pub(crate) fn synonym(typed: &str) -> Option<&'static str> {
    Some(match typed.replace('-', "_").as_str() {
        "time" | "time_limit" | "timelimit" | "timeout" | "timeout_min" => "walltime_s",
        "max_time" => "max_walltime_s",
        "mem" | "mem_mb" | "mem_gb" | "ram" => "memory_mb",
        "cores" | "ncpus" | "cpus_per_task" => "cpus",
        "gres" | "ngpus" | "gpus_per_node" => "gpus",
        "queue" => "partition",
        "project" => "account",
        "clusters" | "cluster" => "slurm_cluster",
        "modules" => "setup",
        "inherits" | "inherit" | "base" | "parent" => "extends",
        "max_mem" | "max_mem_mb" => "max_memory_mb",
        "export" | "variables" => "env",
        "prefix" => "job_name_prefix",
        _ => return None,
    })
}
