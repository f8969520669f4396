//! The variables that real programs read, and whose value wins.

use std::fs;
use std::os::unix::net::UnixStream;

use gang_run::{Outcome, Plan};

use crate::rig::{Rig, failed, procs};

trials![
    each_rank_gets_torchruns_variables_and_under_slurm_sruns,
    the_users_value_beats_our_default_and_the_schedulers,
    default_variables_never_describe_another_job,
    workers_on_one_machine_share_its_cpus,
    setup_keeps_the_plans_worker_variables,
    a_login_profile_cannot_shadow_the_callers_environment,
    ranks_never_share_a_pmi_descriptor,
    each_rank_gets_the_pmi_connection_of_its_own_task,
    an_mpi_abort_is_the_ranks_failure,
    tasks_that_do_not_match_the_ranks_start_nothing,
];

fn each_rank_gets_torchruns_variables_and_under_slurm_sruns() {
    let script = "echo $GROUP_RANK/$GROUP_WORLD_SIZE $ROLE_RANK/$ROLE_WORLD_SIZE $TORCHELASTIC_RUN_ID \
        $PYTHONUNBUFFERED $SLURM_PROCID $SLURM_LOCALID $SLURM_NTASKS $SLURM_TASKS_PER_NODE $SLURM_GTIDS";
    let rig = Rig::new(2);
    let gang = rig.start(rig.gang(rig.sh(script).procs_per_node(procs(2))));
    rig.spawn(rig.worker(0).env("GROUP_RANK", "9"));
    rig.spawn(rig.worker(1).envs([("SLURM_PROCID", "1"), ("SLURM_NTASKS", "2")]));
    assert_eq!(rig.finish(&gang), Outcome::Completed);
    let expected = [
        "[0] 0/2 0/4 run 1",
        "[1] 0/2 1/4 run 1",
        "[2] 1/2 2/4 run 1 2 0 4 2(x2) 2,3",
        "[3] 1/2 3/4 run 1 3 1 4 2(x2) 2,3",
    ];
    assert_eq!(rig.stdout.sorted_lines(), expected);
}

fn the_users_value_beats_our_default_and_the_schedulers() {
    let rig = Rig::new(1);
    let plan = rig.sh("echo $OMP_NUM_THREADS \"<$PYTHONUNBUFFERED>\" $GROUP_RANK");
    let plan =
        plan.envs([("OMP_NUM_THREADS", "99"), ("PYTHONUNBUFFERED", ""), ("GROUP_RANK", "5")]);
    let gang = rig.start(rig.gang(plan.procs_per_node(procs(2))));
    rig.spawn(rig.worker(0).env("OMP_NUM_THREADS", "3"));
    assert_eq!(rig.finish(&gang), Outcome::Completed);
    assert_eq!(rig.stdout.sorted_lines(), ["[0] 99 <> 5", "[1] 99 <> 5"]);
}

fn default_variables_never_describe_another_job() {
    let names = ["RANK", "GROUP_RANK", "SLURM_PROCID", "PMI_FD", "JAX_COORDINATOR_ADDRESS", "DATA"];
    let plan = Plan::builder(["a"]).build().unwrap();
    let plan = plan.with_default_envs(names.map(|name| (name, "1"))).unwrap();
    assert_eq!(Vec::from_iter(plan.env().keys()), ["DATA"]);
}

fn workers_on_one_machine_share_its_cpus() {
    let cpus = std::thread::available_parallelism().unwrap().get();
    let rig = Rig::new(2);
    assert_eq!(
        rig.run(rig.sh("echo ${OMP_NUM_THREADS-1}; printenv OMP_NUM_THREADS >&2; true")),
        Outcome::Completed
    );
    let share = (cpus / 2).max(1);
    assert_eq!(rig.stdout.sorted_lines(), [format!("[0] {share}"), format!("[1] {share}")]);
    assert_eq!(rig.stderr.text().is_empty(), cpus == 1);
}

fn setup_keeps_the_plans_worker_variables() {
    let rig = Rig::new(1);
    let plan = rig.sh("env | grep -i -e ^OPENAI4S_WORKER -e ^__openai4s");
    let plan = plan.envs([("OPENAI4S_WORKER_CONNECT", "host:1"), ("VIRTUAL_ENV", "/venv")]);
    assert_eq!(rig.run(plan.setup(["export OPENAI4S_WORKER_X=1"])), Outcome::Completed);
    assert_eq!(
        rig.stdout.sorted_lines(),
        ["OPENAI4S_WORKER_CONNECT=host:1", "OPENAI4S_WORKER_X=1"]
    );
}

