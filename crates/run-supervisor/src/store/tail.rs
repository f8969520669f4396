//! Finds the last lines of a log without reading all of it.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

const BLOCK: u64 = 64 << 10;

/// Returns the offset at which the file's last `lines` lines start. The last line counts even if
/// it has no newline yet.
pub(crate) fn start_of_last_lines(file: &File, mut lines: u64) -> io::Result<u64> {
    let size = file.metadata()?.len();
    if lines == 0 {
        return Ok(size);
    }
    // The last byte belongs to the last line, whatever it is.
    let (mut end, mut block) = (size.saturating_sub(1), Vec::new());
    while end > 0 {
        let start = end.saturating_sub(BLOCK);
        block.resize((end - start) as usize, 0);
        file.read_exact_at(&mut block, start)?;
        for (index, _) in block.iter().enumerate().rev().filter(|(_, byte)| **byte == b'\n') {
            lines -= 1;
            if lines == 0 {
                return Ok(start + index as u64 + 1);
            }
        }
        end = start;
    }
    Ok(0)
}

/// Counts what is written to it.
#[derive(Debug, Default)]
pub(crate) struct LineCounter {
    newlines: u64,
    has_open_line: bool,
}

impl LineCounter {
    pub(crate) fn lines(&self) -> u64 {
        self.newlines + u64::from(self.has_open_line)
    }
}

impl Write for LineCounter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.newlines += bytes.iter().filter(|byte| **byte == b'\n').count() as u64;
        self.has_open_line = bytes.last().map_or(self.has_open_line, |byte| *byte != b'\n');
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Drops the first `bytes` bytes that are written to it, and passes on the rest.
#[derive(Debug)]
pub(crate) struct SkipBytes<W> {
    pub(crate) bytes: u64,
    pub(crate) sink: W,
}

impl<W: Write> Write for SkipBytes<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.bytes == 0 {
            return self.sink.write(bytes);
        }
        let dropped = self.bytes.min(bytes.len() as u64);
        self.bytes -= dropped;
        Ok(dropped as usize)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.sink.flush()
    }
}

/// Drops the first `lines` lines that are written to it, and passes on the rest.
#[derive(Debug)]
pub(crate) struct SkipLines<W> {
    pub(crate) lines: u64,
    pub(crate) sink: W,
}

impl<W: Write> Write for SkipLines<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.lines == 0 {
            return self.sink.write(bytes);
        }
        let newline = bytes.iter().position(|byte| *byte == b'\n');
        self.lines -= u64::from(newline.is_some());
        Ok(newline.map_or(bytes.len(), |index| index + 1))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.sink.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_lines_are_found_wherever_a_block_ends() {
        let block = BLOCK as usize;
        for length in [0, 1, block - 3, block - 2, block - 1, block, 2 * block] {
            for ending in ["", "\n"] {
                let text = format!("a\n\n{}\nz{ending}", "x".repeat(length));
                let mut file = tempfile::tempfile().unwrap();
                file.write_all(text.as_bytes()).unwrap();
                let starts = [0, 1, 2, 3, 4, 5].map(|n| start_of_last_lines(&file, n).unwrap());
                assert_eq!(starts, [text.len() as u64, length as u64 + 4, 3, 2, 0, 0]);
            }
        }
    }
}
