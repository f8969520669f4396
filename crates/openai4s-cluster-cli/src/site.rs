//! `init`, `profiles` and `doctor`.

use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;
use std::{env, fs};

use console::style;
use openai4s_cluster::cluster_profile::{Backend, Config, Profile};
use openai4s_cluster::slurm_backend::{Finding, Health, Slurm};
use openai4s_cluster::{Cancel, Cluster, Output, Request};

use crate::failure::Failure;
use crate::global::Global;
use crate::interrupt::Interrupt;
use crate::progress::Progress;
use crate::{print, table};

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Write a first cluster.toml, from Slurm's partitions where there are any
    #[command(after_help = "Example:\n  openai4s-cluster init && openai4s-cluster doctor")]
    Init,
    /// List the profiles
    #[command(
        after_help = "Example:\n  openai4s-cluster profiles --json | jq -r '.profiles[].name'"
    )]
    Profiles,
    /// Check the tools, the controller, accounting and each profile
    #[command(after_help = "Example:\n  openai4s-cluster doctor --dial")]
    Doctor {
        /// Also run a one-minute job that reads the work folder and dials back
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
            Self::Init => init(global),
            Self::Profiles => profiles(global.cluster()?.config(), global),
            Self::Doctor { dial, profile } => {
                doctor(&global.cluster()?, dial, profile.as_deref(), global)
            }
        }
        .map(|()| ExitCode::SUCCESS)
    }
}

fn init(global: &Global) -> Result<(), Failure> {
    let path = global
        .config
        .clone()
        .map_or_else(|| global.data_dir().map(|it| it.join(Config::FILE_NAME)), Ok)?;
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
    let text = Slurm::new(env::vars_os())
        .suggest_config(&Cancel::new())
        .map_err(|error| Failure::new(error.code(), error))?;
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
    print::line(print::harmless(&format!(
        "wrote {}; read it over, then run `doctor`",
        path.display()
    )))
}

/// The file appears whole or not at all, and never over another.
fn create(path: &Path, text: &str) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().unwrap_or(&path);
    fs::create_dir_all(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(text.as_bytes())?;
    draft.as_file().sync_all()?;
    draft.persist_noclobber(&path).map(drop).map_err(|failure| failure.error)
}

fn profiles(config: &Config, global: &Global) -> Result<(), Failure> {
    if global.json {
        return print::json(&config.public());
    }
    let default = config.profile(None).ok().map(Profile::name);
    let rows = config.profiles().iter().map(|it| {
        let name =
            format!("{}{}", it.name(), if default == Some(it.name()) { " (default)" } else { "" });
        let asks = |amount: &dyn ToString| {
            if it.backend() == Backend::Local { "-".to_owned() } else { amount.to_string() }
        };
        let time = it.walltime().map_or("-".to_owned(), format_duration);
        [
            name,
            it.nodes().to_string(),
            asks(&it.cpus()),
            asks(&it.memory_mb()),
            asks(&it.gpus()),
            time,
            it.description().split_whitespace().collect::<Vec<_>>().join(" "),
        ]
    });
    table::print(["PROFILE", "NODES", "CPUS", "MEMORY_MB", "GPUS", "TIME", "DESCRIPTION"], rows)
}

/// Writes a duration as `--time` takes it.
fn format_duration(time: Duration) -> String {
    let seconds = time.as_secs();
    let whole = [(86_400, 'd'), (3600, 'h'), (60, 'm')]
        .into_iter()
        .find(|(size, _)| seconds.is_multiple_of(*size));
    let (size, unit) = whole.unwrap_or((1, 's'));
    format!("{}{unit}", seconds / size)
}

fn doctor(
    cluster: &Cluster,
    dial: bool,
    profile: Option<&str>,
    global: &Global,
) -> Result<(), Failure> {
    let config = cluster.config();
    let chosen = config
        .profile(profile)
        .or_else(|error| config.profiles().first().filter(|_| profile.is_none()).ok_or(error));
    let chosen = chosen.map_err(openai4s_cluster::Error::from)?;
    let mut faults = 0;
    let mut tell = |finding: Finding| {
        faults += usize::from(finding.health == Health::Fault);
        show(&finding, global).map(|()| faults)
    };
    let mut found = 0;
    if config.profiles().iter().all(|it| it.backend() == Backend::Local) {
        let note =
            "none uses Slurm, so runs go to this machine; on a login node, `init` writes some";
        tell(Finding::of("profiles", Ok::<_, &str>(note)))?;
    }
    let mut slurm_answers = true;
    for finding in Slurm::new(env::vars_os()).examine(config, &Cancel::new()) {
        let is_vital = matches!(finding.check.as_str(), "tools" | "controller");
        slurm_answers &= !is_vital || finding.health != Health::Fault;
        found = tell(finding)?;
    }
    let probe =
        |profile: &Profile| Request::new(["/bin/sh", "-c", ":"]).profile(profile.name()).chdir("/");
    // Without Slurm, this could only say so again.
    if slurm_answers {
        let on_slurm = config.profiles().iter().find(|it| it.backend() == Backend::Slurm);
        let checked = cluster
            .order(&probe(on_slurm.unwrap_or(chosen)))
            .and_then(|order| Ok(cluster.runs().check(&order)?));
        found = tell(Finding::of(
            "folders and gate",
            checked
                .map(|host| format!("the folders can be written, and workers would dial {host}")),
        ))?;
    }
    if dial && found == 0 {
        let minute = chosen.max_walltime().unwrap_or(Duration::MAX).min(Duration::from_secs(60));
        found = tell(Finding::of("dial", dial_back(cluster, &probe(chosen).time_limit(minute))?))?;
    }
    match found {
        0 => Ok(()),
        count => Err(Failure::new(
            "site_faulty",
            format_args!("{count} check(s) found a fault; each names its remedy"),
        )),
    }
}

fn dial_back(
    cluster: &Cluster,
    request: &Request,
) -> Result<Result<&'static str, String>, Failure> {
    let (interrupt, progress) = (Interrupt::catch()?, Progress::default());
    let output = Output::new(io::sink(), io::stderr());
    let ran = cluster.run(request, output, &interrupt.cancel, |event| {
        progress.show_event(&event, &interrupt.cancel)
    });
    progress.clear();
    let fault = ran.map_or_else(|error| Some(error.to_string()), |status| status.message);
    match (interrupt.exit_code(), fault) {
        (Some(code), Some(message)) => Err(Failure::new("interrupted", message).exit(code)),
        (_, fault) => Ok(fault.map_or(Ok("a job read the work folder and dialled back"), Err)),
    }
}

fn show(finding: &Finding, global: &Global) -> Result<(), Failure> {
    if global.json {
        return print::json(finding);
    }
    let mark = match finding.health {
        Health::Ok => style("ok     ").green(),
        Health::Fault => style("FAULT  ").red(),
        _ => style("warning").yellow(),
    };
    let message: Vec<_> = finding.message.lines().map(print::harmless).collect();
    print::line(format_args!(
        "{mark} {}: {}",
        print::harmless(&finding.check),
        message.join("\n        ")
    ))
}
