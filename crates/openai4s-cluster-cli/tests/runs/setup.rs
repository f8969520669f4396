//! `init`, `profiles`, `doctor` and `--dry-run`.

use serde_json::json;
use slurm_lab::{Daemon, Lab};

use crate::site::{Run, Site};

#[test]
fn without_slurm_init_writes_a_local_profile_and_never_overwrites() {
    let site = Site::here();
    let call = |words: &str| site.command(words).env("PATH", site.path("empty")).ran();
    call("init").exits(0);
    call("doctor --dial").exits(0);
    site.write("data/cluster.toml", "# mine");
    call("init --json").fails(1, "config_exists");
    assert_eq!(site.read("data/cluster.toml"), "# mine");
}

#[test]
fn profiles_show_no_partition_and_no_control_character() {
    let site = Site::here();
    assert_eq!(
        site.call("profiles --json").json(),
        [json!({"cluster": "", "configured": false, "profiles": []})]
    );
    site.write("data/cluster.toml", "[profiles.a]\npartition = 'hidden'\nqos = 'hidden'\naccount = 'hidden'\ndescription = \"x\\ty\"");
    let (table, object) =
        (site.call("profiles").exits(0).stdout, site.call("profiles --json").exits(0));
    assert!(
        !table.contains("hidden") && !table.contains('\t') && table.contains("4096"),
        "{table}"
    );
    let profile = json!({"name": "a", "description": "x\ty", "cpus": 1, "memory_mb": 4096, "gpus": 0, "walltime_s": 3600, "nodes": 1});
    assert_eq!(object.json(), [json!({"cluster": "", "configured": true, "profiles": [profile]})]);
}

#[test]
fn a_dry_run_shows_sbatch_and_touches_nothing() {
    let site = Site::here();
    let profile = "partition = 'gpu'\naccount = 'lab'\ncpus = 3\nmemory_mb = 1000\nmemory_flag = 'mem-per-cpu'\ngpus = 2\ngpu_flag = 'gres'\ngpu_type = 'a100'";
    site.write("data/cluster.toml", format!("[profiles.a]\n{profile}"));
    for tool in ["sbatch", "squeue", "sinfo", "scontrol"] {
        site.wrap(tool, "touch \"$site/called\"");
    }
    for command in ["run", "submit"] {
        let shown = site
            .command(&format!("{command} --dry-run --secret HF_TOKEN -- python train.py"))
            .env("HF_TOKEN", "hf-1")
            .ran()
            .exits(0)
            .stdout;
        for wanted in [
            "sbatch",
            "--partition=gpu",
            "--account=lab",
            "--mem-per-cpu=334M",
            "--gres=gpu:a100:2",
            "--no-requeue",
            "train.py",
        ] {
            assert!(shown.contains(wanted) && !shown.contains("hf-1"), "{wanted} in {shown}");
        }
    }
    assert_eq!(std::fs::read_dir(site.path("data")).unwrap().count(), 1);
    assert!(!site.path("called").exists());
}

#[test]
fn a_site_can_allow_a_name_that_is_otherwise_refused() {
    let site = Site::here();
    let run =
        || site.script("run --json --env LD_LIBRARY_PATH=/opt/lib", "echo $LD_LIBRARY_PATH").ran();
    run().fails(125, "env_loads_code");
    site.configure("allow_env = ['LD_LIBRARY_PATH']", "");
    assert_eq!(run().exits(0).stdout, "/opt/lib\n");
}

#[test]
#[ignore = "needs Slurm"]
fn init_writes_a_file_that_doctor_passes_without_submitting() {
    let lab = Lab::start(
        "PartitionName=short Nodes=n[1-3] MaxTime=10 MaxNodes=2\nPartitionName=off Nodes=n1 State=DOWN",
    );
    let site = Site::on(&lab);
    std::fs::remove_file(site.path("data/cluster.toml")).unwrap();
    site.call("init").exits(0);
    let profiles = site.call("profiles --json").json().remove(0);
    let summary: Vec<_> = profiles["profiles"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| json!([it["name"], it["gpus"], it["walltime_s"]]))
        .collect();
    assert_eq!(
        json!(summary),
        json!([["cpu", 0, 3600], ["gpu", 1, 3600], ["short", 0, 600], ["local", 0, 86400]])
    );
    site.call("run --json --profile short --nodes 3 -- true").fails(125, "too_many_nodes");
    site.call("doctor").exits(0);
    assert_eq!(lab.run(&["squeue", "-h", "-t", "all"]), "");
    site.call("doctor --dial").exits(0);
    assert_eq!(lab.run(&["squeue", "-h", "-t", "all", "-o", "%T %l"]), "COMPLETED 1:00");
}

