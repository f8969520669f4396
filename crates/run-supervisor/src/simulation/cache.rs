//! What each host remembers of a shared file system, which may be out of date.

use std::collections::BTreeMap;

use crate::model::time::Millis;

/// How long a host trusts what it has read, unless it lists or changes the folder.
const LIFETIME: Millis = 40_000;

/// A file's bytes, or `None` if it was missing.
type Content = Option<Vec<u8>>;

#[derive(Debug, Default)]
pub(super) struct ReadCache {
    /// For each host and folder, what was read of each file in it, and when.
    folders: BTreeMap<(u8, String), BTreeMap<String, (Content, Millis)>>,
}

impl ReadCache {
    /// Returns what `host` sees of a file whose true content is `fresh`.
    pub(super) fn read(&mut self, host: u8, path: &str, fresh: Content, now: Millis) -> Content {
        let (folder, name) = path.rsplit_once('/').unwrap_or_default();
        let files = self.folders.entry((host, folder.to_owned())).or_default();
        files.retain(|_, (_, read_at)| now < *read_at + LIFETIME);
        files.entry(name.to_owned()).or_insert((fresh, now)).0.clone()
    }

    pub(super) fn forget(&mut self, host: u8, folder: &str) {
        self.folders.remove(&(host, folder.to_owned()));
    }
}
