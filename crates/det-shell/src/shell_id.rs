use crate::error::Error;
use std::fmt;
use std::str::FromStr;

/// The complete UUID of a shell, in lower case. det also accepts a prefix, but this type does not,
/// because a prefix could match another shell.
///
/// ```
/// use det_shell::ShellId;
///
/// assert!("11111111-2222-4333-8444-555555555555".parse::<ShellId>().is_ok());
/// assert!("11111111".parse::<ShellId>().is_err());
/// ```
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
#[serde(try_from = "String")]
pub struct ShellId(String);

impl ShellId {
    /// Returns the id as det prints it.
    #[must_use]
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for ShellId {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self, Error> {
        let valid = text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
            && text.bytes().all(|b| b == b'-' || b.is_ascii_hexdigit());
        valid.then(|| Self(text.to_ascii_lowercase())).ok_or(Error::InvalidShellId)
    }
}

impl TryFrom<String> for ShellId {
    type Error = Error;
    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}

impl AsRef<str> for ShellId {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for ShellId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
