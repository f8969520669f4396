use crate::address::{self, Listen};
use crate::error::{ConfigError, Location, RequestError};
use crate::extends::ProfileTables;
use crate::limits::{MAX_FILE_BYTES, MAX_PROFILE_BYTES};
use crate::profile::Profile;
use crate::public::PublicView;
use crate::suggest::NO_PROFILES;
use crate::table::{Document, Entry, Table};
use crate::{schema, suggest, text};
use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

const MAX_INTERVAL_S: u32 = 30 * 86_400;

#[derive(Clone, Copy)]
enum Sections {
    All,
    ClusterOnly,
}

/// A validated `cluster.toml`: the settings of `[cluster]`, and the profiles.
///
/// ```
/// # use cluster_profile::Config;
/// let text = "[profiles.cpu]\ncpus = 8\n[profiles.gpu]\nextends = 'cpu'\ngpus = 1";
/// let config = Config::parse(text, "cluster.toml")?;
/// let gpu = config.profile("gpu")?;
/// assert_eq!((gpu.cpus().get(), gpu.gpus()), (8, 1));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    name: String,
    job_name_prefix: String,
    default_profile: Option<String>,
    work_dir: Option<PathBuf>,
    listen: Option<Listen>,
    advertise: Option<String>,
    poll_interval: Duration,
    gang_timeout: Duration,
    controller_grace: Duration,
    allow_env: Vec<String>,
    tool_env: Vec<String>,
    profiles: Vec<Profile>,
    built_in: bool,
}

impl Config {
    /// The file's name in a data folder.
    pub const FILE_NAME: &str = "cluster.toml";

    /// Returns the configuration to use when there is no file. It has one profile, `local`, for up
    /// to 256 workers on this machine, with no limit on time, CPUs, memory or GPUs.
    #[must_use]
    pub fn local() -> Self {
        Self {
            name: String::new(),
            job_name_prefix: "openai4s".to_owned(),
            default_profile: None,
            work_dir: None,
            listen: None,
            advertise: None,
            poll_interval: Duration::from_secs(10),
            gang_timeout: Duration::from_secs(300),
            controller_grace: Duration::from_secs(120),
            allow_env: Vec::new(),
            tool_env: Vec::new(),
            profiles: vec![Profile::built_in()],
            built_in: true,
        }
    }

    /// Reads the file at `path`, or returns `None` if nothing is there.
    ///
    /// `work_dir` and `worker_program` are made absolute. A path that starts with `~` is taken
    /// from the home directory, and any other relative path from the file's directory.
    ///
    /// # Errors
    /// The file cannot be read, is a dangling link, or is refused by [`parse`](Self::parse).
    pub fn load(path: impl AsRef<Path>) -> Result<Option<Self>, ConfigError> {
        Self::read_file(path.as_ref(), Sections::All)
    }

    /// Like [`load`](Self::load), but reads only `[cluster]`, and returns no profiles.
    ///
    /// Following or cancelling a run needs the site's settings, and should not be prevented by a
    /// mistake in a profile.
    ///
    /// # Errors
    /// As [`load`](Self::load), except for mistakes in the profiles and in `default_profile`.
    pub fn load_without_profiles(path: impl AsRef<Path>) -> Result<Option<Self>, ConfigError> {
        Self::read_file(path.as_ref(), Sections::ClusterOnly)
    }

