//! What a rank is given, and when none may start.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};

use gang_run::{Event, Outcome, Pin, Problem, Procs, Secrets};

use crate::rig::{Rig, events_until, failed, lost, missing, outcome_of, procs};

trials![
    every_rank_gets_pytorchs_variables,
    events_come_in_order,
    words_and_values_arrive_unchanged_with_and_without_setup,
    the_scheduler_beats_the_plan_except_in_ordinary_names,
    ranks_start_with_default_signals_and_no_stdin,
    the_command_is_found_in_the_ranks_path,
    a_command_that_cannot_start_exits_as_in_a_shell,
    what_setup_leaves_reaches_the_command_and_secrets_reach_only_that,
    a_failing_setup_line_is_named_and_starts_nothing,
    a_changed_pin_names_the_file_and_the_ranks,
    a_missing_folder_starts_nothing,
    the_master_address_is_on_the_plans_interface_which_must_exist,
    one_rank_for_each_gpu_needs_as_many_on_every_node,
    a_gang_that_is_not_whole_names_the_missing,
    a_worker_waits_for_a_late_ticket_and_credential,
    a_refused_worker_says_so_and_exits,
    a_gang_of_256_workers_completes,
];

fn problems(rig: &Rig, outcome: Outcome) -> Vec<Problem> {
    assert!(!rig.path("started").exists());
    match outcome {
        Outcome::PreflightFailed { problems, .. } => problems,
        other => panic!("{other:?}"),
    }
}

fn every_rank_gets_pytorchs_variables() {
    let rig = Rig::new(2);
    let script = "echo $RANK $WORLD_SIZE $LOCAL_RANK $LOCAL_WORLD_SIZE $NODE_RANK $OPENAI4S_EPOCH
        echo $MASTER_ADDR:$MASTER_PORT >&2";
    assert_eq!(rig.run(rig.sh(script).procs_per_node(procs(2))), Outcome::Completed);
    let expected = ["[0] 0 4 0 2 0 7", "[1] 1 4 1 2 0 7", "[2] 2 4 0 2 1 7", "[3] 3 4 1 2 1 7"];
    assert_eq!(rig.stdout.sorted_lines(), expected);
    let masters: Vec<std::net::SocketAddr> =
        rig.stderr.text().lines().map(|line| line[4..].parse().unwrap()).collect();
    assert_eq!(masters, [masters[0]; 4]);
    assert!(masters[0].ip().is_loopback() && masters[0].port() > 1024);
}

fn events_come_in_order() {
    let rig = Rig::new(1);
    let gang = rig.launch(rig.gang(rig.plan(["true"])));
    let events = events_until(&gang, |event| matches!(event, Event::Ended(_)));
    let expected = "[Admitted { node: 0 }, Started { world_size: 1 }, Ended(Completed)]";
    assert_eq!(format!("{events:?}"), expected);
    drop(gang);
    assert_eq!(rig.exit_code(0), Some(0));
    std::net::TcpListener::bind(rig.address).unwrap();
}

