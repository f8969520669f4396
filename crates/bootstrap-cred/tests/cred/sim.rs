//! A disk that knows what has been synced, and can fail or lose the rest.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex, MutexGuard};

use bootstrap_cred::Storage;
use fastrand::Rng;

#[derive(Clone, Default)]
pub(crate) struct SimDisk(Arc<Mutex<Sim>>);

#[derive(Default)]
struct Sim {
    contents: Contents,
    /// The contents before each change, while they are being recorded.
    history: Option<Vec<Contents>>,
    /// How many more changes succeed before one fails.
    fail_after: Option<usize>,
    /// Whether writes that lengthen a file fail.
    is_full: bool,
    sync_failed: bool,
    syncs: usize,
    bytes_written: usize,
}

#[derive(Clone, Default)]
struct Contents {
    files: Vec<Arc<File>>,
    names: BTreeMap<String, usize>,
    synced_names: BTreeMap<String, usize>,
    /// Each is atomic: a name that goes, and a name that comes.
    name_changes: Vec<NameChange>,
}

type NameChange = (Option<String>, Option<(String, usize)>);

#[derive(Clone, Default)]
struct File {
    bytes: Vec<u8>,
    synced: Vec<u8>,
    writes: Vec<(usize, Vec<u8>)>,
}

/// What a power cut leaves of all that was not synced.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Survives {
    Nothing,
    Everything,
    /// Any changes of name, and any pieces of each write, with rubbish where a file grew.
    Pieces(u64),
}

fn put(file: &mut Vec<u8>, offset: usize, bytes: &[u8], filler: u8) {
    file.resize(file.len().max(offset + bytes.len()), filler);
    file[offset..][..bytes.len()].copy_from_slice(bytes);
}

fn change_name(names: &mut BTreeMap<String, usize>, (goes, comes): NameChange) {
    goes.and_then(|name| names.remove(&name));
    names.extend(comes);
}

impl SimDisk {
    fn holding(contents: Contents) -> Self {
        Self(Arc::new(Mutex::new(Sim { contents, ..Sim::default() })))
    }

    fn sim(&self) -> MutexGuard<'_, Sim> {
        self.0.lock().unwrap()
    }

    /// The disk as it is now, unsynced writes and all: what a killed process leaves.
    pub(crate) fn copy(&self) -> Self {
        Self::holding(self.sim().contents.clone())
    }

    /// The disk before each write, sync and change of name that `work` makes.
    pub(crate) fn during<T>(&self, work: impl FnOnce() -> T) -> (T, Vec<Self>) {
        self.sim().history = Some(Vec::new());
        let result = work();
        (result, self.sim().history.take().unwrap().into_iter().map(Self::holding).collect())
    }

    pub(crate) fn after_power_cut(&self, survives: Survives) -> Self {
        let mut rng = Rng::with_seed(if let Survives::Pieces(seed) = survives { seed } else { 0 });
        let kept = |rng: &mut Rng| match survives {
            Survives::Nothing => false,
            Survives::Everything => true,
            Survives::Pieces(_) => rng.bool(),
        };
        let Contents { files, mut synced_names, name_changes, .. } = self.sim().contents.clone();
        for change in name_changes.into_iter().filter(|_| kept(&mut rng)) {
            change_name(&mut synced_names, change);
        }
        let files = files.iter().map(|file| {
            let mut bytes = file.synced.clone();
            for (offset, written) in &file.writes {
                let size = (1 << rng.usize(..9)).max(written.len() / 64);
                for (at, piece) in (*offset..).step_by(size).zip(written.chunks(size)) {
                    if kept(&mut rng) {
                        put(&mut bytes, at, piece, 0xa5);
                    }
                }
            }
            Arc::new(File { synced: bytes.clone(), bytes, writes: Vec::new() })
        });
        let (files, names) = (files.collect(), synced_names.clone());
        Self::holding(Contents { files, names, synced_names, name_changes: Vec::new() })
    }

    pub(crate) fn fail_after(&self, changes: Option<usize>) {
        self.sim().fail_after = changes;
    }

    pub(crate) fn set_full(&self, is_full: bool) {
        self.sim().is_full = is_full;
    }

    pub(crate) fn sync_failed(&self) -> bool {
        self.sim().sync_failed
    }

    pub(crate) fn syncs(&self) -> usize {
        self.sim().syncs
    }

    pub(crate) fn bytes_written(&self) -> usize {
        self.sim().bytes_written
    }
}

