//! The sbatch call that needs nothing but its arguments and its standard input.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use super::options::OutputFile;
use super::render::FALLBACK_PATH;
use super::spec::JobSpec;
use crate::env::ToolEnv;
use crate::env_policy::suggests_secret;
use crate::invocation::Invocation;
use crate::text::{is_shell_literal, quote};

/// Variables in which Slurm names a job's GPUs. Its value wins over the job's own.
const GPU_VARIABLES: [&str; 4] =
    ["CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK"];

/// Renders a [`JobSpec`] as a call to sbatch that works on every supported release.
///
/// A job with a shell script can also be submitted through a wrapper that runs sbatch on another
/// host, with an empty environment and through a remote shell. The job's variables are set by the
/// script, and an option whose value a shell would change becomes an `#SBATCH` line. Only a value
/// with a newline has to stay on the command line. A script in another language is sent unchanged,
/// so its variables are sbatch's own.
///
/// The job also gets `PATH`, `SLURM_CONF`, `HOME`, `USER` and `LOGNAME` from the [`ToolEnv`], and
/// the caller's resource limits as the site allows. It does not get the variables that were added
/// with [`ToolEnv::with`].
///
/// ```
/// use slurm_argv::{JobSpec, Sbatch, Script, ToolEnv};
///
/// let job = JobSpec::builder("train".parse()?, Script::command(["true"])?);
/// let job = job.partition("gpu").comment("it's, b").build()?;
/// let call = Sbatch::new(&job).invocation(&ToolEnv::default());
/// assert!(call.args().contains(&"--partition=gpu".into()));
/// assert!(call.stdin().starts_with(b"#!/bin/sh\n#SBATCH --comment=\"it's, b\"\n"));
/// # Ok::<(), slurm_argv::SpecError>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Sbatch<'a> {
    job: &'a JobSpec,
    test_only: bool,
    through_script: bool,
}

impl<'a> Sbatch<'a> {
    /// Prepares a call that submits `job`. It prints a [`JobRef`](crate::JobRef) and a newline.
    pub fn new(job: &'a JobSpec) -> Self {
        Self { job, test_only: false, through_script: false }
    }

    /// Only asks whether Slurm would accept the job.
    pub fn test_only(self, test_only: bool) -> Self {
        Self { test_only, ..self }
    }

    /// States that the `sbatch` on the `PATH` is a script in front of the real one.
    ///
    /// This matters only if the [`ToolEnv`] holds a secret whose name starts with `SLURM`, such as
    /// `SLURM_JWT`. Behind a script, the only way to keep sbatch from storing it with the job is
    /// `--export-file=/dev/null`. Slurm 23.11 refuses that option, and the other releases then do
    /// not pass on the caller's resource limits.
    pub fn through_script(self, through_script: bool) -> Self {
        Self { through_script, ..self }
    }

    /// Returns the arguments, environment and input for sbatch.
    pub fn invocation(self, env: &ToolEnv) -> Invocation {
        let spec = &self.job.0;
        let mut call = self.job.render(env, |call| self.export(env, call));
        if self.test_only {
            call.args.insert(0, "--test-only".into());
        }
        if spec.script.is_shell() {
            let redirections = self.redirect_output(&mut call);
            let (directives, args): (Vec<_>, _) = call.args.into_iter().partition(needs_directive);
            let mut header: Vec<u8> = directives.iter().flat_map(|it| directive(it)).collect();
            header.extend(redirections);
            header.extend(self.variables(env));
            call.args = args;
            call.stdin = spec.script.with_header(&header, spec.chdir.as_ref());
        } else {
            call.env.entry("PATH".into()).or_insert_with(|| FALLBACK_PATH.into());
            let variables = spec.environment.iter();
            call.env.extend(variables.map(|(name, value)| (name.into(), value.into())));
        }
        call
    }

    /// Returns the shell commands that open the output files which Slurm cannot name, and sends
    /// Slurm's own copy of that output to `/dev/null`.
    fn redirect_output(self, call: &mut Invocation) -> Vec<u8> {
        let spec = &self.job.0;
        let stdout_and_stderr = if spec.stderr.is_none() { " 2>&1" } else { "" };
        let streams = [
            ("--output=", &spec.stdout, "1", stdout_and_stderr),
            ("--error=", &spec.stderr, "2", ""),
        ];
        let mut lines = Vec::new();
        for (option, file, descriptor, also) in streams {
            let Some(path) = file.as_ref().and_then(OutputFile::path_with_backslash) else {
                continue;
            };
            for arg in call.args.iter_mut().filter(|it| it.as_bytes().starts_with(option.as_ref()))
            {
                *arg = format!("{option}/dev/null").into();
            }
            let path = quoted(path);
            if !spec.append_output {
                lines.extend([b": >", &path[..], b"\n"].concat());
            }
            let open = format!("exec {descriptor}>>");
            lines.extend([open.as_bytes(), &path, also.as_bytes(), b"\n"].concat());
        }
        lines
    }

