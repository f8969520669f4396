//! Properties of the readers of a log and its index.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use gang_run::Plan;

use crate::backend::Placement;
use crate::order::Order;
use crate::store::log_index::LogIndexWriter;
use crate::store::rank_log::RankLogReader;
use crate::store::tail::{LineCounter, SkipLines, start_of_last_lines};

const RANKS: usize = 3;

/// A reader for each rank, and what each has read.
struct Followers {
    readers: [RankLogReader; RANKS],
    read: [Vec<u8>; RANKS],
}

impl Followers {
    fn new(log: &Path) -> Self {
        let plan = Plan::builder(["true"]).chdir("/").build().unwrap();
        let order = Order::builder("", Placement::local(), plan).nodes(3.try_into().unwrap());
        let gang = order.build().unwrap().spec.gang;
        let readers = [0, 1, 2].map(|rank| RankLogReader::new(log.into(), rank, &gang));
        Self { readers, read: Default::default() }
    }

    fn catch_up(&mut self) -> &[Vec<u8>; RANKS] {
        for (reader, read) in self.readers.iter_mut().zip(&mut self.read) {
            reader.copy_to(read).unwrap();
        }
        &self.read
    }
}

fn open_to_append(path: &Path) -> File {
    File::options().append(true).create(true).open(path).unwrap()
}

/// Reads any bytes as an index and its log. Following the log gives the same result as reading it
/// later, no byte is invented or given to two ranks, and the last lines are found.
pub fn check_any_log(index: &[u8], bytes: &[u8]) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("stdout");
    fs::write(path.with_extension("index"), index).unwrap();
    let (mut followers, mut log) = (Followers::new(&path), open_to_append(&path));
    for piece in bytes.chunks(1 + bytes.len() / 3) {
        log.write_all(piece).unwrap();
        followers.catch_up();
    }
    assert_eq!(Followers::new(&path).catch_up(), &followers.read);
    assert!(followers.read.iter().map(Vec::len).sum::<usize>() <= bytes.len());
    for read in &followers.read {
        let mut rest = bytes.iter();
        assert!(read.iter().all(|byte| rest.any(|other| other == byte)), "a byte was invented");
    }

    let lines: Vec<_> = bytes.split_inclusive(|byte| *byte == b'\n').collect();
    let wanted = index.len() % 4;
    let skipped = lines.len().saturating_sub(wanted);
    let start = start_of_last_lines(&File::open(&path).unwrap(), wanted as u64).unwrap();
    assert_eq!(bytes[start as usize..], lines[skipped..].concat());
    let mut counter = LineCounter::default();
    let mut tail = SkipLines { lines: skipped as u64, sink: Vec::new() };
    for piece in bytes.chunks(7) {
        counter.write_all(piece).and_then(|()| tail.write_all(piece)).unwrap();
    }
    assert_eq!((counter.lines(), tail.sink), (lines.len() as u64, lines[skipped..].concat()));
}

/// Writes a log as a gang does, and checks that each rank's exact bytes come back.
///
/// Each step has a letter and a text. After `0`, `1` or `2`, that rank prints the text, and after
/// `n` the gang prints it as a notice. `l` and `p` start an attempt with labels or without. `k` and
/// `t` kill the attempt as it indexes a notice, after the entry or within it. `r` reads the log.
pub fn check_written_log<'a>(steps: impl Iterator<Item = (u8, &'a [u8])>) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("stdout");
    let (mut followers, mut log) = (Followers::new(&path), open_to_append(&path));
    let mut printed: [Vec<u8>; RANKS] = Default::default();
    let (mut attempt, mut open_line) = (None, None);
    for (letter, text) in steps {
        match (letter, &mut attempt) {
            (b'l' | b'p', _) => {
                let mut index = LogIndexWriter::open(&path).unwrap();
                index.begin(letter == b'l').unwrap();
                (attempt, open_line) = (Some((index, letter == b'l')), None);
            }
            (b'0', Some((_, false))) => {
                log.write_all(text).unwrap();
                printed[0].extend(text);
            }
            (b'0'..=b'2', Some((index, true))) => {
                let rank = usize::from(letter - b'0');
                for line in text.split_inclusive(|byte| *byte == b'\n') {
                    if open_line.take_if(|open| *open != rank).is_some() {
                        index.added(1).and_then(|()| log.write_all(b"\n")).unwrap();
                    }
                    let label = open_line.map_or(format!("[{rank}] "), |_| String::new());
                    log.write_all(&[label.as_bytes(), line].concat()).unwrap();
                    open_line = (!line.ends_with(b"\n")).then_some(rank);
                }
                printed[rank].extend(text);
            }
            (b'n', Some((index, _))) => {
                let notice = [text, b"\n"].concat();
                index.added(notice.len()).and_then(|()| log.write_all(&notice)).unwrap();
                open_line = None;
            }
            (b'k' | b't', Some((index, _))) => {
                let file = open_to_append(&path.with_extension("index"));
                let size = || file.metadata().unwrap().len();
                let before = size();
                index.added(text.len() + 1).unwrap();
                if letter == b't' {
                    file.set_len(before + text.len() as u64 % (size() - before)).unwrap();
                }
                attempt = None;
            }
            (b'r', _) => assert_eq!(followers.catch_up(), &printed),
            _ => {}
        }
    }
    assert_eq!([followers.catch_up(), Followers::new(&path).catch_up()], [&printed; 2]);
}
