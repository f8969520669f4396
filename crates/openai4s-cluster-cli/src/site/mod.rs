//! The commands that set up and check a site.

mod call;

mod doctor;
mod init;
mod profiles;

use std::process::ExitCode;

use cluster_remote::{Error, Site};
use openai4s_cluster::ErrorKind;
use serde_json::{Value, json};

use self::call::SiteCall;
use crate::failure::Failure;
use crate::global::Global;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Write a first cluster.toml, from Slurm's partitions where there are any
    #[command(
        after_help = "Example:\n  openai4s-cluster init && openai4s-cluster doctor\n  openai4s-cluster init --remote me@login.example --install"
    )]
    Init(init::InitArgs),
    /// List the profiles
    #[command(
        after_help = "Example:\n  openai4s-cluster profiles --json | jq -r '.profiles[].name'"
    )]
    Profiles,
    /// Check the tools, the controller, accounting and each profile
    #[command(after_help = "Example:\n  openai4s-cluster doctor --dial")]
    Doctor {
        /// Also run a one-minute job that reads the work folder and connects back to this host
        #[arg(long)]
        dial: bool,
        /// The profile of that job [default: default_profile, or the first]
        #[arg(long, value_name = "NAME", requires = "dial")]
        profile: Option<String>,
    },
}

impl Command {
    pub(crate) fn run(self, global: &Global) -> Result<ExitCode, Failure> {
        match self {
            Self::Init(args) => init::run(args, global),
            Self::Profiles => profiles::run(&global.target()?, global),
            Self::Doctor { dial, profile } => {
                doctor::run(&global.target()?, dial, profile.as_deref(), global)
            }
        }
        .map(|()| ExitCode::SUCCESS)
    }
}

/// Answers a [`SiteCall`] from a client on another host.
pub(crate) fn answer(call: Value, site: &Site) -> Result<Value, Error> {
    let call = serde_json::from_value(call)
        .map_err(|error| Error::with_code("unsupported_call", ErrorKind::InvalidInput, error))?;
    let path = site.config_file();
    let answered = match call {
        SiteCall::SuggestConfig { tool_env } => init::suggest(path, tool_env).map(|it| json!(it)),
        SiteCall::WriteConfig { text } => init::write(path, &text).map(|it| json!(it)),
        SiteCall::ListProfiles => Ok(json!(profiles::Listing::of(site.configured()?.config()))),
        SiteCall::Examine { profile } => {
            let mut findings = Vec::new();
            let report = |finding| {
                findings.push(finding);
                Ok(())
            };
            doctor::examine(site.configured()?, profile.as_deref(), report)
                .map(|dial| json!((findings, dial)))
        }
    };
    answered.map_err(|failure| Error::with_code(failure.code(), ErrorKind::Internal, &failure))
}
