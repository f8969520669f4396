//! Cancelling and signalling.

use std::fs;

use slurm_argv::{JobRef, Recipients, Signal, Targets};
use slurm_broker::Broker;
use slurm_lab::{Lab, eventually};

use crate::support::*;

#[test]
#[ignore = "needs Slurm"]
fn one_call_cancels_several_jobs_whatever_the_callers_variables_say() {
    let lab = Lab::shared();
    let (path, conf) = (path(), lab.conf());
    let filters =
        ["SCANCEL_STATE", "SCANCEL_NAME", "SCANCEL_PARTITION", "SQUEUE_STATES", "SQUEUE_PARTITION"];
    let caller = [("PATH", path.as_str()), ("SLURM_CONF", conf.to_str().unwrap())];
    let broker = Broker::new(caller.into_iter().chain(filters.map(|name| (name, "SUSPENDED"))));
    let done = submit(&broker, shell("done", "true"));
    let live = [submit(&broker, shell("busy", "exec sleep 600")), submit(&broker, held("waiting"))];
    let spared = submit(&broker, held("spared"));
    ended(&broker, &done);
    running(&broker, &live[0]);

    let unknown = JobRef::new(9_999_999).unwrap();
    let targets = Targets::new([unknown, done].into_iter().chain(live.clone())).unwrap();
    broker.cancel(&targets, &never()).unwrap();
    broker.cancel(&targets, &never()).unwrap();
    for id in &live {
        assert_eq!(ended(&broker, id).state().name(), "CANCELLED");
    }
    assert!(!jobs(status(&broker, &spared))[0].has_ended());
    cancel(&broker, &spared);
}

#[test]
#[ignore = "needs Slurm"]
fn a_signal_reaches_the_script_or_its_steps() {
    let broker = broker(Lab::shared());
    let waiter = "trap \"exit 42\" USR1; echo ready; while :; do sleep 0.2; done";
    for (to, code) in
        [(Recipients::Script, waiter), (Recipients::Steps, &format!("srun sh -c '{waiter}'"))]
    {
        let log = tempfile::NamedTempFile::new().unwrap();
        let id = submit(&broker, shell("signalled", code).stdout(&log));
        eventually("the trap is set", || {
            fs::read_to_string(&log).unwrap().contains("ready").then_some(())
        });
        broker.signal(&id.clone().into(), Signal::Usr1, to, &never()).unwrap();
        assert_eq!(ended(&broker, &id).exit().unwrap().code(), 42, "{to:?}");
    }
}
