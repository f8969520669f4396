//! The manual's `torch.distributed` script, run by the manual's command.
#![cfg(test)]

mod namespace;

use std::path::Path;
use std::{env, fs};

/// The first code block of the manual's page in this language.
fn block(language: &str) -> String {
    let page = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/torch/pytorch.md");
    let page = fs::read_to_string(page).unwrap();
    let (_, rest) = page.split_once(&format!("```{language}\n")).unwrap();
    rest.split_once("```").unwrap().0.to_owned()
}

#[test]
#[ignore = "needs PyTorch (.ci/install-torch) and network namespaces"]
fn the_manuals_script_runs_unchanged_on_two_nodes_of_two_ranks() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("sum.py"), block("python")).unwrap();
    let programs = [Path::new(env!("CARGO_BIN_EXE_openai4s-cluster")), &namespace::python()]
        .map(|program| program.parent().unwrap().to_owned());
    let path = env::var_os("PATH").unwrap();
    let path = env::join_paths(programs.into_iter().chain(env::split_paths(&path))).unwrap();

    let output = namespace::loopback_only()
        .args(["sh", "-c", &block("sh")])
        .current_dir(&folder)
        .env("PATH", path)
        .env("OPENAI4S_DATA_DIR", folder.path().join("data"))
        .output()
        .unwrap();

    assert!(output.status.success(), "{output:?}");
    let mut lines = Vec::from_iter(str::from_utf8(&output.stdout).unwrap().lines());
    lines.sort_unstable();
    // Some versions of Gloo log their connections to standard output.
    lines.retain(|line| !line.contains("[Gloo]"));
    assert_eq!(lines, Vec::from_iter(block("text").lines()));
}

/// `OPENAI4S_TEST_RESTARTS` sets how many.
#[test]
#[ignore = "needs PyTorch (.ci/install-torch) and network namespaces"]
fn gloo_ranks_rejoin_after_every_restart() {
    let restarts: u32 = env::var("OPENAI4S_TEST_RESTARTS").map_or(2, |it| it.parse().unwrap());
    let folder = tempfile::tempdir().unwrap();

    let output = namespace::loopback_only()
        .args([env!("CARGO_BIN_EXE_openai4s-cluster"), "run", "--nodes", "2", "--restarts"])
        .args([&restarts.to_string(), "--"])
        .arg(namespace::python())
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/torch/rejoin.py"))
        .current_dir(&folder)
        .env("OPENAI4S_DATA_DIR", folder.path().join("data"))
        .output()
        .unwrap();

    assert!(output.status.success(), "{output:?}");
    let lines = str::from_utf8(&output.stdout).unwrap().lines();
    let sums = Vec::from_iter(lines.filter_map(|line| Some(line.split_once("sum ")?.1)));
    assert_eq!(sums, Vec::from_iter((0..=restarts).map(|it| format!("{it} {}", 2 * it + 1))));
}