    /// sbatch stores its own environment with the job, so this keeps out what only it may see.
    fn export(self, env: &ToolEnv, call: &mut Invocation) {
        let mut export = String::from("ALL");
        let mut drops_environment = false;
        for name in self.withheld(env) {
            if !name.starts_with("SLURM") {
                export.extend([",", name, "="]);
            } else if suggests_secret(name) && self.through_script {
                drops_environment = true;
            } else if suggests_secret(name) {
                // `--export` cannot replace a SLURM variable. But of two entries with one name,
                // sbatch reads the first and stores the second, and this key makes a second one.
                call.env.insert(format!("{name}=withheld").into(), OsString::new());
            }
        }
        if drops_environment {
            call.option("export-file", "/dev/null");
        }
        call.option("export", if drops_environment { "ALL" } else { &export });
    }

    /// The names of the tools' variables that the job must not get.
    fn withheld(self, env: &ToolEnv) -> Vec<&str> {
        let spec = &self.job.0;
        // With no shell to set it later, the job's own value replaces the tools' in `invocation`.
        let is_replaced = |name: &str| {
            !spec.script.is_shell() && spec.environment.iter().any(|(own, _)| own == name)
        };
        env.added_names().filter(|name| !is_replaced(name)).collect()
    }

    /// The shell commands that give the job its variables, whatever environment sbatch had.
    fn variables(self, env: &ToolEnv) -> Vec<u8> {
        let mut lines = Vec::new();
        let withheld = self.withheld(env);
        if !withheld.is_empty() {
            // srun would take the list that sbatch was given as its own default.
            lines.extend(format!("unset SLURM_EXPORT_ENV {}\n", withheld.join(" ")).bytes());
        }
        // A shell makes up a PATH where it has none, and a TaskProlog may have extended ours.
        let path = env.get("PATH").unwrap_or(FALLBACK_PATH.as_ref());
        let path = quoted(path);
        let extend = [b"case :$PATH: in *:", &path[..], b":*) ;; *) PATH=", &path, b" ;; esac\n"];
        lines.extend(extend.concat());
        lines.extend(b"export PATH\n");
        // The nodes of another cluster have their own slurm.conf.
        let conf = self.job.cluster().is_none().then_some("SLURM_CONF");
        for name in conf.into_iter().chain(["HOME", "USER", "LOGNAME"]) {
            match env.get(name) {
                Some(value) => lines.extend(export_if_unset(name, &quoted(value))),
                None if matches!(name, "USER" | "LOGNAME") => {
                    lines.extend(export_if_unset(name, br#""${SLURM_JOB_USER-}""#));
                }
                None => {}
            }
        }
        for (name, value) in self.job.0.environment.iter() {
            if GPU_VARIABLES.contains(&name) || name.starts_with("SLURM") {
                lines.extend(export_if_unset(name, &quoted(value)));
            } else {
                lines.extend([b"export ", name.as_bytes(), b"=", &quoted(value), b"\n"].concat());
            }
        }
        lines
    }
}

fn quoted(value: &OsStr) -> Vec<u8> {
    let mut word = Vec::new();
    quote(value.as_bytes(), &mut word);
    word
}

fn export_if_unset(name: &str, word: &[u8]) -> Vec<u8> {
    [format!(r#"[ "${{{name}+set}}" ] || export {name}="#).as_bytes(), word, b"\n"].concat()
}

fn needs_directive(option: &OsString) -> bool {
    !is_shell_literal(option) && !option.as_bytes().contains(&b'\n')
}

/// Writes `--name=value` as an `#SBATCH` line. The quotes keep spaces and `#` in the value.
fn directive(option: &OsStr) -> Vec<u8> {
    let option = option.as_bytes();
    let (name, value) =
        option.split_at(option.iter().position(|byte| *byte == b'=').map_or(0, |at| at + 1));
    let mut line = [b"#SBATCH ", name, b"\""].concat();
    for &byte in value {
        if matches!(byte, b'"' | b'\\') {
            line.push(b'\\');
        }
        line.push(byte);
    }
    line.extend(b"\"\n");
    line
}
