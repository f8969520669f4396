//! The public calls, with runs on this machine and this program as their worker.
#![cfg(test)]

mod site;

mod requests;
mod runs;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};

macro_rules! trials {
    ($($module:ident::$name:ident),* $(,)?) => {
        vec![$(Trial::test(concat!(stringify!($module), "::", stringify!($name)), || {
            $module::$name();
            Ok(())
        })),*]
    };
}

fn main() -> ExitCode {
    if let Some(code) = openai4s_cluster::worker_entry() {
        return code;
    }
    let trials = trials![
        requests::sizes_reach_sbatch_and_are_refused_past_the_limits,
        requests::a_refused_request_writes_nothing,
        requests::ignored_sbatch_variables_are_named_with_their_keys,
        requests::options_without_effect_are_warned_of,
        requests::withheld_variables_are_named_by_reason_without_values,
        requests::a_named_config_file_must_exist,
        runs::an_attached_run_streams_each_ranks_output,
        runs::a_submitted_run_is_followed_from_another_cluster_value,
        runs::a_cancelled_run_gets_its_grace,
        runs::variables_follow_their_order_of_priority,
        runs::a_key_stands_for_each_option_that_changes_the_run,
        runs::a_key_is_repeatable_from_another_shell_and_after_an_edit_of_env,
        runs::a_failure_lists_the_search_paths_that_were_withheld,
    ];
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}
