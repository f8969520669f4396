//! The controller down or hung, and munge down. Accounting's outages are with the lookups.

use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process};
use slurm_argv::{JobRef, Targets};
use slurm_broker::{Broker, Status, Submission};
use slurm_lab::{Daemon, Lab, eventually};

use crate::support::*;

/// A lab whose tools give up after seconds, and a job in its queue.
fn impatient_lab() -> (Lab, Broker, JobRef) {
    let lab = Lab::start("");
    let id = submit(&broker(&lab), held("before"));
    let conf = lab.folder().join("impatient.conf");
    fs::write(&conf, fs::read_to_string(lab.conf()).unwrap() + "MessageTimeout=3\n").unwrap();
    let broker = broker_on(&path(), &conf);
    (lab, broker, id)
}

/// Checks that nothing can be learned or cancelled, and returns what came of a submission.
fn during_outage(broker: &Broker, id: &JobRef, code: &str) -> Submission {
    thread::scope(|scope| {
        scope.spawn(|| {
            for said in broker.find(&["before", "never"].map(wanted), &never()) {
                assert!(matches!(&said, Status::Unknown(e) if e.code() == code), "{said:?}");
            }
        });
        scope.spawn(|| assert!(matches!(status(broker, id), Status::Unknown(_))));
        scope.spawn(|| assert!(broker.controllers(None, &never()).unwrap_err().is_transient()));
        scope.spawn(|| assert!(broker.partitions(None, &never()).unwrap_err().is_transient()));
        scope.spawn(|| {
            let other = Targets::from(JobRef::new(9_999).unwrap());
            assert_eq!(broker.cancel(&other, &never()).unwrap_err().code(), code);
        });
        broker.submit(&held("during").build().unwrap(), &never())
    })
}

#[test]
#[ignore = "needs Slurm"]
fn with_the_controller_or_munge_down_nothing_is_absent_and_nothing_lands() {
    let (lab, hasty, id) = impatient_lab();
    for (daemon, code) in
        [(Daemon::Controller, "controller_unreachable"), (Daemon::Munge, "authentication")]
    {
        lab.stop(daemon);
        let said = during_outage(&hasty, &id, code);
        assert!(matches!(&said, Submission::Rejected(e) if e.is_transient()), "{said:?}");
        lab.restart(daemon);
        let broker = broker(&lab);
        once(&broker, &id, |job| !job.has_ended());
        eventually("accounting is back", || {
            matches!(find(&broker, wanted("during")), Status::Absent).then_some(())
        });
    }
}

#[test]
#[ignore = "needs Slurm"]
fn with_the_controller_hung_a_submission_is_unknown_and_lands() {
    let (lab, hasty, id) = impatient_lab();
    let pid = fs::read_to_string(lab.folder().join("run/ctld.pid")).unwrap();
    let controller = Pid::from_raw(pid.trim().parse().unwrap()).unwrap();
    kill_process(controller, Signal::STOP).unwrap();
    let said = during_outage(&hasty, &id, "timed_out");
    assert!(matches!(said, Submission::Unknown(_)), "{said:?}");
    kill_process(controller, Signal::CONT).unwrap();
    let broker = broker(&lab);
    eventually("the job lands", || {
        matches!(find(&broker, wanted("during")), Status::Present(_)).then_some(())
    });
}
