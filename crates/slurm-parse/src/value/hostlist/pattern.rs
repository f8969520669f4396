//! The grammar and the limits of one pattern, such as `n[01-04,09]`.

use crate::value::error::ValueError;
use crate::value::text::number;

pub(super) const MAX_HOSTS: u64 = 1 << 20;
pub(super) const MAX_NAME: usize = 255;

/// Numbers from `first` to `last`, padded with zeros to `width`.
#[derive(Clone, Copy, Debug)]
pub(super) struct NumberRange {
    pub(super) first: u64,
    pub(super) last: u64,
    pub(super) width: usize,
}

impl NumberRange {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let range = Self { first: number(first)?, last: number(last)?, width: first.len() };
        (range.first <= range.last).then_some(range)
    }
}

pub(super) fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_' | b'.' | 0x80..)
}

pub(super) fn invalid(text: &str) -> ValueError {
    ValueError::invalid(text, "a host list such as n[01-04,09],gpu7")
}

pub(super) fn too_many(text: &str) -> ValueError {
    ValueError::too_large(text, "1,048,576 hosts")
}

/// Splits off the first pattern. A comma between brackets does not end it.
pub(super) fn first_pattern(text: &str) -> (&str, &str) {
    let mut inside = false;
    let end = text.bytes().position(|byte| {
        inside = byte == b'[' || (inside && byte != b']');
        !inside && (byte == b',' || byte.is_ascii_whitespace())
    });
    end.map_or((text, ""), |end| (&text[..end], &text[end + 1..]))
}

/// Checks one pattern of the list `whole`, and counts its hosts.
pub(super) fn count(pattern: &str, whole: &str) -> Result<u64, ValueError> {
    let (mut hosts, mut longest, mut rest) = (1_u64, 0, pattern);
    while !rest.is_empty() {
        let (literal, after) = rest.split_at(rest.bytes().take_while(|&b| is_name_byte(b)).count());
        longest += literal.len();
        if after.is_empty() {
            break;
        }
        let inner = after.strip_prefix('[').ok_or_else(|| invalid(whole))?;
        let (ranges, after) = inner.split_once(']').ok_or_else(|| ValueError::truncated(whole))?;
        let (mut numbers, mut widest) = (0_u64, 0);
        for text in ranges.split(',') {
            let range = NumberRange::parse(text).ok_or_else(|| invalid(whole))?;
            numbers = numbers.saturating_add(range.last - range.first + 1);
            widest = widest.max(range.width).max(range.last.max(1).ilog10() as usize + 1);
        }
        (hosts, longest, rest) = (hosts.saturating_mul(numbers), longest + widest, after);
    }
    if longest > MAX_NAME {
        return Err(ValueError::too_large(whole, "255 bytes for a host's name"));
    }
    Ok(hosts)
}
