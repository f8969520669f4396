//! The limits that let any allowed file be read in 64 MiB of memory.

use crate::error::ConfigError;
use std::path::Path;
use toml_parser::Source;
use toml_parser::lexer::TokenKind;

pub(crate) const MAX_FILE_BYTES: usize = 4 << 20;
/// The most text that all profiles may hold together. What a profile inherits counts again.
pub(crate) const MAX_PROFILE_BYTES: usize = 8 << 20;

// What the TOML parser and our own tables allocate for each part of a document, rounded up.
const TOKEN_BYTES: usize = 48;
const VALUE_BYTES: usize = 320;
const TABLE_BYTES: usize = 640;
const MAX_TREE_BYTES: usize = 40 << 20;

/// Refuses a document whose syntax tree would be too large, before that tree is built.
///
/// The file's size alone is no useful bound: two bytes of a dotted key make a whole table.
pub(crate) fn check_tree_size(text: &str, file: &Path) -> Result<(), ConfigError> {
    let cost = |kind| match kind {
        TokenKind::Dot | TokenKind::LeftCurlyBracket | TokenKind::LeftSquareBracket => TABLE_BYTES,
        TokenKind::Equals | TokenKind::Comma => VALUE_BYTES,
        _ => TOKEN_BYTES,
    };
    let tokens = Source::new(text).lex();
    if tokens.map(|token| cost(token.kind())).fold(0, usize::saturating_add) > MAX_TREE_BYTES {
        return Err(ConfigError::TooManyEntries { file: file.to_owned() });
    }
    Ok(())
}
