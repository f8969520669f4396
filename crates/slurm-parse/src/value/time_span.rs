use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use super::error::ValueError;
use super::text::{count, number, pad, strip_word};

/// A duration, or a special value such as `UNLIMITED` that Slurm prints for a time limit.
///
/// It accepts `MM`, `MM:SS`, `HH:MM:SS`, `D-HH`, `D-HH:MM` and `D-HH:MM:SS` as Slurm does, and the
/// fraction of a second in sacct's CPU times (`01:02.345`).
///
/// ```
/// let limit: slurm_parse::TimeSpan = "1-06".parse()?;
/// assert_eq!(limit.duration(), Some(std::time::Duration::from_secs(30 * 3600)));
/// # Ok::<(), slurm_parse::ValueError>(())
/// ```
#[doc(alias = "Duration")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TimeSpan {
    /// A finite duration.
    Finite(Duration),
    /// `UNLIMITED`, `infinite` or `-1`.
    Unlimited,
    /// `Partition_Limit`: the partition's own time limit applies.
    PartitionLimit,
    /// `INVALID`: a negative or overlong time, as when clocks disagree.
    Invalid,
}

impl TimeSpan {
    const WORDS: [(Self, &str); 5] = [
        (Self::Unlimited, "UNLIMITED"),
        (Self::Unlimited, "infinite"),
        (Self::Unlimited, "-1"),
        (Self::PartitionLimit, "Partition_Limit"),
        (Self::Invalid, "INVALID"),
    ];

    /// Returns the duration, or `None` for a special value.
    pub fn duration(self) -> Option<Duration> {
        if let Self::Finite(duration) = self { Some(duration) } else { None }
    }

    /// Reads a column in which a bare number counts `unit` seconds.
    #[inline]
    pub(crate) fn with_unit(text: &str, unit: u64) -> Result<Self, ValueError> {
        match count(text).and_then(|count| count.checked_mul(unit)) {
            Some(seconds) => Ok(Self::Finite(Duration::from_secs(seconds))),
            None => Self::from_clock(text),
        }
    }

    /// Reads a time limit that a table cut short. Limits are whole minutes, so `365-00:00+` has
    /// lost nothing.
    pub(crate) fn limit_from_prefix(prefix: &str) -> Option<Self> {
        let mut words = Self::WORDS.iter().filter(|(_, word)| strip_word(word, prefix).is_some());
        if let (Some(&(span, _)), None) = (words.next(), words.next()) {
            return Some(span);
        }
        let minutes = prefix.get(..prefix.find('-')? + "-HH:MM".len())?;
        clock(minutes).map(Self::Finite)
    }

    fn from_clock(text: &str) -> Result<Self, ValueError> {
        if text.ends_with('+') {
            return Err(ValueError::truncated(text));
        }
        let word = || Self::WORDS.iter().find(|(_, word)| word.eq_ignore_ascii_case(text));
        clock(text).map(Self::Finite).or_else(|| Some(word()?.0)).ok_or_else(|| {
            ValueError::invalid(text, "a duration such as 45:00, 02:30:00, 1-06 or UNLIMITED")
        })
    }
}

fn clock(text: &str) -> Option<Duration> {
    let (text, nanos) = match text.split_once('.') {
        Some((whole, fraction)) if whole.contains(':') && fraction.len() <= 9 => {
            (whole, number::<u32>(fraction)? * 10_u32.pow(9 - fraction.len() as u32))
        }
        Some(_) => return None,
        None => (text, 0),
    };
    let (days, rest) = match text.split_once('-') {
        Some((days, rest)) => (Some(number::<u64>(days)?), rest),
        None => (None, text),
    };
    let units: &[u64] = match (days, rest.bytes().filter(|&b| b == b':').count()) {
        (None, 0 | 1) => &[60, 1],
        (_, 2) => &[3600, 60, 1],
        (Some(_), 0 | 1) if nanos == 0 => &[3600, 60],
        _ => return None,
    };
    let mut seconds = days.unwrap_or(0).checked_mul(86_400)?;
    for (part, unit) in rest.split(':').zip(units) {
        seconds = seconds.checked_add(number::<u64>(part)?.checked_mul(*unit)?)?;
    }
    Some(Duration::new(seconds, nanos))
}

impl FromStr for TimeSpan {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        Self::with_unit(text, 60)
    }
}

impl fmt::Display for TimeSpan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if f.width().is_some() {
            return pad(self, f);
        }
        let duration = match self {
            Self::Finite(duration) => duration,
            Self::Unlimited => return f.write_str("UNLIMITED"),
            Self::PartitionLimit => return f.write_str("Partition_Limit"),
            Self::Invalid => return f.write_str("INVALID"),
        };
        let (all, nanos) = (duration.as_secs(), duration.subsec_nanos());
        if all >= 86_400 {
            write!(f, "{}-", all / 86_400)?;
        }
        if all >= 3600 || nanos == 0 {
            write!(f, "{:02}:", all / 3600 % 24)?;
        }
        write!(f, "{:02}:{:02}", all / 60 % 60, all % 60)?;
        match nanos {
            0 => Ok(()),
            _ if nanos.is_multiple_of(1_000_000) => write!(f, ".{:03}", nanos / 1_000_000),
            _ => write!(f, ".{nanos:09}"),
        }
    }
}
