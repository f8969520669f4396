//! What the caller has said about the input.

use super::columns::Columns;
use super::names::{self, Spelling};
use crate::tool::Tool;

#[derive(Clone, Debug)]
pub(super) struct ReadOptions {
    pub(super) tool: Tool,
    pub(super) columns: Vec<String>,
    pub(super) delimiter: Option<String>,
    pub(super) is_terminator: bool,
    pub(super) partial_rows: bool,
}

impl ReadOptions {
    pub(super) fn new(tool: Tool) -> Self {
        Self {
            tool,
            columns: Vec::new(),
            delimiter: None,
            is_terminator: false,
            partial_rows: false,
        }
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        let has_width = |name: &str| names::find(self.tool, Spelling::Field, name).is_none();
        self.columns.iter().map(|name| name.trim()).map(move |name| {
            match name.split_once(['%', ':']) {
                Some((bare, _)) if has_width(name) => bare,
                _ => name,
            }
        })
    }

    pub(super) fn given_columns(&self) -> Option<Columns> {
        (!self.columns.is_empty()).then(|| Columns::named(self.tool, Spelling::Field, self.names()))
    }
}
