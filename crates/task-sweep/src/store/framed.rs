//! Two lines that hold one value: `MAGIC VERSION CRC32`, and then JSON, which the checksum covers.

use std::io::{self, BufRead};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{At, Error};

const VERSION: u32 = 1;
/// Far more than a command and a grid at their own limits take.
const MAX_BYTES: u64 = 64 << 20;

pub(crate) fn encode(magic: &str, value: &impl Serialize) -> io::Result<Vec<u8>> {
    let body = serde_json::to_string(value)? + "\n";
    Ok(format!("{magic} {VERSION} {:08x}\n{body}", crc32fast::hash(body.as_bytes())).into_bytes())
}

/// Returns the value, and the number of bytes that it took.
pub(crate) fn read<T: DeserializeOwned>(
    magic: &str,
    input: impl BufRead,
    path: &Path,
) -> Result<(T, u64), Error> {
    let (mut input, mut head, mut body) = (input.take(MAX_BYTES), Vec::new(), Vec::new());
    input.read_until(b'\n', &mut head).and_then(|_| input.read_until(b'\n', &mut body)).at(path)?;
    let text = String::from_utf8_lossy(&head);
    let fields = match text.trim_end().split(' ').collect::<Vec<_>>()[..] {
        [word, version, checksum] if word == magic => version.parse().ok().zip(Some(checksum)),
        _ => None,
    };
    let cause = match fields {
        Some((version, _)) if version > VERSION => {
            return Err(Error::TooNew { path: path.to_owned(), version });
        }
        Some((VERSION, checksum)) if checksum == format!("{:08x}", crc32fast::hash(&body)) => {
            match serde_json::from_slice(&body) {
                Ok(value) => return Ok((value, (head.len() + body.len()) as u64)),
                Err(_) => "its content is not valid",
            }
        }
        Some(_) => "its checksum does not match",
        None => "its first line is not a header",
    };
    Err(Error::damaged(path, cause))
}
