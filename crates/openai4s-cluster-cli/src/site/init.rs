//! `init`: writes a first cluster.toml.

use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::{env, fs};

use openai4s_cluster::Cancel;
use openai4s_cluster::slurm_argv::{EnvError, EnvPolicy};
use openai4s_cluster::slurm_backend::Slurm;

use crate::failure::Failure;
use crate::global::Global;
use crate::print;

/// Sites without a slurm.conf, or with tokens, cannot be reached without these.
const KNOWN_TOOL_ENV: [&str; 2] = ["SLURM_CONF_SERVER", "SLURM_JWT"];

pub(super) fn run(tool_env: Vec<String>, global: &Global) -> Result<(), Failure> {
    let path = global.config_file()?;
    let exists = || {
        Failure::new(
            "config_exists",
            format_args!(
                "{} exists, and is left as it is; move it away to start again",
                path.display()
            ),
        )
    };
    if fs::symlink_metadata(&path).is_ok() {
        return Err(exists());
    }
    let text = suggest_config(tool_env)?;
    create(&path, &text).map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => exists(),
        _ => Failure::new(
            "io",
            format_args!(
                "cannot write {}: {error}; check its folder, or name another with --config",
                path.display()
            ),
        ),
    })?;
    if global.json {
        return print::json(&serde_json::json!({ "path": path.to_string_lossy() }));
    }
    print::line(print::escape(&format!(
        "wrote {}; read it over, then run `doctor`",
        path.display()
    )))
}

/// Asks Slurm for the text of the file, and records in it the variables that this took.
fn suggest_config(mut tool_env: Vec<String>) -> Result<String, Failure> {
    for name in &tool_env {
        if let Err(error @ EnvError::InvalidName { .. }) = EnvPolicy::default().check(name) {
            return Err(Failure::new("usage", error).exit(2));
        }
    }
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
