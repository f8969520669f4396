//! Finds the key at an offset of a TOML text, and the offset of a key.

use std::ops::Range;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// Each key's dotted path, with an index for an item of a list, and the text that it covers.
pub(super) struct Keys(Vec<(String, Range<usize>)>);

impl Keys {
    pub(super) fn of(text: &str) -> Self {
        let mut keys = Self(Vec::new());
        keys.add_table("", DeTable::parse_recoverable(text).0.get_ref());
        keys
    }

    fn add_table(&mut self, prefix: &str, table: &DeTable) {
        for (key, value) in table {
            let name: String = key.get_ref().escape_debug().take(80).collect();
            let path = format!("{prefix}{name}");
            self.0.push((path.clone(), key.span()));
            self.add_value(path, value);
        }
    }

    fn add_value(&mut self, path: String, value: &Spanned<DeValue>) {
        self.0.push((path.clone(), value.span()));
        // The schema is no deeper, and each level would copy a longer path for every key.
        if path.matches('.').count() >= 2 {
            return;
        }
        match value.get_ref() {
            DeValue::Table(table) => self.add_table(&format!("{path}."), table),
            DeValue::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    self.add_value(format!("{path}.{index}"), item);
                }
            }
            _ => {}
        }
    }

    /// The innermost key that covers `offset`.
    pub(super) fn at(&self, offset: usize) -> Option<&str> {
        let covering = self.0.iter().filter(|(_, span)| span.contains(&offset));
        covering.min_by_key(|(_, span)| span.len()).map(|(path, _)| path.as_str())
    }

    pub(super) fn offset(&self, key: &str) -> usize {
        self.0.iter().find(|(path, _)| path == key).map_or(0, |(_, span)| span.start)
    }
}
