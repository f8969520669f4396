//! The configuration's checked values.

use serde::Deserialize;
use std::time::Duration;

type InvalidValue = &'static str;

/// Declares a newtype of `String` that serde fills through `check`.
macro_rules! checked_text {
    ($(#[$doc:meta])* $name:ident, $check:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, serde::Serialize)]
        #[serde(try_from = "String")]
        pub(crate) struct $name(String);

        impl TryFrom<String> for $name {
            type Error = InvalidValue;
            fn try_from(text: String) -> Result<Self, InvalidValue> {
                let check: fn(String) -> Result<String, InvalidValue> = $check;
                check(text).map(Self)
            }
        }

        impl std::ops::Deref for $name {
            type Target = str;
            fn deref(&self) -> &str {
                &self.0
            }
        }
    };
}

checked_text!(
    /// An argument or a variable's value: anything that `execve` can carry.
    Argument,
    |text| (!text.contains('\0')).then_some(text).ok_or("must not contain a NUL character")
);

checked_text!(
    /// A path or a name.
    Line,
    |text| {
        let valid = !text.trim().is_empty() && !text.contains(char::is_control);
        valid.then_some(text).ok_or("must not be empty or contain a control character")
    }
);

checked_text!(
    /// A SHA-256 digest in lower-case hex.
    Sha256,
    |text| {
        let text = text.trim().to_ascii_lowercase();
        let valid = text.len() == 64 && text.bytes().all(|b| b.is_ascii_hexdigit());
        valid.then_some(text).ok_or("must be 64 hex digits, as `sha256sum` prints them")
    }
);

checked_text!(VariableName, |text| {
    let valid = text.starts_with(|c: char| !c.is_ascii_digit())
        && text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
    valid.then_some(text).ok_or(
        "a variable's name may contain only ASCII letters, digits and `_`, and must not start \
         with a digit",
    )
});

checked_text!(
    /// A path inside the staging folder, without `.` or doubled slashes.
    InnerPath,
    |text| {
        let parts: Vec<_> = text.split('/').filter(|part| !["", "."].contains(part)).collect();
        let escapes = text.starts_with('/') || parts.contains(&"..");
        let valid = !escapes && !parts.is_empty() && !text.contains(char::is_control);
        valid.then(|| parts.join("/")).ok_or("must be a relative path without `..`")
    }
);

checked_text!(
    /// The name that the master's certificate bears.
    CertName,
    |text| {
        let valid = text.starts_with(|c| c != '-')
            && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"_.:*-".contains(&b));
        valid.then_some(text).ok_or("must be a host name")
    }
);

checked_text!(
    /// A master's address as det completes it: scheme, host, port, and any path without a last `/`.
    MasterUrl,
    |text| canonical_url(text.trim())
        .ok_or("must be like \"https://det.example.org:8443\", without a user, password or query")
);

impl MasterUrl {
    pub(crate) fn is_plain_http(&self) -> bool {
        self.starts_with("http://")
    }
}

fn canonical_url(text: &str) -> Option<String> {
    let (scheme, default_port, rest) = match text.split_once("://") {
        Some(("https", rest)) => ("https", 443, rest),
        Some(("http", rest)) => ("http", 80, rest),
        Some(_) => return None,
        None => ("http", 8080, text),
    };
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let (host, port) = match authority.rsplit_once(':') {
        Some((host, port)) => (host, port.parse::<std::num::NonZeroU16>().ok()?.get()),
        None => (authority, default_port),
    };
    let made_of = |text: &str, others: &[u8]| {
        text.bytes().all(|b| b.is_ascii_alphanumeric() || others.contains(&b))
    };
    // det drops the brackets of an IPv6 address and then cannot use it, so none is taken here.
    (!host.is_empty() && made_of(host, b"_.-") && made_of(path, b"/_.~%-")).then(|| {
        format!("{scheme}://{}:{port}{}", host.to_ascii_lowercase(), path.trim_end_matches('/'))
    })
}

/// A time from 0.05 s to a year, written in seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "f64")]
pub(crate) struct Seconds(pub(crate) Duration);

impl Seconds {
    pub(crate) const fn of<const N: u64>() -> Self {
        Self(Duration::from_secs(N))
    }
}

impl TryFrom<f64> for Seconds {
    type Error = InvalidValue;
    fn try_from(seconds: f64) -> Result<Self, InvalidValue> {
        (0.05..=31_536_000.0)
            .contains(&seconds)
            .then(|| Self(Duration::from_secs_f64(seconds)))
            .ok_or("must be a number of seconds from 0.05 to 31536000")
    }
}

/// A program and its arguments.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Vec<Argument>")]
pub(crate) struct Argv(pub(crate) Vec<Argument>);

impl TryFrom<Vec<Argument>> for Argv {
    type Error = InvalidValue;
    fn try_from(words: Vec<Argument>) -> Result<Self, InvalidValue> {
        let named = words.first().is_some_and(|program| !program.is_empty());
        named
            .then_some(Self(words))
            .ok_or("must start with a program, as in [\"python\", \"a.py\"]")
    }
}
