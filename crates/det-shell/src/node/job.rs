//! The configuration with every path absolute and every placeholder filled: what the node is sent.

use crate::config::Config;
use crate::config::schema::{Check, Env};
use crate::config::values::Argv;
use serde::Serialize;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

#[derive(Serialize)]
pub(crate) struct NodeJob {
    /// Nanoseconds since 1970, which name this launch's files.
    pub(crate) stamp: String,
    pub(crate) root: PathBuf,
    /// Made by the node, and removed with all in it.
    pub(crate) staging: PathBuf,
    stage: PathBuf,
    pub(crate) plan: Pinned,
    pub(crate) archive: Option<Pinned>,
    max_bytes: u64,
    pins: Vec<Pinned>,
    pub(crate) links: BTreeMap<String, PathBuf>,
    pub(crate) verify: Option<NodeCommand>,
    pub(crate) preflight: Option<NodeCommand>,
    pub(crate) payload: NodeCommand,
    resume_file: Option<PathBuf>,
    resume_argument: String,
    stop_grace_s: f64,
    silence_timeout_s: f64,
}

#[derive(Serialize)]
pub(crate) struct Pinned {
    pub(crate) path: PathBuf,
    pub(crate) sha256: String,
}

#[derive(Serialize)]
pub(crate) struct NodeCommand {
    pub(crate) program: PathBuf,
    pub(crate) args: Vec<String>,
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) timeout_s: Option<f64>,
}

impl NodeJob {
    pub(crate) fn new(config: &Config) -> Self {
        let settings = &config.settings;
        let stamp = jiff::Timestamp::now().as_nanosecond().to_string();
        // The node makes the folder exclusively, so a guessed name can do no more than stop it.
        let name = format!("det-shell-{stamp}-{:08x}", getrandom::u32().unwrap_or_default());
        let staging =
            config.path(settings.node.staging_dir.as_deref().unwrap_or("/tmp")).join(name);
        let stage = staging.join("files");
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let placeholders = [
            ("{{root}}", text(&config.root)),
            ("{{plan}}", text(&config.plan())),
            ("{{output}}", text(&config.output_dir())),
            ("{{stage}}", text(&stage)),
            ("{{stamp}}", stamp.clone()),
        ];
        let fill = |written: &str| fill(written, &placeholders);
        let step = |command: &Argv, envs: &[&Env], timeout_s| {
            let mut words = command.0.iter().map(|word| fill(word));
            let variables = envs.iter().flat_map(|env| &env.0);
            NodeCommand {
                program: config.program(&words.next().unwrap_or_default()),
                args: words.collect(),
                env: variables.map(|(name, value)| (name.to_string(), fill(value))).collect(),
                timeout_s,
            }
        };
        let check = |check: &Check, base: &Env| {
            step(&check.command, &[base, &check.env], Some(check.timeout_s.0.as_secs_f64()))
        };
        let pinned = |path: &str, sha256: &str| Pinned {
            path: config.path(path),
            sha256: sha256.to_owned(),
        };
        let payload = &settings.payload;
        Self {
            root: config.root.clone(),
            plan: pinned(&settings.plan.path, &settings.plan.sha256),
            archive: settings.archive.as_ref().map(|tar| pinned(&tar.path, &tar.sha256)),
            max_bytes: settings.archive.as_ref().map_or(0, |archive| archive.max_bytes),
            pins: settings.pin.iter().map(|pin| pinned(&pin.path, &pin.sha256)).collect(),
            links: (settings.link.iter())
                .map(|link| (link.name.to_string(), config.path(&link.target)))
                .collect(),
            verify: settings.verify.as_ref().map(|verify| check(verify, &Env::default())),
            preflight: settings.preflight.as_ref().map(|preflight| check(preflight, &payload.env)),
            payload: step(&payload.command, &[&payload.env], None),
            resume_file: payload.resume_file.as_ref().map(|file| config.path(&fill(file))),
            resume_argument: fill(payload.resume_argument.as_deref().unwrap_or("--resume")),
            stop_grace_s: settings.limits.stop_grace_s.0.as_secs_f64(),
            silence_timeout_s: settings.limits.silence_timeout_s.0.as_secs_f64(),
            stamp,
            staging,
            stage,
        }
    }

    pub(crate) fn stage(&self) -> &Path {
        &self.stage
    }

    /// Every pinned file, with its digest.
    pub(crate) fn pinned(&self) -> impl Iterator<Item = (&Path, &str)> {
        let all = [&self.plan].into_iter().chain(&self.archive).chain(&self.pins);
        all.map(|pinned| (&*pinned.path, &*pinned.sha256))
    }

    /// The payload's program and arguments.
    pub(crate) fn payload_command(&self, resumed: bool) -> Vec<String> {
        let mut words = self.payload.command();
        words.extend(resumed.then(|| self.resume_argument.clone()));
        words
    }
}

impl NodeCommand {
    pub(crate) fn command(&self) -> Vec<String> {
        [self.program.to_string_lossy().into_owned()].into_iter().chain(self.args.clone()).collect()
    }
}

/// Replaces the placeholders in one pass, so that a path that looks like one stays as it is.
fn fill(mut rest: &str, placeholders: &[(&str, String)]) -> String {
    let mut filled = String::new();
    while let Some(start) = rest.find('{') {
        filled += &rest[..start];
        rest = &rest[start..];
        let found = placeholders.iter().find(|(name, _)| rest.starts_with(name));
        let (name, value) = found.map_or(("{", "{"), |(name, value)| (name, value));
        filled += value;
        rest = &rest[name.len()..];
    }
    filled + rest
}