    fn read_file(path: &Path, sections: Sections) -> Result<Option<Self>, ConfigError> {
        let unreadable = |cause| ConfigError::Unreadable { file: path.to_owned(), cause };
        let mut bytes = Vec::new();
        match File::open(path) {
            Ok(open) => open.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes),
            // A link into a file system that is not mounted must not send work to this machine.
            Err(error) if error.kind() == io::ErrorKind::NotFound && !crosses_dead_link(path) => {
                return Ok(None);
            }
            Err(error) => Err(error),
        }
        .map_err(unreadable)?;
        if bytes.len() > MAX_FILE_BYTES {
            return Err(ConfigError::TooLarge { file: path.to_owned() });
        }
        let text = str::from_utf8(&bytes).map_err(|error| {
            let line = bytes[..error.valid_up_to()].split(|&b| b == b'\n').count();
            let at = Location { file: path.to_owned(), line, key: None };
            ConfigError::Syntax { at, problem: "not UTF-8; save the file as UTF-8".to_owned() }
        })?;
        let mut config = Self::read_text(text, path, sections)?;
        let programs = config.profiles.iter_mut().filter_map(Profile::worker_program_mut);
        for written in config.work_dir.iter_mut().chain(programs) {
            *written = absolute(written, path).map_err(unreadable)?;
        }
        Ok(Some(config))
    }

    /// Parses the text of a file. `path` is used only to name the file in errors, and the paths
    /// in the text are kept as written.
    ///
    /// # Errors
    /// The text is too large, is not TOML, or does not fit the schema.
    pub fn parse(text: &str, path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        Self::read_text(text, path.as_ref(), Sections::All)
    }

    fn read_text(text: &str, file: &Path, sections: Sections) -> Result<Self, ConfigError> {
        if text.len() > MAX_FILE_BYTES {
            return Err(ConfigError::TooLarge { file: file.to_owned() });
        }
        // Line ends inside a multi-line `setup` would otherwise reach the shell as CRLF.
        let mut text = Cow::from(text.trim_start_matches('\u{feff}'));
        if text.contains('\r') {
            text = text.replace("\r\n", "\n").replace('\r', "\n").into();
        }
        let document = Document { file, text: &text };
        let root = document.parse()?;
        let root = Table::new(document, "", &root)
            .deny_unknown_keys(&schema::ROOT, &[&schema::CLUSTER, &schema::PROFILE])?;
        let section = |key| Ok(root.read(key, Entry::table)?.unwrap_or_else(Table::empty));
        let cluster =
            section("cluster")?.deny_unknown_keys(&schema::CLUSTER, &[&schema::PROFILE])?;

        let account = cluster.text("account", text::name)?;
        let (profiles, default_profile) = match sections {
            Sections::ClusterOnly => (Vec::new(), None),
            Sections::All => {
                let profiles = read_profiles(&section("profiles")?, account.as_deref(), file)?;
                let default_profile = cluster.read("default_profile", |entry| {
                    entry.parsed(|name| match find(&profiles, name) {
                        Ok(profile) => Ok(profile.name().to_owned()),
                        Err(hint) => Err(format!("names no profile; {hint}")),
                    })
                })?;
                (profiles, default_profile)
            }
        };
        let defaults = Self::local();
        let interval = |key, default| {
            Ok(cluster.read(key, |entry| entry.interval(0.01, MAX_INTERVAL_S))?.unwrap_or(default))
        };
        Ok(Self {
            name: cluster.text("name", text::label)?.unwrap_or(defaults.name),
            job_name_prefix: cluster
                .text("job_name_prefix", text::job_name_prefix)?
                .unwrap_or(defaults.job_name_prefix),
            default_profile,
            work_dir: cluster.text("work_dir", text::path)?.map(PathBuf::from),
            listen: cluster.read("listen", |entry| entry.parsed(Listen::parse))?,
            advertise: cluster.read("advertise", |entry| entry.parsed(address::advertised))?,
            poll_interval: interval("poll_interval_s", defaults.poll_interval)?,
            gang_timeout: interval("gang_timeout_s", defaults.gang_timeout)?,
            controller_grace: interval("controller_grace_s", defaults.controller_grace)?,
            allow_env: cluster
                .read("allow_env", |entry| entry.texts(text::variable_name))?
                .unwrap_or_default(),
            tool_env: cluster
                .read("tool_env", |entry| entry.texts(text::variable_name))?
                .unwrap_or_default(),
            profiles,
            built_in: false,
        })
    }

    /// Returns the profile called `name`. Without a name, returns `default_profile`, or else the
    /// only profile.
    ///
    /// # Errors
    /// There is no such profile, or there is no name and nothing to default to.
    pub fn profile<'a>(&self, name: impl Into<Option<&'a str>>) -> Result<&Profile, RequestError> {
        match (name.into().or(self.default_profile.as_deref()), self.profiles.as_slice()) {
            (Some(name), profiles) => find(profiles, name).map_err(|mut hint| {
                if self.built_in {
                    hint = "there is no cluster.toml, so the only profile is `local`".to_owned();
                }
                RequestError::UnknownProfile { name: name.to_owned(), hint }
            }),
            (None, [only]) => Ok(only),
            (None, []) => Err(RequestError::ProfileRequired { hint: NO_PROFILES.to_owned() }),
            (None, profiles) => {
                let names = suggest::list(profiles.iter().map(Profile::name));
                let hint = format!("name one of {names}, or set `default_profile` under [cluster]");
                Err(RequestError::ProfileRequired { hint })
            }
        }
    }

    /// Returns the part of the configuration that is safe to show to any user. It leaves out the
    /// built-in profile, which no site configured.
    #[must_use]
    pub fn public(&self) -> PublicView {
        PublicView::new(&self.name, if self.built_in { &[] } else { &self.profiles })
    }

    /// Every profile, in the file's order.
    #[must_use]
    pub fn profiles(&self) -> &[Profile] {
        &self.profiles
    }

    /// The cluster's name, for people; may be empty.
    #[must_use]
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The prefix of each job's name.
    #[must_use]
    pub fn job_name_prefix(&self) -> &str {
        &self.job_name_prefix
    }

    /// The name of the profile for a run that names none.
    #[must_use]
    pub fn default_profile(&self) -> Option<&str> {
        self.default_profile.as_deref()
    }

    /// The folder that the compute nodes share with this host.
    #[must_use]
    pub fn work_dir(&self) -> Option<&Path> {
        self.work_dir.as_deref()
    }

    /// Where the controller listens for its workers.
    #[must_use]
    pub fn listen(&self) -> Option<&Listen> {
        self.listen.as_ref()
    }

    /// The host that nodes connect to: a name, or an IP address without brackets.
    #[must_use]
    pub fn advertise(&self) -> Option<&str> {
        self.advertise.as_deref()
    }

    /// How often to ask the scheduler about a job.
    #[must_use]
    pub fn poll_interval(&self) -> Duration {
        self.poll_interval
    }

    /// The time that all workers of a job have to connect, counted from the job's start.
    #[must_use]
    pub fn gang_timeout(&self) -> Duration {
        self.gang_timeout
    }

    /// How long a worker that lost its controller keeps its command running.
    #[must_use]
    pub fn controller_grace(&self) -> Duration {
        self.controller_grace
    }

    /// Variables that may be passed to a command although their names look unsafe.
    #[must_use]
    pub fn allow_env(&self) -> &[String] {
        &self.allow_env
    }

    /// The names of further variables that Slurm's tools need, such as `SLURM_CONF_SERVER`.
    #[must_use]
    pub fn tool_env(&self) -> &[String] {
        &self.tool_env
    }
}

