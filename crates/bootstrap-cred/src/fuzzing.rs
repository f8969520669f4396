//! Private readers, exposed to the fuzz targets.

use crate::fence::import::PythonState;

/// Reads Python's state file, and writes out what was understood of it.
pub fn reread_python_state(json: &[u8]) -> Option<Vec<u8>> {
    serde_json::to_vec(&PythonState::parse(json).ok()?).ok()
}
