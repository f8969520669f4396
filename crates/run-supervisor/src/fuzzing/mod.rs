//! The private readers and their properties, for the fuzz targets. A check panics if it fails.

mod logs;
mod work_folder;

pub use logs::{check_any_log, check_written_log};
pub use work_folder::check_work_folder;

use crate::store::entry::{decode, encode};

/// Reads a journal entry, and writes it again.
pub fn rewrite_entry(bytes: &[u8]) -> Option<Vec<u8>> {
    encode(&decode(bytes).ok()?).ok()
}
