//! A job as sbatch takes it.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::resources::{Gpus, Memory};
use super::spec::JobSpec;
use crate::cancel::Recipients;
use crate::env::ToolEnv;
use crate::invocation::{Invocation, Tool};

/// The job's `PATH` where neither it nor the tools have one.
pub(super) const FALLBACK_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

impl JobSpec {
    /// Returns a call to sbatch that takes the job's environment from a file. Prefer
    /// [`Sbatch`](crate::Sbatch): Slurm 23.11 refuses this call, and it drops resource limits.
    ///
    /// `export_file` is where sbatch can read [`export_file`](Self::export_file): a path, or the
    /// number of a descriptor that it inherits. The file can be removed once sbatch has ended.
    pub fn sbatch(&self, env: &ToolEnv, export_file: impl AsRef<Path>) -> Invocation {
        self.render(env, |call| {
            // With this file, ALL is the file's variables. NONE would drop it for a login shell's.
            call.option("export-file", export_file.as_ref());
            call.flag("export=ALL");
        })
    }

    /// Renders everything but the environment, for which `export` adds the options.
    pub(super) fn render(&self, env: &ToolEnv, export: impl FnOnce(&mut Invocation)) -> Invocation {
        let mut call = Invocation::new(Tool::Sbatch, env, self.cluster());
        call.flag("parsable");
        call.option("job-name", self.name().as_str());
        self.0.texts().for_each(|(option, text)| call.option(option, text));
        self.resources(&mut call);
        self.schedule(&mut call);
        self.files(&mut call);
        export(&mut call);
        call.flag("ignore-pbs");
        // Last, so that a plugin's option that lacks its value cannot swallow one of ours.
        for (name, value) in self.0.extra.split().filter(|(name, _)| *name != "gres") {
            match value {
                Some(value) => call.option(name, value),
                None => call.flag(name),
            }
        }
        call.stdin = self.0.script.with_header(b"", self.0.chdir.as_ref());
        call
    }

    /// Returns the same call as [`sbatch`](Self::sbatch), but it only asks whether Slurm would
    /// accept the job.
    pub fn test_only(&self, env: &ToolEnv, export_file: impl AsRef<Path>) -> Invocation {
        let mut call = self.sbatch(env, export_file);
        call.args.insert(0, "--test-only".into());
        call
    }

    /// Returns the job's whole environment, as `NAME=value` entries that each end in NUL. It
    /// includes `PATH` and `SLURM_CONF` from `env` unless the job sets its own, so that srun works
    /// in the job.
    #[must_use]
    pub fn export_file(&self, env: &ToolEnv) -> Vec<u8> {
        let mut vars =
            BTreeMap::from([("PATH", env.get("PATH").unwrap_or(FALLBACK_PATH.as_ref()))]);
        // Another cluster's nodes have their own settings.
        let conf = env.get("SLURM_CONF").filter(|_| self.cluster().is_none());
        vars.extend(conf.map(|conf| ("SLURM_CONF", conf)));
        // sbatch passes this through its own environment, which the file replaces.
        vars.insert("SLURM_JOB_NAME", self.name().as_str().as_ref());
        vars.extend(self.0.environment.iter());
        let entries =
            vars.iter().map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes(), b"\0"]);
        entries.flatten().flatten().copied().collect()
    }

    fn resources(&self, call: &mut Invocation) {
        let spec = &self.0;
        call.option_if_some("nodes", Some(spec.node_count()));
        call.option_if_some("ntasks", spec.tasks);
        call.option_if_some("ntasks-per-node", spec.tasks_per_node);
        call.option_if_some("cpus-per-task", spec.cpus_per_task);
        // Only the last --gres counts, so ours and the extra ones become one.
        let mut gres = Vec::new();
        let sizes = spec.memory.map(Memory::option).into_iter();
        for (option, value) in sizes.chain(spec.gpus.as_ref().map(Gpus::option)) {
            if option == "gres" { gres.push(value) } else { call.option(option, value) }
        }
        let extra = spec.extra.split().filter(|(name, _)| *name == "gres");
        gres.extend(extra.filter_map(|(_, value)| value.map(str::to_owned)));
        call.option_if_some("gres", (!gres.is_empty()).then(|| gres.join(",")));
        if spec.exclusive {
            call.flag("exclusive");
        }
    }

    fn schedule(&self, call: &mut Invocation) {
        let spec = &self.0;
        let clock = |s: u64| format!("{:02}:{:02}:{:02}", s / 3600, s / 60 % 60, s % 60);
        call.option_if_some("time", spec.time_limit_s.map(clock));
        if let Some(warning) = spec.warning {
            let script_only = if warning.to == Recipients::Script { "B:" } else { "" };
            call.option("signal", format!("{script_only}{}@{}", warning.signal, warning.before_s));
        }
        call.option_if_some("array", spec.array.as_ref());
        if !spec.dependencies.is_empty() {
            let conditions: Vec<String> = spec.dependencies.iter().map(|d| d.condition()).collect();
            call.option("dependency", conditions.join(","));
            call.flag("kill-on-invalid-dep=yes");
        }
        call.flag(if spec.requeue { "requeue" } else { "no-requeue" });
    }

    fn files(&self, call: &mut Invocation) {
        let spec = &self.0;
        if let Some(folder) = &spec.chdir {
            call.option("chdir", &folder.0);
        }
        for (option, file) in [("output", &spec.stdout), ("error", &spec.stderr)] {
            if let Some(file) = file {
                call.option(option, file.pattern());
            }
        }
        if spec.append_output {
            call.flag("open-mode=append");
        }
    }
}
