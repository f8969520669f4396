//! The rules that a job must meet before it is rendered.

use std::num::NonZeroU32;

use super::fields::JobFields;
use super::resources::GpuFlag;
use crate::counts::{Counts, MAX_TIME};
use crate::error::{EnvError, SpecError, require, require_consistent};

impl JobFields {
    pub(super) fn check(&self) -> Result<(), SpecError> {
        self.check_texts()?;
        self.check_shape()?;
        self.check_times()?;
        self.check_extra()?;
        require(self.dependencies.len() <= 1000, "dependencies", "give at most 1,000")?;
        let mut clusters = self.dependencies.iter().map(|dependency| dependency.job().cluster());
        require_consistent(
            clusters.all(|cluster| cluster == self.cluster.as_ref()),
            "the job depends on one of another cluster; send both to the same cluster",
        )?;
        let is_dropped = |name: &&str| ["DISPLAY", "ENVIRONMENT", "HOSTNAME"].contains(name);
        if let Some(name) = self.environment.iter().map(|(name, _)| name).find(is_dropped) {
            return Err(EnvError::Dropped { name: name.to_owned() }.into());
        }
        Ok(())
    }

    /// The options whose values are free text.
    pub(super) fn texts(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let texts = [
            ("comment", &self.comment),
            ("partition", &self.partition),
            ("qos", &self.qos),
            ("account", &self.account),
            ("constraint", &self.constraint),
            ("reservation", &self.reservation),
        ];
        texts.into_iter().filter_map(|(option, text)| Some((option, text.as_deref()?)))
    }

    pub(super) fn node_count(&self) -> NonZeroU32 {
        self.nodes.unwrap_or(NonZeroU32::MIN)
    }

    fn check_texts(&self) -> Result<(), SpecError> {
        for (option, text) in self.texts() {
            let ok =
                text.len() <= 1024 && !text.trim().is_empty() && !text.contains(char::is_control);
            require(ok, option, "give 1 to 1,024 bytes, without control characters")?;
        }
        self.chdir.iter().try_for_each(|folder| folder.check_path("folder"))?;
        self.stdout.iter().chain(&self.stderr).try_for_each(|file| file.check())
    }

    fn check_shape(&self) -> Result<(), SpecError> {
        let Self { nodes, tasks, tasks_per_node, cpus_per_task, .. } = *self;
        Counts { nodes, tasks, tasks_per_node, cpus_per_task }.check()?;
        let Some(gpus) = &self.gpus else { return Ok(()) };
        gpus.check()?;
        require_consistent(
            gpus.flag != GpuFlag::PerJob || gpus.count >= self.node_count(),
            "there are fewer GPUs in all than nodes; ask for more, or count them per node",
        )?;
        require_consistent(
            gpus.flag != GpuFlag::PerTask || self.tasks.or(self.tasks_per_node).is_some(),
            "GPUs are counted per task, but tasks are not counted; set the number of tasks",
        )
    }

    fn check_times(&self) -> Result<(), SpecError> {
        // Slurm reads a limit of zero as none.
        let ok = self.time_limit_s.is_none_or(|limit| (1..=MAX_TIME.as_secs()).contains(&limit));
        require(ok, "time limit", "give between one second and 3,650 days")?;
        let Some(warning) = self.warning else { return Ok(()) };
        require(
            (1..=65_535).contains(&warning.before_s),
            "warning",
            "send it 1 to 65,535 s before",
        )?;
        require_consistent(
            self.time_limit_s.is_none_or(|limit| warning.before_s < limit.next_multiple_of(60)),
            "the warning would come before the job starts; make it shorter than the time limit",
        )
    }

    fn check_extra(&self) -> Result<(), SpecError> {
        for (name, value) in self.extra.split() {
            let own = match name {
                "mem" | "mem-per-cpu" | "mem-per-gpu" => {
                    self.memory.map(|memory| memory.option().0)
                }
                // Other resources, such as scratch space, may be asked for beside the GPUs.
                "gres" if !value.is_some_and(overrides_gpus) => None,
                "gres" | "gpus" | "gpus-per-node" | "gpus-per-socket" | "gpus-per-task" => {
                    self.gpus.as_ref().map(|gpus| gpus.option().0)
                }
                "tres-per-task" if value.is_some_and(|tres| tres.contains("cpu")) => {
                    Some("cpus-per-task")
                }
                "tres-per-task" if value.is_some_and(overrides_gpus) => {
                    self.gpus.as_ref().map(|gpus| gpus.option().0)
                }
                "cpus-per-gpu" => self.cpus_per_task.map(|_| "cpus-per-task"),
                "exclusive" | "oversubscribe" => self.exclusive.then_some("exclusive"),
                "signal" => self.warning.map(|_| "signal"),
                _ => self.texts().map(|(option, _)| option).find(|option| *option == name),
            };
            if let Some(option) = own {
                return Err(SpecError::ReservedOption { given: format!("--{name}"), option });
            }
        }
        Ok(())
    }
}

fn overrides_gpus(resources: &str) -> bool {
    let mut words = resources.split([',', ':', '/', '=']);
    words.any(|word| ["gpu", "none", "help", "list"].iter().any(|w| word.eq_ignore_ascii_case(w)))
}
