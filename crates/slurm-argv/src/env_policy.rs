//! Which variables may be handed to a job, judged by name.

use std::collections::BTreeSet;
use std::ffi::OsStr;

use crate::error::EnvError;
use crate::text::{excerpt, is_variable_name};

/// The rules for which names an [`Environment`](crate::Environment) accepts.
///
/// A name is refused if it suggests a secret, makes programs load other code, or is an option to
/// Slurm. The rules ignore case.
///
/// ```
/// use slurm_argv::{EnvError, EnvPolicy};
///
/// let policy = EnvPolicy::allowing(["LD_LIBRARY_PATH"]);
/// assert!(policy.check("TOKENIZERS_PARALLELISM").is_ok());
/// assert!(policy.check("LD_LIBRARY_PATH").is_ok());
/// assert!(matches!(policy.check("HF_TOKEN"), Err(EnvError::Secret { .. })));
/// assert!(matches!(policy.check("LD_PRELOAD"), Err(EnvError::LoadsCode { .. })));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(transparent))]
pub struct EnvPolicy {
    allowed: BTreeSet<String>,
}

impl EnvPolicy {
    /// Creates a policy that also accepts each of these exact names.
    pub fn allowing(names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self { allowed: names.into_iter().map(|name| name.as_ref().to_owned()).collect() }
    }

    /// Checks the name of a variable that will pass through the scheduler.
    ///
    /// # Errors
    /// If the name is malformed, is an option to Slurm, loads code or suggests a secret.
    pub fn check(&self, name: impl AsRef<OsStr>) -> Result<(), EnvError> {
        let name = name.as_ref().to_string_lossy();
        if !is_variable_name(&name) {
            // Whatever follows `=` is a value.
            let name = excerpt(name.split('=').next().unwrap_or_default());
            return Err(EnvError::InvalidName { name });
        }
        let upper = name.to_ascii_uppercase();
        if self.allowed.contains(&*name) {
            Ok(())
        } else if is_slurm_option(&upper) {
            Err(EnvError::SlurmOption { name: name.into_owned() })
        } else if loads_code(&upper) {
            Err(EnvError::LoadsCode { name: name.into_owned() })
        } else if suggests_secret(&upper) {
            Err(EnvError::Secret { name: name.into_owned() })
        } else {
            Ok(())
        }
    }

    /// Checks the name of a secret that you will deliver without the scheduler.
    ///
    /// # Errors
    /// If the name is malformed, is an option to Slurm or loads code.
    pub fn check_secret(&self, name: impl AsRef<OsStr>) -> Result<(), EnvError> {
        match self.check(name) {
            Err(EnvError::Secret { .. }) => Ok(()),
            result => result,
        }
    }
}

fn is_in(list: &str, word: &str) -> bool {
    list.split_ascii_whitespace().any(|entry| entry == word)
}

pub(crate) fn is_slurm_option(name: &str) -> bool {
    const TOOLS: &str = "SLURM SLURMD SLURMSTEPD SACCT SACCTMGR SALLOC SATTACH SBATCH SBCAST \
        SCANCEL SCONTROL SINFO SPANK SQUEUE SRUN SSTAT";
    name.trim_start_matches('_').split_once('_').is_some_and(|(tool, _)| is_in(TOOLS, tool))
}

fn loads_code(name: &str) -> bool {
    const PREFIXES: [&str; 6] =
        ["LD_", "DYLD_", "BASH_FUNC_", "R_PROFILE", "R_ENVIRON", "LUA_INIT"];
    const NAMES: &str = "BASH_ENV BASHOPTS ENV IFS PROMPT_COMMAND PS4 SHELLOPTS ZDOTDIR \
        GCONV_PATH GLIBC_TUNABLES PYTHONBREAKPOINT PYTHONHOME PYTHONINSPECT PYTHONSTARTUP \
        NODE_OPTIONS PERL5DB PERL5OPT RUBYOPT JAVA_TOOL_OPTIONS JDK_JAVA_OPTIONS _JAVA_OPTIONS \
        DOTNET_STARTUP_HOOKS GIT_SSH GIT_SSH_COMMAND";
    PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || name.ends_with("_ASKPASS")
        || is_in(NAMES, name)
}

pub(crate) fn suggests_secret(name: &str) -> bool {
    let is_separator = |c: char| c == '_' || c.is_ascii_digit();
    let words: Vec<&str> = name.split(is_separator).filter(|word| !word.is_empty()).collect();
    // Where a secret is kept is no secret, and is the advised way to pass one.
    let is_location = words.last().is_some_and(|last| is_in("PATH FILE FILENAME DIR FOLDER", last));
    !is_location && words.iter().any(|word| is_secret_word(word, &words))
}

fn is_secret_word(word: &str, all: &[&str]) -> bool {
    const FRAGMENTS: &str = "ACCESSKEY APIKEY BEARER COOKIE CREDENTIAL OAUTH PASSCODE PASSPHRASE \
        PASSWD PASSWORD PRIVATEKEY SECRET WEBHOOK";
    const WORDS: &str =
        "AUTH AUTHORIZATION CRED CREDS DSN GHPAT GITHUBPAT JWT OTP PAT PRIVATE PSK PW SAS TOTP";
    const LOOKALIKES: &str = "BYPASS COMPASS COOKIECUTTER HOTKEY MONKEY NOAUTH OLDPWD PKEY PUBKEY";
    // A language model's tokens are counted or special; other tokens grant access.
    const MODEL_TOKEN: &str = "BATCH BATCHED BOS BUDGET CLS COUNT DISABLE EOS EVAL INPUT LEN \
        LENGTH LIMIT MASK MAX MIN N NUM OUTPUT PAD PER PROMPT SEP SIZE SPECIAL STOP TOTAL TRAIN \
        UNK WARMUP";
    const GRANT: &str = "ACCESS API AUTH BOT GH GITHUB GITLAB HF REFRESH SESSION";
    const DATA_KEY: &str = "BINDINGS CACHE COLUMN DATA FOREIGN INPUT LABEL METRIC OUTPUT \
        PARTITION PUBLIC SORT TEXT TIMEOUT";
    const STORES: &str = "AMQP BROKER CONN CONNECTION DATABASE DB JDBC MARIADB MONGO MONGODB \
        MYSQL PG POSTGRES POSTGRESQL RABBITMQ REDIS";
    let has_word_from = |list| all.iter().any(|other| is_in(list, other));
    if is_in(LOOKALIKES, word) {
        false
    } else if is_in(WORDS, word) || FRAGMENTS.split(' ').any(|part| word.contains(part)) {
        true
    } else if word.contains("TOKEN") {
        let is_tokenizer = word.contains("TOKENIZ") || word.contains("TOKENIS");
        !is_tokenizer
            && (!has_word_from(MODEL_TOKEN) || has_word_from(GRANT) && !has_word_from("DISABLE"))
    } else if word.ends_with("KEY") || word.ends_with("KEYS") {
        !has_word_from(DATA_KEY) || has_word_from(GRANT) || has_word_from("ENCRYPTION SIGNING")
    } else if is_in("URL URI STRING STR", word) {
        has_word_from(STORES)
    } else {
        word.ends_with("PASS") || word.ends_with("PWD") && all != ["PWD"]
    }
}
