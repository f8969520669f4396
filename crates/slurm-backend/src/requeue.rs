//! The command with which a job has itself requeued, and learns why Slurm is ending it.

use slurm_broker::slurm_parse::Stderr;

/// Its arguments are Slurm's notices of a preemption, a node's failure, a requeue and the time
/// limit, and then the verb.
///
/// A job that is preempted with a `GraceTime` gets no notice, and only has a `PreemptTime`. Slurm
/// can requeue a job that has been cancelled, so `requeue` first reads the job's state.
const SCRIPT: &str = r#"field() { squeue --noheader --all --states=all --jobs="$SLURM_JOB_ID" --Format="$1:40"; }
case $5 in
allow) scontrol update JobId="$SLURM_JOB_ID" Requeue=1 ;;
forbid) scontrol update JobId="$SLURM_JOB_ID" Requeue=0 ;;
requeue)
    state=$(field State) || exit
    case $state in PENDING* | REQUEUE* | CANCELLED*) exit 0 ;; esac
    scontrol requeue "$SLURM_JOB_ID" && exit
    case $(field State) in PENDING* | REQUEUE* | COMPLETING*) exit 0 ;; *) exit 1 ;; esac ;;
explain)
    case $(grep -a -F "*** JOB $SLURM_JOB_ID ON " | head -n 1) in
    *"$1"*) echo preempted ;;
    *"$2"*) echo node_failed ;;
    *"$3"*) echo requeued ;;
    *"$4"*) echo time_limit ;;
    '') case $(field PreemptTime) in [0-9]*) echo preempted ;; esac ;;
    *) echo cancelled ;;
    esac ;;
*) exit 2 ;;
esac"#;

pub(crate) fn command() -> Vec<String> {
    let notices = [Stderr::PREEMPTED, Stderr::NODE_FAILED, Stderr::REQUEUED, Stderr::TIMED_OUT];
    ["/bin/sh", "-c", SCRIPT, "requeue"].into_iter().chain(notices).map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_release_has_the_options_of_the_script() {
        let table = "/../slurm-argv/tests/specs/fixtures/options.tsv";
        let table = std::fs::read_to_string([env!("CARGO_MANIFEST_DIR"), table].concat()).unwrap();
        let options = super::SCRIPT.split([' ', '=']).filter(|word| word.starts_with("--"));
        let rows = Vec::from_iter(options.map(|it| format!("squeue\t{it}{}", "\tyes".repeat(8))));
        assert_eq!(rows.len(), 5);
        for row in rows {
            assert!(table.lines().any(|line| line == row), "{row}");
        }
    }
}
