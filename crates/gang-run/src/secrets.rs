//! Variables that reach the command through a private file, and never through the plan.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::os_text::{Pairs, check_env};
use crate::{Error, stored};

const MAX_BYTES: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
struct Stored {
    secrets: Pairs,
}

/// Writes the file for [`GangBuilder::secrets_file`](crate::GangBuilder::secrets_file), atomically
/// and with mode 0600 from its first byte. Deleting it is the caller's job.
///
/// # Errors
/// [`Error::InvalidName`], [`Error::Nul`], [`Error::TooLarge`] or [`Error::File`].
pub fn write_secrets(
    path: impl AsRef<Path>,
    secrets: &BTreeMap<OsString, OsString>,
) -> Result<(), Error> {
    let (what, remedy) = ("the size in bytes of the secrets", "pass the name of a private file");
    Error::at_most(check_env(secrets)?, MAX_BYTES, what, remedy)?;
    stored::write(path.as_ref(), &Stored { secrets: Pairs::new(secrets) })
}

/// Reads what [`write_secrets`] wrote.
///
/// # Errors
/// [`Error::File`] or [`Error::Damaged`]. Neither quotes the file.
pub fn read_secrets(path: impl AsRef<Path>) -> Result<BTreeMap<OsString, OsString>, Error> {
    let secrets = stored::read::<Stored>(path.as_ref())?.secrets.into_env();
    check_env(&secrets).map_err(|_| Error::Damaged(path.as_ref().into()))?;
    Ok(secrets)
}
