use std::fmt;
use std::str::FromStr;

use jiff::civil::{Date, DateTime, Time};

use super::{ValueError, number};

/// A point in time, in the shape that `SLURM_TIME_FORMAT` gave it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Timestamp {
    /// `2026-03-03T10:00:00`, the default: a wall clock in the tool's zone, which is not printed.
    Local(DateTime),
    /// Seconds since 1970: from `SLURM_TIME_FORMAT=%s`, from JSON, or from a time with an offset.
    Unix(i64),
    /// `Ystday 10:00`, or a site's own format. It is kept as printed, since its date is a guess.
    Other(Box<str>),
}

impl Timestamp {
    /// Seconds since 1970, where the text said so without the help of a time zone.
    pub fn unix(&self) -> Option<i64> {
        if let Self::Unix(seconds) = self { Some(*seconds) } else { None }
    }

    /// Whether this is surely the earlier one. Two shapes of time cannot be compared.
    pub(crate) fn is_before(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Local(this), Self::Local(other)) => this < other,
            (Self::Unix(this), Self::Unix(other)) => this < other,
            _ => false,
        }
    }

    fn from_unusual(text: &str) -> Result<Self, ValueError> {
        const SHAPE: &[u8] = b"0000-00-00T00:00:00";
        let invalid = || ValueError::invalid(text, "a time such as 2026-03-03T10:00:00");
        if let Some(seconds) = number(text) {
            return Ok(Self::Unix(seconds));
        }
        let fits = |(b, shape): (u8, &u8)| match shape {
            b'0' => b.is_ascii_digit(),
            b'T' => b"Tt ".contains(&b),
            _ => b == *shape,
        };
        let is_standard = text.bytes().zip(SHAPE).all(fits);
        // A date, or a time to the minute, is a format that sites choose. `#` fills a narrow column.
        if (is_standard && matches!(text.len(), 5..=9 | 11..=15 | 17 | 18)) || text.starts_with('#')
        {
            return Err(ValueError::truncated(text));
        }
        if is_standard && text.len() >= SHAPE.len() {
            let instant = text.parse::<jiff::Timestamp>().ok().map(|time| time.as_second());
            let (clock, zone) = text.split_at(SHAPE.len());
            return match instant {
                Some(seconds @ 0..) => Ok(Self::Unix(seconds)),
                _ if standard(clock).is_some() && is_custom(text) && zone.starts_with(' ') => {
                    Ok(Self::Other(text.into()))
                }
                _ => Err(invalid()),
            };
        }
        if is_custom(text) { Ok(Self::Other(text.into())) } else { Err(invalid()) }
    }
}

/// Whether `strftime` could have printed it: Slurm's relative forms, or digits in groups.
fn is_custom(text: &str) -> bool {
    let groups = text.split(|c: char| !c.is_ascii_digit()).filter(|group| !group.is_empty());
    text.len() <= 64
        && groups.count() >= 2
        && text.chars().all(|c| c.is_alphanumeric() || " :-/.,+_".contains(c))
        && !text.ends_with(['+', '-', ':'])
}

#[inline]
fn standard(text: &str) -> Option<DateTime> {
    let b: &[u8; 19] = text.as_bytes().try_into().ok()?;
    let separated = [b[4], b[7], b[13], b[16]] == *b"--::" && matches!(b[10], b'T' | b't' | b' ');
    let digits =
        [0, 1, 2, 3, 5, 6, 8, 9, 11, 12, 14, 15, 17, 18].map(|at| b[at].wrapping_sub(b'0'));
    if !separated || digits.iter().fold(false, |bad, &digit| bad | (digit > 9)) {
        return None;
    }
    let pair = |index: usize| (digits[2 * index] * 10 + digits[2 * index + 1]).cast_signed();
    let year = i16::from(pair(0)) * 100 + i16::from(pair(1));
    let date = Date::new(year, pair(2), pair(3)).ok()?;
    Some(DateTime::from_parts(date, Time::new(pair(4), pair(5), pair(6), 0).ok()?))
}

impl FromStr for Timestamp {
    type Err = ValueError;

    #[inline]
    fn from_str(text: &str) -> Result<Self, ValueError> {
        standard(text).map_or_else(|| Self::from_unusual(text), |time| Ok(Self::Local(time)))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(time) => write!(f, "{time}"),
            Self::Unix(seconds) => write!(f, "{seconds}"),
            Self::Other(text) => f.write_str(text),
        }
    }
}
