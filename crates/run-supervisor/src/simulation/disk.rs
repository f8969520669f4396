//! A disk that, at a power cut, may lose whatever was not synced.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// A safeguard to take out, to show that the simulation notices.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Sabotage {
    Claim,
    JournalSync,
    /// Two hosts can both add the same revision of a run.
    Revisions,
}

#[derive(Clone, Debug)]
enum Node {
    Folder,
    /// The bytes, and whether they are synced.
    File(Arc<(Vec<u8>, AtomicBool)>),
}

/// One atomic change of names: each path, and what it named before.
type Change = Vec<(String, Option<Node>)>;

#[derive(Debug)]
pub(super) struct Disk {
    names: BTreeMap<String, Node>,
    unsynced: Vec<Change>,
    /// Each host's locked paths, and whether their holders still live.
    locks: BTreeMap<(u8, String), std::sync::Weak<()>>,
    sabotage: Option<Sabotage>,
}

fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}

impl Disk {
    pub(super) fn new(sabotage: Option<Sabotage>) -> Self {
        let names = [(String::new(), Node::Folder), ("/".to_owned(), Node::Folder)].into();
        Self { names, unsynced: Vec::new(), locks: BTreeMap::new(), sabotage }
    }

    fn get(&self, path: &str) -> io::Result<&Node> {
        self.names.get(path).ok_or_else(|| ErrorKind::NotFound.into())
    }

    fn change(&mut self, changes: impl IntoIterator<Item = (String, Option<Node>)>) {
        let undo =
            changes.into_iter().map(|(path, node)| (path.clone(), self.set(path, node))).collect();
        self.unsynced.push(undo);
    }

    fn set(&mut self, path: String, node: Option<Node>) -> Option<Node> {
        match node {
            Some(node) => self.names.insert(path, node),
            None => self.names.remove(&path),
        }
    }

    pub(super) fn read(&self, path: &str) -> io::Result<Vec<u8>> {
        let Node::File(file) = self.get(path)? else { return Err(ErrorKind::IsADirectory.into()) };
        Ok(file.0.clone())
    }

    pub(super) fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        self.get(folder)?;
        let prefix = format!("{folder}/");
        let below =
            self.names.range(prefix.clone()..).map_while(|(path, _)| path.strip_prefix(&prefix));
        let is_hidden = |name: &str| self.sabotage == Some(Sabotage::Claim) && name == "claim";
        Ok(below
            .filter(|name| !name.contains('/') && !is_hidden(name))
            .map(str::to_owned)
            .collect())
    }

    pub(super) fn create(&mut self, path: &str, bytes: &[u8]) -> io::Result<()> {
        self.add(path, Node::File(Arc::new((bytes.to_vec(), AtomicBool::new(false)))))
    }

    fn add(&mut self, path: &str, node: Node) -> io::Result<()> {
        self.get(parent(path))?;
        let unguarded = match self.sabotage {
            Some(Sabotage::Claim) => path.ends_with("/claim"),
            Some(Sabotage::Revisions) => path.contains(".history/"),
            _ => false,
        };
        if self.names.contains_key(path) && !unguarded {
            return Err(ErrorKind::AlreadyExists.into());
        }
        self.change([(path.to_owned(), Some(node))]);
        Ok(())
    }

    pub(super) fn create_folder(&mut self, path: &str) -> io::Result<()> {
        if self.names.contains_key(path) {
            return Ok(());
        }
        self.create_folder(parent(path))?;
        self.add(path, Node::Folder)
    }

    pub(super) fn sync(&mut self, path: &str) -> io::Result<()> {
        match self.get(path)? {
            _ if self.sabotage == Some(Sabotage::JournalSync)
                && path.starts_with("/state/runs/live") => {}
            Node::File(file) => file.1.store(true, Ordering::Relaxed),
            Node::Folder => {
                let folder = path.trim_end_matches('/');
                self.unsynced
                    .retain(|change| change.iter().all(|(name, _)| parent(name) != folder));
            }
        }
        Ok(())
    }

    pub(super) fn rename(&mut self, from: &str, to: &str) -> io::Result<()> {
        let node = self.get(from)?.clone();
        self.get(parent(to))?;
        self.change([(from.to_owned(), None), (to.to_owned(), Some(node))]);
        Ok(())
    }

    pub(super) fn link(&mut self, from: &str, to: &str) -> io::Result<()> {
        self.add(to, self.get(from)?.clone())
    }

    pub(super) fn remove(&mut self, path: &str) -> io::Result<()> {
        self.locks.retain(|(_, locked), _| locked != path);
        self.get(path)?;
        let below = self.list(path)?.into_iter().map(|name| format!("{path}/{name}"));
        self.change(below.chain([path.to_owned()]).map(|path| (path, None)));
        Ok(())
    }

    pub(super) fn try_lock(&mut self, host: u8, path: &str) -> io::Result<Option<Arc<()>>> {
        self.get(parent(path))?;
        if self.locks.get(&(host, path.to_owned())).is_some_and(|holder| holder.strong_count() > 0)
        {
            return Ok(None);
        }
        let lock = Arc::new(());
        self.locks.insert((host, path.to_owned()), Arc::downgrade(&lock));
        Ok(Some(lock))
    }

    /// Each folder loses some of its last changes, and unsynced files lose their bytes.
    pub(super) fn cut_power(&mut self, rng: &mut fastrand::Rng) {
        let mut intact: Vec<String> = Vec::new();
        while let Some(change) = self.unsynced.pop() {
            let folders = || change.iter().map(|(path, _)| parent(path).to_owned());
            if rng.u8(..4) == 0 || folders().any(|folder| intact.contains(&folder)) {
                intact.extend(folders());
            } else {
                change.into_iter().for_each(|(path, before)| drop(self.set(path, before)));
            }
        }
        for (path, node) in std::mem::take(&mut self.names) {
            let emptied = Node::File(Arc::new((Vec::new(), AtomicBool::new(true))));
            let lost = matches!(&node, Node::File(file) if !file.1.load(Ordering::Relaxed));
            if path.is_empty() || self.names.contains_key(parent(&path)) {
                self.names.insert(path, if lost { emptied } else { node });
            }
        }
        self.locks.clear();
    }
}
