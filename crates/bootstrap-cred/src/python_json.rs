//! Strings and floats as Python's `json.dumps` writes them, because those bytes are signed.

use std::fmt::{self, Display, Formatter, Write};

/// A JSON string in printable ASCII.
pub(crate) struct Text<'a>(pub(crate) &'a str);

impl Display for Text<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        if self.0.bytes().all(|byte| matches!(byte, b' '..=b'~') && !matches!(byte, b'"' | b'\\')) {
            return f.write_str(self.0).and_then(|()| f.write_char('"'));
        }
        for c in self.0.chars() {
            match c {
                '"' => f.write_str("\\\"")?,
                '\\' => f.write_str("\\\\")?,
                '\u{8}' => f.write_str("\\b")?,
                '\u{c}' => f.write_str("\\f")?,
                '\n' => f.write_str("\\n")?,
                '\r' => f.write_str("\\r")?,
                '\t' => f.write_str("\\t")?,
                ' '..='~' => f.write_char(c)?,
                _ => {
                    for unit in c.encode_utf16(&mut [0; 2]) {
                        write!(f, "\\u{unit:04x}")?;
                    }
                }
            }
        }
        f.write_char('"')
    }
}

/// A finite float that is not negative, as Python's `repr`.
pub(crate) struct Float(pub(crate) f64);

impl Display for Float {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        // Where two shortest spellings are equally near, serde_json picks the one that Python
        // picks, and the standard library does not.
        let text = serde_json::Value::from(self.0).to_string();
        if self.0 == 0.0 || (1e-4..1e16).contains(&self.0) {
            return f.write_str(&text);
        }
        let (mantissa, exponent) = text.split_once('e').unwrap_or((&text, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let padded = [whole, fraction].concat();
        let digits = padded.trim_start_matches('0');
        let exponent = exponent.parse::<isize>().unwrap_or(0) + digits.len() as isize
            - fraction.len() as isize
            - 1;
        let (first, rest) = digits.trim_end_matches('0').split_at_checked(1).unwrap_or(("0", ""));
        let point = if rest.is_empty() { "" } else { "." };
        write!(f, "{first}{point}{rest}e{exponent:+03}")
    }
}

/// Whether the JSON text opens an object. Serde would also fill a struct from an array.
pub(crate) fn is_object(json: &[u8]) -> bool {
    json.trim_ascii_start().starts_with(b"{")
}
