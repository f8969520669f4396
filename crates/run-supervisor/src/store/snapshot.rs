//! Copies a folder of code into the work folder, so that later edits do not change a run.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use bounded_command::Cancel;
use ignore::WalkBuilder;

use super::system::OS;
use crate::error::{At, Error};

const MAX_MIB: u64 = 512;

/// Returns the folder that holds all copies.
pub(crate) fn store(work_folder: &Path) -> PathBuf {
    work_folder.join("snapshots")
}

/// Returns how the names of one journal's copies start. Several journals may share a work folder,
/// and none may take another's copies for abandoned.
pub(crate) fn name_prefix(state_folder: &Path) -> String {
    format!("{:08x}-", crc32fast::hash(state_folder.as_os_str().as_encoded_bytes()))
}

/// The files, folders and symbolic links that a snapshot takes.
#[derive(Debug)]
pub struct FileList {
    /// The folder to copy, without symbolic links.
    root: PathBuf,
    /// By path below `root`, which sorts each folder before its content.
    entries: BTreeMap<PathBuf, Metadata>,
    pub(crate) bytes: u64,
}

impl FileList {
    /// The most bytes that the files may hold together.
    pub const MAX_BYTES: u64 = MAX_MIB << 20;
    /// The most files, folders and links.
    pub const MAX_ENTRIES: usize = 50_000;

    /// Lists `folder`, without the `excluded` folders and what Git would ignore.
    ///
    /// # Errors
    /// Fails as soon as a limit is passed, or if the folder cannot be read.
    pub fn of(folder: &Path, excluded: &[PathBuf], cancel: &Cancel) -> Result<Self, Error> {
        Self::walk(folder, excluded, true, cancel)
    }

    /// Lists all of a folder whose content was already chosen on another host.
    pub(crate) fn of_upload(folder: &Path, cancel: &Cancel) -> Result<Self, Error> {
        Self::walk(folder, &[], false, cancel)
    }

    fn walk(
        folder: &Path,
        excluded: &[PathBuf],
        obeys_git: bool,
        cancel: &Cancel,
    ) -> Result<Self, Error> {
        let Some(root) = folder.canonicalize().ok().filter(|root| root.is_dir()) else {
            let problem = format!("there is no folder {} to copy; name another", folder.display());
            return Err(Error::invalid(problem));
        };
        let excluded: Vec<_> = excluded.iter().filter_map(|it| it.canonicalize().ok()).collect();
        // Outside a repository, a .gitignore further up is not about this folder.
        let in_repository = root.ancestors().any(|folder| folder.join(".git").exists());
        let walk = WalkBuilder::new(&root)
            .standard_filters(false)
            .git_ignore(obeys_git)
            .git_exclude(obeys_git)
            .require_git(in_repository)
            .parents(in_repository)
            .filter_entry(move |entry| {
                entry.file_name() != ".git" && excluded.iter().all(|it| it != entry.path())
            })
            .build();
        let mut list = Self { root, entries: BTreeMap::new(), bytes: 0 };
        for entry in walk {
            if cancel.is_cancelled() {
                return Err(Error::Interrupted);
            }
            match entry {
                Ok(entry) if entry.depth() > 0 => list.add(entry.path())?,
                Ok(_) => {}
                Err(error) => match error.io_error().map(io::Error::kind) {
                    // Git also skips a pattern that it cannot read.
                    None | Some(ErrorKind::NotFound) => {}
                    Some(kind) => return Err(io::Error::new(kind, error)).at(&list.root),
                },
            }
        }
        Ok(list)
    }

