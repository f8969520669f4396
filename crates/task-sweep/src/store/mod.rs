//! The files in a sweep's folder.

pub(crate) mod files;
pub(crate) mod framed;

pub(crate) mod ledger_files;
pub(crate) mod list_file;
pub(crate) mod log_file;
pub(crate) mod output_file;
