//! The commands of the manual's first pages, run as a new user would.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use slurm_lab::Lab;

use crate::site::{PROGRAM, Run, Site};

const GETTING_STARTED: &str = include_str!("../../docs/getting-started.md");
const TROUBLESHOOTING: &str = include_str!("../../docs/troubleshooting.md");

/// Saves each Python block, runs each shell block, and expects the text block that follows one.
/// Returns how many outputs were compared.
fn follow(site: &Site<'_>, page: &str) -> usize {
    let blocks = page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap());
    let (mut last, mut compared) = (None, 0);
    for (language, text) in blocks {
        match language {
            // The check of the packages installs the program.
            "sh" if text.starts_with("cargo install") => {}
            "sh" => last = Some(site.tool("sh", "-ec").arg(text).ran().exits(0)),
            // Its first line is a comment with the file's name.
            "python" => site.write(text.split_whitespace().nth(1).unwrap(), text),
            _ => {
                assert_eq!(last.take().unwrap().sorted_lines(), Vec::from_iter(text.lines()));
                compared += 1;
            }
        }
    }
    compared
}

#[test]
#[ignore = "needs Slurm"]
fn a_new_user_can_follow_getting_started_and_troubleshooting() {
    let lab = Lab::with_quick_requeue("");
    let site = Site::on(&lab);
    fs::remove_dir_all(site.path("data")).unwrap();
    fs::create_dir(site.path("bin")).unwrap();
    symlink(PROGRAM, site.path("bin/openai4s-cluster")).unwrap();

    assert_eq!(follow(&site, GETTING_STARTED), 4);
    assert_ne!(site.status("count")["epoch"], 0, "the run was not resumed");
    assert_eq!(follow(&site, TROUBLESHOOTING), 1);
}

#[test]
fn troubleshooting_names_only_codes_that_exist() {
    let (_, tables) = TROUBLESHOOTING.split_once("\n## By code\n").unwrap();
    let first_cells = tables.lines().filter_map(|line| line.split('|').nth(1));
    let codes: Vec<&str> =
        first_cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();
    assert!(codes.contains(&"time_limit_exceeded"));
    for code in codes {
        let mut grep = Command::new("grep");
        grep.args(["-rqF", "--include=*.rs", "--exclude-dir=tests", &format!("\"{code}\""), ".."]);
        assert!(grep.status().unwrap().success(), "no crate has the code {code}");
    }
}
