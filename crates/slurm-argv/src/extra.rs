//! Options for sbatch beyond a specification's fields, read as `getopt_long` would read them.

use crate::error::{SpecError, require};
use crate::text::{MAX_PATH, excerpt, is_plain, serde_through};

/// Options that decide which job this is, what it runs and sees, its shape, or what sbatch prints.
const RESERVED: &str = "array autocomplete chdir cluster cluster-constraint clusters comment \
    cpus-per-task dependency error export export-file external get-user-env gid help ignore-pbs \
    input job-name jobid kill-on-invalid-dep no-requeue nodes ntasks ntasks-per-gpu \
    ntasks-per-node ntasks-per-tres open-mode output parsable quiet requeue tasks-per-node \
    test-only time uid usage version wait workdir wrap";

/// The other options of sbatch, from 22.05 to 26.05, that must have a value.
const WITH_VALUE: &str = "account acctg-freq batch bb bbf begin constraint container container-id \
    core-spec cores-per-socket cpu-freq cpus-per-gpu deadline delay-boot distribution exclude \
    extra extra-node-info gpu-bind gpu-freq gpus gpus-per-node gpus-per-socket gpus-per-task gres \
    gres-flags hint licenses mail-type mail-user mcs-label mem mem-bind mem-per-cpu mem-per-gpu \
    mincpus network nodefile nodelist ntasks-per-core ntasks-per-socket partition power prefer \
    priority profile qos reservation segment signal sockets-per-node switches thread-spec \
    threads-per-core time-min tmp tres-bind tres-per-task wait-all-nodes wckey";

/// Those whose value, if they take one, must follow `=`.
const FLAGS: &str = "contiguous exclusive hold nice no-kill oom-kill-step overcommit oversubscribe \
    propagate reboot resv-ports spread-job stepmgr use-min-nodes verbose";

const SHORT: &str = "A:account a:array B:extra-node-info b:begin C:constraint c:cpus-per-task \
    D:chdir d:dependency e:error F:nodefile G:gpus H:hold h:help i:input J:job-name k:no-kill \
    L:licenses M:clusters m:distribution N:nodes n:ntasks O:overcommit o:output p:partition \
    Q:quiet q:qos S:core-spec s:oversubscribe t:time V:version v:verbose W:wait w:nodelist x:exclude";

