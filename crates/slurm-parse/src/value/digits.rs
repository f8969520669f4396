//! Reads digits eight bytes at a time. A loop over a number's digits ends where the processor cannot
//! foresee it, which costs more than the rest of the field.

const ZEROS: u64 = each(b'0');

const fn each(byte: u8) -> u64 {
    u64::from_le_bytes([byte; 8])
}

/// The top bit of each byte that is above its limit. Only the first that is set can be trusted.
#[inline(always)]
fn above(word: u64, limits: u64) -> u64 {
    (word.wrapping_add(each(0x7f) - limits) | word) & each(0x80)
}

/// The number of up to eight digits that starts at `at`, and how many digits it has.
/// It gives `None` for a text of under eight bytes.
#[inline(always)]
pub(crate) fn number_at(text: &[u8], at: usize) -> Option<(u32, usize)> {
    let start = at.min(text.len().checked_sub(8)?);
    let word = u64::from_le_bytes(*text[start..].first_chunk()?);
    let digits = word.checked_shr(8 * (at - start) as u32)? ^ ZEROS;
    let count = above(digits, each(9)).trailing_zeros() / 8;
    let digits = digits.checked_shl(64 - 8 * count)?;
    let twos = (digits.wrapping_mul(1 + (10 << 8)) >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = (twos.wrapping_mul(1 + (100 << 16)) >> 16) & 0x0000_ffff_0000_ffff;
    Some(((fours.wrapping_mul(1 + (10_000 << 32)) >> 32) as u32, count as usize))
}

/// The three numbers of `12:34:56`, with `mark` in the place of the colons.
#[inline(always)]
pub(super) fn three_pairs(text: [u8; 8], mark: u8) -> Option<[i8; 3]> {
    let shape =
        |digit, mark| u64::from_le_bytes([digit, digit, mark, digit, digit, mark, digit, digit]);
    let digits = u64::from_le_bytes(text) ^ shape(b'0', mark);
    let pairs = digits.wrapping_mul(10).wrapping_add(digits >> 8);
    (above(digits, shape(9, 0)) == 0).then_some([
        pairs as i8,
        (pairs >> 24) as i8,
        (pairs >> 48) as i8,
    ])
}
