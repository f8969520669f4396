use std::fmt;
use std::str::FromStr;

use super::error::ValueError;
use super::text::{number, pad, split_digits};

pub(crate) const MIB: u64 = 1 << 20;

/// An amount of memory: `1500M`, `1.50G` or `2048K`, or `4Gn` and `1500Mc` from before Slurm 21.08.
///
/// Units are powers of 1024, and a bare number counts MiB, as it does for `--mem`. Do not parse
/// columns such as `MaxRSS` from `sacct --noconvert` with it, because there a bare number counts
/// bytes.
///
/// ```
/// let memory: slurm_parse::Memory = "1.50G".parse()?;
/// assert_eq!(memory.mib(), 1536.0);
/// # Ok::<(), slurm_parse::ValueError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Memory {
    bytes: u64,
    per: Option<MemoryScope>,
}

/// Whether an amount of memory is for each node or for each CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MemoryScope {
    /// Each node.
    Node,
    /// Each CPU.
    Cpu,
}

impl Memory {
    /// The amount in bytes, rounded to the nearest.
    pub fn bytes(self) -> u64 {
        self.bytes
    }

    /// The amount in MiB, with its fraction.
    pub fn mib(self) -> f64 {
        self.bytes as f64 / MIB as f64
    }

    /// Whether the amount is for each node or for each CPU, if the text says so.
    pub fn per(self) -> Option<MemoryScope> {
        self.per
    }

    pub(crate) fn from_bytes(bytes: u64) -> Self {
        Self { bytes, per: None }
    }
}

/// Reads a number with an optional fraction and unit, where a bare number counts `unit`.
#[inline]
pub(crate) fn quantity(text: &str, unit: u64) -> Option<u64> {
    let (whole, rest) = split_digits(text);
    let (fraction, suffix) = rest.strip_prefix('.').map_or(("0", rest), split_digits);
    let unit = match suffix.as_bytes() {
        [] => unit,
        [letter] | [letter, b'B' | b'b'] | [letter, b'i' | b'I', b'B' | b'b'] => {
            1 << (10
                + 10 * b"KMGTP".iter().position(|unit| *unit == letter.to_ascii_uppercase())?)
        }
        _ => return None,
    };
    let part = match u128::from(number::<u64>(fraction)?) {
        0 => 0,
        digits => {
            let scale = 10_u128.pow(fraction.len() as u32);
            u64::try_from((digits * u128::from(unit) + scale / 2) / scale).ok()?
        }
    };
    number::<u64>(whole)?.checked_mul(unit)?.checked_add(part)
}

impl FromStr for Memory {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let (amount, per) = match text.as_bytes().last() {
            Some(b'n' | b'N') => (&text[..text.len() - 1], Some(MemoryScope::Node)),
            Some(b'c' | b'C') => (&text[..text.len() - 1], Some(MemoryScope::Cpu)),
            // What 21.08 prints for a job that named no memory.
            _ if text == "0?" => ("0", None),
            _ => (text, None),
        };
        let bytes = quantity(amount, MIB)
            .ok_or_else(|| ValueError::invalid(text, "an amount of memory such as 1500M or 4Gn"))?;
        Ok(Self { bytes, per })
    }
}

impl fmt::Display for Memory {
    /// Like Slurm, it takes the largest unit that leaves a whole number or a half.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if f.width().is_some() {
            return pad(self, f);
        }
        let units = [(50, 'P'), (40, 'T'), (30, 'G'), (20, 'M'), (10, 'K')];
        let fits = |shift: u32| self.bytes >> shift > 0 && self.bytes.trailing_zeros() + 1 >= shift;
        match units.into_iter().find(|&(shift, _)| fits(shift)) {
            Some((shift, unit)) => {
                let half = if self.bytes.trailing_zeros() < shift { ".50" } else { "" };
                write!(f, "{}{half}{unit}", self.bytes >> shift)?;
            }
            None if self.bytes == 0 => f.write_str("0")?,
            // Two decimals are Slurm's; the other two keep every byte.
            None => {
                let fraction = format!("{:04}", ((self.bytes & 1023) * 10_000 + 512) >> 10);
                let fraction = fraction.strip_suffix("00").unwrap_or(&fraction);
                write!(f, "{}.{fraction}K", self.bytes >> 10)?;
            }
        }
        f.write_str(match self.per {
            Some(MemoryScope::Node) => "n",
            Some(MemoryScope::Cpu) => "c",
            None => "",
        })
    }
}
