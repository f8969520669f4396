//! Results go to stdout and remarks to stderr. Neither panics on a closed pipe.

use std::fmt::Display;
use std::io::{self, Write};

use anstream::{AutoStream, ColorChoice};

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
    line(harmless(&serde_json::to_string(value).map_err(|error| Failure::output(error.into()))?))
}

/// Prints a remark on stderr. It may quote outside text, so only its line breaks stay live.
pub(crate) fn note(text: impl Display) {
    let lines: Vec<_> = text.to_string().lines().map(harmless).collect();
    // With stderr gone there is nowhere to complain.
    let _ = io::stderr().write_all((lines.join("\n") + "\n").as_bytes());
}

/// Spells out the characters that would steer a terminal, in a form that is also valid in JSON.
pub(crate) fn harmless(text: &str) -> String {
    let steers =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().fold(String::new(), |mut shown, c| {
        if steers(c) {
            shown += &format!("\\u{:04x}", u32::from(c));
        } else {
            shown.push(c);
        }
        shown
    })
}
