//! A first `cluster.toml`, from what the site has.

use cluster_profile::Config;
use run_supervisor::BackendError;
use slurm_broker::slurm_argv::Tool;
use slurm_broker::{Cancel, Partition, SizeLimits};

use crate::backend::Slurm;
use crate::doctor::{is_hidden_by_site, max_job_nodes};
use crate::error::{failed, failed_with_remedy};

const HOUR: u64 = 3600;
/// What `--time` may ask for in a partition that has no limit.
const WEEK: u64 = 7 * 24 * HOUR;
/// The most nodes that a run can have.
const MAX_NODES: usize = 4096;

const CLUSTER_TABLE: &str = r#"# Profiles for openai4s-cluster. Check them with `openai4s-cluster doctor`.

[cluster]
# The profile of a run that names none.
default_profile = DEFAULT
# The account that jobs are charged to, if your site needs one.
# account = "my-project"
# A folder that the compute nodes can see, if they cannot see the data folder.
# work_dir = "/scratch/me/openai4s"
# Where an attached run waits for its workers, if a firewall allows only some ports.
# listen = ":7000-7100"
"#;

const LOCAL_PROFILE: &str = r#"
[profiles.local]
description = "This machine, for trying things out."
backend = "local"
max_nodes = 256
walltime_s = 86400
max_walltime_s = 2592000
"#;

impl Slurm {
    /// Returns the text of a commented `cluster.toml` for this site, without submitting anything.
    ///
    /// It has a profile for each partition that is up, with the sizes that the site allows, and a
    /// profile for this machine. Where Slurm is not installed, it has only the last.
    ///
    /// ```
    /// use slurm_backend::{Cancel, Slurm};
    ///
    /// let text = Slurm::new([("PATH", "/nowhere")]).suggest_config(&Cancel::new())?;
    /// assert!(text.contains("[profiles.local]"));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// If Slurm is installed and does not answer.
    #[doc(alias = "init")]
    pub fn suggest_config(&self, cancel: &Cancel) -> Result<String, BackendError> {
        let mut partitions = match self.broker.locate(Tool::Sinfo) {
            Ok(_) => self.broker.partitions(None, cancel).map_err(|error| {
                let remedy = "the site hides its partitions, so write cluster.toml by hand";
                if is_hidden_by_site(&error) {
                    failed_with_remedy(&error, remedy)
                } else {
                    failed(&error)
                }
            })?,
            Err(_) => Vec::new(),
        };
        partitions.retain(|partition| partition.is_up);
        partitions.sort_by_key(|partition| !partition.is_default);
        // Where the site hides its limits, the nodes' sizes are all that is known.
        let limits = self.broker.size_limits(None, cancel).unwrap_or_default();
        let tables = partitions.iter().map(|partition| {
            let table = table(partition, &limits);
            let refusal = self.refusal(&table, cancel);
            (partition, table, refusal)
        });
        let mut tables: Vec<_> = tables.collect();
        // When all are refused, the cause is one that they share, such as a missing account.
        let all_refused = tables.iter().all(|(.., refusal)| refusal.is_some());
        for (_, table, refusal) in &mut tables {
            if let Some(refusal) = refusal {
                let lead = if all_refused { "" } else { "# " };
                let lines: String = table.lines().map(|line| format!("{lead}{line}\n")).collect();
                *table = format!(
                    "# Slurm refuses this as it is: {}\n{lines}",
                    refusal.replace(char::is_control, " ")
                );
            }
        }
        let usable = tables.iter().find(|(.., refusal)| all_refused || refusal.is_none());
        let mut text = CLUSTER_TABLE.replace(
            "DEFAULT",
            &quoted(&usable.map_or("local".to_owned(), |(it, ..)| profile_name(it))),
        );
        tables.iter().for_each(|(_, table, _)| text.extend(["\n", table]));
        Ok(text + LOCAL_PROFILE)
    }

    fn refusal(&self, table: &str, cancel: &Cancel) -> Option<String> {
        self.broker.locate(Tool::Sbatch).ok()?;
        let config = Config::parse(table, Config::FILE_NAME).ok()?;
        self.test_profile(&config, config.profile(None).ok()?, cancel)
            .err()
            .map(|error| error.to_string())
    }
}

fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}

fn profile_name(partition: &Partition) -> String {
    if partition.name == "local" { "local-partition".to_owned() } else { partition.name.clone() }
}

/// Returns a profile whose defaults fit on every node of the partition, and whose limits are those
/// of its largest nodes.
fn table(partition: &Partition, limits: &SizeLimits) -> String {
    let nodes = &partition.nodes;
    let capacities = nodes.iter().map(|node| limits.capacity(partition, node));
    let max_cpus = capacities.clone().map(|it| it.cpus).fold(1, u32::max);
    let max_memory = capacities.clone().map(|it| it.memory_mib).fold(1, u64::max);
    let memory_per_cpu = capacities.map(|it| it.memory_mib / u64::from(it.cpus.max(1))).min();
    let gpus = nodes.iter().map(|node| node.gpus);
    let (min_gpus, max_gpus) = (gpus.clone().min().unwrap_or(0), gpus.max().unwrap_or(0));
    let limit = partition.time_limit.map_or(WEEK, |limit| limit.as_secs().max(60));
    let name = profile_name(partition);
    let bare = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    let mut lines = vec![
        format!("[profiles.{}]", if bare { name } else { quoted(&name) }),
        format!("partition = {}", quoted(&partition.name)),
        "# What a run gets on each node, and the most that --cpus, --mem and --gpus may ask for."
            .to_owned(),
        "cpus = 1".to_owned(),
        format!("max_cpus = {max_cpus}"),
        format!("memory_mb = {}", memory_per_cpu.unwrap_or(1).clamp(1, 4096)),
        format!("max_memory_mb = {max_memory}"),
    ];
    if max_gpus > 0 {
        lines.extend([
            format!("gpus = {}", min_gpus.min(1)),
            format!("max_gpus = {max_gpus}"),
            "gpu_flag = \"gres\"".to_owned(),
        ]);
    }
    lines.extend([
        "# The most that --nodes and --time may ask for, and the time of a run that does not say."
            .to_owned(),
        format!("max_nodes = {}", max_job_nodes(partition).clamp(1, MAX_NODES)),
        format!("max_walltime_s = {limit}"),
        format!("walltime_s = {}", limit.min(HOUR)),
        "# setup = [\"module load python\"]\n".to_owned(),
    ]);
    lines.join("\n")
}
