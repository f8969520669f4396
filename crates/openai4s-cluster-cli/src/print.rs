//! Prints results on stdout, without a panic if the pipe is closed.

use std::fmt::Display;
use std::io::{self, Write};

use anstream::{AutoStream, ColorChoice};
use serde_json::ser::{Formatter, Serializer};

use crate::failure::Failure;
pub(crate) use crate::terminal::{escape, needs_escape, note};

/// Makes `doctor` and the spinner follow the same rules as the help, `NO_COLOR` among them.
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
    json_lines([value])
}

/// Prints each result as a line of JSON, with few writes.
pub(crate) fn json_lines(
    values: impl IntoIterator<Item = impl serde::Serialize>,
) -> Result<(), Failure> {
    let mut stdout = io::BufWriter::with_capacity(64 << 10, io::stdout().lock());
    let written = values.into_iter().try_for_each(|value| {
        value.serialize(&mut json_to(&mut stdout))?;
        stdout.write_all(b"\n")
    });
    written.and_then(|()| stdout.flush()).map_err(Failure::output)
}

/// Writes JSON that cannot control a terminal. serde_json itself escapes only ASCII's controls.
pub(crate) fn json_to<W: Write>(output: W) -> Serializer<W, impl Formatter> {
    struct EscapingFormatter;
    impl Formatter for EscapingFormatter {
        fn write_string_fragment<W: Write + ?Sized>(
            &mut self,
            to: &mut W,
            text: &str,
        ) -> io::Result<()> {
            if text.contains(needs_escape) {
                to.write_all(escape(text).as_bytes())
            } else {
                to.write_all(text.as_bytes())
            }
        }
    }
    Serializer::with_formatter(output, EscapingFormatter)
}
