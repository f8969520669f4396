use std::fmt;

use super::digits::number_at;
use super::error::ValueError;
use super::memory::Memory;
use super::memory::{MIB, quantity};
use super::text::{is_nothing, strip_word};
use super::time_span::TimeSpan;

/// A list of resources, spelled as TRES (`cpu=2,mem=3000M,gres/gpu:a100=2`) or as GRES
/// (`gpu:a100:2(S:0-1)`, `gres:gpu:2`, `gres/gpu`).
///
/// ```
/// let tres = slurm_parse::Tres::parse("cpu=8,gres/gpu:a100=2,gres/gpu=2,mem=1.50G")?;
/// assert_eq!((tres.cpus(), tres.gpus()), (Some(8), Some(2)));
/// assert_eq!(tres.get("gpu:a100"), Some(2));
/// # Ok::<(), slurm_parse::ValueError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tres<'a> {
    text: &'a str,
    cpus: Option<u64>,
    memory: Option<u64>,
    nodes: Option<u64>,
    gpus: Option<u64>,
}

impl<'a> Tres<'a> {
    /// Parses a list. A placeholder such as `(null)` gives the empty list.
    ///
    /// # Errors
    /// Fails if an entry is not a name with a count, or if the list was cut short.
    pub fn parse(text: &'a str) -> Result<Self, ValueError> {
        let text = if is_nothing(text) { "" } else { text };
        if text.ends_with('+') {
            return Err(ValueError::truncated(text));
        }
        if let Some(tres) = Self::from_usual(text) {
            return Ok(tres);
        }
        let mut tres = Self { text, cpus: None, memory: None, nodes: None, gpus: None };
        // As TRES, `gpu=` is the total and `gpu:a100=` a part of it. As GRES, entries add up.
        let (mut total, mut parts) = (None, None::<u64>);
        for entry in (Entries { rest: text }) {
            let Entry { name, count, is_tres } = entry.ok_or_else(|| {
                ValueError::invalid(text, "a list of resources such as cpu=2,mem=4G or gpu:a100:2")
            })?;
            let is = |word: &str| name.eq_ignore_ascii_case(word);
            // The database's own numbers for these show where their names were not looked up.
            if is("cpu") || is("1") {
                tres.cpus = Some(count);
            } else if is("mem") || is("2") {
                tres.memory = Some(count);
            } else if is("node") || is("4") {
                tres.nodes = Some(count);
            } else if is("gpu") && is_tres {
                total = Some(count);
            } else if is("gpu") || strip_word(name, "gpu:").is_some() {
                parts = Some(parts.unwrap_or(0).saturating_add(count));
            }
        }
        tres.gpus = total.or(parts);
        Ok(tres)
    }

    /// Reads in one pass the list that nearly every job has, and leaves any other to `Entries`.
    #[inline(always)]
    pub(crate) fn from_usual(text: &'a str) -> Option<Self> {
        let mut tres = Self { text, cpus: None, memory: None, nodes: None, gpus: None };
        let mut list = UsualList { text: text.as_bytes(), at: 0 };
        list.take(b"billing=");
        tres.cpus = list.take(b"cpu=");
        list.take(b"energy=");
        tres.gpus = list.take(b"gres/gpu=");
        tres.memory = list.take_size(b"mem=");
        tres.nodes = list.take(b"node=");
        // scontrol and squeue print these last.
        if !list.is_done() {
            list.take(b"billing=");
            tres.gpus = list.take(b"gres/gpu=").or(tres.gpus);
        }
        list.is_done().then_some(tres)
    }

    /// The number of CPUs.
    pub fn cpus(&self) -> Option<u64> {
        self.cpus
    }

    /// The memory, over all nodes.
    pub fn memory(&self) -> Option<Memory> {
        self.memory.map(Memory::from_bytes)
    }

    /// The number of nodes.
    pub fn nodes(&self) -> Option<u64> {
        self.nodes
    }

    /// The GPUs of all types, each counted once. `gpumem`, `gpuutil`, `mps` and `shard` are not GPUs.
    pub fn gpus(&self) -> Option<u64> {
        self.gpus
    }

    /// The count of one resource, named as [`Tres::iter`] names it.
    pub fn get(&self, name: &str) -> Option<u64> {
        self.iter().find(|(other, _)| other.eq_ignore_ascii_case(name)).map(|(_, count)| count)
    }

    /// Returns each resource's name and count. A name has no `gres/` prefix, but keeps its type.
    /// Sizes are in bytes, and the CPU time in sacct's `TRESUsage` columns is in seconds.
    pub fn iter(&self) -> impl Iterator<Item = (&'a str, u64)> + use<'a> {
        Entries { rest: self.text }.flatten().map(|entry| (entry.name, entry.count))
    }
}

impl fmt::Display for Tres<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.text)
    }
}

