//! Host lists: the grammar of Slurm's `hostlist.c`, for one dimension.

mod compress;
mod expand;
mod name;

use std::fmt;
use std::str::FromStr;

pub use expand::Hosts;
pub use name::HostName;

use super::{ValueError, is_nothing, number};

const MAX_HOSTS: u64 = 1 << 20;
const MAX_NAME: usize = 255;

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

/// Numbers from `first` to `last`, padded with zeros to `width`.
#[derive(Clone, Copy, Debug)]
struct Range {
    first: u64,
    last: u64,
    width: usize,
}

impl Range {
    fn parse(text: &str) -> Option<Self> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let range = Self { first: number(first)?, last: number(last)?, width: first.len() };
        (range.first <= range.last).then_some(range)
    }
}

impl HostList {
    /// The number of hosts, known without expanding them.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there is no host.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The names, made one at a time.
    pub fn iter(&self) -> Hosts<'_> {
        Hosts::new(&self.text, self.len)
    }

    /// Shortens names as `scontrol show hostlist` does: neighbours join, and the order stays.
    ///
    /// # Errors
    /// A name is empty or holds a bracket, comma or space, or a limit is passed.
    pub fn compress(hosts: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, ValueError> {
        compress::compress(hosts)
    }
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_' | b'.' | 0x80..)
}

fn invalid(text: &str) -> ValueError {
    ValueError::invalid(text, "a host list such as n[01-04,09],gpu7")
}

fn too_many(text: &str) -> ValueError {
    ValueError::too_large(text, "1,048,576 hosts")
}

/// Splits off the first pattern. A comma between brackets does not end it.
fn first_pattern(text: &str) -> (&str, &str) {
    let mut inside = false;
    let end = text.bytes().position(|byte| {
        inside = byte == b'[' || (inside && byte != b']');
        !inside && (byte == b',' || byte.is_ascii_whitespace())
    });
    end.map_or((text, ""), |end| (&text[..end], &text[end + 1..]))
}

/// Checks one pattern of the list `whole`, and counts its hosts.
fn count(pattern: &str, whole: &str) -> Result<u64, ValueError> {
    let (mut hosts, mut longest, mut rest) = (1_u64, 0, pattern);
    while !rest.is_empty() {
        let (literal, after) = rest.split_at(rest.bytes().take_while(|&b| is_name_byte(b)).count());
        longest += literal.len();
        if after.is_empty() {
            break;
        }
        let inner = after.strip_prefix('[').ok_or_else(|| invalid(whole))?;
        let (ranges, after) = inner.split_once(']').ok_or_else(|| ValueError::truncated(whole))?;
        let (mut numbers, mut widest) = (0_u64, 0);
        for text in ranges.split(',') {
            let range = Range::parse(text).ok_or_else(|| invalid(whole))?;
            numbers = numbers.saturating_add(range.last - range.first + 1);
            widest = widest.max(range.width).max(range.last.max(1).ilog10() as usize + 1);
        }
        (hosts, longest, rest) = (hosts.saturating_mul(numbers), longest + widest, after);
    }
    if longest > MAX_NAME {
        return Err(ValueError::too_large(whole, "255 bytes for a host's name"));
    }
    Ok(hosts)
}

impl FromStr for HostList {
    type Err = ValueError;

    /// A word for "nothing", such as `None assigned`, is the empty list.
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
