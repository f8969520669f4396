//! The file that describes a sweep and never changes: its settings, a table with one entry for each
//! task, and then the tasks' lines. A job reads only the entries that it runs.

use std::ffi::OsString;
use std::io::{self, BufReader, ErrorKind, Write};
use std::num::NonZeroU32;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::files::{FileWindow, open_if_there, publish};
use super::framed;
use crate::error::{At, Error};
use crate::limits::{MAX_TASKS, MAX_VALUE_BYTES};
use crate::list::template::{Source, Template};
use crate::model::record::field;
use crate::sweep::{Slots, Sweep};
use crate::text::UnixText;

const NAME: &str = "tasks";
const MAGIC: &str = "openai4s-sweep";
/// The task's index, its line's offset and length, and a checksum of the index and the line.
const ENTRY_BYTES: usize = 20;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Settings {
    command: Vec<UnixText>,
    pub(crate) source: Source,
    pub(crate) tasks: u32,
    /// As it was asked for. `job_count` of them are started.
    pub(crate) jobs: NonZeroU32,
    pub(crate) job_count: u32,
    pub(crate) slots: Slots,
    pub(crate) task_time_s: Option<u64>,
    pub(crate) retries: u16,
}

impl Settings {
    /// Returns the settings, and the offset of the table.
    pub(crate) fn read(sweep: &Path) -> Result<(Self, u64), Error> {
        let path = sweep.join(NAME);
        let file = open_if_there(&path)?.ok_or(ErrorKind::NotFound).at(&path)?;
        let (settings, length): (Self, _) = framed::read(MAGIC, BufReader::new(file), &path)?;
        if settings.command.is_empty() || !(1..=MAX_TASKS).contains(&settings.tasks.into()) {
            return Err(Error::damaged(&path, "it has no command, or a wrong number of tasks"));
        }
        Ok((settings, length))
    }
}

fn checksum(index: u64, line: &[u8]) -> u32 {
    let mut hash = crc32fast::Hasher::new();
    hash.update(&index.to_le_bytes());
    hash.update(line);
    hash.finalize()
}

/// Writes the file, unless it is there.
pub(crate) fn create(
    folder: &Path,
    sweep: &Sweep,
    command: &[OsString],
    retries: u16,
) -> Result<(), Error> {
    let settings = Settings {
        command: command.iter().map(|word| UnixText::new(word.as_encoded_bytes())).collect(),
        source: sweep.tasks.source().clone(),
        tasks: sweep.task_count() as u32,
        jobs: sweep.jobs,
        job_count: sweep.job_count(),
        slots: sweep.slots,
        task_time_s: sweep.task_time_s,
        retries,
    };
    let write = |file: &mut io::BufWriter<&std::fs::File>| {
        file.write_all(&framed::encode(MAGIC, &settings)?)?;
        let mut offset = 0;
        for (index, line) in sweep.tasks.iter() {
            file.write_all(&index.to_le_bytes())?;
            for number in [offset, line.len() as u32, checksum(index, line)] {
                file.write_all(&number.to_le_bytes())?;
            }
            offset += line.len() as u32;
        }
        sweep.tasks.iter().try_for_each(|(_, line)| file.write_all(line))
    };
    publish(&folder.join(NAME), write).map(drop)
}

#[derive(Debug)]
pub(crate) struct ListFile {
    pub(crate) settings: Settings,
    template: Template,
    table_start: u64,
    entries: FileWindow,
    lines: FileWindow,
}

impl ListFile {
    pub(crate) fn open(sweep: &Path) -> Result<Self, Error> {
        let (settings, table_start) = Settings::read(sweep)?;
        let path = sweep.join(NAME);
        let window = || FileWindow::open(&path)?.ok_or(ErrorKind::NotFound).at(&path);
        let (entries, lines) = (window()?, window()?);
        if entries.size()? < table_start + u64::from(settings.tasks) * ENTRY_BYTES as u64 {
            return Err(Error::damaged(&path, "it is cut short"));
        }
        let words = settings.command.iter().map(UnixText::as_bytes);
        let template = Template::new(words, settings.source.clone());
        Ok(Self { settings, template, table_start, entries, lines })
    }

    /// Returns a task's index and line.
    pub(crate) fn entry(&mut self, position: u32) -> Result<(u64, Vec<u8>), Error> {
        let table_start = self.table_start;
        let offset_of = |position: u32| table_start + u64::from(position) * ENTRY_BYTES as u64;
        let entry = self.entries.read(offset_of(position), ENTRY_BYTES)?.and_then(|bytes| {
            let number = |at| field(bytes, at).map(u32::from_le_bytes);
            Some((u64::from_le_bytes(field(bytes, 0)?), number(8)?, number(12)?, number(16)?))
        });
        if let Some((index, offset, length, sum)) = entry
            && length as usize <= MAX_VALUE_BYTES
            && let start = offset_of(self.settings.tasks) + u64::from(offset)
            && let Some(line) = self.lines.read(start, length as usize)?
            && checksum(index, line) == sum
        {
            return Ok((index, line.to_vec()));
        }
        Err(Error::damaged(&self.entries.path, "the checksum of a task does not match"))
    }

    /// Returns a task's index and command.
    pub(crate) fn command(&mut self, position: u32) -> Result<(u64, Vec<OsString>), Error> {
        let (index, line) = self.entry(position)?;
        Ok((index, self.template.command(index, &line)))
    }

    pub(crate) fn position_of(&mut self, index: u64) -> Result<u32, Error> {
        let (mut low, mut high) = (0, self.settings.tasks);
        while low < high {
            let middle = low.midpoint(high);
            match self.entry(middle)?.0.cmp(&index) {
                std::cmp::Ordering::Equal => return Ok(middle),
                std::cmp::Ordering::Less => low = middle + 1,
                std::cmp::Ordering::Greater => high = middle,
            }
        }
        let (first, last) = (self.entry(0)?.0, self.entry(self.settings.tasks - 1)?.0);
        Err(Error::UnknownTask { index, first, last })
    }
}
