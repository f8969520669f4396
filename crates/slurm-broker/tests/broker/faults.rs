//! Replies that a healthy Slurm cannot be made to give. These need no Slurm.

use std::time::Duration;
use std::{fs, thread};

use slurm_argv::{JobRef, Targets, Tool};
use slurm_broker::{Cancel, Error, Status, Submission};
use slurm_lab::eventually;

use crate::support::*;

/// Defines `$ME`, and `row`, which prints its arguments and then the words of `$LAST` as the fields
/// that the tool was asked for.
const ROWS: &str = r#"D=$(echo "$*" | grep -o '~[0-9a-f]*' | head -n 1); ME=$(id -u)
row() { for field in "$@" $LAST; do printf '%s%s' "$field" "$D"; done; echo; }"#;

fn reply(code: &str) -> Submission {
    let stubs = Stubs::new().tool("sbatch", code);
    stubs.alone().submit(&shell("job", "true").build().unwrap(), &never())
}

fn lookups(squeue: &str, sacct: &str) -> Stubs {
    Stubs::new()
        .tool("squeue", &format!("{ROWS}\nLAST='N/A n1 N/A /'\n{squeue}"))
        .tool("sacct", &format!("{ROWS}\nLAST='n1 Unknown /'\n{sacct}"))
}

#[test]
fn an_id_among_banners_and_error_lines_is_a_created_job() {
    let said =
        reply("echo 'Welcome to 2026'; echo 'sbatch: error: low quota' >&2; echo '50146;beta'");
    assert!(matches!(&said, Submission::Created(id) if id.to_string() == "50146;beta"), "{said:?}");
}

#[test]
fn any_doubt_about_a_submission_is_unknown() {
    let fail =
        |words| format!("echo 'sbatch: error: Batch job submission failed: {words}' >&2; exit 1");
    for code in [
        "exit 0".to_owned(),
        "exit 1".to_owned(),
        "echo 1; echo 2".to_owned(),
        "kill -KILL $$".to_owned(),
        fail("Socket timed out on send/recv operation"),
        fail("Zero Bytes were transmitted or received"),
        fail("Protocol authentication error"),
        fail("Words of a later release"),
        format!("echo 7; {}", fail("Invalid partition name specified")),
    ] {
        assert!(matches!(reply(&code), Submission::Unknown(_)), "{code}");
    }
}

#[test]
fn a_tool_that_hangs_is_ended_at_the_timeout() {
    let stubs = Stubs::new().tool("sbatch", "sleep 600").tool("squeue", "sleep 600");
    let broker = stubs.alone().timeout(Duration::from_millis(200));
    let said = broker.submit(&shell("job", "true").build().unwrap(), &never());
    assert!(matches!(said, Submission::Unknown(Error::TimedOut { .. })), "{said:?}");
    assert!(matches!(find(&broker, wanted("job")), Status::Unknown(Error::TimedOut { .. })));
}

#[test]
fn a_cancelled_submission_is_unknown_only_once_sbatch_has_started() {
    let stubs = Stubs::new().tool("sbatch", "sleep 600");
    let (broker, job, cancel) =
        (stubs.alone(), shell("job", "true").build().unwrap(), Cancel::new());
    let said = thread::scope(|scope| {
        let submitting = scope.spawn(|| broker.submit(&job, &cancel));
        eventually("sbatch starts", || stubs.file("calls").exists().then_some(()));
        cancel.cancel();
        submitting.join().unwrap()
    });
    assert!(matches!(said, Submission::Unknown(Error::Cancelled { .. })), "{said:?}");
    assert!(matches!(broker.submit(&job, &cancel), Submission::Rejected(Error::Cancelled { .. })));
}

#[test]
fn a_missing_tool_is_named_and_makes_no_job_absent() {
    let stubs = Stubs::new();
    fs::write(stubs.file("sbatch"), "not executable").unwrap();
    let broker = stubs.alone();
    assert!(matches!(
        broker.locate(Tool::Sbatch),
        Err(Error::ToolMissing { tool: Tool::Sbatch, .. })
    ));
    let said = broker.submit(&shell("job", "true").build().unwrap(), &never());
    assert!(matches!(said, Submission::Rejected(Error::ToolMissing { .. })));
    assert!(matches!(find(&broker, wanted("job")), Status::Unknown(Error::ToolMissing { .. })));
}

#[test]
fn an_answer_that_is_not_ours_makes_no_job_absent() {
    for squeue in [
        "echo 'JOBID PARTITION NAME'",
        "printf '%s' \"$ME$D\"job\"$D\"12",
        "row $ME job 12 12 '' None 0 ''",
        "echo 'slurm_load_jobs error: Unable to contact slurm controller (connect failure)' >&2",
        "exit 3",
    ] {
        let stubs = lookups(squeue, "row $ME job 12 COMPLETED None 0:0 1");
        let said = find(&stubs.alone(), wanted("job"));
        assert!(matches!(said, Status::Unknown(_)), "{squeue}: {said:?}");
        assert_eq!(stubs.calls(), ["squeue"], "{squeue}");
    }
}

#[test]
fn a_flood_of_output_is_cut_and_not_believed() {
    let stubs = lookups("head -c 270000000 /dev/zero", "");
    assert!(matches!(
        find(&stubs.alone(), wanted("job")),
        Status::Unknown(Error::Unreadable { .. })
    ));
}

