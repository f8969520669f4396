use std::fmt;
use std::str::FromStr;

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::Offset;

use super::digits::three_pairs;
use super::error::ValueError;
use super::text::{number, pad};

/// A point in time. The variant depends on the format that `SLURM_TIME_FORMAT` chose.
///
/// ```
/// let time: slurm_parse::Timestamp = "2026-03-03T10:00:00+01:00".parse()?;
/// assert_eq!(time.unix(), Some(1_772_528_400));
/// # Ok::<(), slurm_parse::ValueError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
// With every payload on a word boundary, moving a value that was just made does not stall.
#[repr(u64)]
pub enum Timestamp {
    /// `2026-03-03T10:00:00`, the default format. It is in the tool's time zone, which is not
    /// printed. Add a zone with [`jiff`](crate::jiff), which this crate re-exports.
    Local(DateTime),
    /// Seconds since 1970: from `SLURM_TIME_FORMAT=%s`, from JSON, or from a time with an offset.
    /// In text, a [`Row`](crate::Row) gives this only for ten digits, and not for `20260303` or
    /// `1000`.
    Unix(i64),
    /// `Ystday 10:00`, or a site's own format. It is kept as printed, because its date cannot be
    /// known for sure.
    Other(Box<str>),
}

impl Timestamp {
    /// Returns the seconds since 1970, if they are known without a time zone.
    #[inline]
    pub fn unix(&self) -> Option<i64> {
        if let Self::Unix(seconds) = self { Some(*seconds) } else { None }
    }

    /// Returns the seconds since 1970, taking a local time to be `offset` seconds ahead of UTC.
    /// Returns `None` for [`Timestamp::Other`], and for an offset of 26 hours or more.
    ///
    /// ```
    /// let time: slurm_parse::Timestamp = "1970-01-02T01:00:30".parse()?;
    /// assert_eq!(time.unix_at(3600), Some(86_430));
    /// # Ok::<(), slurm_parse::ValueError>(())
    /// ```
    #[inline(always)]
    pub fn unix_at(&self, offset: i32) -> Option<i64> {
        let Self::Local(time) = self else { return self.unix() };
        Some(Offset::from_seconds(offset).ok()?.to_timestamp(*time).ok()?.as_second())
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
                _ if standard_time(clock.as_bytes()).is_some()
                    && is_custom(text)
                    && zone.starts_with(' ') =>
                {
                    Ok(Self::Other(text.into()))
                }
                _ => Err(invalid()),
            };
        }
        if is_custom(text) { Ok(Self::Other(text.into())) } else { Err(invalid()) }
    }
}

/// Whether it has the ten digits of `%s` since 2001. Any other number is cut, or of another format.
pub(crate) fn is_epoch(text: &str) -> bool {
    text.len() == 10 && number::<u64>(text).is_some()
}

/// Whether `strftime` could have printed it: Slurm's relative forms, or digits in groups.
fn is_custom(text: &str) -> bool {
    let groups = text.split(|c: char| !c.is_ascii_digit()).filter(|group| !group.is_empty());
    text.len() <= 64
        && groups.count() >= 2
        && text.chars().all(|c| c.is_alphanumeric() || " :-/.,+_".contains(c))
        && !text.ends_with(['+', '-', ':'])
}

/// Reads `2026-03-03T10:00:00`, and nothing of another shape.
#[inline(always)]
pub(crate) fn standard_time(text: &[u8]) -> Option<DateTime> {
    let text: &[u8; 19] = text.try_into().ok()?;
    let [millennium @ b'0'..=b'9', century @ b'0'..=b'9', ..] = *text else { return None };
    let [year, month, day] = three_pairs(*text[2..].first_chunk()?, b'-')?;
    let [hour, minute, second] = three_pairs(*text.last_chunk()?, b':')?;
    if !matches!(text[10], b'T' | b't' | b' ') {
        return None;
    }
    let centuries = i16::from((millennium - b'0') * 10 + (century - b'0'));
    let date = Date::new(centuries * 100 + i16::from(year), month, day).ok()?;
    Some(DateTime::from_parts(date, Time::new(hour, minute, second, 0).ok()?))
}

impl FromStr for Timestamp {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        standard_time(text.as_bytes())
            .map_or_else(|| Self::from_unusual(text), |time| Ok(Self::Local(time)))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if f.width().is_some() {
            return pad(self, f);
        }
        match self {
            Self::Local(time) => write!(f, "{time}"),
            Self::Unix(seconds) => write!(f, "{seconds}"),
            Self::Other(text) => f.write_str(text),
        }
    }
}
