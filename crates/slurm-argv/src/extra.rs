//! Options for sbatch and srun beyond the fields of a specification.

use crate::error::SpecError;
use crate::getopt::{Grammar, split_value};
use crate::text::impl_validated_serde;

/// The options of sbatch, from 22.05 to 26.05.
const SBATCH: Grammar = Grammar {
    // These decide which job this is, what it runs and sees, its shape, or what sbatch prints.
    reserved: "array autocomplete chdir cluster cluster-constraint clusters comment \
        cpus-per-task dependency error export export-file external get-user-env gid help \
        ignore-pbs input job-name jobid kill-on-invalid-dep no-requeue nodes ntasks \
        ntasks-per-gpu ntasks-per-node ntasks-per-tres open-mode output parsable quiet \
        requeue tasks-per-node test-only time uid usage version wait workdir wrap",
    with_value: "account acctg-freq batch bb bbf begin constraint container container-id \
        core-spec cores-per-socket cpu-freq cpus-per-gpu deadline delay-boot \
        distribution exclude extra extra-node-info gpu-bind gpu-freq gpus gpus-per-node \
        gpus-per-socket gpus-per-task gres gres-flags hint licenses mail-type mail-user \
        mcs-label mem mem-bind mem-per-cpu mem-per-gpu mincpus network nodefile nodelist \
        ntasks-per-core ntasks-per-socket partition power prefer priority profile qos \
        reservation segment signal sockets-per-node switches thread-spec \
        threads-per-core time-min tmp tres-bind tres-per-task wait-all-nodes wckey",
    flags: "contiguous exclusive hold nice no-kill oom-kill-step overcommit oversubscribe \
        propagate reboot resv-ports spread-job stepmgr use-min-nodes verbose",
    short: "A:account a:array B:extra-node-info b:begin C:constraint c:cpus-per-task D:chdir \
        d:dependency e:error F:nodefile G:gpus H:hold h:help i:input J:job-name \
        k:no-kill L:licenses M:clusters m:distribution N:nodes n:ntasks O:overcommit \
        o:output p:partition Q:quiet q:qos S:core-spec s:oversubscribe t:time V:version \
        v:verbose W:wait w:nodelist x:exclude",
};

/// The options of srun, from 22.05 to 26.05.
const SRUN: Grammar = Grammar {
    // These decide which tasks run where, what they see, when they end, or where their output goes.
    reserved: "async autocomplete chdir cluster cluster-constraint clusters cpus-per-gpu \
        cpus-per-task dependency distribution error exact exclude exclusive export \
        external-launcher gid help het-group input interactive jobid kill-on-bad-exit \
        label mpi multi-prog no-allocate nodefile nodelist nodes ntasks ntasks-per-gpu \
        ntasks-per-node ntasks-per-tres open-mode output overcommit overlap pack-group \
        parsable preserve-env pty relative tasks-per-node test-only time tres-per-task \
        uid usage version wait wait-for-children whole",
    with_value: "accel-bind account acctg-freq bb bbf bcast-exclude begin comment constraint \
        container container-id container-type core-spec cores-per-socket cpu-bind \
        cpu_bind cpu-freq deadline delay-boot epilog extra extra-node-info gpu-bind \
        gpu-freq gpus gpus-per-node gpus-per-socket gpus-per-task gres gres-flags hint \
        ignore-signals job-name licenses mail-type mail-user mcs-label mem mem-bind \
        mem-per-cpu mem-per-gpu mem-update mincpus msg-timeout network ntasks-per-core \
        ntasks-per-socket partition power prefer priority profile prolog qos reservation \
        resources segment signal slurmd-debug sockets-per-node switches task-epilog \
        task-prolog thread-spec threads threads-per-core time-min tmp treewidth \
        tres-bind wckey",
    flags: "bcast compress consolidate-segments contiguous disable-status hold immediate \
        nice no-kill oom-kill-step oversubscribe propagate quiet quit-on-interrupt \
        reboot resv-ports send-libs spread-job spread-segments stepmgr unbuffered \
        use-min-nodes verbose x11",
    short: "A:account B:extra-node-info b:begin C:constraint c:cpus-per-task D:chdir \
        d:dependency E:preserve-env e:error F:nodefile G:gpus H:hold h:help I:immediate \
        i:input J:job-name K:kill-on-bad-exit k:no-kill L:licenses l:label M:clusters \
        m:distribution N:nodes n:ntasks O:overcommit o:output p:partition Q:quiet q:qos \
        r:relative S:core-spec s:oversubscribe T:threads t:time u:unbuffered V:version \
        v:verbose W:wait w:nodelist X:disable-status x:exclude Z:no-allocate",
};