#[test]
#[ignore = "needs Slurm"]
fn doctor_names_each_fault() {
    let lab = Lab::with_accounting("MessageTimeout=3", "");
    let site = Site::on(&lab);
    let faults = || {
        let ran = site.call("doctor --json");
        let faults = ran.json().into_iter().filter(|finding| finding["health"] == "fault");
        let faults: Vec<_> = faults
            .map(|it| {
                format!("{}: {}", it["check"].as_str().unwrap(), it["message"].as_str().unwrap())
            })
            .collect();
        ran.fails(1, "site_faulty");
        faults
    };
    let profiles = "[profiles.good]\n[profiles.typo]\npartition = 'nope'\n[profiles.long]\npartition = 'gpu'\nwalltime_s = 300000\n[profiles.fat]\nmemory_mb = 99999";
    site.write("data/cluster.toml", profiles);
    let found = faults();
    assert_eq!(found.len(), 3, "{found:?}");
    assert!(
        found[0].contains("nope")
            && found[1].contains("walltime_s to at most 172800")
            && found[2].starts_with("profile fat"),
        "{found:?}"
    );
    site.configure("work_dir = '/dev/null/x'", "partition = 'nope'");
    assert!(faults()[1].starts_with("folders and gate"));
    site.configure("", "");
    lab.stop(Daemon::Accounting);
    assert!(faults()[0].starts_with("accounting:"));
    lab.restart(Daemon::Accounting);
    lab.stop(Daemon::Controller);
    assert!(faults()[0].starts_with("controller:"));
    assert!(
        site.command("doctor")
            .env("PATH", site.path("empty"))
            .ran()
            .exits(1)
            .stdout
            .contains("sbatch is not on PATH")
    );
}

#[test]
#[ignore = "needs Slurm"]
fn a_site_that_hides_its_partitions_still_has_its_profiles_checked() {
    let site = Site::on_slurm();
    // The lab's user is its administrator, from whom nothing is hidden.
    site.wrap("sinfo", "echo 'slurm_load_partitions: Access/permission denied' >&2; exit 1");
    let findings = site.call("doctor --json").json();
    let health = |check| &findings.iter().find(|it| it["check"] == check).unwrap()["health"];
    assert_eq!([health("controller"), health("profile p")], ["warning", "ok"]);
    assert!(site.call("init --config new.toml").exits(1).stderr.contains("by hand"));
}

#[test]
fn bash_completes_commands_and_their_options() {
    let site = Site::here();
    site.write("completions", site.call("completions bash").exits(0).stdout);
    let script = r#". ./completions; read -ra spec < <(complete -p openai4s-cluster)
        COMP_WORDS=(openai4s-cluster "$@"); COMP_CWORD=$#
        "${spec[-2]}" openai4s-cluster "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[*]}""#;
    site.write("tab", script);
    let tab = |words| site.tool("bash", &format!("tab {words}")).ran().exits(0).stdout;
    assert_eq!(tab("su"), "submit\n");
    assert_eq!(tab("run --pro"), "--profile --procs-per-node\n");
    assert_eq!(tab("parse sac"), "sacct\n");
}

#[test]
fn the_manual_page_has_every_command_with_its_options() {
    let page = Site::here().call("man").exits(0).stdout.replace("\\-", "-");
    for part in ["cred issue", "det run", "parse sacct", "--retries <N>", "EXIT STATUS"] {
        assert!(page.contains(part), "{part}");
    }
}

#[test]
fn a_usage_error_passes_on_no_control_character() {
    let site = Site::here();
    let mut command = site.command("run --time x\x1b[2J\u{9b}\x07 -- true");
    let said = command.env("CLICOLOR_FORCE", "1").ran().exits(2).stderr;
    assert!(said.contains("--time") && !said.contains(['\x1b', '\u{9b}', '\x07']), "{said:?}");
}

#[test]
fn only_a_no_color_that_is_not_empty_takes_the_colour_away() {
    let site = Site::here();
    for (words, no_color) in [("doctor", ""), ("doctor", "1"), ("--help", ""), ("--help", "1")] {
        let mut command = site.command(words);
        let shown = command.envs([("CLICOLOR_FORCE", "1"), ("NO_COLOR", no_color)]).ran().stdout;
        assert_eq!(shown.contains('\x1b'), no_color.is_empty(), "{words} {no_color:?}");
    }
}
