//! The same runs through the facade, with the program as the worker.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{fs, io};

use openai4s_cluster::gang_run::Plan;
use openai4s_cluster::run_supervisor::{Order, Supervisor};
use openai4s_cluster::slurm_backend::Slurm;
use openai4s_cluster::{Cancel, Cluster, Event, Output, Phase, Reason, Request, Stream};
use slurm_lab::eventually;

use crate::site::{PROGRAM, Site};

on_both!(
    a_service_runs_a_gang_and_hears_of_its_progress,
    a_wait_has_a_deadline_and_leaves_the_run_alone,
    a_secret_given_by_value_reaches_the_command_and_no_debug_text,
    a_function_gets_both_streams,
    a_cancellation_that_is_not_waited_for_still_ends_the_job,
    a_worker_program_that_does_nothing_is_no_success
);

fn cluster(site: &Site<'_>) -> Cluster {
    Cluster::builder(site.path("data"))
        .worker_program(PROGRAM)
        .variables(site.variables())
        .build()
        .unwrap()
}

fn into_file(site: &Site<'_>) -> Output {
    Output::new(fs::File::create(site.path("out")).unwrap(), io::sink())
}

fn a_service_runs_a_gang_and_hears_of_its_progress(site: &Site<'_>) {
    let request = Request::new(["sh", "-c", "echo $WORLD_SIZE"]).nodes(2.try_into().unwrap());
    let mut story = Vec::new();
    let status =
        cluster(site).run(&request, into_file(site).labels(false), &Cancel::new(), |event| {
            match event {
                Event::Status(status) => story.push(status.phase.to_string()),
                Event::Started { world_size, .. } => story.push(format!("{world_size} ranks")),
                _ => {}
            }
        });
    assert_eq!((status.unwrap().exit_code, site.read("out").as_str()), (Some(0), "2\n2\n"));
    story.retain(|step| step != "releasing");
    story.dedup();
    assert_eq!(story, ["submitting", "pending", "active", "2 ranks", "completed"]);
}

fn a_wait_has_a_deadline_and_leaves_the_run_alone(site: &Site<'_>) {
    let (cluster, never) = (cluster(site), Cancel::new());
    let run = cluster.submit(&Request::new(["sleep", "600"]), &never).unwrap().run;
    let waited = cluster.runs().wait(&run, Instant::now() + Duration::from_millis(200), &never);
    assert_eq!(waited.unwrap_err().code(), "timed_out");
    assert_eq!(cluster.runs().cancel(&run, &never).unwrap().phase, Phase::Cancelled);
}

fn a_secret_given_by_value_reaches_the_command_and_no_debug_text(site: &Site<'_>) {
    let (cluster, never) = (cluster(site), Cancel::new());
    let request = Request::new(["printenv", "API_KEY"]).secret("API_KEY", "hunter2");
    let order = cluster.order(&request).unwrap();
    assert!(!format!("{request:?} {order:?}").contains("hunter2"));
    let (run, mut log) = (cluster.runs().submit(&order, &never).unwrap().run, Vec::new());
    cluster.runs().follow_logs(&run, Stream::Stdout, &never, &mut log).unwrap();
    assert_eq!(log, b"hunter2\n");
}

fn a_cancellation_that_is_not_waited_for_still_ends_the_job(site: &Site<'_>) {
    let (cluster, raised) = (cluster(site), Cancel::new());
    let request = Request::new(["sh", "-c", "touch started; sleep 600"]).chdir(site.path(""));
    let run = cluster.submit(&request, &raised).unwrap().run;
    site.await_file("started");
    raised.cancel();
    let ended = cluster.runs().cancel(&run, &raised).map_err(|error| error.code());
    assert!(matches!(ended, Ok(_) | Err("not_released")), "{ended:?}");
    eventually("the job has gone", || site.processes().is_empty().then_some(()));
}

fn a_function_gets_both_streams(site: &Site<'_>) {
    let (sender, pieces) = mpsc::channel();
    let output = Output::from_fn(move |stream, bytes| {
        sender.send((stream, bytes.to_vec())).map_err(io::Error::other)
    });
    let request = Request::new(["sh", "-c", "printf o; printf e >&2"]);
    cluster(site).run(&request, output, &Cancel::new(), drop).unwrap();
    let mut pieces: Vec<_> = pieces.try_iter().collect();
    pieces.sort_by_key(|piece| piece.1.clone());
    assert_eq!(pieces, [(Stream::Stderr, b"e".to_vec()), (Stream::Stdout, b"o".to_vec())]);
}

fn a_worker_program_that_does_nothing_is_no_success(site: &Site<'_>) {
    let builder = Cluster::builder(site.path("data")).variables(site.variables());
    let cluster = builder.worker_program("/bin/true").build().unwrap();
    let (request, never) = (Request::new(["true"]), Cancel::new());
    let attached = cluster.run(&request, into_file(site), &never, drop).unwrap();
    let run = cluster.submit(&request, &never).unwrap().run;
    for status in [attached, cluster.runs().wait(&run, None, &never).unwrap()] {
        assert_eq!((status.reason, status.exit_code), (Some(Reason::BootstrapFailed), None));
    }
}

#[test]
fn a_program_that_never_called_worker_entry_is_refused_as_the_worker() {
    let site = Site::here();
    let cluster = Cluster::builder(site.path("data")).build().unwrap();
    let refusal = cluster.submit(&Request::new(["true"]), &Cancel::new()).unwrap_err();
    assert_eq!(refusal.code(), "no_worker_entry");
    assert_eq!(cluster.runs().list().unwrap(), []);
}

#[test]
#[ignore = "needs Slurm"]
fn a_deadline_ends_a_lookup_that_hangs() {
    let site = Site::on_slurm();
    let (cluster, never) = (cluster(&site), Cancel::new());
    let run = cluster.submit(&Request::new(["sleep", "600"]), &never).unwrap().run;
    site.wrap("squeue", r#"sleep 8; touch "$site/answered"; real "$@""#);
    let waited = cluster.runs().wait(&run, Instant::now(), &never);
    assert_eq!(waited.unwrap_err().code(), "timed_out");
    assert!(!site.path("answered").exists());
    fs::remove_file(site.path("bin/squeue")).unwrap();
    cluster.runs().cancel(&run, &never).unwrap();
}

#[test]
#[ignore = "needs Slurm"]
fn a_job_that_waits_longer_than_its_credentials_live_is_admitted() {
    let site = Site::on_slurm();
    site.configure("", "extra_sbatch = ['--begin=now+15']");
    let cluster = cluster(&site);
    let runs = Supervisor::builder(site.path("state"), site.path("work"))
        .backend(Arc::new(Slurm::new(site.variables())))
        .worker_program(PROGRAM)
        .credential_lifetime(Duration::from_secs(8))
        .build();
    let placement = Slurm::new(site.variables())
        .placement(cluster.config(), cluster.config().profile(None).unwrap())
        .unwrap();
    let plan = Plan::builder(["/bin/true"]).build().unwrap();
    let order =
        Order::builder("p", placement, plan).gang_timeout(Duration::from_secs(30)).build().unwrap();
    let status = runs.unwrap().run(&order, into_file(&site), &Cancel::new(), |_| {}).unwrap();
    assert_eq!(status.phase, Phase::Completed, "{status:?}");
}