#[test]
fn an_error_holds_no_control_characters_and_is_short() {
    let stubs = Stubs::new().tool("scancel", r"seq 100000 >&2; printf '\033[2Jlast\n' >&2; exit 1");
    let targets = Targets::from(JobRef::new(1).unwrap());
    let message = stubs.alone().cancel(&targets, &never()).unwrap_err().to_string();
    assert!(
        message.len() < 4000 && message.ends_with("last") && !message.contains(char::is_control)
    );
}

#[test]
fn the_queue_outranks_accounting_and_the_last_attempt_the_earlier_ones() {
    let stubs = lookups(
        "row $ME requeued 5 5 PENDING BeginTime 0 ''",
        "row $ME requeued 5 PREEMPTED None 0:0 1; row $ME rerun 6 COMPLETED None 0:0 9
         row $ME rerun 6 NODE_FAIL None 0:0 1; row $ME lost 7 RUNNING None 0:0 1",
    );
    let said = stubs.alone().find(&["requeued", "rerun", "lost"].map(wanted), &never());
    let seen =
        said.into_iter().flat_map(jobs).map(|job| (job.state().to_string(), job.is_in_queue()));
    let expected = [("PENDING", true), ("COMPLETED", false), ("RUNNING", false)];
    assert_eq!(
        seen.collect::<Vec<_>>(),
        expected.map(|(state, queued)| (state.to_owned(), queued))
    );
}

#[test]
fn a_reused_id_with_another_name_is_not_the_job() {
    let stubs =
        lookups("row $ME newer 5 5 RUNNING None 0 ''", "row $ME older 5 COMPLETED None 0:0 1");
    let said = find(&stubs.alone(), wanted("job").known([JobRef::new(5).unwrap()]));
    assert!(matches!(said, Status::Absent), "{said:?}");
}

#[test]
fn a_renamed_job_is_found_by_its_directory_and_a_reused_id_is_not() {
    let stubs = lookups(
        "LAST='N/A n1 N/A /work/other'; row $ME site 5 5 RUNNING None 0 ''",
        "LAST='n1 1800000000 /work/tok_1'; row $ME site 5 COMPLETED None 0:0 1",
    );
    let asked = wanted("job").directory_name("tok_1").known([JobRef::new(5).unwrap()]);
    let [job] = jobs(find(&stubs.alone(), asked)).try_into().unwrap();
    assert!(job.has_ended() && !job.is_in_queue(), "{job:?}");
}

#[test]
fn a_flag_or_an_unknown_state_is_not_an_ending() {
    for state in ["COMPLETING", "REQUEUED", "EXPEDITING", "DREAMING"] {
        let stubs = lookups(&format!("row $ME job 5 5 {state} None 0 ''"), "");
        let job = jobs(find(&stubs.alone(), wanted("job"))).remove(0);
        assert_eq!((job.state().name(), job.has_ended()), (state, false));
    }
}

#[test]
fn a_task_that_the_queue_has_forgotten_still_fails_its_array() {
    let squeue = "row $ME job 5_1 5 COMPLETED None 0 ''";
    let stubs = lookups(squeue, "row $ME job 5_0 FAILED None 1:0 1");
    assert_eq!(jobs(find(&stubs.alone(), wanted("job")))[0].state().name(), "FAILED");

    let stubs = lookups(squeue, "exit 1");
    let Status::Present(found) = find(&stubs.alone(), wanted("job")) else { panic!() };
    assert!(found.accounting_error().is_some());
}

#[test]
fn a_part_that_accounting_lists_under_its_own_number_is_no_second_job() {
    let stubs = lookups(
        "row $ME job 5+0 5 COMPLETED None 0 ''; row $ME job 5+1 6 COMPLETED None 0 ''",
        "row $ME job 5 PENDING None 0:0 1; row $ME job 6 PENDING None 0:0 1",
    );
    let [job] = jobs(find(&stubs.alone(), wanted("job"))).try_into().unwrap();
    assert!(job.outcome().succeeded());
}

#[test]
fn each_cluster_is_asked_once_and_fails_alone() {
    let squeue = r#"case $1 in
        --clusters=beta) echo 'CLUSTER: beta'; row $ME a 5 5 RUNNING None 0 ''; row $ME c 6 6 RUNNING None 0 '';;
        *) exit 1;; esac"#;
    let stubs = lookups(squeue, "");
    let known = wanted("c").known(["6;beta".parse().unwrap()]);
    let asked = [wanted("a").cluster("beta".parse().ok()), wanted("b"), known];
    let [a, b, c] = stubs.alone().find(&asked, &never()).try_into().unwrap();
    assert_eq!([a, c].map(|status| jobs(status)[0].id().to_string()), ["5;beta", "6;beta"]);
    assert!(matches!(b, Status::Unknown(_)));
    assert_eq!(stubs.calls(), ["squeue", "squeue"]);
}

#[test]
fn thirty_thousand_names_take_two_calls() {
    let stubs = lookups("row $ME job-7 5 5 RUNNING None 0 ''", "row $ME job-9 6 FAILED None 1:0 1");
    let asked: Vec<_> = (0..30_000).map(|n| wanted(&format!("job-{n}"))).collect();
    let said = stubs.alone().find(&asked, &never());
    let present = said.iter().enumerate().filter(|(_, status)| !matches!(status, Status::Absent));
    assert_eq!(present.map(|(at, _)| at).collect::<Vec<_>>(), [7, 9]);
    assert_eq!(stubs.calls(), ["squeue", "sacct"]);
}