/// Further options for sbatch, each brought to the form `--full-name` or `--full-name=VALUE`.
///
/// Options that decide the job's identity or shape are always refused: its name, comment,
/// environment, directory, files, array, dependencies, requeue policy, cluster, user, time limit,
/// and counts of nodes, tasks and CPUs. So are options that change what sbatch does, such as
/// `--wait` and `--wrap`. Others, such as `--partition` and `--mem`, are refused by
/// [`build`](crate::JobSpecBuilder::build) only if the specification also sets them. A long option
/// that Slurm itself does not have is passed on, for the site's plugins.
///
/// ```
/// use slurm_argv::ExtraOptions;
///
/// let extra = ExtraOptions::parse(["--mail-t", "END", "-xn1"])?;
/// assert_eq!(extra.as_slice(), ["--mail-type=END", "--exclude=n1"]);
/// assert_eq!(ExtraOptions::parse(["--job=x"]).unwrap_err().code(), "reserved_option");
/// # Ok::<(), slurm_argv::SpecError>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ExtraOptions(Vec<String>);
impl_validated_serde!(ExtraOptions, Vec<String>, |extra| &extra.0, Self::parse);

impl ExtraOptions {
    /// Parses the words of a command line.
    ///
    /// # Errors
    /// If an option is reserved, is ambiguous or lacks its value, or a word is not an option.
    pub fn parse(words: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, SpecError> {
        SBATCH.parse(words).map(Self)
    }

    /// Returns the options, one word each.
    #[must_use]
    pub fn as_slice(&self) -> &[String] {
        &self.0
    }

    /// Each option's name and value.
    pub(crate) fn split(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        self.0.iter().map(|option| split_value(option.trim_start_matches('-')))
    }
}

/// Further options for srun, each brought to the form `--full-name` or `--full-name=VALUE`.
///
/// Options that would change which tasks run where, or what happens to their input and output, are
/// refused. So is `--mpi`: use [`Launcher::mpi`](crate::Launcher::mpi). A long option that Slurm
/// itself does not have is passed on, for the site's plugins. Write its value after `=`.
///
/// ```
/// use slurm_argv::SrunOptions;
///
/// let extra = SrunOptions::parse(["--cpu-bind", "none", "--container-image=ubuntu"])?;
/// assert_eq!(extra.as_slice(), ["--cpu-bind=none", "--container-image=ubuntu"]);
/// assert_eq!(SrunOptions::parse(["-n4"]).unwrap_err().code(), "reserved_option");
/// # Ok::<(), slurm_argv::SpecError>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SrunOptions(Vec<String>);
impl_validated_serde!(SrunOptions, Vec<String>, |extra| &extra.0, Self::parse);

impl SrunOptions {
    /// Parses the words of a command line.
    ///
    /// # Errors
    /// If an option is reserved, is ambiguous or lacks its value, or a word is not an option.
    pub fn parse(words: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, SpecError> {
        SRUN.parse(words).map(Self)
    }

    /// Returns the options, one word each.
    #[must_use]
    pub fn as_slice(&self) -> &[String] {
        &self.0
    }

    #[cfg(feature = "serde")]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::getopt::names;

    #[test]
    fn a_release_that_lacks_an_open_option_cannot_take_it_for_a_reserved_one() {
        for grammar in [SBATCH, SRUN] {
            for open in names(grammar.with_value).chain(names(grammar.flags)) {
                assert!(!names(grammar.reserved).any(|it| it.starts_with(open)), "{open}");
            }
        }
    }

    #[test]
    fn every_abbreviation_of_a_reserved_option_is_refused() {
        for grammar in [SBATCH, SRUN] {
            for option in names(grammar.reserved) {
                for end in 1..=option.len() {
                    for value in ["", "=1", " 1"] {
                        let word = format!("--{}{value}", &option[..end]);
                        let refusal = grammar.parse([&word]).unwrap_err();
                        assert_eq!(refusal.code(), "reserved_option", "{word}");
                    }
                }
            }
        }
    }
}
