//! Rows from a stream of text.
//!
//! `source` holds a window of decoded text, and `detect` chooses a layout. The layout says how much
//! of the window is the next row, and where its cells are. A *reading* is one way to split a row
//! into cells, and `solve` counts the readings where splitting at each delimiter is not enough.

// Decoded text.
mod colour;
mod decode;
mod error;
mod source;

// Columns, and the values that fit them.
mod columns;
mod kind;
mod names;

// What the layouts share.
mod header;
mod options;
mod scan;
mod solve;

// The layouts.
mod delimited;
#[cfg(feature = "json")]
mod json;
mod records;
mod table;
mod terminated;

// Choosing a layout, and driving it.
mod detect;
mod parser;

// The public types.
mod reader;
mod row;

pub use error::ReadError;
pub use reader::{Reader, ReaderBuilder};
pub use row::{Field, Property, Row};
