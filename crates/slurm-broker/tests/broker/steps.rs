//! Steps in a running job.

use std::{fs, io};

use slurm_argv::{Array, Environment, JobRef, StepSpec, StepSpecBuilder};
use slurm_broker::{Broker, Cancel, Error, StepOutput, Stream};
use slurm_lab::{Lab, eventually};
use tempfile::TempDir;

use crate::support::*;

/// Runs `test` on a job of two nodes, all of whose CPUs a step is using.
fn with_busy_job(test: impl FnOnce(&Broker, &JobRef)) {
    let broker = broker(Lab::shared());
    let log = tempfile::NamedTempFile::new().unwrap();
    let job = shell("host", "srun sh -c 'echo busy; exec sleep 600'").nodes(count(2)).stdout(&log);
    let id = submit(&broker, job);
    eventually("the job is busy", || {
        fs::read_to_string(&log).unwrap().contains("busy").then_some(())
    });
    test(&broker, &id);
    cancel(&broker, &id);
}

fn sh(job: &JobRef, code: &str) -> StepSpecBuilder {
    StepSpec::builder(job.clone(), ["sh", "-c", code])
}

fn run(broker: &Broker, step: StepSpecBuilder) -> Result<StepOutput, Error> {
    broker.step_output(&step.build().unwrap(), &never())
}

#[test]
#[ignore = "needs Slurm"]
fn a_step_gets_its_words_variables_and_folder_unchanged() {
    with_busy_job(|broker, id| {
        let words = awkward_words();
        let command = ["printf".into(), r"%s\0".into()].into_iter().chain(words.clone());
        let output = run(broker, StepSpec::builder(id.clone(), command).chdir("/")).unwrap();
        assert_eq!((output.code, output.stdout.bytes), (0, with_nuls(&words)));
        assert_eq!(output.stderr.bytes, b"");

        let mut env = Environment::new();
        env.set("MODE", "it's,\nALL").unwrap();
        let step = sh(id, r#"printf '%s %s %s' "$SLURM_JOB_ID" "$PWD" "$MODE""#).environment(env);
        let output = run(broker, step.chdir("/usr")).unwrap();
        assert_eq!(output.stdout.bytes, format!("{id} /usr it's,\nALL").as_bytes());

        let output = run(broker, sh(id, "echo x; echo y >&2").nodes(count(2))).unwrap();
        assert_eq!(
            (&*output.stdout.bytes, &*output.stderr.bytes),
            (&b"x\nx\n"[..], &b"y\ny\n"[..])
        );
    });
}

#[test]
#[ignore = "needs Slurm"]
fn a_tasks_failure_is_its_exact_code_whatever_it_prints() {
    with_busy_job(|broker, id| {
        let forged = "echo 'srun: error: Slurm job 1 has expired' >&2; exit 1";
        for (code, expected) in [(forged, 1), ("exit 200", 200), ("kill -KILL $$", 137)] {
            assert_eq!(run(broker, sh(id, code)).unwrap().code, expected, "{code}");
        }
        assert_eq!(
            run(broker, StepSpec::builder(id.clone(), ["no-such-program"])).unwrap().code,
            127
        );
        let one_fails = sh(id, "exit $((SLURM_PROCID * 3))").nodes(count(2));
        assert_eq!(run(broker, one_fails).unwrap().code, 3);
    });
}

#[test]
#[ignore = "needs Slurm"]
fn a_step_that_cannot_start_is_an_error_and_never_a_new_job() {
    with_busy_job(|broker, id| {
        let code = |step| run(broker, step).unwrap_err().code();
        assert_eq!(code(sh(id, "true").exclusive(true)), "busy");
        run(broker, sh(id, "true").nodes(count(3))).unwrap_err();
        let lost = run(broker, sh(id, "true").chdir("/no/such/folder")).unwrap_err();
        assert!(lost.to_string().contains("/no/such/folder"), "{lost}");

        let waiting = submit(broker, held("not-yet"));
        assert_eq!(code(sh(&waiting, "true")), "job_pending");
        cancel(broker, &waiting);
        assert_eq!(code(sh(&waiting, "true")), "job_finished");
        run(broker, sh(&JobRef::new(9_999_999).unwrap(), "true")).unwrap_err();
    });
}

#[test]
#[ignore = "needs Slurm"]
fn a_step_in_a_suspended_job_does_not_wait_for_ever() {
    with_busy_job(|broker, id| {
        Lab::shared().run(&["scontrol", "suspend", &id.to_string()]);
        run(broker, sh(id, "true")).unwrap_err();
    });
}

#[test]
#[ignore = "needs Slurm"]
fn a_step_streams_outlasts_the_timeout_and_ends_when_told() {
    with_busy_job(|_, id| {
        let hasty = broker_on(&path(), &Lab::shared().conf()).timeout(std::time::Duration::ZERO);
        for closes_output in [false, true] {
            let (cancel, mut pid) = (Cancel::new(), String::new());
            let step = sh(id, "echo $$; exec sleep 600").build().unwrap();
            let error = hasty.step(&step, &cancel, |stream, bytes| {
                if stream == Stream::Stdout {
                    pid += str::from_utf8(bytes).unwrap().trim();
                    if closes_output {
                        return Err(io::ErrorKind::BrokenPipe.into());
                    }
                    cancel.cancel();
                }
                Ok(())
            });
            assert_eq!(
                error.unwrap_err().code(),
                if closes_output { "output_closed" } else { "cancelled" }
            );
            eventually("the task is gone", || fs::metadata(format!("/proc/{pid}")).err());
        }
    });
}

#[test]
#[ignore = "needs Slurm"]
fn kept_output_is_capped() {
    with_busy_job(|broker, id| {
        let code = "head -c 9000000 /dev/zero; head -c 70000 /dev/zero >&2";
        let StepOutput { code, stdout, stderr, .. } = run(broker, sh(id, code)).unwrap();
        assert_eq!((code, stdout.bytes.len(), stderr.bytes.len()), (0, 8 << 20, 64 << 10));
        assert!(stdout.truncated && stderr.truncated);
    });
}

#[test]
#[ignore = "needs Slurm"]
fn a_step_can_enter_a_task_of_an_array() {
    let broker = broker(Lab::shared());
    let folder = TempDir::new().unwrap();
    let code = r#"printf %s "$SLURM_JOB_ID" >"$SLURM_ARRAY_TASK_ID"; exec sleep 600"#;
    let id = submit(&broker, shell("tasks", code).chdir(&folder).array(Array::new(0..=1).unwrap()));
    let task =
        once(&broker, &format!("{id}_0").parse().unwrap(), |job| !job.running_ids().is_empty());
    let own = eventually("the task starts", || {
        fs::read(folder.path().join("0")).ok().filter(|id| !id.is_empty())
    });
    let output = run(&broker, sh(&task.running_ids()[0], "printf %s $SLURM_JOB_ID")).unwrap();
    assert_eq!(output.stdout.bytes, own);
    cancel(&broker, &id);
}
