//! Runs on this machine, from start to end.

use std::thread;
use std::time::{Duration, Instant};

use openai4s_cluster::{Cancel, Cluster, Phase, Request, Stream, SubmitOutcome};

use crate::site::{LOCAL, Site, count, run};

pub(crate) fn an_attached_run_streams_each_ranks_output() {
    let site = Site::new();
    let request = site.script("echo of $WORLD_SIZE").nodes(count(2));
    let (status, output) = run(&site.cluster("backend = 'local'\nmax_nodes = 2", &[]), &request);
    let mut lines: Vec<_> = output.lines().collect();
    lines.sort_unstable();
    assert_eq!((status.phase, lines), (Phase::Completed, vec!["[0] of 2", "[1] of 2"]));
}

pub(crate) fn a_submitted_run_is_followed_from_another_cluster_value() {
    let (site, never) = (Site::new(), Cancel::new());
    let request = site
        .script("echo $API_KEY; exit 3")
        .name("first try".parse().unwrap())
        .inherit_secret("API_KEY");
    let run = site.cluster(LOCAL, &[("API_KEY", "k-1")]).submit(&request, &never).unwrap().run;

    let other = site.cluster(LOCAL, &[]);
    let status = other.runs().wait(&run, None, &never).unwrap();
    assert_eq!((status.phase, status.exit_code), (Phase::Failed, Some(3)));
    assert_eq!(status.name.unwrap().as_str(), "first try");
    let mut log = Vec::new();
    other.runs().logs(&run, Stream::Stdout, &never, &mut log).unwrap();
    assert_eq!(log, b"k-1\n");
}

pub(crate) fn a_cancelled_run_gets_its_grace() {
    let (site, never) = (Site::new(), Cancel::new());
    let cluster = site.cluster("backend = 'local'\ngrace_s = 0", &[]);
    let script = "trap 'sleep 1; touch saved; exit' TERM; touch up; while :; do sleep 0.1; done";
    let request = site.script(script).grace(Duration::from_secs(60));
    let run = cluster.submit(&request, &never).unwrap().run;
    let deadline = Instant::now() + Duration::from_secs(120);
    while !site.0.path().join("up").exists() && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(20));
    }
    assert_eq!(cluster.runs().cancel(&run, &never).unwrap().phase, Phase::Cancelled);
    assert!(site.0.path().join("saved").exists());
}

pub(crate) fn variables_follow_their_order_of_priority() {
    let site = Site::new();
    let keys = "backend = 'local'\n[profiles.p.env]\nX_A = 'profile'\nX_B = 'profile'\nC = 'profile'\nTZ = 'profile'\nLD_LIBRARY_PATH = '/profile'";
    let caller = ["X_A", "X_B", "C", "D", "TZ"].map(|name| (name, "caller"));
    let cluster = site.cluster(keys, &caller);
    let request = site.script("echo $X_A $X_B $C ${D-none} $TZ $LD_LIBRARY_PATH");
    assert_eq!(run(&cluster, &request).1, "profile profile profile none profile /profile\n");
    let request = request.env("X_A", "named").inherit_env_prefix("X_").inherit_all_env();
    assert_eq!(run(&cluster, &request).1, "named caller profile caller profile /profile\n");

    let inside_torchrun = site.cluster(LOCAL, &[("GROUP_RANK", "5")]);
    let request = site.script("echo $GROUP_RANK").inherit_env_prefix("GROUP_");
    assert_eq!(run(&inside_torchrun, &request).1, "0\n");
}

fn submit(cluster: &Cluster, request: &Request) -> Result<SubmitOutcome, &'static str> {
    let never = Cancel::new();
    let submitted = cluster.submit(request, &never).map_err(|error| error.code())?;
    cluster.runs().wait(&submitted.run, None, &never).unwrap();
    Ok(submitted.outcome)
}

pub(crate) fn a_key_stands_for_each_option_that_changes_the_run() {
    let site = Site::new();
    let cluster = site.cluster("backend = 'local'\nmax_cpus = 4\nmax_gpus = 1", &[("X_A", "1")]);
    let first = site.script(":").key("k".parse().unwrap()).cpus(count(2));
    assert_eq!(submit(&cluster, &first), Ok(SubmitOutcome::Created));
    let changes: [fn(Request) -> Request; 8] = [
        |request| request.cpus(count(3)),
        |request| request.memory_mb(count(1).into()),
        |request| request.gpus(1),
        |request| request.mpi("none"),
        |request| request.grace(Duration::from_secs(1)),
        |request| request.warn_before(Duration::from_secs(1)),
        |request| request.inherit_env_prefix("X_"),
        Request::inherit_all_env,
    ];
    for (index, change) in changes.into_iter().enumerate() {
        assert_eq!(submit(&cluster, &change(first.clone())), Err("key_conflict"), "change {index}");
    }
    let renamed = first.name("another label".parse().unwrap());
    assert_eq!(submit(&cluster, &renamed), Ok(SubmitOutcome::Existing));
}

pub(crate) fn a_key_is_repeatable_from_another_shell_and_after_an_edit_of_env() {
    let site = Site::new();
    let request = site.script(":").key("k".parse().unwrap()).inherit_all_env();
    let first = site.cluster("backend = 'local'\nenv.A = '1'", &[("SSH_TTY", "/dev/pts/1")]);
    let second = site.cluster("backend = 'local'\nenv.A = '2'", &[("TMUX_PANE", "%3")]);
    assert_eq!(submit(&first, &request), Ok(SubmitOutcome::Created));
    assert_eq!(submit(&second, &request), Ok(SubmitOutcome::Existing));
}

pub(crate) fn a_failure_lists_the_search_paths_that_were_withheld() {
    let site = Site::new();
    let cluster =
        site.cluster(LOCAL, &[("LD_LIBRARY_PATH", "/l"), ("PYTHONPATH", "/p"), ("EDITOR", "vi")]);
    let withheld = |request: Request| run(&cluster, &request).0.withheld_env;
    assert_eq!(withheld(site.script("exit 1")), ["LD_LIBRARY_PATH", "PYTHONPATH"]);
    assert_eq!(withheld(site.script("exit 1").inherit_all_env()), [""; 0]);
    assert_eq!(withheld(site.script("exit 0")), [""; 0]);
}
