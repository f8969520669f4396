//! Text stays data, and secrets stay home.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::site::{Run, Site};

const WORDS: [&[u8]; 12] = [
    b"it's \"so\"",
    b"a,b=c",
    b"two\nlines\n",
    b":",
    b"%j",
    b"",
    b"x\n#SBATCH --array=0-3",
    b"$(touch pwned) `id` \\",
    b"--help",
    b"\xff\xfe",
    b"ALL",
    b" ",
];

on_both!(
    arguments_and_values_arrive_unchanged,
    a_rank_gets_only_the_listed_variables,
    a_secret_reaches_the_command_and_no_lasting_file,
    odd_folders_work,
);

fn arguments_and_values_arrive_unchanged(site: &Site<'_>) {
    let names: String = (0..WORDS.len()).map(|n| format!(" \"$V{n}\"")).collect();
    let script = format!(r#"printf '%s\0' "$@"{names}"#);
    let call = |words: &str| {
        let mut command = site.command(words);
        for (n, word) in WORDS.iter().enumerate() {
            command
                .arg("--env")
                .arg(OsStr::from_bytes(&[format!("V{n}=").as_bytes(), word].concat()));
        }
        command
            .args(["--", "sh", "-c", &script, "sh"])
            .args(WORDS.map(OsStr::from_bytes))
            .output()
            .unwrap()
            .stdout
    };
    let expected = WORDS.map(|word| [word, b"\0"].concat()).concat().repeat(2);
    assert_eq!(call("run"), expected);
    let run = String::from_utf8(call("submit")).unwrap();
    site.call(&format!("wait {run}")).exits(0);
    assert_eq!(site.command(&format!("logs {run}")).output().unwrap().stdout, expected);
    assert!(site.jobs("all", "%i").iter().all(|id| id.parse::<u32>().is_ok()));
}

fn a_rank_gets_only_the_listed_variables(site: &Site<'_>) {
    let mut command = site.command("run --env PASSED -- env");
    let ran = command
        .envs([("PASSED", "1"), ("UNLISTED", "1"), ("TZ", "Asia/Tokyo"), ("LC_ALL", "C")])
        .ran()
        .exits(0);
    let names = ran.stdout.lines().filter_map(|line| Some(line.split_once('=')?.0));
    // What a job has and Slurm adds, partly for MPI. The limit on threads depends on the job's CPUs.
    let starts = "SLURM SRUN USER LOGNAME HOSTNAME TMPDIR ENVIRONMENT OMP_NUM_THREADS \
        HYDRA_ I_MPI_HYDRA_ OMPI_MCA_plm PRTE_MCA_plm";
    let schedulers =
        |name: &&str| site.lab.is_some() && starts.split(' ').any(|it| name.starts_with(it));
    let mut names: Vec<_> = names.filter(|name| !schedulers(name) && *name != "PWD").collect();
    names.sort_unstable();
    let expected = "GROUP_RANK GROUP_WORLD_SIZE HOME JAX_COORDINATOR_ADDRESS LC_ALL LOCAL_RANK \
        LOCAL_WORLD_SIZE MASTER_ADDR MASTER_PORT NODE_RANK OPENAI4S_EPOCH OPENAI4S_RUN PASSED PATH \
        PYTHONUNBUFFERED RANK ROLE_NAME ROLE_RANK ROLE_WORLD_SIZE TORCHELASTIC_MAX_RESTARTS \
        TORCHELASTIC_RESTART_COUNT TORCHELASTIC_RUN_ID TORCHELASTIC_USE_AGENT_STORE \
        TORCH_NCCL_ASYNC_ERROR_HANDLING TZ WORLD_SIZE";
    assert_eq!(names.join(" "), expected);
}

fn a_secret_reaches_the_command_and_no_lasting_file(site: &Site<'_>) {
    site.configure("", "setup = ['echo \"$HF_TOKEN\" >seen-by-setup']");
    let script = r#"echo "$HF_TOKEN" | tr a-z A-Z; stat -c %a data/cluster-work/runs/*/secrets/*"#;
    let ran = site
        .script("run --secret HF_TOKEN", script)
        .env("HF_TOKEN", "hf-quiet-7f3a")
        .ran()
        .exits(0);
    assert_eq!(ran.stdout, "HF-QUIET-7F3A\n600\n");
    let run = site
        .script("submit --secret HF_TOKEN", r#"[ "${#HF_TOKEN}" = 13 ]"#)
        .env("HF_TOKEN", "hf-quiet-7f3a")
        .ran()
        .exits(0)
        .stdout;
    site.call(&format!("wait {run}")).exits(0);
    assert_eq!(Site::files_with(&site.path(""), "hf-quiet-7f3a"), [""; 0]);
}

fn odd_folders_work(site: &Site<'_>) {
    let odd = "a b'%j\\n$x,é";
    site.write(&format!("{odd}/here"), "found\n");
    site.configure(&format!("work_dir = {:?}", site.path(odd).join("work")), "");
    assert_eq!(
        site.command("run --chdir").args([odd, "--", "cat", "here"]).ran().exits(0).stdout,
        "found\n"
    );
}

#[test]
#[ignore = "needs Slurm"]
fn the_callers_key_reaches_no_tool_job_or_file() {
    let site = Site::on_slurm();
    for tool in ["sbatch", "squeue", "sacct", "scancel", "srun", "sinfo", "scontrol"] {
        site.wrap(tool, "{ env; echo \"$0 $*\"; } >>\"$site/seen\"; real \"$@\"");
    }
    let script = "cat /proc/$PPID/environ /proc/self/environ >>seen; cp -r data copy; exit 3";
    site.script("run", script).env("OPENAI_API_KEY", "sk-home-7f3a").ran().exits(3);
    assert!(site.read("seen").contains("sbatch") && site.read("seen").contains("srun"));
    for folder in [site.path(""), site.lab.unwrap().folder().to_owned()] {
        assert_eq!(Site::files_with(&folder, "sk-home-7f3a"), [""; 0]);
    }
}

#[test]
#[ignore = "needs Slurm"]
fn the_callers_slurm_variables_change_nothing() {
    let site = Site::on_slurm();
    let meddling = [
        ("SQUEUE_STATES", "CD"),
        ("SQUEUE_PARTITION", "gpu"),
        ("SCANCEL_STATE", "PENDING"),
        ("SCANCEL_NAME", "other"),
        ("SBATCH_ARRAY_INX", "0-3"),
        ("SBATCH_WAIT", "1"),
        ("SBATCH_PARTITION", "gpu"),
        ("SLURM_JOB_ID", "999"),
        ("SLURM_MEM_PER_CPU", "9000"),
        ("SLURM_LABELIO", "1"),
        ("SLURM_TIME_FORMAT", "relative"),
        ("SLURM_CLUSTERS", "other"),
    ];
    let running = site
        .script("run --nodes 2", "echo $SLURM_JOB_PARTITION $SLURM_ARRAY_TASK_ID; sleep 600")
        .envs(meddling)
        .started(2);
    assert!(running.seen.iter().all(|line| line.ends_with("] cpu")), "{:?}", running.seen);
    running.signal(rustix::process::Signal::TERM).exits(143);
    let run = site.script("submit", "sleep 600").envs(meddling).ran().exits(0).stdout;
    site.command(&format!("cancel {run}")).envs(meddling).ran().exits(0);
    assert_eq!(site.jobs("all", "%T"), ["CANCELLED"; 2]);
}
