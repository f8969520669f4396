//! Variables that reach the command through a private file, and never through the plan.

use std::ffi::OsStr;
use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::environment;
use crate::error::Error;
use crate::json_file;
use crate::os_text::{Env, Pairs, check_env, owned};

const MAX_BYTES: usize = 1 << 20;

/// Secret variables, which reach the command through a private file and are never part of a plan.
/// `Debug` shows only their names.
///
/// ```
/// let folder = tempfile::tempdir()?;
/// let secrets = gang_run::Secrets::new([("HF_TOKEN", "hunter2")])?;
/// secrets.write_to(folder.path().join("secrets"))?;
/// assert!(!format!("{secrets:?}").contains("hunter2"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Default)]
pub struct Secrets(Env);

#[derive(Serialize, Deserialize)]
struct Stored {
    secrets: Pairs,
}

impl Secrets {
    /// Checks that a program can be given these names and values, of 1 MiB in all.
    ///
    /// # Errors
    /// [`Error::InvalidName`], [`Error::ReservedName`], [`Error::Nul`] or [`Error::TooLarge`].
    pub fn new(
        variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> Result<Self, Error> {
        let secrets = variables.into_iter().map(owned).collect();
        let what = "the size in bytes of the secrets";
        Error::at_most(check_env(&secrets)?, MAX_BYTES, what, "pass the name of a private file")?;
        environment::check_not_reserved(&secrets)?;
        Ok(Self(secrets))
    }

    /// Returns the variables' names, sorted.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &OsStr> {
        self.0.keys().map(AsRef::as_ref)
    }

    /// Writes the file for [`GangBuilder::secrets_file`](crate::GangBuilder::secrets_file),
    /// atomically and with mode 0600 from its first byte. Deleting it is the caller's job.
    ///
    /// # Errors
    /// [`Error::File`].
    pub fn write_to(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        json_file::write(path.as_ref(), &Stored { secrets: Pairs::new(&self.0) })
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Secrets").field(&self.0.keys()).finish()
    }
}

/// No error quotes the file.
pub(crate) fn read(path: &Path) -> Result<Env, Error> {
    let secrets = json_file::read::<Stored>(path)?.secrets.into_env();
    check_env(&secrets).map_err(|_| Error::Damaged { path: path.into() })?;
    Ok(secrets)
}

#[cfg(test)]
mod tests {
    use std::ffi::OsString;
    use std::fs;
    use std::os::unix::ffi::OsStringExt;

    use super::{Secrets, read};

    #[test]
    fn stored_secrets_read_back_and_damage_quotes_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("secrets");
        let json = include_str!("../tests/gang/fixtures/secrets-1.json");
        fs::write(&path, json).unwrap();
        let secrets = read(&path).unwrap();
        let raw = OsString::from_vec(vec![0xff]);
        assert_eq!(secrets, [("TOKEN".into(), "hunter2".into()), ("RAW".into(), raw)].into());
        Secrets::new(&secrets).unwrap().write_to(&path).unwrap();
        assert_eq!(read(&path).unwrap(), secrets);

        for damaged in [json.replace(":1,", ":2,"), json.replace("[[", r#"["hunter2",["#)] {
            fs::write(&path, damaged).unwrap();
            let error = read(&path).unwrap_err();
            assert_eq!(error.code(), "file_damaged");
            assert!(!format!("{error} {error:?}").contains("hunter2"));
        }
    }

    #[test]
    fn neither_a_refusal_nor_debug_shows_a_value() {
        for (name, code) in [("A=hunter2", "invalid_env_name"), ("RANK", "env_reserved")] {
            let error = Secrets::new([(name, "hunter2")]).unwrap_err();
            assert!(error.code() == code && !format!("{error:?}").contains("hunter2"));
        }
        let secrets = Secrets::new([("TOKEN", "hunter2")]).unwrap();
        assert_eq!(format!("{secrets:?}"), r#"Secrets(["TOKEN"])"#);
    }
}
