use crate::profile::Profile;

/// The part of a configuration that is safe to show to any user. It has no field for a partition,
/// a QoS or an account.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct PublicView {
    /// The cluster's name; may be empty.
    pub cluster: String,
    /// Whether the site has any profile.
    pub configured: bool,
    /// The profiles, in the file's order.
    pub profiles: Vec<PublicProfile>,
}

/// The part of a profile that is safe to show to any user.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct PublicProfile {
    /// The name that users ask for.
    pub name: String,
    /// What the profile is for; may be empty.
    pub description: String,
    /// CPUs on each node.
    pub cpus: u32,
    /// Memory on each node, in MiB.
    pub memory_mb: u64,
    /// GPUs, as [`Profile::gpus`] counts them.
    pub gpus: u32,
    /// The default time limit, in seconds.
    pub walltime_s: u64,
    /// The default number of nodes.
    pub nodes: u32,
}

impl PublicView {
    pub(crate) fn new(cluster: &str, profiles: &[Profile]) -> Self {
        let view = |profile: &Profile| PublicProfile {
            name: profile.name().to_owned(),
            description: profile.description().to_owned(),
            cpus: profile.cpus().get(),
            memory_mb: profile.memory_mb().get(),
            gpus: profile.gpus(),
            walltime_s: profile.walltime().unwrap_or_default().as_secs(),
            nodes: profile.nodes().get(),
        };
        Self {
            cluster: cluster.to_owned(),
            configured: !profiles.is_empty(),
            profiles: profiles.iter().map(view).collect(),
        }
    }
}
