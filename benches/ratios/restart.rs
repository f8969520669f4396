//! `restart.torchrun`: the time from a rank's crash until its first line after the restart has been
//! read, with two shell ranks on this machine. The other side is `torchrun --max-restarts`.
//!
//! Both run in a network namespace that has only loopback, because torchrun's store listens on
//! every interface. `.ci/install-torch` installs PyTorch.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::UNIX_EPOCH;

use crate::harness::{Bench, build_program, folder_on_disk, torch_python};

const NAME: &str = "restart.torchrun";
const ROUNDS: usize = 15;
/// The crash comes at a random moment, so that it falls anywhere in a launcher's polling interval.
const RANK: &str = r#"
    case $TORCHELASTIC_RESTART_COUNT.$RANK in
        0.0) exec sleep 600 ;;
        0.1) sleep 0.$((300 + RANDOM % 200)); echo "crashed $EPOCHREALTIME"; exit 1 ;;
        1.1) echo restarted ;;
    esac"#;

pub fn run(bench: &Bench) {
    if !bench.wants(NAME) {
        return;
    }
    let Some(python) = torch_python() else { return bench.skip(NAME) };
    let (program, folder) = (build_program(), folder_on_disk());
    let ours = "--data-dir data run --procs-per-node 2 --restarts 1 --";
    let torchrun = "-m torch.distributed.run --nproc-per-node 2 --max-restarts 1 --no-python \
                    --master-addr 127.0.0.1 --master-port 29500";
    bench.compare(
        NAME,
        ROUNDS,
        || time_restart(program.as_ref(), ours, folder.path()),
        || time_restart(python.as_ref(), torchrun, folder.path()),
    );
}

fn time_restart(launcher: &OsStr, options: &str, folder: &Path) -> f64 {
    let mut child = Command::new("unshare")
        .args(["--map-root-user", "--net", "sh", "-c", r#"ip link set lo up && exec "$@""#, "sh"])
        .arg(launcher)
        .args(options.split_whitespace())
        .args(["bash", "-c", RANK])
        .env("LC_ALL", "C")
        .current_dir(folder)
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let (mut crashed, mut restarted) = (None, None);
    for line in BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap) {
        if let Some((_, time)) = line.split_once("crashed ") {
            crashed = Some(time.parse::<f64>().unwrap());
        } else if line.ends_with("restarted") {
            restarted = Some(UNIX_EPOCH.elapsed().unwrap().as_secs_f64());
        }
    }
    assert!(child.wait().unwrap().success(), "{launcher:?} failed");
    restarted.unwrap() - crashed.unwrap()
}