fn read_profiles(
    table: &Table,
    cluster_account: Option<&str>,
    file: &Path,
) -> Result<Vec<Profile>, ConfigError> {
    let mut profiles = Vec::with_capacity(table.entries().len());
    let mut bytes = 0;
    for chain in ProfileTables::new(table)?.chains() {
        let profile = Profile::read(&chain?, cluster_account)?;
        bytes += profile.text_bytes();
        if bytes > MAX_PROFILE_BYTES {
            return Err(ConfigError::TooManyEntries { file: file.to_owned() });
        }
        profiles.push(profile);
    }
    Ok(profiles)
}

/// Returns the profile called `name`, or else a hint.
fn find<'a>(profiles: &'a [Profile], name: &str) -> Result<&'a Profile, String> {
    let found = profiles.iter().find(|profile| profile.name() == name);
    found.ok_or_else(|| suggest::profile(name, &profiles.iter().map(Profile::name)))
}

fn crosses_dead_link(path: &Path) -> bool {
    path.ancestors().any(|step| step.is_symlink() && !step.exists())
}

/// Makes a `path` that was read from `file` absolute.
fn absolute(path: &Path, file: &Path) -> io::Result<PathBuf> {
    std::path::absolute(match path.strip_prefix("~") {
        Ok(rest) => std::env::home_dir()
            .ok_or_else(|| io::Error::other("a path in it starts with `~`, but HOME is not set"))?
            .join(rest),
        Err(_) => file.with_file_name("").join(path),
    })
}