impl Sim {
    fn begin_change(&mut self) -> io::Result<()> {
        if let Some(history) = &mut self.history {
            history.push(self.contents.clone());
        }
        let fails = self.fail_after == Some(0);
        self.fail_after = self.fail_after.and_then(|count| count.checked_sub(1));
        if fails { Err(io::Error::other("simulated failure")) } else { Ok(()) }
    }

    fn begin_sync(&mut self) -> io::Result<()> {
        self.syncs += 1;
        self.begin_change().inspect_err(|_| self.sync_failed = true)
    }

    fn change_name(&mut self, change: NameChange) -> io::Result<()> {
        self.begin_change()?;
        change_name(&mut self.contents.names, change.clone());
        self.contents.name_changes.push(change);
        Ok(())
    }

    fn file(&mut self, name: &str) -> &mut File {
        Arc::make_mut(&mut self.contents.files[self.contents.names[name]])
    }
}

impl Storage for SimDisk {
    // The tests that use this disk have one thread.
    fn try_lock(&mut self) -> io::Result<bool> {
        Ok(true)
    }

    fn unlock(&mut self) {}

    fn size(&mut self, name: &str) -> io::Result<Option<u64>> {
        let Contents { names, files, .. } = &self.sim().contents;
        Ok(names.get(name).map(|&file| files[file].bytes.len() as u64))
    }

    fn read(&mut self, name: &str, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let Contents { names, files, .. } = &self.sim().contents;
        buffer.copy_from_slice(&files[names[name]].bytes[offset as usize..][..buffer.len()]);
        Ok(())
    }

    fn create(&mut self, name: &str) -> io::Result<()> {
        let mut sim = self.sim();
        let file = sim.contents.files.len();
        sim.contents.files.push(Arc::default());
        sim.change_name((None, Some((name.to_owned(), file))))
    }

    fn write(&mut self, name: &str, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let (mut sim, offset) = (self.sim(), offset as usize);
        let mut outcome = sim.begin_change();
        let len = sim.file(name).bytes.len();
        assert!(offset <= len);
        if sim.is_full && offset + bytes.len() > len {
            outcome = Err(ErrorKind::StorageFull.into());
        }
        let done = if outcome.is_ok() { bytes } else { &bytes[..bytes.len() * 3 / 4] };
        let done = if sim.is_full { &done[..done.len().min(len - offset)] } else { done };
        sim.bytes_written += done.len();
        let file = sim.file(name);
        put(&mut file.bytes, offset, done, 0);
        file.writes.push((offset, done.to_vec()));
        outcome
    }

    fn sync(&mut self, name: &str) -> io::Result<()> {
        let mut sim = self.sim();
        let outcome = sim.begin_sync();
        let file = sim.file(name);
        // As on Linux, writes whose sync failed can still be read, but no later sync saves them.
        for (offset, bytes) in file.writes.drain(..).filter(|_| outcome.is_ok()) {
            put(&mut file.synced, offset, &bytes, 0);
        }
        outcome
    }

    fn rename(&mut self, from: &str, to: &str) -> io::Result<()> {
        let mut sim = self.sim();
        let file = sim.contents.names[from];
        sim.change_name((Some(from.to_owned()), Some((to.to_owned(), file))))
    }

    fn remove(&mut self, name: &str) -> io::Result<()> {
        self.sim().change_name((Some(name.to_owned()), None))
    }

    fn sync_names(&mut self) -> io::Result<()> {
        let mut sim = self.sim();
        sim.begin_sync()?;
        sim.contents.synced_names = sim.contents.names.clone();
        sim.contents.name_changes.clear();
        Ok(())
    }
}
