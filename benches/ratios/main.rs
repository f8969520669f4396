//! `cargo bench --bench ratios [-- PREFIX]` prints `NAME<TAB>OURS<TAB>OTHER<TAB>RATIO<TAB>RANGE` for
//! each ratio whose name starts with `PREFIX`. A ratio above 1 means that we are faster.
//! `SCALE=10` takes ten times the rows, live nonces, jobs and workers.
#![allow(
    clippy::expect_used,
    clippy::unwrap_used,
    clippy::panic,
    reason = "a failure ends the run"
)]
#![allow(clippy::print_stdout, clippy::print_stderr, reason = "this is a program")]
#![allow(unreachable_pub, dead_code, reason = "each feature uses a part of the harness")]

#[cfg(any(feature = "gate", feature = "session"))]
mod bare_tls;
#[cfg(feature = "exec")]
mod exec;
#[cfg(feature = "fence")]
mod fence;
#[cfg(feature = "gate")]
mod gate;
#[cfg(feature = "gloo")]
mod gloo;
mod harness;
#[cfg(feature = "launch")]
mod launch;
#[cfg(feature = "memory")]
mod memory;
#[cfg(feature = "parse")]
mod parse;
#[cfg(feature = "poll")]
mod poll;
#[cfg(feature = "restart")]
mod restart;
#[cfg(feature = "runs")]
mod runs;
#[cfg(feature = "session")]
mod session;
#[cfg(feature = "sweep")]
mod sweep;
#[cfg(feature = "watch")]
mod watch;

fn main() {
    #[cfg(feature = "session")]
    session::act_as_worker_if_asked();
    let prefix = std::env::args().skip(1).find(|arg| !arg.starts_with('-')).unwrap_or_default();
    let bench = harness::Bench::new(prefix);
    #[cfg(feature = "fence")]
    fence::run(&bench);
    #[cfg(feature = "gate")]
    gate::run(&bench);
    #[cfg(feature = "gloo")]
    gloo::run(&bench);
    #[cfg(feature = "session")]
    session::run(&bench);
    #[cfg(feature = "poll")]
    poll::run(&bench);
    #[cfg(feature = "runs")]
    runs::run(&bench);
    #[cfg(feature = "watch")]
    watch::run(&bench);
    #[cfg(feature = "launch")]
    launch::run(&bench);
    #[cfg(feature = "exec")]
    exec::run(&bench);
    #[cfg(feature = "restart")]
    restart::run(&bench);
    #[cfg(feature = "sweep")]
    sweep::run(&bench);
    #[cfg(feature = "parse")]
    parse::run(&bench);
    #[cfg(feature = "memory")]
    memory::run(&bench);
}
