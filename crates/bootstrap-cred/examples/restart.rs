//! A service admits a gang, restarts, and then retries the gang at a later epoch.
#![allow(clippy::print_stdout, reason = "this is a program")]

use std::path::{Path, PathBuf};
use std::time::Duration;

use bootstrap_cred::{AllocationId, Authority, Claims, Credential, Error};

const LIFETIME: Duration = Duration::from_secs(600);

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let scratch = tempfile::tempdir()?;
    let (state, work) = (scratch.path().join("state"), scratch.path().join("work"));
    let job: AllocationId = "job-17".parse()?;
    let issue = |authority: &Authority, epoch| -> Result<Vec<PathBuf>, Error> {
        let gang = (0..2).map(|rank| Claims::new(job.clone(), epoch, rank));
        authority.issue_all(gang, LIFETIME)?.iter().map(|each| each.write_to(&work)).collect()
    };

    let authority = Authority::open(&state)?;
    let first = issue(&authority, 0)?;
    assert_eq!(present(&authority, &first[0])?, "admitted");

    drop(authority);
    let authority = Authority::open(&state)?;
    assert_eq!(present(&authority, &first[0])?, "replayed");

    // Rank 1 never came. Once the gang is retried, it is too late.
    let second = issue(&authority, 1)?;
    assert_eq!(present(&authority, &first[1])?, "stale_epoch");
    assert_eq!(present(&authority, &second[1])?, "admitted");

    authority.revoke(&job)?;
    assert_eq!(present(&authority, &second[0])?, "revoked");
    Ok(())
}

/// Presents a credential file as its worker would, and returns the result.
fn present(authority: &Authority, file: &Path) -> Result<&'static str, Error> {
    let credential = Credential::read_from(file)?;
    let result = authority.consume(&credential).map_or_else(|error| error.code(), |_| "admitted");
    println!("{}: {result}", credential.claims().file_name());
    Ok(result)
}
