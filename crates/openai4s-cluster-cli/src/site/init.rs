//! `init`: writes a first cluster.toml.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::{env, fs};

use openai4s_cluster::Cancel;
use openai4s_cluster::cluster_profile::{Backend, Config};
use openai4s_cluster::slurm_argv::{EnvError, EnvPolicy};
use openai4s_cluster::slurm_backend::Slurm;
use serde::{Deserialize, Serialize};

use super::call::SiteCall;
use crate::failure::Failure;
use crate::global::Global;
use crate::print;

/// Sites without a slurm.conf, or with tokens, cannot be reached without these.
const KNOWN_TOOL_ENV: [&str; 2] = ["SLURM_CONF_SERVER", "SLURM_JWT"];

#[derive(Debug, clap::Args)]
pub(crate) struct InitArgs {
    /// A variable that Slurm's tools need here. SLURM_CONF_SERVER and SLURM_JWT are added if set
    #[arg(long, value_name = "NAME")]
    tool_env: Vec<String>,
    /// With --remote, first copy this program to ~/.local/bin there, or upgrade that copy
    #[arg(long)]
    install: bool,
    /// Like --install, but copy this build of the program, such as one for another CPU
    #[arg(long, value_name = "FILE")]
    install_from: Option<PathBuf>,
}

pub(super) fn run(args: InitArgs, global: &Global) -> Result<(), Failure> {
    let InitArgs { tool_env, install, install_from } = args;
    for name in &tool_env {
        if let Err(error @ EnvError::InvalidName { .. }) = EnvPolicy::default().check(name) {
            return Err(Failure::new("usage", error).exit(2));
        }
    }
    let build = install_from.or_else(|| install.then(|| "/proc/self/exe".into()));
    let written = match global.connect(build.as_deref())? {
        Some((remote, _)) => {
            if build.is_some() && !global.json {
                print::line(format_args!("installed the program on {}", remote.host()))?;
            }
            let text = SiteCall::SuggestConfig { tool_env }.make(&remote)?;
            match text {
                Suggestion::Text(text) => {
                    warn_without_slurm(&text, remote.host(), global);
                    SiteCall::WriteConfig { text }.make(&remote)?
                }
                // An upgrade keeps the profiles.
                Suggestion::Exists(path) if build.is_some() => {
                    return print_path(&path, &format!("kept {path}"), global);
                }
                Suggestion::Exists(path) => return Err(exists(path)),
            }
        }
        None if build.is_some() => {
            let message = "--install copies the program to another host; name it with --remote";
            return Err(Failure::new("usage", message).exit(2));
        }
        None => {
            let path = global.config_file()?;
            match suggest(&path, tool_env)? {
                Suggestion::Text(text) => write(&path, &text)?,
                Suggestion::Exists(path) => return Err(exists(path)),
            }
        }
    };
    print_path(&written, &format!("wrote {written}; read it over, then run `doctor`"), global)
}

/// Some sites set Slurm up only for interactive logins, and runs would then go to the login node.
fn warn_without_slurm(text: &str, host: &str, global: &Global) {
    let is_local =
        |config: Config| config.profiles().iter().all(|it| it.backend() == Backend::Local);
    if Config::parse(text, Config::FILE_NAME).is_ok_and(is_local) {
        let message = format_args!(
            "`ssh {host} sinfo` finds no Slurm, so runs will go to that host itself; if it has \
             Slurm, put its tools on the PATH in ~/.bashrc there, delete the new file, and repeat this"
        );
        global.warn("slurm_missing", message);
    }
}

fn print_path(path: &str, sentence: &str, global: &Global) -> Result<(), Failure> {
    if global.json {
        return print::json(&serde_json::json!({ "path": path }));
    }
    print::line(print::escape(sentence))
}

fn exists(path: impl Display) -> Failure {
    Failure::new(
        "config_exists",
        format_args!("{path} exists, and is left as it is; move it away to start again"),
    )
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Suggestion {
    /// The text for a new file.
    Text(String),
    /// The path of the file that is already there.
    Exists(String),
}

pub(super) fn suggest(path: &Path, tool_env: Vec<String>) -> Result<Suggestion, Failure> {
    if fs::symlink_metadata(path).is_ok() {
        return Ok(Suggestion::Exists(path.display().to_string()));
    }
    suggest_config(tool_env).map(Suggestion::Text)
}

/// Creates the file, unless it already has this text, and returns its path.
pub(super) fn write(path: &Path, text: &str) -> Result<String, Failure> {
    match create(path, text) {
        Ok(()) => {}
        Err(_) if fs::read(path).is_ok_and(|found| found == text.as_bytes()) => {}
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            return Err(exists(path.display()));
        }
        Err(error) => {
            let remedy = "check its folder, or name another with --config";
            let message = format_args!("cannot write {}: {error}; {remedy}", path.display());
            return Err(Failure::new("io", message));
        }
    }
    Ok(path.display().to_string())
}

/// Asks Slurm for the text of the file, and records in it the variables that this took.
fn suggest_config(mut tool_env: Vec<String>) -> Result<String, Failure> {
    let known = KNOWN_TOOL_ENV.into_iter().filter(|name| env::var_os(name).is_some());
    tool_env.extend(known.map(str::to_owned));
    tool_env.sort();
    tool_env.dedup();
    let values = tool_env.iter().filter_map(|name| Some((name, env::var_os(name)?)));
    let text = Slurm::new(env::vars_os())
        .with_tool_env(values)
        .suggest_config(&Cancel::new())
        .map_err(|error| Failure::new(error.code(), error))?;
    if tool_env.is_empty() {
        return Ok(text);
    }
    let header = "\n[cluster]\n";
    let key = format!("# Your variables that Slurm's tools need here.\ntool_env = {tool_env:?}\n");
    Ok(text.replacen(header, &format!("{header}{key}"), 1))
}

/// Creates the file atomically, and fails if it exists.
fn create(path: &Path, text: &str) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().unwrap_or(&path);
    fs::create_dir_all(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(text.as_bytes())?;
    draft.as_file().sync_all()?;
    draft.persist_noclobber(&path).map(drop).map_err(|failure| failure.error)
}
