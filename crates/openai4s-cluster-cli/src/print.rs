//! Results go to stdout and remarks to stderr. Neither panics on a closed pipe.

use std::fmt::Display;
use std::io::{self, Write};

use anstream::{AutoStream, ColorChoice};
use serde_json::ser::{Formatter, Serializer};

use crate::failure::Failure;

/// Has marks and the spinner follow the same rules as the help, `NO_COLOR` among them.
pub(crate) fn choose_colours() {
    console::set_colors_enabled(AutoStream::choice(&io::stdout()) != ColorChoice::Never);
    console::set_colors_enabled_stderr(AutoStream::choice(&io::stderr()) != ColorChoice::Never);
}

/// Prints one line of a result, as it is.
pub(crate) fn line(text: impl Display) -> Result<(), Failure> {
    writeln!(io::stdout().lock(), "{text}").map_err(Failure::output)
}

/// Prints one result as a line of JSON.
pub(crate) fn json(value: &impl serde::Serialize) -> Result<(), Failure> {
    let mut stdout = io::stdout().lock();
    let written = value.serialize(&mut json_to(&mut stdout)).map_err(io::Error::from);
    written.and_then(|()| stdout.write_all(b"\n")).map_err(Failure::output)
}

/// Writes JSON that cannot steer a terminal. serde_json itself escapes only ASCII's controls.
pub(crate) fn json_to<W: Write>(output: W) -> Serializer<W, impl Formatter> {
    struct Harmless;
    impl Formatter for Harmless {
        fn write_string_fragment<W: Write + ?Sized>(
            &mut self,
            to: &mut W,
            text: &str,
        ) -> io::Result<()> {
            if text.contains(steers) {
                to.write_all(harmless(text).as_bytes())
            } else {
                to.write_all(text.as_bytes())
            }
        }
    }
    Serializer::with_formatter(output, Harmless)
}

/// Prints a remark on stderr. It may quote outside text, so only its line breaks stay live.
pub(crate) fn note(text: impl Display) {
    let lines: Vec<_> = text.to_string().lines().map(harmless).collect();
    // With stderr gone there is nowhere to complain.
    let _ = io::stderr().write_all((lines.join("\n") + "\n").as_bytes());
}

/// Spells out the characters that would steer a terminal, in a form that is also valid in JSON.
pub(crate) fn harmless(text: &str) -> String {
    text.chars().fold(String::new(), |mut shown, c| {
        if steers(c) {
            shown += &format!("\\u{:04x}", u32::from(c));
        } else {
            shown.push(c);
        }
        shown
    })
}

pub(crate) fn steers(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}
