//! The `cred` command, which issues, consumes and revokes worker credentials.

use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use openai4s_cluster::bootstrap_cred::{
    AllocationId, Authority, Claims, Credential, Error, MAX_LIFETIME,
};
use serde_json::{Value, json};

use crate::failure::Failure;
use crate::global::Global;
use crate::print;

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:
  file=$(openai4s-cluster cred issue --allocation job-17 --epoch 0 --out creds)
  openai4s-cluster cred consume \"$file\"")]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Issue a credential, refuse earlier attempts from now on, and print the file's path
    #[command(after_help = "Example:
  openai4s-cluster cred issue --allocation job-17 --epoch 0 --rank 3 --out creds")]
    Issue {
        /// The allocation that the worker belongs to
        #[arg(long, value_name = "ID")]
        allocation: AllocationId,
        /// The attempt, counted from 0
        #[arg(long, value_name = "N", allow_negative_numbers = true)]
        epoch: u64,
        /// The worker's number
        #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
        rank: u32,
        /// How long the credential is valid, up to 30 days
        #[arg(long, value_name = "SECONDS", default_value = "3600")]
        #[arg(value_parser = lifetime, allow_negative_numbers = true)]
        ttl: Duration,
        /// The folder for the file; created if it is missing
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
    },
    /// Check a credential and mark it as spent
    #[command(after_help = "A refusal exits with 1. With --json its code is malformed, forged, \
expired, revoked, stale_epoch, replayed or fence_unusable.

Example:
  openai4s-cluster cred consume creds/bootstrap-job-17-0-r3.json")]
    Consume {
        /// The credential's file (not a link), or - for stdin
        file: PathBuf,
    },
    /// Refuse an allocation's credentials for attempts before the given one
    #[command(after_help = "Example:
  openai4s-cluster cred fence --allocation job-17 --epoch 2")]
    Fence {
        /// The allocation
        #[arg(long, value_name = "ID")]
        allocation: AllocationId,
        /// The current attempt; it can only increase
        #[arg(long, value_name = "N", allow_negative_numbers = true)]
        epoch: u64,
    },
    /// Refuse all of an allocation's credentials
    #[command(after_help = "Example:
  openai4s-cluster cred revoke --allocation job-17")]
    Revoke {
        /// The allocation
        #[arg(long, value_name = "ID")]
        allocation: AllocationId,
    },
    /// Take over the secret and fence of a stopped Python OpenAI4S
    #[command(after_help = "Stop that service first. Afterwards it refuses its state file, until \
you give it a new secret.

Example:
  openai4s-cluster cred import ~/.openai4s")]
    Import {
        /// The folder that holds worker-bootstrap-secret
        python_data_dir: PathBuf,
    },
    /// Replace the secret, which invalidates every credential and repairs a damaged fence
    #[command(after_help = "Workers of runs that are still queued will be refused.

Example:
  openai4s-cluster cred rotate")]
    Rotate,
}

pub(crate) fn run(args: Args, global: &Global) -> Result<ExitCode, Failure> {
    let folder = global.state_dir()?;
    let open = || Authority::open(&folder).map_err(failure);
    let report = |result: Value, text: String| {
        if global.json { print::json(&result) } else { print::line(print::escape(&text)) }
    };
    match args.command {
        Command::Issue { allocation, epoch, rank, ttl, out } => {
            check_out(&out)?;
            let claims = Claims::new(allocation, epoch, rank);
            let credential = open()?.issue(&claims, ttl).map_err(failure)?;
            let path = credential.write_to(out).map_err(|error| {
                let message = format!("{error}. Attempts before {epoch} are now refused");
                if epoch == 0 { failure(error) } else { Failure::new(error.code(), message) }
            })?;
            if global.json {
                let mut result = describe(&claims);
                result["path"] = path.to_string_lossy().into();
                print::json(&result)
            } else {
                // A path need not be UTF-8, and a script will open what it reads here.
                let line = [path.as_os_str().as_bytes(), b"\n"].concat();
                io::stdout().write_all(&line).map_err(Failure::output)
            }
        }
        Command::Consume { file } => {
            let credential = read(&file)?;
            let claims = open()?.consume(&credential).map_err(failure)?;
            let (allocation, epoch, rank) = (claims.allocation(), claims.epoch(), claims.rank());
            report(
                describe(&claims),
                format!("admitted rank {rank} of {allocation} in attempt {epoch}"),
            )
        }
        Command::Fence { allocation, epoch } => {
            open()?.fence(&allocation, epoch).map_err(failure)?;
            report(
                json!({ "allocation": allocation, "epoch": epoch }),
                format!("{allocation} admits no attempt before {epoch}"),
            )
        }
        Command::Revoke { allocation } => {
            open()?.revoke(&allocation).map_err(failure)?;
            report(
                json!({ "allocation": allocation, "revoked": true }),
                format!("revoked {allocation}"),
            )
        }
        Command::Import { python_data_dir } => import(&open()?, &python_data_dir, global),
        Command::Rotate => {
            Authority::rotate(&folder).map_err(failure)?;
            let text = "rotated the secret: every credential issued so far is invalid";
            report(json!({ "rotated": true }), text.to_owned())
        }
    }?;
    Ok(ExitCode::SUCCESS)
}

fn import(authority: &Authority, folder: &Path, global: &Global) -> Result<(), Failure> {
    let imported = authority.import_python(folder).map_err(failure)?;
    let (spent, allocations) = (imported.spent, imported.allocations);
    let next = format!(
        "The Python service refuses its state file from here on. To run it again, give it a new \
         secret: delete {} and then {}. Never delete the state file alone.",
        imported.secret_file.display(),
        imported.state_file.display(),
    );
    if !imported.had_state {
        print::note(
            "warning: the Python service had no state file; if it ever issued a credential, the \
             record of what was spent is lost, so run `cred rotate`",
        );
    }
    if global.json {
        return print::json(&json!({ "spent": spent, "allocations": allocations, "next": next }));
    }
    print::line(format_args!(
        "imported the secret (spent credentials: {spent}, allocations: {allocations})\n{}",
        print::escape(&next)
    ))
}

fn read(file: &Path) -> Result<Credential, Failure> {
    if file != Path::new("-") {
        return Credential::read_from(file).map_err(failure);
    }
    let mut json = Vec::new();
    (io::stdin().take(Credential::MAX_LEN as u64 + 1).read_to_end(&mut json))
        .map_err(|error| Failure::new("credential_file", format!("cannot read stdin: {error}")))?;
    Credential::parse(&json).map_err(failure)
}

/// Issuing fences earlier epochs for good, so a mistyped folder is caught before that.
fn check_out(out: &Path) -> Result<(), Failure> {
    match out.ancestors().find(|path| path.symlink_metadata().is_ok()) {
        Some(path) if !path.is_dir() => Err(Failure::new(
            "credential_file",
            format!("{} is not a folder; give --out a folder", path.display()),
        )),
        _ => Ok(()),
    }
}

fn lifetime(text: &str) -> Result<Duration, Error> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.filter(|ttl| !ttl.is_zero() && *ttl <= MAX_LIFETIME).ok_or(Error::InvalidLifetime)
}

fn describe(claims: &Claims) -> Value {
    json!({ "allocation": claims.allocation(), "epoch": claims.epoch(), "rank": claims.rank() })
}

fn failure(error: Error) -> Failure {
    Failure::with_hint(error.code(), error)
}
