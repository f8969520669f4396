//! Which of the caller's variables the ranks get, and what the caller is told about the others.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::site::{Run, Site};

on_both!(
    inherit_env_passes_a_real_environment_and_names_what_it_withholds,
    a_failure_names_a_withheld_library_path_and_the_option_that_passes_it
);

fn inherit_env_passes_a_real_environment_and_names_what_it_withholds(site: &Site<'_>) {
    let passed = [
        ("LD_LIBRARY_PATH", "/opt/lib"),
        ("LD_PRELOAD", "libm.so.6"),
        ("PYTHONPATH", "/opt/py"),
        ("NOTE", "it's, b"),
        ("java.home", "/opt/java"),
    ];
    let withheld = [
        ("HF_TOKEN", "hidden-1"),
        ("db.password", "hidden-2"),
        ("PIP_INDEX_URL", "https://me:hidden-3@pypi.example/simple"),
        ("SLURM_HINT", "hidden-4"),
        ("PMI_FD", "hidden-5"),
    ];
    for setup in ["", "setup = ['true']"] {
        site.configure("", setup);
        let ran = site
            .command("run --inherit-env -- bash -c")
            .arg("module load; env")
            .envs(passed.into_iter().chain(withheld))
            .env("BASH_FUNC_module%%", "() { echo module got $1\n}")
            .envs([("RANK", "7"), ("DISPLAY", ":9"), ("TMPDIR", "/var/tmp")])
            .env("LATIN1", OsStr::from_bytes(b"caf\xe9"))
            .ran()
            .exits(0);
        let has = |line: &str| ran.stdout.lines().any(|it| it == line);
        assert!(has("module got load") && has("RANK=0") && has("LATIN1=caf\u{fffd}"), "{ran:?}");
        for (name, value) in passed {
            assert!(has(&format!("{name}={value}")), "{name}: {ran:?}");
        }
        for (name, _) in withheld {
            assert_eq!(ran.stderr.matches(name).count(), 1, "{name}: {}", ran.stderr);
        }
        for (name, line) in [("DISPLAY", "DISPLAY=:9"), ("TMPDIR", "TMPDIR=/var/tmp")] {
            let on_slurm = site.lab.is_some();
            assert_eq!((has(line), ran.stderr.contains(name)), (!on_slurm, on_slurm), "{name}");
        }
        assert!(!ran.stdout.contains("hidden-") && !ran.stderr.contains("hidden-"), "{ran:?}");
    }
    assert_eq!(Site::files_with(&site.path("data"), "hidden-"), [""; 0]);
}

fn a_failure_names_a_withheld_library_path_and_the_option_that_passes_it(site: &Site<'_>) {
    let call = |words: &str| {
        let mut command = site.script(words, "test -n \"$LD_LIBRARY_PATH\" || exit 127");
        command.envs([("LD_LIBRARY_PATH", "/opt/lib"), ("EDITOR", "vi")]).ran()
    };
    let run = call("submit").exits(0).stdout;
    for failed in [call("run"), call("run --nodes 2"), site.call(&format!("wait {run}"))] {
        let said = failed.exits(127).stderr;
        assert!(said.contains("LD_LIBRARY_PATH") && said.contains("--inherit-env"), "{said}");
        assert!(!said.contains("EDITOR") && !said.contains("/opt/lib"), "{said}");
    }
    call("run --inherit-env").exits(0);
}

#[test]
fn an_ordinary_failure_gets_no_hint_about_variables() {
    let site = Site::here();
    let variables = [("EDITOR", "vi"), ("HF_TOKEN", "x"), ("LD_LIBRARY_PATH", "")];
    assert_eq!(site.call("run -- false").exits(1).stderr, "");
    assert_eq!(site.command("run -- false").envs(variables).ran().exits(1).stderr, "");
    let mut passed = site.command("run --env PYTHONPATH -- false");
    assert_eq!(passed.env("PYTHONPATH", "/py").ran().exits(1).stderr, "");
}

#[test]
fn a_prefix_passes_its_matches_and_withholds_a_secret_among_them() {
    let site = Site::here();
    let call = |words: &str| {
        site.script(words, "echo $WANDB_MODE ${WANDB_API_KEY-none} ${OTHER-none} $WORLD_SIZE")
            .envs([
                ("WANDB_MODE", "offline"),
                ("WANDB_API_KEY", "k-1"),
                ("OTHER", "o"),
                ("WORLD_SIZE", "9"),
            ])
            .ran()
            .exits(0)
    };
    let ran = call("run --json --env W* --env NO_MATCH_*");
    assert_eq!(ran.stdout, "offline none none 1\n");
    let warning: serde_json::Value = serde_json::from_str(&ran.stderr).unwrap();
    assert_eq!(warning["warning"], "env_withheld");
    assert!(warning["message"].as_str().unwrap().contains("WANDB_API_KEY; --secret"), "{warning}");
    let ran = call("run --env WANDB_* --secret WANDB_API_KEY");
    assert_eq!((ran.stdout.as_str(), ran.stderr.as_str()), ("offline k-1 none 1\n", ""));
}

#[test]
fn a_profiles_env_that_cannot_be_passed_is_refused_by_run_and_doctor() {
    let site = Site::here();
    for (name, code) in [("API_KEY", "env_secret"), ("RANK", "env_reserved")] {
        site.configure("", &format!("env.{name} = 'sk-1'"));
        let message = site.call("run --json -- true").fails(125, code);
        assert!(message.contains("profile \"p\"") && !message.contains("sk-1"), "{message}");
        assert!(site.call("doctor").exits(1).stdout.contains(name));
    }
}

#[test]
#[ignore = "needs Slurm"]
fn run_submit_and_doctor_warn_of_an_ignored_sbatch_variable() {
    let site = Site::on_slurm();
    let call = |words: &str| site.command(words).env("SBATCH_PARTITION", "gpu").ran().exits(0);
    let doctor = call("doctor --json").json();
    let finding = doctor.iter().find(|it| it["check"] == "environment").unwrap();
    assert_eq!(finding["health"], "warning");
    let submitted = call("submit -- true");
    for said in [&call("run -- true").stderr, &submitted.stderr, &finding["message"].to_string()] {
        assert!(said.contains("SBATCH_PARTITION") && said.contains("`partition`"), "{said}");
    }
    site.call(&format!("wait {}", submitted.stdout)).exits(0);
}

#[test]
#[ignore = "needs Slurm"]
fn every_command_gives_slurms_tools_the_variables_in_tool_env() {
    let site = Site::on_slurm();
    for tool in ["sbatch", "squeue", "scancel", "sinfo"] {
        site.wrap(tool, r#"[ "$SITE_TICKET" = t-1 ] || exit 9; real "$@""#);
    }
    let call = |words: &str| site.command(words).env("SITE_TICKET", "t-1").ran().exits(0);
    call("init --config first.toml --tool-env SITE_TICKET");
    assert!(site.read("first.toml").contains("\n[cluster]\n# Your variables"));
    call("doctor --config first.toml");

    site.configure("tool_env = ['SITE_TICKET']", "");
    let run = call("submit -- sleep 600").stdout;
    site.configure("tool_env = ['SITE_TICKET']", "partiton = 'a mistake'");
    assert_eq!(call(&format!("cancel --json {run}")).json()[0]["phase"], "cancelled");
    site.assert_nothing_left();
}
