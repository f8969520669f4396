//! Typed reading of TOML tables, with the file, line and key in every error.

use crate::choice::Choice;
use crate::error::{ConfigError, Location};
use crate::schema::Schema;
use crate::text::Rule;
use crate::{limits, suggest};
use std::num::NonZeroU32;
use std::ops::RangeInclusive;
use std::path::Path;
use std::time::Duration;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

const MAX_SHOWN: usize = 80;

type Result<T> = std::result::Result<T, ConfigError>;

#[derive(Clone, Copy)]
pub(crate) struct Document<'a> {
    pub(crate) file: &'a Path,
    pub(crate) text: &'a str,
}

impl<'a> Document<'a> {
    pub(crate) fn parse(self) -> Result<DeTable<'a>> {
        limits::check_tree_size(self.text, self.file)?;
        DeTable::parse(self.text).map(Spanned::into_inner).map_err(|error| {
            let mut at = self.locate(error.span().map_or(0, |span| span.start), None);
            let line = self.text.lines().nth(at.line - 1).unwrap_or_default().trim();
            at.key = match line.split_once('=') {
                _ if line.starts_with('[') => Some(shown(line)),
                Some((key, _)) if !line.starts_with('#') => Some(shown(key.trim())),
                _ => None,
            };
            let hint = if line.contains(['\u{2018}', '\u{2019}', '\u{201c}', '\u{201d}']) {
                "; use straight quotes"
            } else if !line.is_ascii() && line.contains(['\u{a0}', '\u{200b}', '\u{feff}']) {
                "; retype the line, which holds an invisible character"
            } else {
                ""
            };
            let problem = format!("not valid TOML: {}{hint}", error.message());
            ConfigError::Syntax { at, problem }
        })
    }

    fn locate(self, offset: usize, key: Option<String>) -> Location {
        let line = 1 + self.text.bytes().take(offset).filter(|&b| b == b'\n').count();
        Location { file: self.file.to_owned(), line, key }
    }
}

/// Text from the file, made short and safe for a terminal.
fn shown(text: &str) -> String {
    let mut shown = String::new();
    for c in text.chars().take(MAX_SHOWN) {
        match c {
            '"' | '\'' => shown.push(c),
            _ => shown.extend(c.escape_debug()),
        }
    }
    shown
}

pub(crate) struct Table<'a> {
    entries: Vec<Entry<'a>>,
}

impl<'a> Table<'a> {
    pub(crate) fn new(document: Document<'a>, path: &str, table: &'a DeTable<'a>) -> Self {
        let mut entries: Vec<_> = table
            .iter()
            .map(|(key, value)| {
                let name: &str = key.get_ref();
                let bare = !name.is_empty()
                    && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-".contains(&b));
                let quote = if bare { "" } else { "\"" };
                let dot = if path.is_empty() { "" } else { "." };
                let path = format!("{path}{dot}{quote}{}{quote}", shown(name));
                Entry { document, name, path, offset: key.span().start, value: value.get_ref() }
            })
            .collect();
        entries.sort_by_key(|entry| entry.offset);
        Self { entries }
    }

    pub(crate) fn empty() -> Self {
        Self { entries: Vec::new() }
    }

    /// The entries in the file's order.
    pub(crate) fn entries(&self) -> &[Entry<'a>] {
        &self.entries
    }

    pub(crate) fn get(&self, key: &str) -> Option<&Entry<'a>> {
        self.entries.iter().find(|entry| entry.name == key)
    }

    /// The value at `key`, if there is one, as `read` reads it.
    pub(crate) fn read<T>(
        &self,
        key: &str,
        read: impl FnOnce(&Entry<'a>) -> Result<T>,
    ) -> Result<Option<T>> {
        self.get(key).map(read).transpose()
    }

    pub(crate) fn text(&self, key: &str, rule: Rule) -> Result<Option<String>> {
        self.read(key, |entry| entry.text(rule))
    }

    /// Refuses a key that is not in `schema`. `others` are the tables that it may belong in.
    pub(crate) fn deny_unknown_keys(self, schema: &Schema, others: &[&Schema]) -> Result<Self> {
        let Some(entry) = self.entries.iter().find(|entry| !schema.keys.contains(&entry.name))
        else {
            return Ok(self);
        };
        let keys = || schema.keys.iter().copied();
        let home = others.iter().find(|other| other.keys.contains(&entry.name));
        let meant = suggest::synonym(entry.name)
            .filter(|key| schema.keys.contains(key))
            .or_else(|| suggest::nearest(entry.name, keys()));
        let hint = match (home, meant) {
            (Some(home), _) => format!("it belongs under {}", home.header),
            (None, Some(key)) => format!("did you mean `{key}`?"),
            (None, None) if entry.value.is_table() && schema.keys.contains(&"partition") => {
                "quote a profile's name if it has a dot, as in [profiles.\"gpu.big\"]".to_owned()
            }
            (None, None) => format!("{} takes {}", schema.header, suggest::list(keys())),
        };
        Err(ConfigError::UnknownKey { at: entry.location(), hint })
    }
}

pub(crate) struct Entry<'a> {
    document: Document<'a>,
    pub(crate) name: &'a str,
    path: String,
    offset: usize,
    value: &'a DeValue<'a>,
}

