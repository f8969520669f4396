//! The commands that set up and check a site.

mod doctor;
mod init;
mod profiles;

use std::process::ExitCode;

use crate::failure::Failure;
use crate::global::Global;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Write a first cluster.toml, from Slurm's partitions where there are any
    #[command(after_help = "Example:\n  openai4s-cluster init && openai4s-cluster doctor")]
    Init {
        /// A variable that Slurm's tools need here. SLURM_CONF_SERVER and SLURM_JWT are added if set
        #[arg(long, value_name = "NAME")]
        tool_env: Vec<String>,
    },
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
            Self::Init { tool_env } => init::run(tool_env, global),
            Self::Profiles => profiles::run(global.cluster()?.config(), global),
            Self::Doctor { dial, profile } => {
                doctor::run(&global.cluster()?, dial, profile.as_deref(), global)
            }
        }
        .map(|()| ExitCode::SUCCESS)
    }
}
