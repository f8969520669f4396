//! The digest that tells a repeat of a key from another request with the same key.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::path::Path;

use gang_run::Pin;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::Order;
use crate::model::spec::StoredSpec;

impl Order {
    /// A digest of what was asked for. It leaves out the placement, the setup lines and what is
    /// inherited, so that a repeat from another shell, or after such an edit, is the same.
    ///
    /// The journal keeps it, so no change here may alter it for an order that can be made today.
    pub(super) fn identity(&self, details: &BTreeMap<String, String>) -> String {
        let StoredSpec { profile, gang, retries, .. } = &self.spec;
        let parents = BTreeSet::from_iter(self.spec.parents());
        let plan = &gang.plan;
        let text = |text: &OsStr| hex::encode(text.as_encoded_bytes());
        let path = |path: &Path| text(self.original_path(path).as_ref());
        let pin = |pin: &Pin| [path(pin.path()), pin.sha256().to_owned()];
        // A list, because the order of a JSON object's keys depends on serde_json's features.
        let asked = json!([
            profile,
            gang.nodes,
            gang.time_limit.map(|limit| (limit.as_secs(), limit.subsec_nanos())),
            Vec::from_iter(plan.command().iter().map(|word| text(word))),
            path(plan.folder()),
            plan.procs_per_node(),
            Vec::from_iter(plan.env().iter().map(|(name, value)| [text(name), text(value)])),
            BTreeSet::from_iter(plan.pins().iter().map(pin)),
            Vec::from_iter(self.secrets.names().map(text)),
            retries,
            parents.first(),
        ]);
        let mut asked = asked.to_string();
        if !details.is_empty() {
            asked += &json!(Vec::from_iter(details)).to_string();
        }
        let added_later = [
            (gang.resumes > 0).then(|| json!(["resumes", gang.resumes])),
            (gang.restarts > 0).then(|| json!(["restarts", gang.restarts])),
            gang.hang_timeout.map(|it| json!(["hang_timeout", it.as_secs(), it.subsec_nanos()])),
            (parents.len() > 1).then(|| json!(["after", parents])),
            self.snapshot.folder.as_ref().map(|folder| json!(["snapshot", path(folder)])),
            self.sweep.as_ref().map(|sweep| json!(["sweep", sweep.digest()])),
        ];
        asked.extend(added_later.iter().flatten().map(ToString::to_string));
        hex::encode(Sha256::digest(asked))
    }
}
