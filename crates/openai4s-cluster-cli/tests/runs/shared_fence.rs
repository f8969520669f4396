//! One fence that two login hosts use at once, where locks are local and attributes are cached.

use std::collections::BTreeSet;
use std::process::Stdio;

use slurm_lab::{Host, Hosts, SharedFs};

use crate::site::PROGRAM;

const RANKS: usize = 40;

/// Issues and consumes a credential for every rank. Each rank is its own allocation, so issuing
/// writes to the log too.
const ADMIT_ALL: &str = r#"
for rank in $(seq "$RANKS"); do
    file=$("$0" cred issue --allocation "job-$rank" --epoch 0 --rank "$rank" --out "$OUT") || exit
    "$0" cred consume --json "$file"
done
exit 0
"#;

#[test]
#[ignore = "needs root and FUSE"]
fn two_hosts_admit_each_rank_once_without_shared_locks_or_hard_links() {
    let hosts = Hosts::start(SharedFs { hard_links: false, ..SharedFs::default() });
    let (data, scratch) = (hosts.shared_folder().join("data"), tempfile::tempdir().unwrap());
    let children = [Host::Login1, Host::Login2].map(|host| {
        let mut command = hosts.command(host, "sh");
        command.args(["-c", ADMIT_ALL, PROGRAM]).env("OPENAI4S_DATA_DIR", &data);
        command.env("RANKS", RANKS.to_string());
        command.env("OUT", scratch.path().join(format!("{host:?}")));
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    });

    let mut admitted = BTreeSet::new();
    for output in children.map(|child| child.wait_with_output().unwrap()) {
        let refusals = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success(), "{refusals}");
        assert!(refusals.lines().all(|line| line.contains(r#""replayed""#)), "{refusals}");
        for line in String::from_utf8(output.stdout).unwrap().lines() {
            assert!(admitted.insert(line.to_owned()), "admitted twice: {line}");
        }
    }
    assert_eq!(admitted.len(), RANKS);

    let files = data.join("cluster").read_dir().unwrap();
    let mut names = Vec::from_iter(files.map(|file| file.unwrap().file_name()));
    names.sort();
    assert_eq!(names, ["fence.lock", "fence.log", "fence.shared", "worker-bootstrap-secret"]);
}