    fn add(&mut self, path: &Path) -> Result<(), Error> {
        let metadata = match fs::symlink_metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            metadata => metadata.at(path)?,
        };
        if metadata.is_file() {
            self.bytes = self.bytes.saturating_add(metadata.len());
        } else if !metadata.is_dir() && !metadata.is_symlink() {
            // A socket, a pipe or a device has no content to copy.
            return Ok(());
        }
        self.entries.insert(path.strip_prefix(&self.root).unwrap_or(path).into(), metadata);
        if self.bytes > Self::MAX_BYTES {
            Err(self.too_large(format!("{MAX_MIB} MiB"), Metadata::len))
        } else if self.entries.len() > Self::MAX_ENTRIES {
            Err(self.too_large(format!("{} files and folders", Self::MAX_ENTRIES), |_| 1))
        } else {
            Ok(())
        }
    }

    /// Returns an error that names the part of the folder which weighs most so far.
    fn too_large(&self, limit: String, weight: impl Fn(&Metadata) -> u64) -> Error {
        let mut parts = BTreeMap::<OsString, u64>::new();
        for (path, metadata) in &self.entries {
            let total = parts.entry(path.iter().next().unwrap_or_default().into()).or_default();
            *total = total.saturating_add(weight(metadata));
        }
        let largest = parts.into_iter().max_by_key(|(_, total)| *total).unwrap_or_default().0;
        Error::SnapshotTooLarge { folder: self.root.clone(), limit, largest: largest.into() }
    }

    /// Returns the folder's path, without symbolic links.
    #[must_use]
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Returns each entry by its path below the root, with each folder before its content.
    pub fn entries(&self) -> impl Iterator<Item = (&PathBuf, &Metadata)> {
        self.entries.iter()
    }

    pub(crate) fn file_count(&self) -> usize {
        self.entries.values().filter(|metadata| !metadata.is_dir()).count()
    }

    /// Returns where `path` is below the folder, or `None` if it is elsewhere or does not exist.
    #[must_use]
    pub fn relative(&self, path: &Path) -> Option<PathBuf> {
        Some(path.canonicalize().ok()?.strip_prefix(&self.root).ok()?.into())
    }

    /// Returns `true` if the snapshot takes this path below the folder.
    #[must_use]
    pub fn contains(&self, relative: &Path) -> bool {
        relative.as_os_str().is_empty() || self.entries.contains_key(relative)
    }

    /// Durably copies the entries into the folder `copy`, with their modes and files' times.
    pub(crate) fn copy_into(&self, copy: &Path, cancel: &Cancel) -> Result<(), Error> {
        let mut unsynced = vec![copy.to_owned()];
        for (path, metadata) in &self.entries {
            if cancel.is_cancelled() {
                return Err(Error::Interrupted);
            }
            let (from, to) = (self.root.join(path), copy.join(path));
            let mode = metadata.permissions().mode() & 0o777;
            if metadata.is_symlink() {
                let target = fs::read_link(&from).at(&from)?;
                symlink(self.link_target(path, target, copy), &to).at(&to)?;
                continue;
            } else if metadata.is_dir() {
                fs::create_dir(&to).at(&to)?;
                // We must be able to fill the folder, and later to remove it.
                fs::set_permissions(&to, Permissions::from_mode(mode | 0o700)).at(&to)?;
            } else {
                let source = match File::open(&from) {
                    // Editors keep files that come and go.
                    Err(error) if error.kind() == ErrorKind::NotFound => continue,
                    source => source.at(&from)?,
                };
                copy_file(source, &to, mode | 0o400).at(&to)?;
            }
            unsynced.push(to);
        }
        // Syncing after all the writes lets the file system commit them together.
        for path in unsynced.iter().take_while(|_| !cancel.is_cancelled()) {
            OS.sync(path).at(path)?;
        }
        if cancel.is_cancelled() { Err(Error::Interrupted) } else { OS.sync_name(copy) }
    }

    /// Returns the target for the copy of a link. A link to something that is copied leads to that
    /// copy, and any other link leads where it did.
    #[must_use]
    pub fn link_target(&self, link: &Path, target: PathBuf, copy: &Path) -> PathBuf {
        let original = self.root.join(link).with_file_name(&target);
        let start = if target.is_absolute() { Path::new("") } else { link };
        let from_root = match target.strip_prefix(&self.root) {
            Ok(below) => without_dots(below),
            Err(_) => without_dots(&start.with_file_name(&target)),
        };
        match from_root.filter(|path| self.contains(path)) {
            Some(path) if target.is_absolute() => copy.join(path),
            Some(_) => target,
            None if original.exists() => original,
            None => target,
        }
    }
}

fn copy_file(source: File, to: &Path, mode: u32) -> io::Result<()> {
    let (metadata, mut file) = (source.metadata()?, File::create_new(to)?);
    // A file that is still growing must not be followed for ever.
    io::copy(&mut source.take(metadata.len()), &mut file)?;
    file.set_modified(metadata.modified()?)?;
    file.set_permissions(Permissions::from_mode(mode))
}

/// Resolves `.` and `..` in a relative path. Returns `None` if the path leaves its starting folder.
fn without_dots(path: &Path) -> Option<PathBuf> {
    path.components().try_fold(PathBuf::new(), |mut path, component| match component {
        Component::Normal(name) => Some(path.join(name)),
        Component::CurDir => Some(path),
        Component::ParentDir => path.pop().then_some(path),
        Component::RootDir | Component::Prefix(_) => None,
    })
}
