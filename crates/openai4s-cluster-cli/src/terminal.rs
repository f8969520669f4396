//! Escapes text from outside so that it cannot control a terminal, and writes to stderr.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{self, Write};

use rustix::termios::{OutputModes, tcgetattr};

/// Prints a message on stderr. It may quote outside text, so every control character other than
/// a line break is escaped.
pub(crate) fn note(text: impl Display) {
    let lines: Vec<_> = text.to_string().lines().map(escape).collect();
    // With stderr gone there is nowhere to complain.
    let _ = io::stderr().write_all(&for_stderr((lines.join("\n") + "\n").as_bytes()));
}

/// Adds a carriage return to each newline if stderr is a terminal in raw mode, which adds none.
pub(crate) fn for_stderr(bytes: &[u8]) -> Cow<'_, [u8]> {
    if tcgetattr(io::stderr()).is_ok_and(|it| !it.output_modes.contains(OutputModes::OPOST)) {
        Vec::from_iter(bytes.split(|&byte| byte == b'\n')).join(&b"\r\n"[..]).into()
    } else {
        bytes.into()
    }
}

/// Escapes the characters that would control a terminal, in a form that is also valid in JSON.
pub(crate) fn escape(text: &str) -> String {
    text.chars().fold(String::new(), |mut shown, c| {
        if needs_escape(c) {
            shown += &format!("\\u{:04x}", u32::from(c));
        } else {
            shown.push(c);
        }
        shown
    })
}

/// Returns `true` for a control character, or one that changes the direction of text.
pub(crate) fn needs_escape(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}
