//! Bytes, however they were saved and however they arrive, to text with `\n` for a line end.

use super::colour::ColourFilter;

/// What may stand before `\n` as a part of the line end: CR, and ASCII's record separator.
const BEFORE_NEWLINE: [char; 2] = ['\r', '\x1e'];

type Unit = fn([u8; 2]) -> u16;

#[derive(Debug, Default)]
pub(super) struct Decoder {
    /// How to read a unit of UTF-16, if a byte order mark announced it.
    utf16: Option<Unit>,
    started: bool,
    /// The start of a character whose end has not arrived.
    pending: Vec<u8>,
    pub(super) line_ends: LineEnds,
    /// Set once the input has turned out to be coloured.
    colour_filter: Option<ColourFilter>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum LineEnds {
    #[default]
    LfOrCrLf,
    Cr,
    /// Values are to be kept byte for byte.
    Untouched,
}

impl Decoder {
    /// Removes escape sequences from `text` after its first `fixed` bytes, and from all later input.
    pub(super) fn remove_colours(&mut self, text: &mut String, fixed: usize) {
        let plain = self.colour_filter.get_or_insert_default().apply(&text.split_off(fixed));
        // A sequence may have stood between the CR and the LF of a line end.
        self.line_ends.push(&plain, text, fixed);
    }

    /// Appends to `text`, of which the first `fixed` bytes must not change. No bytes mean the end.
    pub(super) fn decode(&mut self, bytes: &[u8], text: &mut String, fixed: usize) {
        let (last, mut joined) = (bytes.is_empty(), std::mem::take(&mut self.pending));
        let mut bytes = if joined.is_empty() {
            bytes
        } else {
            joined.extend_from_slice(bytes);
            &joined
        };
        if !self.started && (bytes.len() >= 3 || last) {
            self.started = true;
            (self.utf16, bytes) = match bytes {
                [0xef, 0xbb, 0xbf, rest @ ..] => (None, rest),
                [0xff, 0xfe, rest @ ..] => (Some(u16::from_le_bytes as Unit), rest),
                [0xfe, 0xff, rest @ ..] => (Some(u16::from_be_bytes as Unit), rest),
                _ => (None, bytes),
            };
        }
        let mut push = |piece: &str| match &mut self.colour_filter {
            Some(filter) => self.line_ends.push(&filter.apply(piece), text, fixed),
            None => self.line_ends.push(piece, text, fixed),
        };
        let used = match self.utf16 {
            _ if !self.started => 0,
            Some(unit) => utf16(bytes, unit, last, &mut push),
            None => utf8(bytes, last, &mut push),
        };
        self.pending = bytes[used..].to_vec();
    }
}

/// Each bad byte becomes one U+FFFD, so that a table's columns can still be counted in bytes.
fn utf8(bytes: &[u8], last: bool, push: &mut impl FnMut(&str)) -> usize {
    if let Ok(text) = str::from_utf8(bytes) {
        push(text);
        return bytes.len();
    }
    let mut used = 0;
    for chunk in bytes.utf8_chunks() {
        push(chunk.valid());
        used += chunk.valid().len();
        if !last && used + chunk.invalid().len() == bytes.len() {
            break;
        }
        chunk.invalid().iter().for_each(|_| push("\u{fffd}"));
        used += chunk.invalid().len();
    }
    used
}

fn utf16(bytes: &[u8], unit: Unit, last: bool, push: &mut impl FnMut(&str)) -> usize {
    let mut units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
    units.pop_if(|unit| !last && (0xd800..0xdc00).contains(unit));
    push(&String::from_utf16_lossy(&units));
    units.len() * 2
}

impl LineEnds {
    fn push(self, piece: &str, text: &mut String, fixed: usize) {
        let is_plain = || {
            memchr::memchr2(b'\r', 0x1e, piece.as_bytes()).is_none()
                && !text.ends_with(BEFORE_NEWLINE)
        };
        if self == Self::Untouched || is_plain() {
            text.push_str(piece);
        } else if self == Self::Cr {
            text.push_str(&piece.replace('\r', "\n"));
        } else {
            for (index, line) in piece.split('\n').enumerate() {
                if index > 0 {
                    text.truncate(fixed + text[fixed..].trim_end_matches(BEFORE_NEWLINE).len());
                    text.push('\n');
                }
                text.push_str(line);
            }
        }
    }
}
