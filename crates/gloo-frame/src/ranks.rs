//! Sets of ranks, as errors and tallies name them.

use std::collections::BTreeMap;
use std::fmt;

/// How many sides a message lists. Each of 4,096 ranks could have a different value.
const SIDES_SHOWN: usize = 16;

/// A set of ranks. It displays as `rank 3` or `ranks 0-2,5`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ranks(Vec<usize>);

impl Ranks {
    /// Returns the ranks in ascending order.
    #[must_use]
    pub fn as_slice(&self) -> &[usize] {
        &self.0
    }

    /// Returns `true` if the set is empty.
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl FromIterator<usize> for Ranks {
    fn from_iter<I: IntoIterator<Item = usize>>(ranks: I) -> Self {
        let mut ranks = Vec::from_iter(ranks);
        ranks.sort_unstable();
        ranks.dedup();
        Self(ranks)
    }
}

impl fmt::Display for Ranks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut before = match self.0.len() {
            0 => return f.write_str("no rank"),
            1 => "rank ",
            _ => "ranks ",
        };
        for run in self.0.chunk_by(|low, high| high - low == 1) {
            match run {
                [first, .., last] => write!(f, "{before}{first}-{last}")?,
                _ => write!(f, "{before}{}", run[0])?,
            }
            before = ",";
        }
        Ok(())
    }
}

/// Describes a disagreement: each distinct value, with the ranks that sent it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sides<T>(Vec<(T, Ranks)>);

impl<T> Sides<T> {
    /// Iterates over the values and their ranks, ordered by lowest rank. There are at least two.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&T, &Ranks)> {
        self.0.iter().map(|(value, ranks)| (value, ranks))
    }
}

/// Succeeds if every rank gave the same value, and otherwise sorts the ranks into sides.
pub(crate) fn all_equal<T: Ord>(values: impl Iterator<Item = T> + Clone) -> Result<(), Sides<T>> {
    let mut rest = values.clone();
    if rest.next().is_none_or(|first| rest.all(|value| value == first)) {
        return Ok(());
    }
    let mut sides = BTreeMap::<T, Ranks>::new();
    for (rank, value) in values.enumerate() {
        sides.entry(value).or_default().0.push(rank);
    }
    let mut sides = Vec::from_iter(sides);
    sides.sort_by_key(|(_, ranks)| ranks.0.first().copied());
    Err(Sides(sides))
}

impl<T: fmt::Display> fmt::Display for Sides<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (shown, rest) = self.0.split_at(self.0.len().min(SIDES_SHOWN));
        for (index, (value, ranks)) in shown.iter().enumerate() {
            write!(f, "{}{value} on {ranks}", if index == 0 { "" } else { ", " })?;
        }
        if !rest.is_empty() {
            let ranks: Ranks = rest.iter().flat_map(|(_, ranks)| &ranks.0).copied().collect();
            write!(f, ", and {} more on {ranks}", rest.len())?;
        }
        Ok(())
    }
}
