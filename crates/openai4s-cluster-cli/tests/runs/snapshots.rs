//! `--snapshot` and `rerun`: a run uses the code that was submitted.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::site::{Run, Site};

on_both!(a_queued_run_and_its_rerun_use_the_code_that_was_submitted);

fn copies(site: &Site<'_>) -> usize {
    fs::read_dir(site.path("data/cluster-work/snapshots")).map_or(0, Iterator::count)
}

fn output(site: &Site<'_>, run: &str) -> String {
    site.call(&format!("wait {run}")).exits(0);
    site.call(&format!("logs {run}")).exits(0).stdout
}

fn rerun(site: &Site<'_>, words: &str) -> String {
    site.call(&format!("rerun {words}")).exits(0).stdout.trim().to_owned()
}

fn a_queued_run_and_its_rerun_use_the_code_that_was_submitted(site: &Site<'_>) {
    site.write("code/train", "old\n");
    let first = site.submit("", "until [ -e go ]; do sleep 0.1; done");
    let options = format!("--snapshot code --pin code/train --after {first}");
    let run = site.submit(&options, "cat train");
    site.write("code/train", "new\n");
    site.write("go", "");
    assert_eq!(output(site, &run), "old\n");
    let again = rerun(site, &run);
    assert_ne!(again, run);
    assert_eq!((output(site, &again).as_str(), copies(site)), ("old\n", 1));
}

#[test]
fn a_copy_has_hidden_files_and_modes_but_nothing_ignored_and_not_the_data_folder() {
    for has_repository in [false, true] {
        let site = Site::here();
        site.configure("", "");
        for name in [".env", "a.log", "out/x", "src/keep.log", "src/tool"] {
            site.write(name, "");
        }
        site.write(".gitignore", "*.log\nout/\n");
        site.write("src/.gitignore", "!keep.log\n");
        if has_repository {
            site.write(".git/HEAD", "");
        }
        fs::set_permissions(site.path("src/tool"), Permissions::from_mode(0o750)).unwrap();
        let script = "find . -mindepth 1; stat -c %a src/tool";
        let ran = site.script("run --snapshot .", script).ran().exits(0);
        let expected = "./.env ./.gitignore ./src ./src/.gitignore ./src/keep.log ./src/tool 750";
        assert_eq!(ran.sorted_lines().join(" "), expected);
    }
}

#[test]
fn a_link_leads_to_the_copy_of_its_target_or_else_where_it_did() {
    let site = Site::here();
    for (name, text) in
        [("code/a", "a"), ("code/big", "b"), ("set", "c"), ("code/.gitignore", "big")]
    {
        site.write(name, text);
    }
    symlink("a", site.path("code/1")).unwrap();
    symlink(site.path("code/a"), site.path("code/2")).unwrap();
    symlink("big", site.path("code/3")).unwrap();
    symlink("../set", site.path("code/4")).unwrap();
    symlink("nowhere", site.path("code/5")).unwrap();
    let ran = site.script("run --snapshot code", "printf A > a; cat 1 2 3 4; readlink 1 5").ran();
    assert_eq!(ran.exits(0).stdout, "AAbca\nnowhere\n");
    assert_eq!(site.read("code/a"), "a");
}

#[test]
fn the_ranks_folder_is_the_same_place_in_the_copy() {
    let site = Site::here();
    site.write("code/sub/file", "");
    let mut inside = site.script("run --snapshot ..", "rm file");
    inside.current_dir(site.path("code/sub")).ran().exits(0);
    site.call("run --snapshot code --chdir code/sub -- rm file").exits(0);
    assert!(site.path("code/sub/file").exists());
    site.call("submit --json --snapshot code --chdir / -- true").fails(1, "invalid_request");
    site.call("submit --json --snapshot missing -- true").fails(1, "no_folder");
    assert_eq!(copies(&site), 2);
}

#[test]
fn a_refusal_a_dry_run_and_a_repeat_of_a_key_copy_nothing() {
    let site = Site::here();
    site.write("code/data/part", "12345");
    let dry = site.call("submit --dry-run --snapshot code -- true").exits(0).stdout;
    assert!(dry.contains("5 bytes") && !site.path("data").exists(), "{dry}");
    let run = site.submit("--key k --snapshot code", "true");

    File::create(site.path("code/data/part")).unwrap().set_len(513 << 20).unwrap();
    let message = site.call("submit --json --snapshot code -- true").fails(1, "snapshot_too_large");
    assert!(message.contains("512 MiB") && message.contains("\"data\""), "{message}");
    assert_eq!(site.submit("--key k --snapshot code", "true"), run);
    site.script("submit --json --key k --chdir code", "true").ran().fails(1, "key_conflict");
    site.call("wait k").exits(0);
    assert_eq!((copies(&site), site.statuses().len()), (1, 1));
}

#[test]
fn prune_removes_a_copy_with_the_last_run_that_uses_it() {
    let site = Site::here();
    site.write("code/file", "kept\n");
    site.write("go", "");
    let run = site.submit("--snapshot code", "until [ -e ~/go ]; do sleep 0.1; done; cat file");
    output(&site, &run);
    fs::remove_file(site.path("go")).unwrap();
    let again = rerun(&site, &run);
    assert_eq!(site.call("prune --json --older-than 0s").exits(0).json().len(), 1);
    site.write("go", "");
    assert_eq!(output(&site, &again), "kept\n");
    site.call("prune --older-than 0s").exits(0);
    assert_eq!(copies(&site), 0);
}

#[test]
fn a_rerun_is_detached_reads_its_secrets_again_and_has_no_key_but_its_own() {
    let site = Site::here();
    let mut attached = site.script("run --name n --env A=1 --secret TOKEN", "echo $A $TOKEN");
    attached.env("TOKEN", "old").ran().exits(0);
    let run = site.statuses()[0]["run"].as_str().unwrap().to_owned();
    assert!(site.call(&format!("rerun --json {run}")).fails(1, "env_unset").contains("TOKEN"));

    let again = |words: &str| {
        let ran = site.command(&format!("rerun {words}")).env("TOKEN", "new").ran();
        ran.exits(0).stdout.trim().to_owned()
    };
    let keyed = again(&format!("--key k {run}"));
    assert_eq!(again(&format!("--key k {run}")), keyed);
    assert_eq!(output(&site, &keyed), "1 new\n");
    let third = again("k");
    assert_eq!(output(&site, &third), "1 new\n");
    let status = site.status(&third);
    assert!(status["key"].is_null() && status["name"] == "n", "{status}");
}

#[test]
fn a_rerun_never_skips_a_run_that_it_had_to_wait_for() {
    let site = Site::here();
    let first = site.submit("", "test -e mended");
    let second = site.submit(&format!("--after {first}"), "echo ran");
    site.call(&format!("wait --json {second}")).fails(125, "dependency_failed");
    site.call(&format!("wait --json {}", rerun(&site, &second))).fails(125, "dependency_failed");
    site.write("mended", "");
    let first = rerun(&site, &first);
    assert_eq!(output(&site, &rerun(&site, &format!("--after {first} {second}"))), "ran\n");
}

#[test]
fn restarts_are_refused_together_with_mpi() {
    let site = Site::here();
    site.write("data/cluster.toml", "[profiles.p]\nbackend = 'slurm'\nmpi = 'pmi2'");
    site.call("submit --json --dry-run --restarts 1 -- true").fails(1, "restarts_with_mpi");
    site.call("submit --dry-run --restarts 1 --mpi none -- true").exits(0);
}
