//! Submitting through a site's wrapper, and with variables that only the tools may see.

use std::fs;
use std::process::Command;

use slurm_argv::Environment;
use slurm_broker::Broker;
use slurm_lab::Lab;
use tempfile::TempDir;

use crate::support::*;

#[test]
#[ignore = "needs Slurm"]
fn values_survive_a_remote_shell_with_an_empty_environment() {
    // As ssh does, this joins the arguments for a shell that runs in another directory. As Slurm
    // 23.11 does, it refuses --export-file.
    let remote = r#"case "$*" in *--export-file*) exit 255;; esac
        cd / && exec env -i SLURM_CONF="$SLURM_CONF" /bin/sh -c "sbatch $*""#;
    let (lab, stubs) = (Lab::shared(), Stubs::new().tool("sbatch", remote));
    let folder = TempDir::new().unwrap();
    let folder = folder.path().join(r#"it's, "b" # $x \ ; %j"#);
    fs::create_dir(&folder).unwrap();

    let (mut env, values) = (Environment::new(), awkward_words());
    values.iter().enumerate().for_each(|(n, value)| env.set(format!("V{n}"), value).unwrap());
    let variables: String = (0..values.len()).map(|n| format!(r#" "$V{n}""#)).collect();
    let job = shell("remote", &format!(r#"printf '%s\0' "$PWD"{variables}"#)).environment(env);
    let comment = r#"it's, b "c" \ #d $(e)"#;
    let broker = stubs.before(lab);
    let id = submit(&broker, job.comment(comment).chdir(&folder).stdout(folder.join("out")));

    assert_eq!(ended(&broker, &id).comment(), Some(comment));
    let expected: Vec<_> = [folder.clone().into()].into_iter().chain(values).collect();
    assert_eq!(fs::read(folder.join("out")).unwrap(), with_nuls(&expected));
}

/// Fails if Slurm stores the value of one of these variables, or if the job gets one.
fn assert_withheld(lab: &Lab, broker: Broker, names: &[&str]) {
    let broker = names.iter().fold(broker, |broker, name| broker.env(name, "hunter2"));
    let id = submit(&broker, held("withheld"));
    let stores = |text: &str| {
        let mut grep = Command::new("grep");
        grep.args(["-rqsF", text]).arg(lab.folder().join("state")).status().unwrap().success()
    };
    assert!(stores("SLURM_SUBMIT_DIR=") && !stores("hunter2"), "{names:?}");
    cancel(&broker, &id);

    let printed = output_of(&broker, shell("withheld", "exec srun env"));
    let printed = String::from_utf8_lossy(&printed);
    assert!(names.iter().all(|name| !printed.contains(name)), "{printed}");
}

#[test]
#[ignore = "needs Slurm"]
fn a_variable_of_the_tools_is_not_stored_and_does_not_reach_the_job() {
    // The lab has no token authentication, so another secret of Slurm's stands in for SLURM_JWT.
    let lab = Lab::shared();
    assert_withheld(lab, broker(lab), &["SITE_TICKET", "SLURM_SITE_TOKEN"]);
    for name in ["SITE_TICKET", "SLURM_SITE_TOKEN"] {
        let wrapper = format!(r#"[ "${name}" = hunter2 ] && real "$@""#);
        let stubs = Stubs::new().tool("sbatch", &wrapper);
        assert_withheld(lab, stubs.before(lab), &[name]);
    }
}
