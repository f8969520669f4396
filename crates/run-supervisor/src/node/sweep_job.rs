//! The one rank of a sweep's job, which runs tasks. It fits their slots to what the job was given.

use std::env;
use std::ffi::OsStr;
use std::num::NonZeroU32;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use task_sweep::{JobExit, JobSetup, Slot, Slots};

use super::epilog;
use crate::error::Error;
use crate::model::continuation::EXIT_RESUME;
use crate::model::manifest::JobManifest;
use crate::model::paths::RunFolder;
use crate::model::spec::DEFAULT_STOP_GRACE;
use crate::store::system::OS;

/// These describe a rank of a gang. Tasks that shared them would all meet at one `MASTER_PORT`.
#[rustfmt::skip]
const RANK_VARIABLES: [&str; 17] = [
    "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "NODE_RANK", "MASTER_ADDR", "MASTER_PORT",
    "GROUP_RANK", "GROUP_WORLD_SIZE", "ROLE_NAME", "ROLE_RANK", "ROLE_WORLD_SIZE", "TORCHELASTIC_RUN_ID",
    "TORCHELASTIC_RESTART_COUNT", "TORCHELASTIC_MAX_RESTARTS", "TORCHELASTIC_USE_AGENT_STORE",
    "JAX_COORDINATOR_ADDRESS",
];
const THREADS_VARIABLE: &str = "OMP_NUM_THREADS";
/// How often the job's time limit, which the site may change, is read again.
const LIMIT_INTERVAL: Duration = Duration::from_secs(1);

/// Runs tasks, and returns the rank's exit code.
pub(super) fn run(folder: &RunFolder) -> Result<u8, Error> {
    let epoch = env::var("OPENAI4S_EPOCH").ok().and_then(|text| text.parse().ok());
    let manifest = folder.attempt(epoch.unwrap_or(0)).read_manifest(OS)?;
    let Some(job) = manifest.sweep_job.clone() else {
        return Err(Error::invalid("the run is not a job of a sweep"));
    };
    let shared = RANK_VARIABLES.iter().fold(Slot::default(), Slot::env_remove);
    let shared = shared.env_remove(epilog::VARIABLE);
    let slots =
        slots(job.folder.slots()?, shared.env("OPENAI4S_RUN", job.sweep.as_str()), &manifest)?;
    let node = env::var("SLURMD_NODENAME").unwrap_or_else(|_| OS.host_name());
    let setup = JobSetup::new(job.number, manifest.epoch, node, slots)
        .grace(manifest.gang.stop_grace.unwrap_or(DEFAULT_STOP_GRACE))
        .time_left(time_left(manifest));
    Ok(if job.folder.run_job(setup)? == JobExit::TasksRemain { EXIT_RESUME } else { 0 })
}

fn slots(wanted: Slots, mut shared: Slot, manifest: &JobManifest) -> Result<Vec<Slot>, Error> {
    let number = |name| env::var(name).ok()?.parse::<NonZeroU32>().ok().map(|it| it.get() as usize);
    let visible = || thread::available_parallelism().map_or(1, usize::from);
    let (cpus, gpus) =
        (number("SLURM_CPUS_ON_NODE").unwrap_or_else(visible), gang_run::visible_gpus());
    let count = match wanted {
        Slots::Count(count) => count.get() as usize,
        Slots::PerGpu if gpus.is_empty() => {
            return Err(Error::invalid(
                "each task is to have a GPU, but the job sees none; ask for some",
            ));
        }
        Slots::PerGpu => gpus.len(),
        _ => cpus,
    };
    // The worker has given this rank all the CPUs, unless the user or a setup line chose otherwise.
    let is_chosen = manifest.gang.plan.env().contains_key(OsStr::new(THREADS_VARIABLE))
        || number(THREADS_VARIABLE).is_some_and(|threads| threads != cpus.min(visible()));
    if !is_chosen {
        shared = shared.env(THREADS_VARIABLE, (cpus.min(visible()) / count).max(1).to_string());
    }
    Ok(match wanted {
        Slots::PerGpu => gpus.iter().map(|gpu| with_gpu(shared.clone(), gpu)).collect(),
        _ => vec![shared; count],
    })
}

/// Lets a slot's tasks see only one GPU.
fn with_gpu(slot: Slot, gpu: &str) -> Slot {
    let others = ["HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ROCR_VISIBLE_DEVICES"];
    let slot = others.iter().fold(slot, Slot::env_remove);
    if Path::new("/dev/kfd").exists() && !Path::new("/dev/nvidiactl").exists() {
        // AMD's runtime reads CUDA's variable too, as an index into what its own leaves visible.
        slot.env_remove("CUDA_VISIBLE_DEVICES").env("ROCR_VISIBLE_DEVICES", gpu)
    } else {
        slot.env("CUDA_VISIBLE_DEVICES", gpu)
    }
}

/// Returns a function that says how long the attempt may still run.
fn time_left(manifest: JobManifest) -> impl FnMut() -> Option<Duration> {
    let (folder, mut limit) = (manifest.attempt_folder(), manifest.gang.time_limit);
    let started = folder.read_report(OS).ok().flatten().map(|report| report.started);
    let used_before = Duration::from_millis(started.map_or(0, |at| OS.now().saturating_sub(at)));
    let (began, mut next_read) = (Instant::now(), Duration::ZERO);
    move || {
        let elapsed = began.elapsed();
        if elapsed >= next_read {
            next_read = elapsed + LIMIT_INTERVAL;
            if let Ok(Some(real)) = folder.time_limit(OS) {
                limit = manifest.gang.follow_limit(real).limit;
            }
        }
        limit.map(|limit| limit.saturating_sub(used_before + elapsed))
    }
}
