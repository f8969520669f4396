//! A set of tasks, by their positions.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Ascending ranges that are not empty, and neither overlap nor touch. Each excludes its end.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<(u32, u32)>")]
pub(crate) struct Positions(Vec<(u32, u32)>);

impl From<Vec<(u32, u32)>> for Positions {
    fn from(ranges: Vec<(u32, u32)>) -> Self {
        let mut set = Self::default();
        ranges.into_iter().for_each(|(start, end)| set.add(start..end));
        set
    }
}

impl Positions {
    pub(crate) fn len(&self) -> u32 {
        self.0.iter().map(|(start, end)| end - start).sum()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the position after the last one.
    pub(crate) fn end(&self) -> u32 {
        self.0.last().map_or(0, |(_, end)| *end)
    }

    pub(crate) fn contains(&self, position: u32) -> bool {
        let next = self.0.partition_point(|(_, end)| *end <= position);
        self.0.get(next).is_some_and(|(start, _)| *start <= position)
    }

    pub(crate) fn insert(&mut self, position: u32) {
        self.add(position..position.saturating_add(1));
    }

    fn add(&mut self, Range { mut start, mut end }: Range<u32>) {
        if start >= end {
            return;
        }
        let from = self.0.partition_point(|(_, other_end)| *other_end < start);
        let to = self.0.partition_point(|(other_start, _)| *other_start <= end);
        if from < to {
            (start, end) = (start.min(self.0[from].0), end.max(self.0[to - 1].1));
        }
        self.0.splice(from..to, [(start, end)]);
    }

    pub(crate) fn extend(&mut self, other: &Self) {
        other.0.iter().for_each(|&(start, end)| self.add(start..end));
    }

    pub(crate) fn without(&self, other: &Self) -> Self {
        let mut rest = Self::default();
        for &(mut start, end) in &self.0 {
            let overlapping = other.0.iter().skip(other.0.partition_point(|it| it.1 <= start));
            for &(cut_start, cut_end) in overlapping.take_while(|it| it.0 < end) {
                rest.add(start..cut_start);
                start = cut_end;
            }
            rest.add(start..end);
        }
        rest
    }

    pub(crate) fn pop_first(&mut self) -> Option<u32> {
        let (start, end) = self.0.first_mut()?;
        let position = *start;
        *start += 1;
        if start == end {
            self.0.remove(0);
        }
        Some(position)
    }

    /// Removes and returns the lowest `count` positions.
    pub(crate) fn take_first(&mut self, mut count: u32) -> Self {
        let mut taken = Self::default();
        for &(start, end) in &self.0 {
            let length = count.min(end - start);
            taken.add(start..start + length);
            count -= length;
        }
        *self = self.without(&taken);
        taken
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn ranges_behave_as_a_set_of_numbers() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut some = || BTreeSet::from_iter((0..random.u32(..40)).map(|_| random.u32(..40)));
        let of =
            |set: &BTreeSet<u32>| Positions::from(Vec::from_iter(set.iter().map(|n| (*n, n + 1))));
        for count in (0..500).map(|round| round % 20) {
            let (a, b) = (some(), some());
            assert_eq!(of(&a).without(&of(&b)), of(&(&a - &b)));
            let mut both = of(&a);
            both.extend(&of(&b));
            assert_eq!(both, of(&(&a | &b)));
            assert!((0..41).all(|n| of(&a).contains(n) == a.contains(&n)));
            let mut rest = of(&a);
            assert_eq!(
                rest.take_first(count),
                of(&a.iter().take(count as usize).copied().collect())
            );
            assert_eq!(rest.pop_first(), a.iter().nth(count as usize).copied());
        }
    }
}
