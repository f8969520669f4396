use std::fmt;
use std::str::FromStr;

use super::compress::compress;
use super::expand::Hosts;
use super::name::HostName;
use super::pattern::{MAX_HOSTS, count, first_pattern, too_many};
use crate::value::error::ValueError;
use crate::value::text::is_nothing;

/// A list of hosts such as `n[001-003,010],gpu7,r[1-2]c[08-09]`, kept in its short form.
///
/// Order and repeats are kept. The limits are 1,048,576 hosts, and 255 bytes for a name.
///
/// ```
/// use slurm_parse::HostList;
///
/// let list: HostList = "alpha,gpu[007,009]".parse()?;
/// assert_eq!(list.iter().collect::<Vec<_>>(), ["alpha", "gpu007", "gpu009"]);
/// assert_eq!(HostList::compress(["n1", "n2", "n3", "n7"])?.to_string(), "n[1-3,7]");
/// # Ok::<(), slurm_parse::ValueError>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct HostList {
    /// Checked patterns, with a comma between them.
    text: String,
    len: usize,
}

impl HostList {
    /// The number of hosts, known without expanding them.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Returns `true` if the list has no hosts.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Returns an iterator that expands the names one at a time.
    pub fn iter(&self) -> Hosts<'_> {
        Hosts::new(&self.text, self.len)
    }

    /// Builds a list from names, as `scontrol show hostlist` does. Consecutive names are joined
    /// into ranges, and the order is kept.
    ///
    /// # Errors
    /// Fails if a name is empty or contains a bracket, comma or space, or if a limit is exceeded.
    pub fn compress(hosts: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, ValueError> {
        let (text, len) = compress(hosts)?;
        Ok(Self { text, len })
    }
}

impl FromStr for HostList {
    type Err = ValueError;

    /// Parses a list. A placeholder such as `None assigned` gives the empty list.
    fn from_str(text: &str) -> Result<Self, ValueError> {
        let kept = text.trim_matches(|c: char| c == ',' || c.is_ascii_whitespace());
        if kept.ends_with('+') || kept.ends_with("...") {
            return Err(ValueError::truncated(text));
        }
        let (mut list, mut hosts) = (String::new(), 0_u64);
        let mut rest = if is_nothing(kept) { "" } else { kept };
        while !rest.is_empty() {
            let pattern;
            (pattern, rest) = first_pattern(rest);
            if pattern.is_empty() {
                continue;
            }
            hosts = hosts.saturating_add(count(pattern, text)?);
            if hosts > MAX_HOSTS {
                return Err(too_many(text));
            }
            list.extend([if list.is_empty() { "" } else { "," }, pattern]);
        }
        Ok(Self { text: list, len: hosts as usize })
    }
}

impl fmt::Display for HostList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

impl<'a> IntoIterator for &'a HostList {
    type Item = HostName;
    type IntoIter = Hosts<'a>;

    fn into_iter(self) -> Hosts<'a> {
        self.iter()
    }
}
