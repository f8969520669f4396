//! Resolves `extends`: which tables a profile takes its keys from.

use crate::error::ConfigError;
use crate::table::{Entry, Table};
use crate::text::{self, Rule};
use crate::{schema, suggest};
use std::collections::HashMap;

/// The most profiles in one chain of `extends`.
const MAX_CHAIN: usize = 32;

/// The table of every profile, in the file's order.
pub(crate) struct ProfileTables<'a> {
    tables: Vec<(&'a str, Table<'a>)>,
    index: HashMap<&'a str, usize>,
}

impl<'a> ProfileTables<'a> {
    /// Checks the name and the keys of each profile in `[profiles]`.
    pub(crate) fn new(profiles: &Table<'a>) -> Result<Self, ConfigError> {
        let read = |entry: &Entry<'a>| {
            text::name(entry.name)
                .map_err(|problem| entry.invalid(format!("the name {problem}")))?;
            Ok((
                entry.name,
                entry.table()?.deny_unknown_keys(&schema::PROFILE, &[&schema::CLUSTER])?,
            ))
        };
        let tables = profiles.entries().iter().map(read).collect::<Result<Vec<_>, _>>()?;
        let index = tables.iter().enumerate().map(|(at, (name, _))| (*name, at)).collect();
        Ok(Self { tables, index })
    }

    /// Returns the chain of each profile, in the file's order.
    pub(crate) fn chains(&self) -> impl Iterator<Item = Result<Chain<'_, 'a>, ConfigError>> {
        self.tables.iter().map(|(name, own)| self.chain(name, own))
    }

    fn chain<'t>(
        &'t self,
        name: &'a str,
        own: &'t Table<'a>,
    ) -> Result<Chain<'t, 'a>, ConfigError> {
        let mut names = vec![name];
        let mut inherited = Vec::new();
        let mut last = own;
        while let Some(entry) = last.get("extends") {
            let (parent, table) = entry.parsed(|parent| self.find(parent))?;
            if let Some(start) = names.iter().position(|name| name == parent) {
                let cycle = names[start..].join("` extends `");
                return Err(entry.invalid(format!(
                    "makes a cycle: `{cycle}` extends `{parent}`; remove one `extends`"
                )));
            }
            if names.len() == MAX_CHAIN {
                return Err(entry.invalid(format!(
                    "makes `{name}` a chain of more than {MAX_CHAIN} profiles; shorten the chain"
                )));
            }
            names.push(parent);
            inherited.push(table);
            last = table;
        }
        Ok(Chain { name, own, inherited })
    }

    fn find(&self, name: &str) -> Result<&(&'a str, Table<'a>), String> {
        self.index.get(name).map(|&at| &self.tables[at]).ok_or_else(|| {
            let names = self.tables.iter().map(|(name, _)| *name);
            format!("names no profile; {}", suggest::profile(name, &names))
        })
    }
}

/// A profile's own table, and the tables that it inherits from, nearest first.
pub(crate) struct Chain<'t, 'a> {
    pub(crate) name: &'a str,
    pub(crate) own: &'t Table<'a>,
    inherited: Vec<&'t Table<'a>>,
}

impl<'t, 'a> Chain<'t, 'a> {
    /// Returns every entry for `key`, nearest first.
    pub(crate) fn all(&self, key: &str) -> impl DoubleEndedIterator<Item = &'t Entry<'a>> {
        let tables = std::iter::once(self.own).chain(self.inherited.iter().copied());
        tables.filter_map(move |table| table.get(key))
    }

    /// Reads the nearest entry for `key`, if there is one.
    pub(crate) fn read<T>(
        &self,
        key: &str,
        read: impl FnOnce(&Entry<'a>) -> Result<T, ConfigError>,
    ) -> Result<Option<T>, ConfigError> {
        self.all(key).next().map(read).transpose()
    }

    pub(crate) fn text(&self, key: &str, rule: Rule) -> Result<Option<String>, ConfigError> {
        self.read(key, |entry| entry.text(rule))
    }

    pub(crate) fn texts(&self, key: &str, rule: Rule) -> Result<Vec<String>, ConfigError> {
        Ok(self.read(key, |entry| entry.texts(rule))?.unwrap_or_default())
    }
}
