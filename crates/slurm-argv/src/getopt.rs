//! Reads a tool's options as `getopt_long` would, and refuses the reserved ones.

use crate::error::{SpecError, require};
use crate::text::{MAX_PATH, excerpt, is_plain};

/// The options of one tool, as lists with spaces between the names.
pub(crate) struct Grammar {
    /// Options that only the specification may give.
    pub(crate) reserved: &'static str,
    /// The other options that must have a value.
    pub(crate) with_value: &'static str,
    /// The other options whose value, if they take one, must follow `=`.
    pub(crate) flags: &'static str,
    /// Entries such as `A:account`.
    pub(crate) short: &'static str,
}

pub(crate) fn names(list: &'static str) -> impl Iterator<Item = &'static str> {
    list.split(' ')
}

pub(crate) fn split_value(option: &str) -> (&str, Option<&str>) {
    option.split_once('=').map_or((option, None), |(name, value)| (name, Some(value)))
}

fn malformed(given: &str, problem: &'static str) -> SpecError {
    SpecError::MalformedOption { given: excerpt(split_value(given).0), problem }
}

impl Grammar {
    /// Brings each option to the form `--full-name` or `--full-name=VALUE`.
    pub(crate) fn parse(
        &self,
        words: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Vec<String>, SpecError> {
        const RULE: &str = "give at most 1,000, of at most 4,095 bytes and no control character";
        let mut words = words.into_iter().map(|word| word.as_ref().to_owned());
        let mut options = Vec::new();
        while let Some(word) = words.next() {
            require(word.len() <= MAX_PATH, "extra options", RULE)?;
            if let Some(long) = word.strip_prefix("--") {
                options.push(self.read_long(long, &mut words)?);
            } else if let Some(letters) = word.strip_prefix('-').filter(|rest| !rest.is_empty()) {
                self.read_short(letters, &mut words, &mut options)?;
            } else {
                return Err(malformed(&word, "is not an option"));
            }
            require(options.len() <= 1000, "extra options", RULE)?;
        }
        let fits = |option: &String| option.len() <= MAX_PATH && !option.contains(char::is_control);
        require(options.iter().all(fits), "extra options", RULE)?;
        Ok(options)
    }

    fn read_long(
        &self,
        long: &str,
        rest: &mut impl Iterator<Item = String>,
    ) -> Result<String, SpecError> {
        let (name, value) = split_value(long);
        // `--time 10` in one word is refused below, but for the better reason if it has one.
        let first_word = name.split(' ').next().unwrap_or_default();
        let given = format!("--{name}");
        if !is_plain(first_word, 64, b"_-") || name.starts_with('-') {
            return Err(malformed(&given, "is not an option"));
        }
        let open = || names(self.with_value).chain(names(self.flags));
        let mut full = open().find(|open| *open == first_word);
        if full.is_none() {
            // What is ambiguous in one release may be a reserved option's abbreviation in another.
            if let Some(option) = names(self.reserved).find(|option| option.starts_with(first_word))
            {
                return Err(SpecError::ReservedOption { given: excerpt(&given), option });
            }
            let mut meanings = open().filter(|open| open.starts_with(first_word));
            full = meanings.next();
            if meanings.next().is_some() {
                return Err(malformed(&given, "is ambiguous"));
            }
        }
        if first_word != name {
            return Err(malformed(&given, "has a space in its name"));
        }
        self.join(&given, full.unwrap_or(name), value, rest)
    }

    fn read_short(
        &self,
        letters: &str,
        rest: &mut impl Iterator<Item = String>,
        options: &mut Vec<String>,
    ) -> Result<(), SpecError> {
        for (at, letter) in letters.char_indices() {
            let given = format!("-{letter}");
            let name =
                names(self.short).find_map(|entry| entry.strip_prefix(letter)?.strip_prefix(':'));
            let name = name.ok_or_else(|| malformed(&given, "is not a known short option"))?;
            if names(self.reserved).any(|reserved| reserved == name) {
                return Err(SpecError::ReservedOption { given, option: name });
            }
            if self.needs_value(name) || matches!(name, "no-kill" | "immediate") {
                let value = Some(letters[at + letter.len_utf8()..].trim_start());
                options.push(self.join(
                    &given,
                    name,
                    value.filter(|value| !value.is_empty()),
                    rest,
                )?);
                break;
            }
            options.push(format!("--{name}"));
        }
        Ok(())
    }

    fn needs_value(&self, name: &str) -> bool {
        names(self.with_value).any(|option| option == name)
    }

    fn join(
        &self,
        given: &str,
        name: &str,
        value: Option<&str>,
        rest: &mut impl Iterator<Item = String>,
    ) -> Result<String, SpecError> {
        match value {
            Some(value) => Ok(format!("--{name}={value}")),
            None if self.needs_value(name) => {
                match rest.next().filter(|next| !next.starts_with('-')) {
                    Some(value) => Ok(format!("--{name}={value}")),
                    None => Err(malformed(given, "has no value")),
                }
            }
            None => Ok(format!("--{name}")),
        }
    }
}
