//! Helpers that the values share for reading and printing text.

use std::fmt;

/// Returns `true` if the text is empty, or is a placeholder that Slurm prints when there is no
/// value.
///
/// Call it before you parse a value yourself. The getters of [`Row`](crate::Row) already return
/// `None` for these texts.
///
/// ```
/// assert!(["", "(null)", "None", "N/A", "None assigned"].into_iter().all(slurm_parse::is_nothing));
/// ```
#[doc(alias = "is_placeholder")]
#[doc(alias = "is_null")]
#[inline]
pub fn is_nothing(text: &str) -> bool {
    match text.as_bytes().first() {
        None => true,
        Some(b'(' | b'N' | b'n' | b'U' | b'u') => is_word_for_nothing(text),
        Some(_) => false,
    }
}

fn is_word_for_nothing(text: &str) -> bool {
    let words = ["(null)", "None", "Unknown", "N/A", "None assigned", "NOT_SET", "(none)"];
    words.iter().any(|word| word.eq_ignore_ascii_case(text))
}

/// Reads decimal digits and nothing else: unlike `str::parse`, no sign.
#[inline]
pub(crate) fn number<T: TryFrom<u64>>(text: &str) -> Option<T> {
    if text.is_empty() || text.len() > 19 {
        return None;
    }
    let mut value = 0_u64;
    for digit in text.bytes().map(|byte| byte.wrapping_sub(b'0')) {
        if digit > 9 {
            return None;
        }
        value = value * 10 + u64::from(digit);
    }
    T::try_from(value).ok()
}

/// Reads a count. A spreadsheet or pandas writes 1 as `1.0` in a column that has empty cells.
#[inline]
pub(crate) fn count(text: &str) -> Option<u64> {
    number(text).or_else(|| number(without_zero_fraction(text)))
}

/// Returns `12` for `12.0` or `12.00`, and any other text unchanged.
pub(crate) fn without_zero_fraction(text: &str) -> &str {
    match text.split_once('.') {
        Some((whole, zeros)) if !zeros.is_empty() && zeros.bytes().all(|b| b == b'0') => whole,
        _ => text,
    }
}

/// Splits off the leading ASCII digits.
#[inline]
pub(crate) fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

/// `str::strip_prefix`, in any letter case.
#[inline]
pub(crate) fn strip_word<'a>(text: &'a str, word: &str) -> Option<&'a str> {
    let (head, rest) = text.split_at_checked(word.len())?;
    head.eq_ignore_ascii_case(word).then_some(rest)
}

/// Gives a value that is written in pieces the width that `f` asks for.
pub(crate) fn pad(value: &dyn fmt::Display, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    f.pad(&value.to_string())
}
