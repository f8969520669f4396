//! The server's side: writes an uploaded archive into a new folder, and nowhere else.

use std::collections::HashSet;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use openai4s_cluster::portable::{OsText, PortableRequest};
use openai4s_cluster::run_supervisor::FileList;
use tar::{Archive, Entry, EntryType};
use tempfile::TempDir;

use crate::error::Error;

const PREFIX: &str = "openai4s-upload-";
/// An upload that is this old was left by a server that was killed.
const STALE_AGE: Duration = Duration::from_secs(86_400);
/// The most that an entry's headers, long names and padding take.
const MAX_ENTRY_OVERHEAD: u64 = 12 << 10;

/// A folder that holds one upload. Dropping it removes the folder.
pub(crate) struct UploadFolder {
    _folder: TempDir,
    path: PathBuf,
}

impl UploadFolder {
    /// Creates an empty, private folder inside `parent`, and removes stale ones there.
    pub(crate) fn create(parent: &Path) -> Result<Self, Error> {
        let create = || -> io::Result<Self> {
            DirBuilder::new().recursive(true).mode(0o700).create(parent)?;
            remove_stale(parent);
            let private = Permissions::from_mode(0o700);
            let folder =
                tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir_in(parent)?;
            Ok(Self { path: folder.path().canonicalize()?, _folder: folder })
        };
        create().map_err(|cause| Error::io(format_args!("write in {}", parent.display()), cause))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Makes a request whose snapshot is the client's folder name this upload instead.
    pub(crate) fn redirect(&self, request: &mut PortableRequest) {
        let Some(origin) = request.snapshot.replace(OsText::new(&self.path)) else { return };
        let origin = PathBuf::from(origin);
        let inside = |path: &OsText| {
            let below = Path::new(path).strip_prefix(&origin).ok()?;
            Some(self.path.join(below)).filter(|path| path.exists()).map(OsText::new)
        };
        request.chdir = request.chdir.take().map(|folder| inside(&folder).unwrap_or(folder));
        for pin in &mut request.pins {
            pin.path = inside(&pin.path).unwrap_or_else(|| pin.path.clone());
        }
        request.snapshot_origin = Some(origin);
    }
}

fn remove_stale(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
        if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
            && age().is_some_and(|age| age > STALE_AGE)
        {
            // The next upload tries again.
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

/// Unpacks the archive into `root`, which must be empty, and reads `source` to its end.
///
/// An entry is created only if it is new and lies in a folder that an earlier entry created. So no
/// write passes through a symbolic link, wherever that leads.
pub(crate) fn unpack(source: impl Read, root: &Path) -> Result<(), Error> {
    let failed = |cause| Error::io("store the uploaded snapshot", cause);
    let too_large = || Error::invalid("the upload is larger than a snapshot may be; send less");
    let limit = FileList::MAX_BYTES + FileList::MAX_ENTRIES as u64 * MAX_ENTRY_OVERHEAD;
    let mut archive = Archive::new(source.take(limit));
    let (mut folders, mut bytes) = (HashSet::from([PathBuf::new()]), 0_u64);
    for (count, entry) in archive.entries().map_err(failed)?.enumerate() {
        let mut entry = entry.map_err(failed)?;
        bytes = bytes.saturating_add(entry.size());
        if bytes > FileList::MAX_BYTES || count >= FileList::MAX_ENTRIES {
            return Err(too_large());
        }
        let path: PathBuf = entry.path().map_err(failed)?.components().collect();
        let is_plain = path.components().all(|part| matches!(part, Component::Normal(_)));
        if !is_plain || !path.parent().is_some_and(|parent| folders.contains(parent)) {
            return Err(Error::invalid(format_args!(
                "the upload names {path:?}, which is not in one of its own folders"
            )));
        }
        create(&mut entry, &root.join(&path)).map_err(failed)?;
        if entry.header().entry_type() == EntryType::Directory {
            folders.insert(path);
        }
    }
    // Only the end of the stream shows that the archive was not cut between two entries.
    let mut rest = archive.into_inner();
    io::copy(&mut rest, &mut io::sink()).map_err(failed)?;
    if rest.limit() == 0 { Err(too_large()) } else { Ok(()) }
}

fn create(entry: &mut Entry<'_, impl Read>, path: &Path) -> io::Result<()> {
    let mode = entry.header().mode()? & 0o777;
    match entry.header().entry_type() {
        EntryType::Directory => {
            fs::create_dir(path)?;
            fs::set_permissions(path, Permissions::from_mode(mode | 0o700))
        }
        EntryType::Symlink => symlink(entry.link_name()?.unwrap_or_default(), path),
        EntryType::Regular => {
            let mut file = File::create_new(path)?;
            if io::copy(entry, &mut file)? != entry.size() {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            let age = Duration::from_secs(entry.header().mtime()?);
            SystemTime::UNIX_EPOCH.checked_add(age).map_or(Ok(()), |it| file.set_modified(it))?;
            file.set_permissions(Permissions::from_mode(mode | 0o400))
        }
        _ => Err(io::Error::other("it may hold only files, folders and symbolic links")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns an archive whose names are written as they are, however wrong.
    fn archive(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
        let mut builder = tar::Builder::new(Vec::new());
        for (kind, name, target) in entries {
            let mut header = tar::Header::new_gnu();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_link_name_literal(target).unwrap();
            header.set_entry_type(*kind);
            header.set_mode(0o4755);
            header.set_size(0);
            header.set_cksum();
            builder.append(&header, io::empty()).unwrap();
        }
        builder.into_inner().unwrap()
    }

    #[test]
    fn no_entry_is_written_outside_the_upload() {
        use EntryType::{Directory, Fifo, Link, Regular, Symlink};
        let outer = tempfile::tempdir().unwrap();
        let victim = outer.path().join("victim");
        fs::write(&victim, "kept").unwrap();
        let (victim_name, absolute) = (victim.to_str().unwrap(), outer.path().join("new"));
        for entries in [
            &[(Regular, "../new", "")][..],
            &[(Regular, absolute.to_str().unwrap(), "")],
            &[(Directory, "a", ""), (Regular, "a/../../new", "")],
            &[(Symlink, "a", ".."), (Regular, "a/new", "")],
            &[(Symlink, "a", ".."), (Directory, "a", ""), (Regular, "a/new", "")],
            &[(Symlink, "a", victim_name), (Regular, "a", "")],
            &[(Symlink, "a", "../new"), (Regular, "a", "")],
            &[(Link, "a", victim_name)],
            &[(Fifo, "a", "")],
        ] {
            let root = tempfile::tempdir_in(&outer).unwrap();
            assert!(unpack(&archive(entries)[..], root.path()).is_err(), "{entries:?}");
            assert_eq!(fs::read_dir(&outer).unwrap().count(), 2, "{entries:?}");
            assert_eq!(fs::read_to_string(&victim).unwrap(), "kept");
        }
    }

    #[test]
    fn an_uploaded_file_is_never_set_user_id() {
        let root = tempfile::tempdir().unwrap();
        unpack(&archive(&[(EntryType::Regular, "tool", "")])[..], root.path()).unwrap();
        let mode = fs::metadata(root.path().join("tool")).unwrap().permissions().mode();
        assert_eq!(mode & 0o7777, 0o755);
    }
}
