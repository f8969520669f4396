use super::name::HostName;
use super::pattern::{NumberRange, first_pattern};

/// An iterator over the names of a [`HostList`](super::HostList), in Slurm's order.
#[derive(Clone, Debug)]
pub struct Hosts<'a> {
    patterns: &'a str,
    left: usize,
    /// The brackets of the current pattern.
    brackets: Vec<Bracket<'a>>,
    /// The current name.
    name: String,
}

/// One pair of brackets, and the number in it that the current name has.
#[derive(Clone, Debug)]
struct Bracket<'a> {
    all: &'a str,
    later: &'a str,
    range: NumberRange,
    /// The text between this bracket and the next.
    after: &'a str,
    /// Where its number starts in the name.
    offset: usize,
}

impl Bracket<'_> {
    /// Moves to the next number. At the end it starts again, and returns false.
    #[inline]
    fn increment(&mut self) -> bool {
        if self.range.first < self.range.last {
            self.range.first += 1;
            return true;
        }
        let more = !self.later.is_empty();
        let ranges = if more { self.later } else { self.all };
        let (first, later) = ranges.split_once(',').unwrap_or((ranges, ""));
        (self.range, self.later) = (NumberRange::parse(first).unwrap_or(self.range), later);
        more
    }

    #[inline]
    fn write(&mut self, name: &mut String) {
        self.offset = name.len();
        let (mut digits, mut start, mut value) = ([b'0'; 20], 20, self.range.first);
        while value > 0 {
            start -= 1;
            digits[start] += (value % 10) as u8;
            value /= 10;
        }
        for &digit in &digits[start.min(20 - self.range.width)..] {
            name.push(char::from(digit & 0x7f));
        }
        if !self.after.is_empty() {
            name.push_str(self.after);
        }
    }
}

impl<'a> Hosts<'a> {
    pub(super) fn new(patterns: &'a str, left: usize) -> Self {
        Self { patterns, left, brackets: Vec::new(), name: String::new() }
    }

    fn start_pattern(&mut self) {
        let pattern;
        (pattern, self.patterns) = first_pattern(self.patterns);
        let mut pieces = pattern.split('[');
        pieces.next().unwrap_or_default().clone_into(&mut self.name);
        self.brackets.clear();
        for (all, after) in pieces.filter_map(|piece| piece.split_once(']')) {
            let range = NumberRange { first: 0, last: 0, width: 1 };
            let mut bracket = Bracket { all, later: "", range, after, offset: 0 };
            bracket.increment();
            bracket.write(&mut self.name);
            self.brackets.push(bracket);
        }
    }

    /// Nine times in ten, the next name differs only in its last character.
    #[inline]
    fn bump_last_digit(&mut self) -> bool {
        let Some(Bracket { range, after: "", .. }) = self.brackets.last_mut() else { return false };
        let digit = (range.first % 10) as u8;
        if range.first == range.last || digit == 9 {
            return false;
        }
        range.first += 1;
        self.name.truncate(self.name.len() - 1);
        self.name.push(char::from(b'1' + digit));
        true
    }

    /// Moves to the next name, and returns the leftmost bracket that changed. In Slurm the last
    /// bracket changes fastest, and then the others from left to right.
    #[inline]
    fn increment(&mut self) -> Option<usize> {
        let (last, others) = self.brackets.split_last_mut()?;
        if last.increment() {
            return Some(others.len());
        }
        others.iter_mut().any(Bracket::increment).then_some(0)
    }

    fn advance(&mut self) {
        match self.increment() {
            Some(moved) => {
                self.name.truncate(self.brackets[moved].offset);
                self.brackets[moved..].iter_mut().for_each(|bracket| bracket.write(&mut self.name));
            }
            None => self.start_pattern(),
        }
    }
}

impl Iterator for Hosts<'_> {
    type Item = HostName;

    #[inline]
    fn next(&mut self) -> Option<HostName> {
        self.left = self.left.checked_sub(1)?;
        if !self.bump_last_digit() {
            self.advance();
        }
        Some(HostName::new(&self.name))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl ExactSizeIterator for Hosts<'_> {}
