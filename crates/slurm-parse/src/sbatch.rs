//! sbatch's reply.

use std::fmt;
use std::str::FromStr;

use crate::value::{ValueError, number, pad, strip_word};

/// The job that sbatch submitted, parsed from sbatch's standard output.
///
/// It accepts `50123`, `50123;beta` and `Submitted batch job 50123 on cluster beta`, and ignores
/// other lines that a site prints. Output with two different ids is an error.
///
/// ```
/// let reply: slurm_parse::Submitted = "Welcome to beta\n50123;beta\n".parse()?;
/// assert_eq!((reply.number(), reply.cluster()), (50123, Some("beta")));
/// # Ok::<(), slurm_parse::ValueError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Submitted {
    job: u32,
    cluster: Option<Box<str>>,
}

impl Submitted {
    /// The job's number.
    pub fn number(&self) -> u32 {
        self.job
    }

    /// The cluster that has the job, if sbatch named one. Later commands must pass it to
    /// `--clusters`.
    pub fn cluster(&self) -> Option<&str> {
        self.cluster.as_deref()
    }

    fn split(text: &str, separator: &str) -> Option<Self> {
        let (job, rest) = crate::value::split_digits(text);
        let is_name = |name: &&str| {
            !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c))
        };
        let cluster = match rest {
            "" => None,
            _ => Some(strip_word(rest, separator).filter(is_name)?.into()),
        };
        Some(Self { job: number(job).filter(|&job| job != 0)?, cluster })
    }

    fn from_sentence(line: &str) -> Option<Self> {
        const WORDS: &str = "submitted batch job ";
        // A banner that lacks its newline shares the line.
        let start = line.to_ascii_lowercase().rfind(WORDS)? + WORDS.len();
        Self::split(&line[start..], " on cluster ")
    }
}

impl FromStr for Submitted {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let lines = || text.trim_start_matches('\u{feff}').split(['\n', '\r']).map(str::trim);
        let mut found: Vec<_> = lines().filter_map(Self::from_sentence).collect();
        if found.is_empty() {
            found.extend(lines().filter_map(|line| Self::split(line, ";")));
        }
        found.dedup();
        match <[Self; 1]>::try_from(found) {
            Ok([job]) => Ok(job),
            Err(_) => Err(ValueError::invalid(text, "a reply of sbatch with exactly one job id")),
        }
    }
}

impl fmt::Display for Submitted {
    /// Prints the job as `sbatch --parsable` does.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if f.width().is_some() {
            return pad(self, f);
        }
        write!(f, "{}", self.job)?;
        self.cluster.as_ref().map_or(Ok(()), |cluster| write!(f, ";{cluster}"))
    }
}
