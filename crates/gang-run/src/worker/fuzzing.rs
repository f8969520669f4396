//! Properties of what a worker reads on its node, for the fuzz targets.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use super::pmi_relay::abort_code;
use super::resources::listed_gpus;
use super::usage::{cpu_time_in, kib_in};
use crate::os_text::Env;
use crate::rank_variables::RankLayout;

/// Reads `bytes` as a rank's PMI request, as a program's name in `/proc`, and as the lines
/// `NAME=value` of an environment. It panics if a property fails.
pub fn check_worker_input(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    assert!(abort_code(bytes).is_none_or(|code| code > 0 && text.contains("cmd=abort")));
    assert_eq!(abort_code(&[b"cmd=put value=", bytes].concat()), None);

    let stat = format!("7 ({text}) S 1 7 7 0 -1 0 90 0 0 0 100 20 3 4 20 0 1 0 5\n");
    assert_eq!(cpu_time_in(&stat), Some(Duration::from_millis(1270)));
    // The kernel escapes line breaks in this file.
    let status = format!("Name:\t{}\nVmRSS:\t  12 kB\n", text.replace('\n', "\\n"));
    assert_eq!(kib_in(&status, "VmRSS:"), Some(12));

    assert_eq!(listed_gpus(&format!("{text},-1,0")), listed_gpus(&text));
    let variables = bytes.split(|byte| *byte == b'\n').filter_map(|line| {
        let mut parts = line.splitn(2, |byte| *byte == b'=').map(OsStr::from_bytes);
        Some((parts.next()?.into(), parts.next()?.into()))
    });
    check_environment(&variables.collect());
}

/// No variable is lost, none changes a rank's number, and Slurm's two counts of CPUs agree.
fn check_environment(shared: &Env) {
    let layout = RankLayout {
        run_id: "run".into(),
        epoch: 0,
        restarts: 0,
        max_restarts: 1,
        node: 1,
        nodes: 2,
        procs: 2,
        master: ([127, 0, 0, 1], 20_000).into(),
        interface: Some("lo".into()),
        visible_cpus: 8,
        workers_on_cpus: 1,
        starts_torchrun: false,
    };
    let env = layout.environment(shared, 1);
    let get = |name| env.get(OsStr::new(name)).and_then(|value| value.to_str());
    assert!(shared.keys().all(|name| env.contains_key(name)));
    assert_eq!([get("RANK"), get("WORLD_SIZE")], [Some("3"), Some("4")]);
    assert!(get("SLURM_PROCID").is_none_or(|rank| rank == "3"));
    if !shared.contains_key(OsStr::new("SLURM_CPUS_PER_TASK"))
        && let Some(cpus) = get("SLURM_CPUS_PER_TASK")
    {
        let entries = get("SLURM_TRES_PER_TASK").unwrap_or_default().split(',');
        assert!(entries.filter_map(|it| it.strip_prefix("cpu=")).all(|count| count == cpus));
    }
}
