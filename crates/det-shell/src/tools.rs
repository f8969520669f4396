//! Finds det, ssh, and the one interpreter that may run det's tunnel.

use crate::config::Config;
use crate::deadline::Deadline;
use crate::det;
use crate::error::Error;
use bounded_command::{Command, Ending};
use rustix::fs::Access;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

#[derive(Debug)]
pub(crate) struct Tools {
    pub(crate) det: PathBuf,
    pub(crate) ssh: PathBuf,
    pub(crate) python: PathBuf,
    pub(crate) settings: det::Settings,
}

impl Tools {
    pub(crate) fn find(config: &Config, deadline: Deadline) -> Result<Self, Error> {
        let settings = det::Settings::new(config)?;
        let tools = &config.settings.tools;
        let find = |tool, written: Option<&str>| {
            let program = config.program(written.unwrap_or(tool));
            executable(&program).ok_or_else(|| Error::ToolUnusable {
                tool,
                cause: format!("there is no program {program:?}"),
            })
        };
        let det = find("det", tools.det.as_deref())?;
        let ssh = find("ssh", tools.ssh.as_deref())?;
        let named =
            tools.python.as_deref().map(|python| find("python", Some(python))).transpose()?;
        let python = match named.or_else(|| interpreter(&det)) {
            Some(python) => identify(&python, "", &settings, deadline),
            // det is a wrapper, such as pyenv's. A likely interpreter counts if it has the package.
            None => {
                [det.canonicalize().unwrap_or_default().with_file_name("python3"), "python3".into()]
                    .iter()
                    .filter_map(|guess| executable(guess))
                    .find_map(|guess| identify(&guess, "import determined; ", &settings, deadline))
            }
        };
        deadline.check()?;
        let python = python.ok_or_else(|| Error::ToolUnusable {
            tool: "python",
            cause: format!("the interpreter that runs {det:?} was not found"),
        })?;
        Ok(Self { det, ssh, python, settings })
    }

    /// Whether `other` is our interpreter. Two virtual environments may link to one binary, so the
    /// folder counts too.
    pub(crate) fn is_python(&self, other: &Path) -> bool {
        let identity =
            |path: &Path| Some((path.parent()?.canonicalize().ok()?, path.canonicalize().ok()?));
        identity(other).is_some_and(|other| Some(other) == identity(&self.python))
    }
}

fn executable(program: &Path) -> Option<PathBuf> {
    let runs = |path: &PathBuf| path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok();
    let found = if program.is_absolute() {
        Some(program.to_owned()).filter(runs)
    } else {
        std::env::split_paths(&std::env::var_os("PATH")?).map(|dir| dir.join(program)).find(runs)
    };
    std::path::absolute(found?).ok()
}

/// The Python that a script's first line names.
fn interpreter(script: &Path) -> Option<PathBuf> {
    let mut head = Vec::new();
    File::open(script).ok()?.take(4096).read_to_end(&mut head).ok()?;
    let line = str::from_utf8(head.strip_prefix(b"#!")?.split(|&b| b == b'\n').next()?).ok()?;
    let is_python = |word: &&str| word.rsplit('/').next().is_some_and(|n| n.starts_with("python"));
    executable(Path::new(line.split_ascii_whitespace().take(2).find(is_python)?))
}

/// What `python` calls itself, and so what det will call it, if it can run `test`.
fn identify(
    python: &Path,
    test: &str,
    settings: &det::Settings,
    deadline: Deadline,
) -> Option<PathBuf> {
    // `-c` would import from the current folder, where a `determined` may be lying.
    let program =
        format!("import sys; sys.path = [p for p in sys.path if p]; {test}print(sys.executable)");
    let command = Command::new(python).args(["-c", &program]).envs(settings.environment());
    let output = deadline.limit(command, Some(Duration::from_secs(120))).output().ok()?;
    let path = str::from_utf8(&output.stdout.bytes).ok()?.lines().last()?;
    (output.ending == Ending::Exited(0) && path.starts_with('/')).then(|| path.into())
}