fn a_login_profile_cannot_shadow_the_callers_environment() {
    // Some profiles add to the caller's PATH, and some replace it.
    for path in ["/base/bin:/venv/bin:/usr/bin:/bin:/last", "/base/bin:/usr/bin:/bin"] {
        let rig = Rig::new(1);
        let profile = format!("export PATH={path} CONDA_PREFIX=/base OMP_NUM_THREADS=1");
        fs::write(rig.path(".bash_profile"), profile).unwrap();
        let plan = rig.sh("echo $PATH $CONDA_PREFIX $OMP_NUM_THREADS").envs([
            ("HOME", rig.folder().to_str().unwrap()),
            ("PATH", "/venv/bin:/usr/bin:/bin:/last"),
            ("CONDA_PREFIX", "/venv"),
            ("OMP_NUM_THREADS", "5"),
        ]);
        assert_eq!(rig.run(plan.setup(["PATH=/module/bin:$PATH"])), Outcome::Completed);
        let text = rig.stdout.text();
        assert!(text.starts_with("/module/bin:/venv/bin:/base/bin:"), "{text}");
        assert!(text.ends_with(":/last /venv 5\n"), "{text}");
    }
}

/// Starts one of a node's tasks as srun would, and returns the server's end of its PMI socket.
fn start_task(rig: &Rig, local_id: u32, task_ids: &str) -> UnixStream {
    let (server, client) = UnixStream::pair().unwrap();
    let mut task = rig.worker_in(&["sh", "-c", r#"exec "$@" 7<&0 </dev/null"#, "sh"], 0);
    let id = local_id.to_string();
    task.envs([("SLURM_NODEID", "0"), ("SLURM_LOCALID", &id), ("SLURM_GTIDS", task_ids)]);
    task.envs([("PMI_FD", "7"), ("PMI_RANK", &id), ("PMIX_RANK", &id)]);
    rig.spawn(task.stdin(std::os::fd::OwnedFd::from(client)));
    server
}

fn start_for_mpi(rig: &Rig, script: &str, ranks: u32) -> gang_run::Gang {
    let plan = rig.plan(["bash", "-c", script]).procs_per_node(procs(ranks));
    let gang = rig.gang(plan).start().unwrap();
    gang.ticket(rig.folder(), "SLURM_NODEID").write_to(rig.path("ticket")).unwrap();
    gang
}

const COUNT_SOCKETS: &str = "$(ls -l /proc/$$/fd | grep -c socket:)";

fn ranks_never_share_a_pmi_descriptor() {
    let rig = Rig::new(1);
    let gang = start_for_mpi(&rig, &format!("echo {COUNT_SOCKETS} ${{!PMI*}}"), 2);
    let _server = start_task(&rig, 0, "0");
    assert_eq!(rig.finish(&gang), Outcome::Completed);
    assert_eq!(rig.stdout.sorted_lines(), ["[0] 0", "[1] 0"]);
}

fn each_rank_gets_the_pmi_connection_of_its_own_task() {
    use std::io::{BufRead, BufReader, Write};
    let rig = Rig::new(1);
    let script = format!(
        "echo from $RANK >&$PMI_FD; read -u $PMI_FD; echo $REPLY $PMI_RANK $PMIX_RANK {COUNT_SOCKETS}"
    );
    let gang = start_for_mpi(&rig, &script, 3);
    for (id, mut server) in [2, 0, 1].map(|id| (id, start_task(&rig, id, "0,1,2"))) {
        server.set_read_timeout(Some(crate::rig::TIMEOUT)).unwrap();
        let request = BufReader::new(&server).lines().next().unwrap().unwrap();
        assert_eq!(request, format!("from {id}"));
        writeln!(server, "to {id}").unwrap();
    }
    assert_eq!(rig.finish(&gang), Outcome::Completed);
    assert_eq!(rig.stdout.sorted_lines(), ["[0] to 0 0 0 1", "[1] to 1 1 1 1", "[2] to 2 2 2 1"]);
}

fn an_mpi_abort_is_the_ranks_failure() {
    let rig = Rig::new(1);
    let script = "[ $RANK = 0 ] || echo cmd=abort exitcode=7 >&$PMI_FD; exec sleep 600";
    let gang = start_for_mpi(&rig, script, 2);
    let _servers = [0, 1].map(|id| start_task(&rig, id, "0,1"));
    assert_eq!(rig.finish(&gang), failed(1, 7, None));
}

fn tasks_that_do_not_match_the_ranks_start_nothing() {
    let rig = Rig::new(1);
    let gang = start_for_mpi(&rig, "touch started", 3);
    let _servers = [0, 1].map(|id| start_task(&rig, id, "0,1"));
    let Outcome::PreflightFailed { problems, .. } = rig.finish(&gang) else { panic!() };
    assert_eq!(problems[0].code, "mpi_task_count");
}
