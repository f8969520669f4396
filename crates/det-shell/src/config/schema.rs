//! The file's tables, and the rules that span keys.

use super::values::{
    Argument, Argv, CertName, InnerPath, Line, MasterUrl, Seconds, Sha256, VariableName,
};
use serde::Deserialize;
use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

const MAX_LINKS: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Settings {
    pub(crate) root: Option<Line>,
    pub(crate) output_dir: Option<Line>,
    pub(crate) master: Master,
    pub(crate) shell: Shell,
    pub(crate) limits: Limits,
    #[serde(default)]
    pub(crate) tools: Tools,
    #[serde(default)]
    pub(crate) node: NodeSettings,
    pub(crate) plan: PinnedFile,
    pub(crate) archive: Option<Archive>,
    #[serde(default)]
    pub(crate) pin: Vec<PinnedFile>,
    #[serde(default)]
    pub(crate) link: Vec<Link>,
    pub(crate) verify: Option<Check>,
    pub(crate) preflight: Option<Check>,
    pub(crate) payload: Payload,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(crate) struct Master {
    pub(crate) url: MasterUrl,
    pub(crate) cert_file: Option<Line>,
    pub(crate) cert_name: Option<CertName>,
    #[serde(default)]
    pub(crate) allow_http: bool,
    #[serde(default)]
    pub(crate) noverify: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(crate) struct Shell {
    pub(crate) workspace_id: u64,
    pub(crate) pool: Line,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(crate) struct Limits {
    pub(crate) budget_s: Seconds,
    #[serde(default = "Seconds::of::<28_800>")]
    pub(crate) max_budget_s: Seconds,
    #[serde(default = "Seconds::of::<15>")]
    pub(crate) poll_interval_s: Seconds,
    #[serde(default = "Seconds::of::<1800>")]
    pub(crate) outage_timeout_s: Seconds,
    #[serde(default = "Seconds::of::<120>")]
    pub(crate) silence_timeout_s: Seconds,
    #[serde(default = "Seconds::of::<10>")]
    pub(crate) stop_grace_s: Seconds,
    #[serde(default = "Seconds::of::<300>")]
    pub(crate) release_timeout_s: Seconds,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(crate) struct Tools {
    pub(crate) det: Option<Line>,
    pub(crate) ssh: Option<Line>,
    pub(crate) python: Option<Line>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(crate) struct NodeSettings {
    pub(crate) python: Option<Line>,
    pub(crate) staging_dir: Option<Line>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(crate) struct PinnedFile {
    pub(crate) path: Line,
    pub(crate) sha256: Sha256,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(crate) struct Archive {
    pub(crate) path: Line,
    pub(crate) sha256: Sha256,
    #[serde(default = "sixteen_gib")]
    pub(crate) max_bytes: u64,
}

fn sixteen_gib() -> u64 {
    16 << 30
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(crate) struct Link {
    pub(crate) name: InnerPath,
    pub(crate) target: Line,
}

/// The verify command or the preflight.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(crate) struct Check {
    pub(crate) command: Argv,
    #[serde(default)]
    pub(crate) env: Env,
    #[serde(default = "Seconds::of::<180>")]
    pub(crate) timeout_s: Seconds,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(crate) struct Payload {
    pub(crate) command: Argv,
    #[serde(default)]
    pub(crate) env: Env,
    pub(crate) resume_file: Option<Line>,
    pub(crate) resume_argument: Option<Argument>,
}

#[derive(Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(transparent)]
pub(crate) struct Env(pub(crate) BTreeMap<VariableName, Argument>);

impl fmt::Debug for Env {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.keys()).finish()
    }
}

impl Settings {
    /// The first broken rule: the dotted key to blame, and the problem.
    pub(crate) fn conflict(&self) -> Option<(String, String)> {
        let Self { master, limits, payload, .. } = self;
        let staged = |word: &Argument| word.contains("{{stage}}") || word.contains("{{stamp}}");
        let verify = self.verify.as_ref();
        let over_cap = format!("is above `max_budget_s` ({} s)", limits.max_budget_s.0.as_secs());
        let rules = [
            (
                master.url.is_plain_http() && !master.allow_http,
                "master.url",
                "plain HTTP shows the shell's private key to the network; \
                 use https://, or set `allow_http = true` to accept the risk",
            ),
            (
                master.cert_file.as_ref().is_some_and(|file| file.eq_ignore_ascii_case("noverify")),
                "master.cert_file",
                "must be a file; to trust any certificate, set `noverify = true` instead",
            ),
            (
                master.noverify && master.cert_file.is_some(),
                "master.noverify",
                "contradicts `cert_file`; remove one of them",
            ),
            (limits.budget_s > limits.max_budget_s, "limits.budget_s", &over_cap),
            // A shell holds its GPUs, unseen, for up to one interval.
            (
                limits.poll_interval_s > Seconds::of::<30>(),
                "limits.poll_interval_s",
                "must be at most 30",
            ),
            (
                limits.silence_timeout_s < Seconds::of::<2>(),
                "limits.silence_timeout_s",
                "must be at least 2",
            ),
            (
                payload.resume_argument.is_some() && payload.resume_file.is_none(),
                "payload.resume_argument",
                "needs `resume_file`, because the argument is added only when that file exists",
            ),
            (
                verify.is_some_and(|check| check.command.0.iter().any(staged)),
                "verify.command",
                "runs before there is a staging folder, so it cannot use {{stage}} or {{stamp}}",
            ),
            (
                verify.is_some_and(|check| check.env.0.values().any(staged)),
                "verify.env",
                "is used before there is a staging folder, so it cannot use {{stage}} or {{stamp}}",
            ),
            (self.link.len() > MAX_LINKS, "link", "there may be at most 1000 links"),
        ];
        let broken = rules.into_iter().find(|(broken, ..)| *broken);
        broken.map(|(_, key, problem)| (key.to_owned(), problem.to_owned())).or_else(|| {
            let index = self.overlapping_link()?;
            Some((format!("link.{index}.name"), "overlaps an earlier link".to_owned()))
        })
    }

    /// A link inside another would be made outside the staging folder.
    fn overlapping_link(&self) -> Option<usize> {
        let names: Vec<_> = self.link.iter().map(|link| Path::new(&*link.name)).collect();
        (0..names.len()).find(|&index| {
            let name = names[index];
            names[..index].iter().any(|other| other.starts_with(name) || name.starts_with(other))
        })
    }
}
