//! Whole gangs of real worker processes, which are this program started again.
#![cfg(test)]

use std::process::ExitCode;

/// Lists a module's tests. One that is left out is reported as dead code.
macro_rules! trials {
    ($($name:ident),* $(,)?) => {
        pub(crate) fn trials() -> Vec<libtest_mimic::Trial> {
            vec![$(crate::trial(concat!(module_path!(), "::", stringify!($name)), $name)),*]
        }
    };
}

mod ending;
mod environment;
mod formats;
mod links;
mod output;
mod rig;
mod signals;
mod starting;

fn trial(path: &str, test: fn()) -> libtest_mimic::Trial {
    libtest_mimic::Trial::test(path.trim_start_matches("gang::"), move || {
        test();
        Ok(())
    })
}

fn main() -> ExitCode {
    if let Some(code) = gang_run::worker_entry() {
        return code;
    }
    let trials = [
        formats::trials(),
        starting::trials(),
        environment::trials(),
        signals::trials(),
        output::trials(),
        ending::trials(),
        links::trials(),
    ];
    let trials = trials.into_iter().flatten().chain([links::ignored()]).collect();
    libtest_mimic::run(&libtest_mimic::Arguments::from_args(), trials).exit_code()
}
