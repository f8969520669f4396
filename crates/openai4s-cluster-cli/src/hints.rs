//! What to type next. The libraries' messages name no command or option, so the program adds
//! them here, by the code of an error or a warning, or by the reason that a run ended.

use std::fmt::Display;

use openai4s_cluster::{RunId, Status};

/// Stands for the code of a run that has no reason, such as one that is still pending.
const NO_REASON: &str = "";

/// Each row has codes, words that the message must contain, and the hint.
#[rustfmt::skip]
const HINTS: &[(&[&str], &str, &str)] = &[
    (&["config_missing"], "", "`init` writes a first one"),
    (&["profile_required"], "name one of", "choose one with --profile"),
    (&["env_secret"], "", "--secret passes a secret"),
    (&["env_loads_code"], "", "--inherit-env passes it too"),
    (&["env_invalid_name"], "*", "--env takes a `*` only at the end, as in 'NCCL_*'"),
    (&["reserved_option"], "requeue", "to run again after a preemption, use --retries"),
    (&["reserved_option"], "job-name", "to label a run, use --name"),
    (&["rejected", "permission_denied", "unschedulable"], "", "`doctor` checks the profiles"),
    (&["bootstrap_failed"], "", "`doctor --dial` tests the nodes"),
    (&["fence_unusable", "fence_in_use", "clock_behind"], "rotate the secret", "`cred rotate` does that"),
    (&["unknown_run"], "", "`status` lists the runs of this data folder"),
    (&["invalid_name"], "a run's id", "`submit` prints it, and `status` lists the runs"),
    (&["key_conflict"], "", "`status RUN` shows that run"),
    (&["not_released"], "", "`status RUN` finishes the release later"),
    (&["invalid_request"], "secrets are not kept", "--secret NAME passes one"),
    (&["invalid_request"], "runs in the copy", "--chdir chooses that folder"),
    (&["input_not_repeatable"], "", "--stdin does not go with --retries, --resumes or --restarts"),
    (&["invalid_request"], "ask for more jobs", "--jobs sets their number"),
    (&["invalid_request"], "ask for more slots", "--slots sets their number"),
    (&["invalid_request"], "how long a task takes", "--task-time does that"),
    (&["invalid_request"], "name a task", "--task names one"),
    (&["invalid_tasks"], "jobs and slots", "--jobs and --slots set them"),
    (&["invalid_sweep"], "time limit", "--time sets it"),
    (&["sweep_without_gpus"], "", "--gpus sets their number for each job"),
    (&["unknown_task"], "", "`tasks` lists them"),
    (&["worker_lost"], "lost its job", "--retries does that, and --task-time keeps a task from starting too near the time limit"),
    (&["hung"], "", "--hang-timeout sets how long the ranks may be silent"),
    (&["no_logs"], "", "`submit` keeps logs"),
    (&["time_limit_exceeded"], "", "--time sets the limit, and --resumes starts such a run again"),
    (&["out_of_memory"], "", "--mem sets the memory"),
    (&["node_failed", "preempted"], "", "--retries starts such a run again"),
    (&[NO_REASON], "when it is next checked", "`status` or `wait` checks it"),
    (&["controller_lost"], "", "`submit` starts a run that needs no such process"),
    (&["env_withheld"], "that look like secrets", "--secret NAME passes one"),
    (&["env_withheld"], "that make programs load", "--inherit-env passes them"),
    (&["env_withheld"], "that describe this host", "--env NAME passes one"),
    (&["no_warning_signal"], "", "--time sets the limit"),
    (&["env_from_login"], "", "--env NAME passes a variable from here"),
    (&["remote_program_missing", "version_mismatch", "unsupported_call"], "", "`init --remote HOST --install` copies this program there"),
    (&["no_suitable_build"], "", "--install-from FILE sends such a build"),
    (&["submission_unknown"], "", "--key sets it"),
    (&["connection_lost"], "holds no nodes", "`submit` starts a run that outlasts its connection"),
];

/// Returns `message` with the hint for `code`, if there is one. `run` is the run that it is about.
pub(crate) fn with_hint(code: &str, message: impl Display, run: Option<&RunId>) -> String {
    let message = message.to_string();
    let row =
        HINTS.iter().find(|(codes, words, _)| codes.contains(&code) && message.contains(words));
    match row {
        Some((.., hint)) if !repeats(&message, hint) => {
            format!("{message}; {}", hint.replace("RUN", run.map_or("RUN", RunId::as_str)))
        }
        _ => message,
    }
}

/// Returns `true` if the message already names the hint's command or option, as those that
/// release 0.1.0 stored do.
fn repeats(message: &str, hint: &str) -> bool {
    let mut words = hint.split([' ', ',']);
    let name = words.find(|word| word.starts_with("--") || word.starts_with('`') && *word != "`*`");
    name.is_some_and(|name| message.contains(name))
}

/// Returns the run's message with its hints.
pub(crate) fn status_message(status: &Status) -> Option<String> {
    let message = status.message.as_deref()?;
    let message = with_hint(
        status.reason.map_or(NO_REASON, |reason| reason.as_str()),
        message,
        Some(&status.run),
    );
    Some(match withheld_env(status) {
        Some(hint) => format!("{message}; {hint}"),
        None => message,
    })
}

/// Names the search paths that a failed command did not get, and the option that passes them.
pub(crate) fn withheld_env(status: &Status) -> Option<String> {
    let (verb, pronoun) = match status.withheld_env.len() {
        0 => return None,
        1 => ("was", "it"),
        _ => ("were", "them"),
    };
    let names = status.withheld_env.join(", ");
    Some(format!(
        "your {names} {verb} not passed to the command; if the command needs {pronoun}, use --inherit-env"
    ))
}

#[cfg(test)]
mod tests {
    use super::with_hint;

    #[test]
    fn a_hint_names_the_run() {
        let run = "run_1".parse().unwrap();
        let message = with_hint("not_released", "Slurm is down", Some(&run));
        assert_eq!(message, "Slurm is down; `status run_1` finishes the release later");
    }

    #[test]
    fn a_stored_message_that_has_its_hint_gets_no_second_one() {
        let stored = "the run reached its time limit; ask for more with --time";
        assert_eq!(with_hint("time_limit_exceeded", stored, None), stored);
    }

    #[test]
    fn a_hint_for_some_messages_of_a_code_is_left_off_the_others() {
        assert_eq!(with_hint("reserved_option", "--mem is ours", None), "--mem is ours");
        assert!(with_hint("reserved_option", "--requeue is ours", None).ends_with("--retries"));
    }
}
