//! The values of a list that has one line for each task.

use std::io::{BufRead, BufReader, Read};

use crate::error::Error;
use crate::limits::{MAX_LIST_BYTES, MAX_TASKS, MAX_VALUE_BYTES};

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// All values in one buffer, which takes far less memory than a string for each.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Lines {
    text: Vec<u8>,
    ends: Vec<u32>,
}

impl Lines {
    /// Reads lines that end in LF, CRLF or CR, and skips those that are blank.
    pub(crate) fn read(input: impl Read) -> Result<Self, Error> {
        let mut input = BufReader::with_capacity(64 << 10, input.take(MAX_LIST_BYTES + 1));
        let (mut lines, mut line) = (Self::default(), Vec::new());
        let (mut number, mut after_return) = (1, false);
        loop {
            let buffer = input.fill_buf().map_err(|cause| Error::Input { cause })?;
            let end = buffer.iter().position(|byte| matches!(byte, b'\n' | b'\r'));
            let (ending, is_last) = (end.map(|end| buffer[end]), buffer.is_empty());
            line.extend(&buffer[..end.unwrap_or(buffer.len())]);
            let used = end.map_or(buffer.len(), |end| end + 1);
            input.consume(used);
            if input.get_ref().limit() == 0 {
                return Err(too_large());
            }
            if ending.is_none() && !is_last && line.len() <= MAX_VALUE_BYTES + BYTE_ORDER_MARK.len()
            {
                continue;
            }
            // Files that were joined have a mark at the start of each.
            let value = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&line);
            if !value.trim_ascii().is_empty() {
                lines.push(value, number)?;
            }
            if is_last {
                return Ok(lines);
            }
            number += u64::from(!(after_return && line.is_empty() && ending == Some(b'\n')));
            after_return = ending == Some(b'\r');
            line.clear();
        }
    }

    /// Adds a value. `number` is the line's number, for messages.
    pub(crate) fn push(&mut self, value: &[u8], number: u64) -> Result<(), Error> {
        if value.contains(&0) || value.starts_with(b"\xff\xfe") || value.starts_with(b"\xfe\xff") {
            return Err(Error::invalid_tasks(format!(
                "line {number} of the list is UTF-16 or has a NUL byte; save the list as UTF-8, \
                 with one task on each line"
            )));
        } else if value.len() > MAX_VALUE_BYTES {
            return Err(Error::invalid_tasks(format!(
                "line {number} of the list is longer than the {MAX_VALUE_BYTES} bytes that an \
                 argument can hold; put the text in a file, and list that file's name"
            )));
        } else if self.len() == MAX_TASKS {
            return Err(Error::TooManyTasks);
        } else if (self.text.len() + value.len()) as u64 > MAX_LIST_BYTES {
            return Err(too_large());
        }
        self.text.extend(value);
        self.ends.push(self.text.len() as u32);
        Ok(())
    }

    pub(crate) fn len(&self) -> u64 {
        self.ends.len() as u64
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let starts = [0].iter().chain(&self.ends);
        starts.zip(&self.ends).map(|(start, end)| &self.text[*start as usize..*end as usize])
    }
}

fn too_large() -> Error {
    Error::invalid_tasks("the list of tasks is larger than 1 GiB; split it")
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;

    #[test]
    fn a_file_gives_the_same_values_however_it_was_saved() {
        let clean = Lines::read(&b"a b\n \xff\nc\n"[..]).unwrap();
        assert_eq!(Vec::from_iter(clean.iter()), [&b"a b"[..], b" \xff", b"c"]);
        let saved: [&[u8]; 4] = [
            b"a b\r\n \xff\r\nc",
            b"\xef\xbb\xbfa b\n\n \t\n \xff\n\xef\xbb\xbfc\n\n",
            b"a b\r \xff\rc\r",
            b"\xef\xbb\xbf\r\na b\r\r\n \xff\nc",
        ];
        for file in saved {
            assert_eq!(Lines::read(file).unwrap(), clean);
        }
    }

    #[test]
    fn a_line_that_cannot_be_an_argument_is_refused_by_its_number() {
        let message = |input: &mut dyn Read| Lines::read(input).unwrap_err().to_string();
        assert!(message(&mut &b"a\r\n\r\nb\0\r\n"[..]).starts_with("line 3 "));
        assert!(message(&mut &b"\xff\xfea\0\n\0"[..]).contains("UTF-16"));
        assert!(message(&mut io::repeat(b'x')).contains("line 1 of the list is longer"));
        assert_eq!(Lines::read(io::repeat(b'x').take(MAX_VALUE_BYTES as u64)).unwrap().len(), 1);
    }
}