impl<'a> Entry<'a> {
    fn location(&self) -> Location {
        self.document.locate(self.offset, Some(self.path.clone()))
    }

    pub(crate) fn invalid(&self, problem: impl Into<String>) -> ConfigError {
        ConfigError::InvalidValue { at: self.location(), problem: problem.into() }
    }

    fn wrong_type(&self, wanted: &str) -> ConfigError {
        let found = match self.value {
            DeValue::String(_) => "text in quotes",
            DeValue::Integer(_) => "a number",
            DeValue::Float(_) => "a floating-point number",
            DeValue::Boolean(_) => "a boolean",
            DeValue::Datetime(_) => "a date or time",
            DeValue::Array(_) => "a list",
            DeValue::Table(_) => "a table",
        };
        self.invalid(format!("must be {wanted}, not {found}"))
    }

    pub(crate) fn table(&self) -> Result<Table<'a>> {
        match self.value {
            DeValue::Table(table) => Ok(Table::new(self.document, &self.path, table)),
            _ => Err(self.wrong_type(&format!("a table, written [{}]", self.path))),
        }
    }

    pub(crate) fn boolean(&self) -> Result<bool> {
        self.value.as_bool().ok_or_else(|| self.wrong_type("true or false"))
    }

    /// Text, without the space around it, as `parse` reads it.
    pub(crate) fn parsed<T>(
        &self,
        parse: impl FnOnce(&str) -> std::result::Result<T, String>,
    ) -> Result<T> {
        let text = self.value.as_str().ok_or_else(|| self.wrong_type("text in quotes"))?;
        parse(text.trim()).map_err(|problem| self.invalid(problem))
    }

    pub(crate) fn text(&self, rule: Rule) -> Result<String> {
        self.parsed(|text| rule(text).map(|()| text.to_owned()))
    }

    /// Text exactly as written, or a whole number in decimal.
    pub(crate) fn text_or_integer(&self, rule: Rule) -> Result<String> {
        let text = match self.value {
            DeValue::String(text) => text.to_string(),
            DeValue::Integer(integer) => i64::from_str_radix(integer.as_str(), integer.radix())
                .map_err(|_| self.invalid("is too large a number; put it in quotes"))?
                .to_string(),
            _ => return Err(self.wrong_type("text in quotes")),
        };
        rule(&text).map_err(|problem| self.invalid(problem))?;
        Ok(text)
    }

    pub(crate) fn choice<T: Choice>(&self) -> Result<T> {
        self.parsed(|text| {
            let words = || T::ALL.iter().map(|choice| choice.word());
            T::ALL.iter().copied().find(|choice| choice.word() == text).ok_or_else(|| {
                let hint = suggest::nearest(text, words())
                    .map(|word| format!("; did you mean `{word}`?"))
                    .unwrap_or_default();
                format!("must be one of {}{hint}", suggest::list(words()))
            })
        })
    }

    /// A list of texts, each kept as written. A lone text is a list of one.
    pub(crate) fn texts(&self, rule: Rule) -> Result<Vec<String>> {
        const WANTED: &str = "a list of texts in quotes";
        let read = |entry: &Self| {
            let text = entry.value.as_str().ok_or_else(|| entry.wrong_type(WANTED))?;
            rule(text).map(|()| text.to_owned()).map_err(|problem| entry.invalid(problem))
        };
        let DeValue::Array(items) = self.value else { return Ok(vec![read(self)?]) };
        let item = |item: &'a Spanned<DeValue<'a>>| Self {
            path: self.path.clone(),
            offset: item.span().start,
            value: item.get_ref(),
            ..*self
        };
        items.iter().map(|each| read(&item(each))).collect()
    }

    /// A whole number of `unit`s in `range`.
    pub(crate) fn number<T>(&self, unit: &str, range: RangeInclusive<u64>) -> Result<T>
    where
        T: TryFrom<u64>,
    {
        let wanted =
            || format!("a whole number of {unit} from {} to {}", range.start(), range.end());
        let integer = self.value.as_integer().ok_or_else(|| self.wrong_type(&wanted()))?;
        i64::from_str_radix(integer.as_str(), integer.radix())
            .ok()
            .and_then(|number| u64::try_from(number).ok())
            .filter(|number| range.contains(number))
            .and_then(|number| T::try_from(number).ok())
            .ok_or_else(|| self.invalid(format!("must be {}", wanted())))
    }

    pub(crate) fn count(&self, unit: &str, most: u64) -> Result<NonZeroU32> {
        Ok(NonZeroU32::new(self.number(unit, 1..=most)?).unwrap_or(NonZeroU32::MIN))
    }

    /// Seconds, which may have a fraction.
    pub(crate) fn interval(&self, least: f64, most: u32) -> Result<Duration> {
        let wanted = format!("a number of seconds from {least} to {most}");
        let seconds = match self.value {
            DeValue::Float(float) => float.as_str().parse().ok(),
            DeValue::Integer(integer) => {
                u32::from_str_radix(integer.as_str(), integer.radix()).ok().map(f64::from)
            }
            _ => return Err(self.wrong_type(&wanted)),
        };
        seconds
            .filter(|seconds| (least..=f64::from(most)).contains(seconds))
            .map(|seconds| Duration::from_secs_f64(seconds.abs()))
            .ok_or_else(|| self.invalid(format!("must be {wanted}")))
    }
}
