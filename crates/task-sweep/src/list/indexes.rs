//! The indexes of a sweep's tasks, written as for Slurm's `--array`.

use std::fmt;

use crate::error::Error;
use crate::limits::MAX_TASKS;

/// Ascending ranges that neither overlap nor touch. Each includes both of its ends.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Indexes(Vec<(u64, u64)>);

impl Indexes {
    /// Returns the numbers from 0 up to `count`, which must be within the limits.
    pub(crate) fn counting(count: u64) -> Result<Self, Error> {
        match count {
            0 => Err(Error::NoTasks),
            1..=MAX_TASKS => Ok(Self(vec![(0, count - 1)])),
            _ => Err(Error::TooManyTasks),
        }
    }

    /// Parses `0-99,200,300-400:10`. The order does not matter, and a repeated number counts once.
    pub(crate) fn parse(text: &str) -> Result<Self, Error> {
        if text.trim().is_empty() {
            return Err(Error::NoTasks);
        }
        let terms = text.split(',').map(parse_term).collect::<Result<Vec<_>, _>>()?;
        let sizes = terms.iter().map(|(first, last, step)| u128::from((last - first) / step) + 1);
        if sizes.sum::<u128>() > MAX_TASKS.into() {
            return Err(Error::TooManyTasks);
        }
        let mut ranges = Vec::new();
        for (first, last, step) in terms {
            if step == 1 {
                ranges.push((first, last));
            } else {
                ranges
                    .extend((0..=(last - first) / step).map(|n| first + n * step).map(|n| (n, n)));
            }
        }
        ranges.sort_unstable();
        let mut indexes = Self::default();
        ranges.into_iter().for_each(|(first, last)| indexes.push(first, last));
        Ok(indexes)
    }

    /// Adds a range that starts no lower than the last one does.
    pub(crate) fn push(&mut self, first: u64, last: u64) {
        match self.0.last_mut() {
            Some((_, end)) if first <= end.saturating_add(1) => *end = last.max(*end),
            _ => self.0.push((first, last)),
        }
    }

    pub(crate) fn len(&self) -> u64 {
        self.0.iter().map(|(first, last)| last - first + 1).sum()
    }

    pub(crate) fn last(&self) -> Option<u64> {
        self.0.last().map(|(_, last)| *last)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = u64> {
        self.0.iter().flat_map(|&(first, last)| first..=last)
    }
}

impl fmt::Display for Indexes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (number, (first, last)) in self.0.iter().enumerate() {
            write!(f, "{}{first}", if number == 0 { "" } else { "," })?;
            if first != last {
                write!(f, "-{last}")?;
            }
        }
        Ok(())
    }
}

/// Returns the first number, the last number and the step.
fn parse_term(term: &str) -> Result<(u64, u64, u64), Error> {
    let refuse = |why: &str| {
        let shown: String = term.chars().take(60).collect();
        Error::invalid_tasks(format!("{shown:?} is not a valid range: {why}"))
    };
    if term.contains('%') {
        return Err(refuse("the numbers of jobs and slots limit how many tasks run at once"));
    }
    let number = |text: &str| match text.trim() {
        text if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_digit()) => {
            Err(refuse("write whole numbers from 0, as in 0-99,200 or 0-100:10"))
        }
        text => text.parse::<u64>().map_err(|_| refuse("a number must be below 2^64")),
    };
    let (range, step) = term.split_once(':').filter(|_| term.contains('-')).unwrap_or((term, "1"));
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    match (number(first)?, number(last)?, number(step)?) {
        (first, last, _) if first > last => Err(refuse("write the lower number first")),
        (_, _, 0) => Err(refuse("the step must be at least 1")),
        term => Ok(term),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_sorted_and_merged() {
        let table = [
            ("200, 0-99", "0-99,200"),
            ("3,1,2,2", "1-3"),
            ("0-10:5,6", "0,5-6,10"),
            ("007", "7"),
            ("18446744073709551615,18446744073709551615", "18446744073709551615"),
        ];
        for (text, normal) in table {
            assert_eq!(Indexes::parse(text).unwrap().to_string(), normal);
        }
    }

    #[test]
    fn bad_and_huge_ranges_are_refused_without_being_expanded() {
        let code = |text| Indexes::parse(text).unwrap_err().code();
        for text in ["5-1", "a", "1-", "-1", "1,,2", "1-9:0", "0-9%2", "1.5", "1:5", "+1", "1-2-3"]
        {
            assert_eq!(code(text), "invalid_tasks", "{text}");
        }
        for text in ["0-10000000", "0-18446744073709551615", "0-99999999999:2"] {
            assert_eq!(code(text), "too_many_tasks", "{text}");
        }
        assert_eq!(code(" "), "no_tasks");
        assert_eq!(Indexes::parse("1-10000000").unwrap().len(), MAX_TASKS);
    }
}