fn words_and_values_arrive_unchanged_with_and_without_setup() {
    let odd = b"a 'b' \"c\",$(d) `e` \\ %j\n#SBATCH --array=0-3\n\xff\xfe\n";
    for setup in [vec![], vec!["true".to_owned()]] {
        let rig = Rig::new(1);
        let odd_text = OsString::from_vec(odd.to_vec());
        let words = ["sh", "-c", r#"printf '<%s>' "$@" "$ODD""#, "sh", "", ":"].map(OsString::from);
        let plan = rig.plan(words.into_iter().chain([odd_text.clone()])).setup(setup);
        assert_eq!(rig.run(plan.envs([("ODD", odd_text)])), Outcome::Completed);
        assert_eq!(rig.stdout.bytes(), [&b"<><:><"[..], odd, b"><", odd, b">"].concat());
    }
}

fn the_scheduler_beats_the_plan_except_in_ordinary_names() {
    let rig = Rig::new(1);
    let ours = ["CUDA_VISIBLE_DEVICES", "HOME", "LC_ALL", "ONLY_PLAN", "PWD"];
    let plan = rig.plan(["env"]).envs(ours.map(|name| (name, "plan")));
    let gang = rig.start(rig.gang(plan));
    let theirs =
        ["CUDA_VISIBLE_DEVICES", "HOME", "LC_ALL", "TZ", "RANK", "PWD", "OLDPWD", "SHLVL", "_"];
    rig.spawn(rig.worker(0).envs(theirs.map(|name| (name, "node"))));
    assert_eq!(rig.finish(&gang), Outcome::Completed);
    let mut lines = rig.stdout.sorted_lines();
    lines.retain(|line| {
        ![
            "LOCAL_",
            "MASTER_",
            "NODE_",
            "WORLD_",
            "PATH=",
            "GROUP_",
            "ROLE_",
            "TORCH",
            "JAX_",
            "PYTHON",
            "OPENAI4S_RUN=",
        ]
        .iter()
        .any(|p| line.starts_with(p))
    });
    let pwd = format!("PWD={}", rig.folder().display());
    let expected = [
        "CUDA_VISIBLE_DEVICES=node",
        "HOME=plan",
        "LC_ALL=plan",
        "ONLY_PLAN=plan",
        "OPENAI4S_EPOCH=7",
        &pwd,
        "RANK=0",
        "TZ=node",
    ];
    assert_eq!(lines, expected);
}

fn ranks_start_with_default_signals_and_no_stdin() {
    use nix::sys::signal::SigSet;
    let rig = Rig::new(1);
    let plan = rig.plan(["grep", "-h", "-E", "^Sig(Ign|Blk)|.*typed", "/proc/self/status", "-"]);
    let gang = rig.start(rig.gang(plan));
    fs::write(rig.path("input"), "typed\n").unwrap();
    let mut worker =
        rig.worker_in(&["sh", "-c", r#"trap '' INT QUIT HUP TERM TSTP ALRM; exec "$@""#, "sh"], 0);
    worker.stdin(fs::File::open(rig.path("input")).unwrap());
    SigSet::all().thread_block().unwrap();
    rig.spawn(&mut worker);
    SigSet::all().thread_unblock().unwrap();
    assert_eq!(rig.finish(&gang), Outcome::Completed);
    // The C library keeps two signals above 31 for itself.
    let mask = |line: &str| u64::from_str_radix(&line[8..], 16).unwrap() & 0x7fff_ffff;
    assert_eq!(rig.stdout.text().lines().map(mask).collect::<Vec<_>>(), [0, 0]);
}

fn the_command_is_found_in_the_ranks_path() {
    for (program, setup) in
        [("tool", vec![]), ("./tool", vec![]), ("tool", vec!["true".to_owned()])]
    {
        let rig = Rig::new(1);
        // Another thread's child could inherit a file that we wrote, and make it busy.
        let script = "echo 'echo found' >tool; chmod +x tool";
        std::process::Command::new("sh")
            .args(["-c", script])
            .current_dir(rig.folder())
            .status()
            .unwrap();
        let path = format!("{}:/usr/bin:/bin", rig.folder().display());
        let plan = rig.plan([program]).envs([("PATH", &path)]).setup(setup);
        assert_eq!(rig.run(plan), Outcome::Completed, "{}", rig.stderr.text());
        assert_eq!(rig.stdout.text(), "found\n");
    }
}

fn a_command_that_cannot_start_exits_as_in_a_shell() {
    for (program, exit_code) in [("no-such-program", 127), ("./ticket", 126), ("/", 126)] {
        let rig = Rig::new(1);
        assert_eq!(rig.run(rig.plan([program])), failed(0, exit_code, None));
        assert!(rig.stderr.text().starts_with(&format!("cannot run {program:?}: ")));
    }
}

fn what_setup_leaves_reaches_the_command_and_secrets_reach_only_that() {
    let rig = Rig::new(1);
    Secrets::new([("TOKEN", "hunter2")]).unwrap().write_to(rig.path("secrets")).unwrap();
    assert_eq!(fs::metadata(rig.path("secrets")).unwrap().permissions().mode() & 0o777, 0o600);
    fs::write(rig.path(".bash_profile"), "module() { export LOADED=$2; }; cd /").unwrap();
    let setup = [
        "module load cuda # a comment",
        "test -f ticket && unset GONE",
        "set -euo pipefail; umask 027; ulimit -n 333",
        "echo \"setup saw '${TOKEN-}' and $# arguments\"",
        "sleep 600 &",
    ];
    let plan = rig.sh("echo $LOADED ${GONE-gone} $TOKEN $(umask) $(ulimit -n)");
    let plan = plan.envs([("HOME", rig.folder().to_str().unwrap()), ("GONE", "here")]);
    let gang = rig.gang(plan.setup(setup)).secrets_file(rig.path("secrets"));
    assert_eq!(rig.finish(&rig.launch(gang)), Outcome::Completed);
    assert_eq!(rig.stdout.text(), "cuda gone hunter2 0027 333\n");
    assert!(rig.stderr.text().ends_with("setup saw '' and 0 arguments\n"));
}

fn a_failing_setup_line_is_named_and_starts_nothing() {
    for (line, ending) in [
        ("echo no such module >&2; false && true", "failed with code 1 after printing"),
        ("if", "failed with code 2"),
        ("exit 0", "ended the shell"),
    ] {
        let rig = Rig::new(2);
        let setup = ["true", line, "touch started"];
        let problems = problems(&rig, rig.run(rig.sh("touch started").setup(setup)));
        assert_eq!((&*problems[0].code, &*problems[0].nodes), ("setup_failed", &[0, 1][..]));
        assert!(
            problems[0].message.starts_with(&format!("setup line 2 ({line:?}) {ending}")),
            "{problems:?}"
        );
    }
}

fn a_changed_pin_names_the_file_and_the_ranks() {
    let rig = Rig::new(3);
    for node in ["0", "1", "2"] {
        fs::create_dir(rig.path(node)).unwrap();
        fs::write(rig.path(node).join("weights"), if node == "1" { "v2" } else { "v1" }).unwrap();
    }
    // One path that is another file on each node.
    let mut pin = serde_json::to_value(Pin::take(rig.path("0/weights")).unwrap()).unwrap();
    pin["path"] = "/proc/self/cwd/weights".into();
    let plan = rig.sh("touch started").pins(vec![serde_json::from_value(pin).unwrap()]);
    let gang = rig.start(rig.gang(plan.procs_per_node(procs(2))));
    (0..3).for_each(|node| rig.spawn(rig.worker(node).current_dir(rig.path(&node.to_string()))));
    let outcome = rig.finish(&gang);
    assert!(
        outcome.to_string().contains(r#"on ranks 2-3, "/proc/self/cwd/weights" has changed"#),
        "{outcome}"
    );
    assert_eq!(problems(&rig, outcome)[0].code, "pin_changed");
}

fn a_missing_folder_starts_nothing() {
    for folder in ["absent", "ticket"] {
        let rig = Rig::new(2);
        let plan = rig.plan(["touch".into(), rig.path("started")]).chdir(rig.path(folder));
        let problems = problems(&rig, rig.run(plan));
        assert_eq!((&*problems[0].code, problems.len()), ("folder_unusable", 1));
    }
}

fn the_master_address_is_on_the_plans_interface_which_must_exist() {
    let rig = Rig::on(std::net::Ipv6Addr::LOCALHOST.into(), 1, crate::rig::TIMEOUT);
    assert_eq!(rig.run(rig.sh("echo $MASTER_ADDR").interface("lo")), Outcome::Completed);
    assert_eq!(rig.stdout.text(), "127.0.0.1\n");

    let rig = Rig::new(2);
    let problems = problems(&rig, rig.run(rig.sh("touch started").interface("absent0")));
    assert_eq!((&*problems[0].code, &*problems[0].nodes), ("no_interface", &[0, 1][..]));
}

fn one_rank_for_each_gpu_needs_as_many_on_every_node() {
    let run = |devices: [&str; 2]| {
        let rig = Rig::new(2);
        let plan = rig.sh("touch started; echo $WORLD_SIZE").procs_per_node(Procs::PerGpu);
        let gang = rig.start(rig.gang(plan));
        rig.spawn(rig.worker(0).env("CUDA_VISIBLE_DEVICES", devices[0]));
        rig.spawn(rig.worker(1).env("ROCR_VISIBLE_DEVICES", devices[1]));
        match rig.finish(&gang) {
            Outcome::Completed => rig.stdout.sorted_lines().concat(),
            other => problems(&rig, other).remove(0).code,
        }
    };
    assert_eq!(run(["0,1", "2,3"]), "[0] 4[1] 4[2] 4[3] 4");
    assert_eq!(run(["0,1", "2"]), "unequal_gpus");
    assert_eq!(run(["", ""]), "gpu_count");
}

fn a_gang_that_is_not_whole_names_the_missing() {
    let rig = Rig::new(4);
    let gang = rig.start(rig.gang(rig.sh("touch started")).gang_timeout(Duration::from_millis(1)));
    assert_eq!(gang.next_event(Instant::now() + Duration::from_millis(200)), None, "still queued");
    rig.spawn(&mut rig.worker(1));
    assert_eq!(rig.finish(&gang), missing(&[0, 2, 3]));
    assert!(!rig.path("started").exists());

    let rig = Rig::new(1);
    let gang = rig.start(rig.gang(rig.plan(["true"])).gang_timeout(Duration::ZERO));
    gang.job_started();
    assert_eq!(outcome_of(&gang), missing(&[0]));
}

fn a_worker_waits_for_a_late_ticket_and_credential() {
    let rig = Rig::new(1);
    fs::remove_file(rig.write_credential(0)).unwrap();
    let gang = rig.gang(rig.plan(["true"])).start().unwrap();
    rig.spawn(&mut rig.worker(0));
    let pause = || assert_eq!(gang.next_event(Instant::now() + Duration::from_millis(300)), None);
    pause();
    rig.write_ticket(&gang);
    pause();
    rig.write_credential(0);
    assert_eq!(rig.finish(&gang), Outcome::Completed);
}

fn a_refused_worker_says_so_and_exits() {
    let rig = Rig::new(1);
    rig.authority.revoke(&Rig::allocation()).unwrap();
    let gang = rig.launch(rig.gang(rig.sh("touch started")));
    assert_eq!(rig.exit_code(0), Some(1));
    assert!(rig.log().contains("refused the credential"), "{}", rig.log());
    gang.workers_gone();
    assert_eq!(outcome_of(&gang), lost(&[0]));
}

fn a_gang_of_256_workers_completes() {
    let rig = Rig::new(256);
    assert_eq!(rig.run(rig.sh("echo $RANK")), Outcome::Completed);
    let mut expected: Vec<_> = (0..256).map(|rank| format!("[{rank}] {rank}")).collect();
    expected.sort();
    assert_eq!(rig.stdout.sorted_lines(), expected);
}
