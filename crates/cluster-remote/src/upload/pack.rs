//! The client's side: chooses the files of a snapshot, and writes them as an archive.

use std::env;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use openai4s_cluster::Cancel;
use openai4s_cluster::portable::{OsText, PortableRequest};
use openai4s_cluster::run_supervisor::FileList;
use tar::{Builder, EntryType, Header};

use crate::error::Error;

/// The files of a snapshot, chosen by the same rules as on the cluster.
pub(crate) struct Upload {
    files: FileList,
    /// Where the ranks run, below the top of the snapshot.
    folder: PathBuf,
}

impl Upload {
    /// Lists the request's snapshot, if it has one. The request's folder and the pins of copied
    /// files are rewritten to start with the snapshot's path, by which the server knows them.
    pub(crate) fn list(
        request: &mut PortableRequest,
        excluded: &[PathBuf],
        cancel: &Cancel,
    ) -> Result<Option<Self>, Error> {
        let Some(source) = request.snapshot.clone().map(PathBuf::from) else { return Ok(None) };
        let files = FileList::of(&source, excluded, cancel)?;
        let holds_secret = |data: &PathBuf| {
            let below = files.relative(&openai4s_cluster::Cluster::state_folder(data));
            below.is_some_and(|state| files.contains(&state))
        };
        if excluded.iter().any(holds_secret) {
            return Err(Error::invalid(
                "the state folder holds the signing secret; copy another folder",
            ));
        }
        let folder = match request.chdir.clone().map(PathBuf::from) {
            Some(folder) => files.relative(&folder).ok_or_else(|| {
                Error::invalid(format_args!(
                    "the command runs in the copy of {}, so its folder must be inside that, and {} is not",
                    source.display(),
                    folder.display()
                ))
            })?,
            None => env::current_dir().ok().and_then(|it| files.relative(&it)).unwrap_or_default(),
        };
        request.snapshot = Some(OsText::new(files.root()));
        request.chdir = Some(OsText::new(files.root().join(&folder)));
        for pin in &mut request.pins {
            if let Some(path) = files.relative(pin.path.0.as_ref()).filter(|it| files.contains(it))
            {
                pin.path = OsText::new(files.root().join(path));
            }
        }
        Ok(Some(Self { files, folder }))
    }

    pub(crate) fn write_to(&self, sink: impl Write) -> Result<(), Error> {
        let mut archive = Builder::new(sink);
        let failed = |path: &Path, cause: io::Error| {
            Error::io(format_args!("upload {}", self.files.root().join(path).display()), cause)
        };
        for (path, metadata) in self.files.entries() {
            let appended = if metadata.is_dir() {
                append_folder(&mut archive, path, metadata.mode())
            } else if metadata.is_symlink() {
                self.append_link(&mut archive, path)
            } else {
                self.append_file(&mut archive, path)
            };
            match appended {
                // Editors keep files that come and go.
                Err(cause) if cause.kind() == ErrorKind::NotFound => {}
                appended => appended.map_err(|cause| failed(path, cause))?,
            }
        }
        // The ranks' folder may be an ignored one, such as a folder for results.
        let ignored = self.folder.ancestors().filter(|path| !self.files.contains(path));
        for path in Vec::from_iter(ignored).into_iter().rev() {
            append_folder(&mut archive, path, 0o755).map_err(|cause| failed(path, cause))?;
        }
        archive.finish().map_err(|cause| failed("".as_ref(), cause))
    }

    fn append_link(&self, archive: &mut Builder<impl Write>, path: &Path) -> io::Result<()> {
        // The copy's path is not known here, so a link into the copy is made relative.
        let top: PathBuf = path.iter().skip(1).map(|_| "..").collect();
        let target = fs::read_link(self.files.root().join(path))?;
        let target = self.files.link_target(path, target, &top);
        let target = if target.as_os_str().is_empty() { ".".into() } else { target };
        archive.append_link(&mut header(EntryType::Symlink, 0o777), path, target)
    }

    fn append_file(&self, archive: &mut Builder<impl Write>, path: &Path) -> io::Result<()> {
        let file = File::open(self.files.root().join(path))?;
        let metadata = file.metadata()?;
        let mut header = header(EntryType::Regular, metadata.mode());
        header.set_size(metadata.len());
        header.set_mtime(metadata.mtime().try_into().unwrap_or(0));
        let mut content = file.take(metadata.len());
        archive.append_data(&mut header, path, &mut content)?;
        if content.limit() > 0 {
            return Err(io::Error::other("it shrank while it was read; try again"));
        }
        Ok(())
    }
}

fn append_folder(archive: &mut Builder<impl Write>, path: &Path, mode: u32) -> io::Result<()> {
    archive.append_data(&mut header(EntryType::Directory, mode), path, io::empty())
}

fn header(kind: EntryType, mode: u32) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode & 0o777);
    header.set_size(0);
    header
}
