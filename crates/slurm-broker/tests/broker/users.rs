//! Other users' jobs, and the broker in the hands of a user who is not root.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::time::{Duration, SystemTime};
use std::{env, fs};

use slurm_argv::{JobRef, StepSpec};
use slurm_broker::{Status, Wanted};
use slurm_lab::{Lab, eventually};

use crate::lookup::FORGETFUL;
use crate::support::*;

const NOBODY: u32 = 65_534;
/// Set for the copy of this test that runs as that user, to the id of a job of root's.
const ROOTS_JOB: &str = "TEST_ROOTS_JOB";

#[test]
#[ignore = "needs Slurm and root"]
fn each_user_sees_and_cancels_only_their_own_jobs() {
    if let Ok(id) = env::var(ROOTS_JOB) {
        return as_nobody(&id.parse().unwrap());
    }
    let lab = Lab::with_accounting(FORGETFUL, "MaxQueryTimeRange=1-0");
    let broker = broker(&lab);
    let id = submit(&broker, shell("same-name", "exec sleep 600"));
    running(&broker, &id);

    // The build folder may be closed to other users.
    let program = lab.folder().join("test");
    let mut copy = lab.command("cp");
    assert!(copy.arg(env::current_exe().unwrap()).arg(&program).status().unwrap().success());
    for path in [lab.folder(), &program] {
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }
    let mut child = lab.command(&program);
    child.args(["--ignored", "--exact", std::thread::current().name().unwrap()]);
    let output =
        child.env(ROOTS_JOB, id.to_string()).current_dir("/tmp").uid(NOBODY).gid(NOBODY).output();
    let said = String::from_utf8(output.unwrap().stdout).unwrap();
    assert!(said.contains("1 passed"), "{said}");

    // That user left a job of the same name in the queue, and one of another in accounting.
    assert!(jobs(find(&broker, wanted("same-name"))).iter().map(|job| job.id()).eq([&id]));
    assert!(matches!(find(&broker, wanted("finished")), Status::Absent));
    let theirs = lab.run(&["squeue", "-h", "-u", &NOBODY.to_string(), "-t", "PD", "-o", "%i"]);
    assert!(matches!(status(&broker, &theirs.parse().unwrap()), Status::Absent));
}

fn as_nobody(roots: &JobRef) {
    let broker = broker_on(&path(), Path::new(&env::var("SLURM_CONF").unwrap()));
    assert!(matches!(find(&broker, wanted("same-name").known([roots.clone()])), Status::Absent));
    assert!(matches!(status(&broker, roots), Status::Absent));
    assert_eq!(
        broker.cancel(&roots.clone().into(), &never()).unwrap_err().code(),
        "permission_denied"
    );
    broker
        .step_output(&StepSpec::builder(roots.clone(), ["true"]).build().unwrap(), &never())
        .unwrap_err();

    let id = submit(&broker, shell("finished", "srun true"));
    assert!(once(&broker, &id, |job| job.has_ended() && !job.is_in_queue()).outcome().succeeded());
    eventually("the name is found", || {
        matches!(find(&broker, wanted("finished")), Status::Present(_)).then_some(())
    });

    // The site refuses a period of a week, but not a question by id.
    let old = Wanted::new(name("finished"), SystemTime::now() - Duration::from_secs(7 * 86_400));
    assert!(
        matches!(find(&broker, old.clone()), Status::NotInQueue(e) if e.code() == "query_range_too_wide")
    );
    assert!(jobs(find(&broker, old.known([id])))[0].has_ended());

    submit(&broker, held("same-name"));
}