fn names(list: &'static str) -> impl Iterator<Item = &'static str> {
    list.split(' ')
}

/// Further options for sbatch, each brought to the form `--full-name` or `--full-name=VALUE`.
///
/// Some are always refused: the name, comment, environment, folder, files, array, dependencies,
/// requeue policy, cluster, user, time limit and counts of nodes, tasks and CPUs, and those that
/// change what sbatch does, such as `--wait` and `--wrap`. Others, such as `--partition` and
/// `--mem`, are refused by [`build`](crate::JobSpecBuilder::build) if the specification has them.
/// A long option that Slurm itself does not have is passed on, for the site's plugins.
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
serde_through!(ExtraOptions, Vec<String>, |extra| &extra.0, Self::parse);

impl ExtraOptions {
    /// Reads the words of a command line.
    ///
    /// # Errors
    /// If an option is reserved, ambiguous or without its value, or a word is no option.
    pub fn parse(words: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, SpecError> {
        const RULE: &str = "give at most 1,000, of at most 4,095 bytes and no control character";
        let mut words = words.into_iter().map(|word| word.as_ref().to_owned());
        let mut options = Vec::new();
        while let Some(word) = words.next() {
            require(word.len() <= MAX_PATH, "extra options", RULE)?;
            if let Some(long) = word.strip_prefix("--") {
                options.push(read_long(long, &mut words)?);
            } else if let Some(letters) = word.strip_prefix('-').filter(|rest| !rest.is_empty()) {
                read_short(letters, &mut words, &mut options)?;
            } else {
                return Err(malformed(&word, "is not an option"));
            }
            require(options.len() <= 1000, "extra options", RULE)?;
        }
        let fits = |option: &String| option.len() <= MAX_PATH && !option.contains(char::is_control);
        require(options.iter().all(fits), "extra options", RULE)?;
        Ok(Self(options))
    }

    /// The options, one word each.
    #[must_use]
    pub fn as_slice(&self) -> &[String] {
        &self.0
    }

    /// Each option's name and value.
    pub(crate) fn split(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        self.0.iter().map(|option| split_value(option.trim_start_matches('-')))
    }
}

fn split_value(option: &str) -> (&str, Option<&str>) {
    option.split_once('=').map_or((option, None), |(name, value)| (name, Some(value)))
}

fn malformed(given: &str, problem: &'static str) -> SpecError {
    SpecError::MalformedOption { given: excerpt(split_value(given).0), problem }
}

fn read_long(long: &str, rest: &mut impl Iterator<Item = String>) -> Result<String, SpecError> {
    let (name, value) = split_value(long);
    // `--time 10` in one word is refused below, but for the better reason if it has one.
    let first_word = name.split(' ').next().unwrap_or_default();
    let given = format!("--{name}");
    if !is_plain(first_word, 64, b"_-") || name.starts_with('-') {
        return Err(malformed(&given, "is not an option"));
    }
    let open = || names(WITH_VALUE).chain(names(FLAGS));
    let mut full = open().find(|open| *open == first_word);
    if full.is_none() {
        // What is ambiguous in one release may be a reserved option's abbreviation in another.
        if let Some(option) = names(RESERVED).find(|option| option.starts_with(first_word)) {
            return Err(SpecError::ReservedOption { given: excerpt(&given), option });
        }
        let mut meanings = open().filter(|open| open.starts_with(first_word));
        full = meanings.next();
        if meanings.next().is_some() {
            return Err(malformed(&given, "is ambiguous"));
        }
    }
    if first_word != name {
        return Err(malformed(&given, "has a space in its name"));
    }
    join(&given, full.unwrap_or(name), value, rest)
}

fn read_short(
    letters: &str,
    rest: &mut impl Iterator<Item = String>,
    options: &mut Vec<String>,
) -> Result<(), SpecError> {
    for (at, letter) in letters.char_indices() {
        let given = format!("-{letter}");
        let name = names(SHORT).find_map(|entry| entry.strip_prefix(letter)?.strip_prefix(':'));
        let name = name.ok_or_else(|| malformed(&given, "is not one of sbatch's"))?;
        if names(RESERVED).any(|reserved| reserved == name) {
            return Err(SpecError::ReservedOption { given, option: name });
        }
        if needs_value(name) || name == "no-kill" {
            let value = Some(letters[at + letter.len_utf8()..].trim_start());
            options.push(join(&given, name, value.filter(|value| !value.is_empty()), rest)?);
            break;
        }
        options.push(format!("--{name}"));
    }
    Ok(())
}

fn needs_value(name: &str) -> bool {
    names(WITH_VALUE).any(|option| option == name)
}

fn join(
    given: &str,
    name: &str,
    value: Option<&str>,
    rest: &mut impl Iterator<Item = String>,
) -> Result<String, SpecError> {
    match value {
        Some(value) => Ok(format!("--{name}={value}")),
        None if needs_value(name) => match rest.next().filter(|next| !next.starts_with('-')) {
            Some(value) => Ok(format!("--{name}={value}")),
            None => Err(malformed(given, "has no value")),
        },
        None => Ok(format!("--{name}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_that_lacks_an_open_option_cannot_take_it_for_a_reserved_one() {
        for open in names(WITH_VALUE).chain(names(FLAGS)) {
            assert!(!names(RESERVED).any(|reserved| reserved.starts_with(open)), "{open}");
        }
    }

    #[test]
    fn every_abbreviation_of_a_reserved_option_is_refused() {
        for option in names(RESERVED) {
            for end in 1..=option.len() {
                for value in ["", "=1", " 1"] {
                    let word = format!("--{}{value}", &option[..end]);
                    let refusal = ExtraOptions::parse([&word]).unwrap_err();
                    assert_eq!(refusal.code(), "reserved_option", "{word}");
                }
            }
        }
    }
}
