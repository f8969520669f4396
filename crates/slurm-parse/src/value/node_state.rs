use std::fmt;
use std::str::FromStr;

use super::error::ValueError;
use super::text::pad;

/// The short forms of `sinfo -o %t`, and what they stand for.
const SHORT: [(&str, &str); 18] = [
    ("ALLOC", "ALLOCATED"),
    ("BLOCK", "BLOCKED"),
    ("BOOT", "REBOOT"),
    ("CANC_R", "CANCEL_REBOOT"),
    ("COMP", "COMPLETING"),
    ("DRAIN", "DRAINED"),
    ("DRNG", "DRAINING"),
    ("EXT", "EXTERNAL"),
    ("FAILG", "FAILING"),
    ("FUTR", "FUTURE"),
    ("MIX", "MIXED"),
    ("PLND", "PLANNED"),
    ("POW_DN", "POWER_DOWN"),
    ("POW_UP", "POWER_UP"),
    ("POWERED_DN", "POWERED_DOWN"),
    ("POWRING_DN", "POWERING_DOWN"),
    ("RESV", "RESERVED"),
    ("UNK", "UNKNOWN"),
];

/// The marks that follow a state, and the flags that scontrol and JSON spell out for them.
const MARKS: [(char, &str); 10] = [
    ('*', "NOT_RESPONDING"),
    ('~', "POWERED_DOWN"),
    ('#', "POWERING_UP"),
    ('!', "POWER_DOWN"),
    ('%', "POWERING_DOWN"),
    ('$', "MAINTENANCE"),
    ('@', "REBOOT_REQUESTED"),
    ('^', "REBOOT_ISSUED"),
    ('-', "PLANNED"),
    ('+', "COMPLETING"),
];

/// A node's state: sinfo's `mix`, `drained*` or `idle~`, or scontrol's `IDLE+DRAIN`.
///
/// ```
/// let state: slurm_parse::NodeState = "drng*".parse()?;
/// assert_eq!(state.to_string(), "DRAINING+NOT_RESPONDING");
/// # Ok::<(), slurm_parse::ValueError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NodeState {
    name: String,
    flags: Vec<String>,
}

impl NodeState {
    /// The state's long form, in capitals. A state that this crate does not know is kept.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The flags, with marks such as `*` spelled out.
    pub fn flags(&self) -> impl Iterator<Item = &str> {
        self.flags.iter().map(String::as_str)
    }

    /// Parses a state from a column that sinfo may have cut without a mark. The start of a known
    /// state is not a new state.
    pub(crate) fn from_unmarked(text: &str) -> Result<Self, ValueError> {
        let state: Self = text.parse()?;
        let starts_known = known_names().any(|name| name.starts_with(&state.name));
        if starts_known && !state.is_known() && state.flags.is_empty() {
            return Err(ValueError::truncated(text));
        }
        Ok(state)
    }

    /// Whether the name is one of Slurm's, rather than any word.
    pub(crate) fn is_known(&self) -> bool {
        known_names().any(|name| name == self.name)
    }
}

fn known_names() -> impl Iterator<Item = &'static str> {
    ["IDLE", "DOWN", "FAIL", "INVAL", "MAINT"].into_iter().chain(SHORT.map(|(_, long)| long))
}

impl FromStr for NodeState {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let invalid = || ValueError::invalid(text, "a node state such as idle or drain*");
        let (mut words, mut rest) = (Vec::new(), text);
        while let Some(first) = rest.chars().next() {
            let joined = rest.strip_prefix(['+', ',']).filter(|_| !words.is_empty());
            let word = joined.unwrap_or(rest);
            let length = word.bytes().take_while(|&b| b.is_ascii_alphabetic() || b == b'_').count();
            if length > 0 && (words.is_empty() || joined.is_some()) {
                words.push(word[..length].to_ascii_uppercase());
                rest = &word[length..];
            } else {
                let mark = MARKS.iter().find(|(mark, _)| *mark == first && !words.is_empty());
                words.push(mark.ok_or_else(invalid)?.1.to_owned());
                rest = &rest[1..];
            }
        }
        let mut words = words.into_iter();
        let name = words.next().ok_or_else(invalid)?;
        let long = SHORT.iter().find(|(short, _)| *short == name);
        Ok(Self { name: long.map_or(name, |(_, long)| (*long).to_owned()), flags: words.collect() })
    }
}

impl fmt::Display for NodeState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if f.width().is_some() {
            return pad(self, f);
        }
        f.write_str(&self.name)?;
        self.flags.iter().try_for_each(|flag| write!(f, "+{flag}"))
    }
}
