//! A run follows Slurm's real time limit, and has its own grace whatever Slurm's `KillWait` is.

use slurm_lab::eventually;

use crate::site::{Run, Site};

fn set_limits(site: &Site<'_>, count: usize, minutes: &str) {
    let jobs = eventually("the jobs are queued", || {
        Some(site.jobs("PD", "%i")).filter(|it| it.len() == count)
    });
    for job in jobs {
        site.lab.unwrap().run(&[
            "scontrol",
            "update",
            "job",
            &job,
            &format!("TimeLimit={minutes}"),
        ]);
        site.lab.unwrap().run(&["scontrol", "release", &job]);
    }
}

#[test]
#[ignore = "needs Slurm"]
fn a_run_outlives_its_own_limit_if_the_site_raises_it() {
    let site = Site::on_slurm();
    site.configure("", "extra_sbatch = ['--hold']");
    let attached = site.script("run --time 8s", "sleep 10").started(0);
    let detached = site.submit("--time 8s", "sleep 10");
    set_limits(&site, 2, "5");
    attached.ended().exits(0);
    site.call(&format!("wait {detached}")).exits(0);
}

#[test]
#[ignore = "needs Slurm"]
fn the_warning_comes_before_a_limit_that_was_shortened_while_the_job_ran() {
    let site = Site::on_slurm();
    let script = |name| format!("trap 'exit 42' USR1; touch {name}; while :; do sleep 0.1; done");
    let options = "--time 30m --warn-before 55s";
    let attached = site.script(&format!("run {options}"), &script("a")).started(0);
    let detached = site.submit(options, &script("b"));
    ["a", "b"].into_iter().for_each(|name| site.await_file(name));
    for job in site.jobs("R", "%i") {
        site.lab.unwrap().run(&["scontrol", "update", "job", &job, "TimeLimit=1"]);
    }
    attached.ended().exits(42);
    site.call(&format!("wait {detached}")).exits(42);
}

#[test]
#[ignore = "needs Slurm"]
fn cancelled_ranks_get_one_sigterm_and_more_time_than_kill_wait() {
    let site = Site::on_slurm();
    let script = "trap 'echo term; left=50' TERM; touch up$RANK; left=-1
        while [ $((left -= 1)) != 0 ]; do sleep 0.1; done; echo saved";
    let run = site.submit("--nodes 2 --grace 60s --time 10m", script);
    ["up0", "up1"].into_iter().for_each(|name| site.await_file(name));
    site.call(&format!("cancel {run}")).exits(0);
    let lines = ["[0] saved", "[0] term", "[1] saved", "[1] term"];
    assert_eq!(site.call(&format!("logs {run}")).sorted_lines(), lines);
    assert_eq!(site.jobs("all", "%T %l"), ["CANCELLED 11:00"], "the limit has room for the grace");
}

#[test]
#[ignore = "needs Slurm"]
fn running_and_pending_runs_are_cancelled_with_one_scancel() {
    let site = Site::on_slurm();
    let mut runs = vec![site.submit("", "touch up; sleep 600")];
    site.configure("", "extra_sbatch = ['--hold']");
    runs.extend((0..5).map(|_| site.submit("", "true")));
    site.await_file("up");
    site.wrap("scancel", r#"echo >>"$site/calls"; real "$@""#);
    site.call(&format!("cancel {}", runs.join(" "))).exits(0);
    assert_eq!(
        (site.read("calls").as_str(), site.jobs("all", "%T")),
        ("\n", vec!["CANCELLED".to_owned(); 6])
    );
}
