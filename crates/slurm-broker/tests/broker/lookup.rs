//! Finding jobs in the queue and in accounting.

use std::time::{Duration, SystemTime};

use slurm_argv::{Array, ClusterName, JobRef, Targets};
use slurm_broker::{Broker, Status, Submission, Wanted};
use slurm_lab::{Daemon, Lab, eventually};

use crate::support::*;

/// Makes the controller forget a job within seconds of its end.
pub(crate) const FORGETFUL: &str = "MinJobAge=2";

pub(crate) fn await_empty_queue(lab: &Lab) {
    eventually("the queue forgets", || {
        lab.run(&["squeue", "-h", "-t", "all"]).is_empty().then_some(())
    });
}

fn ids(status: Status) -> Vec<JobRef> {
    jobs(status).iter().map(|job| job.id().clone()).collect()
}

#[test]
#[ignore = "needs Slurm"]
fn a_job_whose_reply_was_lost_is_found_with_its_duplicate() {
    let lab = Lab::shared();
    let stubs = Stubs::new().tool("sbatch", r#"real "$@" >/dev/null; kill -KILL $$"#);
    let said = stubs.before(lab).submit(&held("lost-reply").build().unwrap(), &never());
    assert!(matches!(said, Submission::Unknown(_)), "{said:?}");
    let broker = broker(lab);
    let second = submit(&broker, held("lost-reply"));
    let both = ids(find(&broker, wanted("lost-reply")));
    assert_eq!((both.len(), &both[1]), (2, &second));

    broker.cancel(&Targets::new(both).unwrap(), &never()).unwrap();
    assert!(jobs(find(&broker, wanted("lost-reply"))).iter().all(|job| job.has_ended()));
}

#[test]
#[ignore = "needs Slurm"]
fn names_match_exactly_and_no_text_forges_a_row() {
    let lab = Lab::shared();
    let uid = rustix::process::geteuid().as_raw();
    let row = |d: &str| format!("\n{uid}{d}exact{d}9{d}9{d}RUNNING{d}None{d}0{d}x{d}\n");
    let forged = ["|", "\x1f", "~0000000000000000"].map(row).concat();
    let others = ["EXACT", "exact2", "exact ", &forged].map(|name| {
        lab.run(&["sbatch", "--parsable", "-H", "-J", name, "--comment", &forged, "--wrap=true"])
    });
    let broker = broker(lab);
    let id = submit(&broker, held("exact").comment("ours"));
    // With a comment the lookup has no name filter, and so reads every one of those rows.
    for asked in [wanted("exact"), wanted("exact").comment("ours")] {
        assert_eq!(ids(find(&broker, asked)), std::slice::from_ref(&id));
    }
    assert!(matches!(find(&broker, wanted("Exact")), Status::Absent));
    assert_eq!(jobs(status(&broker, &others[0].parse().unwrap()))[0].comment(), Some(&*forged));
    let all = others.iter().map(|other| other.parse().unwrap()).chain([id]);
    broker.cancel(&Targets::new(all).unwrap(), &never()).unwrap();
}

#[test]
#[ignore = "needs Slurm"]
fn a_known_job_that_was_renamed_is_found_by_its_comment() {
    let lab = Lab::shared();
    let broker = broker(lab);
    let [id, other] =
        ["before", "unrelated"].map(|name| submit(&broker, held(name).comment("token")));
    lab.run(&["scontrol", "update", &format!("JobId={id}"), "JobName=renamed"]);
    let asked = wanted("before").known([id.clone()]).comment("token");
    assert_eq!(ids(find(&broker, asked)), std::slice::from_ref(&id));
    broker.cancel(&Targets::new([id, other]).unwrap(), &never()).unwrap();
}

#[test]
#[ignore = "needs Slurm"]
fn a_lookup_that_was_begun_reads_the_queue_before_it_is_told_the_jobs() {
    let lab = Lab::shared();
    let id = submit(&broker(lab), held("begun"));
    let stubs = Stubs::new().tool("squeue", r#"real "$@" && touch "$HERE/answered""#);
    let counted = stubs.before(lab);
    let lookup = counted.begin_find(None, &never());
    eventually("squeue answers", || stubs.file("answered").exists().then_some(()));
    assert_eq!(ids(lookup.finish([&wanted("begun")]).remove(0)), std::slice::from_ref(&id));
    assert_eq!(stubs.calls(), ["squeue"]);

    // That queue says nothing about a job on another cluster.
    let elsewhere = wanted("begun").cluster("elsewhere".parse::<ClusterName>().unwrap());
    let statuses = counted.begin_find(None, &never()).finish([&elsewhere, &wanted("begun")]);
    assert!(matches!(statuses[..], [Status::Unknown(_), Status::Present(_)]), "{statuses:?}");
    cancel(&counted, &id);
}

#[test]
#[ignore = "needs Slurm"]
fn jobs_in_the_queue_take_one_squeue_even_once_they_have_ended() {
    let lab = Lab::shared();
    let broker = broker(lab);
    let failed = submit(&broker, shell("batch-0", "exit 200"));
    let waiting: Vec<_> = (1..120).map(|n| submit(&broker, held(&format!("batch-{n}")))).collect();
    assert_eq!(ended(&broker, &failed).exit().unwrap().code(), 200);

    let stubs = Stubs::counting();
    let mut asked: Vec<_> = (0..120).map(|n| wanted(&format!("batch-{n}"))).collect();
    let found: Vec<_> =
        stubs.before(lab).find(&asked, &never()).into_iter().flat_map(jobs).collect();
    assert_eq!(stubs.calls(), ["squeue"]);
    assert_eq!(found[0].state().name(), "FAILED");
    assert!(found[1..].iter().map(|job| job.id()).eq(&waiting));
    assert!(found[1..].iter().all(|job| job.reason().unwrap().is_held()));

    asked.extend(["never-1", "never-2"].map(wanted));
    let said = stubs.before(lab).find(&asked, &never());
    assert_eq!(stubs.calls(), ["squeue", "sacct"]);
    assert!(matches!(said[119..], [Status::Present(_), Status::Absent, Status::Absent]));
    broker.cancel(&Targets::new(waiting).unwrap(), &never()).unwrap();
}

#[test]
#[ignore = "needs Slurm"]
fn an_array_is_judged_by_all_of_its_tasks() {
    let broker = broker(Lab::shared());
    let array = Array::new(0..=2).unwrap().max_running(count(2));
    let id = submit(&broker, shell("array", r#"[ "$SLURM_ARRAY_TASK_ID" != 1 ]"#).array(array));
    let job = ended(&broker, &id);
    assert_eq!((job.state().name(), job.outcome().parts().count()), ("FAILED", 3));
    let task = |n| jobs(status(&broker, &format!("{id}_{n}").parse().unwrap())).remove(0);
    assert_eq!([0, 1, 2].map(|n| task(n).outcome().succeeded()), [true, false, true]);
}

#[test]
#[ignore = "needs Slurm"]
fn a_task_of_a_long_pending_list_is_found_and_cancelled_alone() {
    let broker = broker(Lab::shared());
    let indexes: Vec<String> = (1..=30).map(|n| (n * n).to_string()).collect();
    let id = submit(&broker, held("long-list").array(indexes.join(",").parse().unwrap()));
    let task = |n| format!("{id}_{n}").parse::<JobRef>().unwrap();
    assert!(matches!(status(&broker, &task(899)), Status::Absent));
    cancel(&broker, &task(841));
    assert_eq!(jobs(status(&broker, &task(900)))[0].state().name(), "PENDING");
    cancel(&broker, &id);
    ended(&broker, &id);
}

#[test]
#[ignore = "needs Slurm"]
fn a_component_of_a_heterogeneous_job_is_told_from_the_first() {
    let lab = Lab::shared();
    let broker = broker(lab);
    let id =
        lab.run(&["sbatch", "--parsable", "-H", "-J", "het", "-n1", ":", "-n1", "--wrap=true"]);
    let parts = |id: &str| -> Vec<String> {
        let job = jobs(status(&broker, &id.parse().unwrap())).remove(0);
        job.outcome().parts().map(|part| part.id.to_string()).collect()
    };
    assert_eq!(parts(&format!("{id}+1")), [format!("{id}+1")]);
    assert_eq!(parts(&id).len(), 2);
    cancel(&broker, &id.parse().unwrap());
}

#[test]
#[ignore = "needs Slurm"]
fn accounting_answers_for_what_the_queue_has_forgotten_unless_it_is_down() {
    let lab = Lab::with_accounting(FORGETFUL, "");
    // A zone far from UTC would move any window that was written as a date.
    let broker = broker_on(&path(), &lab.conf()).env("TZ", "XXX-14");
    let failed = submit(&broker, shell("failed", "exit 7").comment("a comment"));
    let ineligible = submit(&broker, held("ineligible"));
    cancel(&broker, &ineligible);
    let twin = submit(&broker, shell("twin", "true"));
    await_empty_queue(&lab);
    let live = submit(&broker, held("twin"));

    let old = Wanted::new(name("failed"), SystemTime::UNIX_EPOCH);
    let asked = [old, wanted("ineligible"), wanted("twin").known([twin.clone()]), wanted("never")];
    let [a, b, c, d] = broker.find(&asked, &never()).try_into().unwrap();
    let (a, b) = (jobs(a).remove(0), jobs(b).remove(0));
    assert_eq!((a.id(), a.state().name(), a.exit().unwrap().code()), (&failed, "FAILED", 7));
    assert_eq!(b.state().cancelled_by(), Some(rustix::process::geteuid().as_raw()));
    assert!(a.has_ended() && b.has_ended() && !a.is_in_queue());
    assert_eq!(ids(c), [twin, live.clone()]);
    assert!(matches!(d, Status::Absent));
    assert!(jobs(status(&broker, &ineligible))[0].has_ended());
    a_named_cluster_is_carried_to_every_call(&broker);

    lab.stop(Daemon::Accounting);
    let [a, _, c, d] = broker.find(&asked, &never()).try_into().unwrap();
    for status in [a, d, status(&broker, &failed)] {
        assert!(
            matches!(&status, Status::NotInQueue(e) if e.code() == "accounting_down"),
            "{status:?}"
        );
    }
    assert_eq!(ids(c), std::slice::from_ref(&live));
    assert!(broker.has_accounting(&never()).unwrap_err().is_transient());
    cancel(&broker, &live);
    submit(&broker, held("meanwhile"));
}

fn a_named_cluster_is_carried_to_every_call(broker: &Broker) {
    let cluster = "lab".parse().ok();
    let id = submit(broker, held("named").cluster(cluster.clone().unwrap()));
    assert_eq!(id.cluster(), cluster.as_ref());
    assert_eq!(
        ids(find(broker, wanted("named").cluster(cluster.clone()))),
        std::slice::from_ref(&id)
    );
    assert!(matches!(find(broker, wanted("never").cluster(cluster.clone())), Status::Absent));
    assert_eq!(broker.partitions(cluster.as_ref(), &never()).unwrap().len(), 2);
    assert_eq!(broker.controllers(cluster.as_ref(), &never()).unwrap().len(), 1);
    cancel(broker, &id);
    ended(broker, &id);
    let said = broker.submit(
        &held("named")
            .cluster("other".parse::<slurm_argv::ClusterName>().unwrap())
            .build()
            .unwrap(),
        &never(),
    );
    assert!(matches!(said, Submission::Rejected(_)), "{said:?}");
}

#[test]
#[ignore = "needs Slurm"]
fn without_accounting_a_forgotten_job_is_absent() {
    let lab = Lab::without_accounting(FORGETFUL);
    let broker = broker(&lab);
    assert!(!broker.has_accounting(&never()).unwrap());
    let id = submit(&broker, held("brief"));
    assert_eq!(ids(find(&broker, wanted("brief"))), std::slice::from_ref(&id));
    cancel(&broker, &id);
    await_empty_queue(&lab);
    assert!(matches!(find(&broker, wanted("brief").known([id.clone()])), Status::Absent));
    assert!(matches!(status(&broker, &id), Status::Absent));
    cancel(&broker, &id);
}

#[test]
#[ignore = "needs Slurm"]
fn a_preempted_job_runs_again_only_if_it_asked_to() {
    let conf = "PreemptType=preempt/partition_prio\nPreemptMode=REQUEUE\n\
        PartitionName=urgent Nodes=n[1-4] PriorityTier=10";
    let lab = Lab::start(conf);
    let broker = broker(&lab);
    let victim = |requeue| shell("victim", "exec sleep 600").exclusive(true).requeue(requeue);
    let [once_only, again] = [false, true].map(|requeue| submit(&broker, victim(requeue)));
    running(&broker, &once_only);
    running(&broker, &again);
    let urgent =
        shell("urgent", "exec sleep 600").partition("urgent").nodes(count(4)).exclusive(true);
    submit(&broker, urgent.time_limit(Duration::from_secs(600)));
    assert_eq!(ended(&broker, &once_only).state().name(), "PREEMPTED");
    once(&broker, &again, |job| job.state().name() == "PENDING");
}