/// A place in a list whose entries are expected in a certain order.
struct UsualList<'a> {
    text: &'a [u8],
    at: usize,
}

impl UsualList<'_> {
    /// Takes the next entry if it is `name` and a plain count.
    #[inline(always)]
    fn take<const N: usize>(&mut self, name: &[u8; N]) -> Option<u64> {
        let (count, end) = self.count(name)?;
        self.end_entry(end).then_some(count)
    }

    /// Takes the next entry if it is `name` and a whole number of `M` or `G`.
    #[inline(always)]
    fn take_size<const N: usize>(&mut self, name: &[u8; N]) -> Option<u64> {
        let (count, end) = self.count(name)?;
        let unit = match self.text.get(end)? {
            b'M' => MIB,
            b'G' => MIB << 10,
            _ => return None,
        };
        self.end_entry(end + 1).then_some(count * unit)
    }

    #[inline(always)]
    fn count<const N: usize>(&self, name: &[u8; N]) -> Option<(u64, usize)> {
        self.text.get(self.at..)?.first_chunk().filter(|&start| start == name)?;
        let (count, digits) = number_at(self.text, self.at + N)?;
        Some((count.into(), self.at + N + digits))
    }

    #[inline(always)]
    fn end_entry(&mut self, end: usize) -> bool {
        let ends = self.text.get(end).is_none_or(|&byte| byte == b',');
        if ends {
            self.at = end + 1;
        }
        ends
    }

    #[inline(always)]
    fn is_done(&self) -> bool {
        self.at > self.text.len()
    }
}

struct Entry<'a> {
    name: &'a str,
    count: u64,
    is_tres: bool,
}

/// Yields `None` for an entry that is malformed.
struct Entries<'a> {
    rest: &'a str,
}

impl<'a> Iterator for Entries<'a> {
    type Item = Option<Entry<'a>>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        (!self.rest.is_empty()).then(|| self.entry().or_else(|| self.give_up()))
    }
}

impl<'a> Entries<'a> {
    fn give_up(&mut self) -> Option<Entry<'a>> {
        self.rest = "";
        None
    }

    /// Takes the text up to the first byte that `ends` it.
    #[inline]
    fn take(&mut self, ends: impl Fn(u8) -> bool) -> &'a str {
        let end = self.rest.bytes().position(ends).unwrap_or(self.rest.len());
        let (taken, rest) = self.rest.split_at(end);
        self.rest = rest;
        taken
    }

    #[inline]
    fn entry(&mut self) -> Option<Entry<'a>> {
        let name = self.take(|b| matches!(b, b'=' | b',' | b'(' | ..=b' ' | b'|'));
        let name = strip_word(name, "gres/").or_else(|| strip_word(name, "gres:")).unwrap_or(name);
        let entry = if let Some(rest) = self.rest.strip_prefix('=') {
            self.rest = rest;
            let value = self.take(|b| matches!(b, b',' | b'('));
            let unit = if name.eq_ignore_ascii_case("mem") || name == "2" { MIB } else { 1 };
            let count = quantity(value, unit).or_else(|| cpu_time(value))?;
            Entry { name, count, is_tres: true }
        } else {
            self.gres(name)?
        };
        // Sockets and device numbers, as in `(S:0-1)` and `(IDX:0,2)`, may hold commas.
        while self.rest.starts_with('(') {
            self.take(|b| b == b')');
            self.rest = self.rest.strip_prefix(')')?;
        }
        if !self.rest.is_empty() {
            self.rest = self.rest.strip_prefix(',').filter(|rest| !rest.is_empty())?;
        }
        entry.name.starts_with(|c: char| c.is_ascii_alphanumeric()).then_some(entry)
    }

    fn gres(&mut self, text: &'a str) -> Option<Entry<'a>> {
        // A node with no type of device may show `gpu:(null):2`.
        if let Some(rest) = self.rest.strip_prefix("(null):") {
            self.rest = rest;
            let count = quantity(self.take(|b| matches!(b, b',' | b'(')), 1)?;
            return Some(Entry { name: text.strip_suffix(':')?, count, is_tres: false });
        }
        let counted = text.rsplit_once(':').and_then(|(name, n)| Some((name, quantity(n, 1)?)));
        let (name, count) = counted.unwrap_or((text, 1));
        let named = name.starts_with(|c: char| c.is_ascii_alphabetic())
            && !name.ends_with([':', '+'])
            && !name.contains(":-");
        named.then_some(Entry { name, count, is_tres: false })
    }
}

fn cpu_time(text: &str) -> Option<u64> {
    let span = text.parse::<TimeSpan>().ok().filter(|_| text.contains(':'))?;
    Some(span.duration()?.as_secs())
}
