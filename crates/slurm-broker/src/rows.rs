//! Runs a query whose fields end in a delimiter that is drawn for that one call.

use std::time::{Duration, SystemTime};

use bounded_command::{Cancel, Output};
use slurm_argv::{Columns, Invocation, Marker, SpecError, Tool};
use slurm_parse::{ErrorClass, Reader, Row};

use crate::broker::{Broker, random_marker};
use crate::error::{Error, parser_tool};

/// What a tool printed for a query.
#[derive(Debug)]
pub(crate) struct Table {
    tool: Tool,
    names: &'static [&'static str],
    delimiter: Marker,
    output: Output,
}

impl Broker {
    /// Runs a query for these columns.
    pub(crate) fn table(
        &self,
        (tool, names): (Tool, &'static [&'static str]),
        render: impl FnOnce(Columns) -> Result<Invocation, SpecError>,
        cancel: &Cancel,
    ) -> Result<Table, Error> {
        let delimiter = random_marker(tool)?;
        let call = Columns::new(names, delimiter.clone()).and_then(render);
        let call = call.map_err(|error| Error::io(tool, std::io::Error::other(error)))?;
        Ok(Table { tool, names, delimiter, output: self.run(&call, cancel)? })
    }
}

impl Table {
    /// Hands `each` every row, the header included. On an error, believe none of them.
    pub(crate) fn for_each_row(self, mut each: impl FnMut(&Row<'_>)) -> Result<(), Error> {
        let Self { tool, names, delimiter, output } = self;
        let stdout = output.stdout.bytes.as_slice();

        let unreadable = |error| Error::unreadable(tool, error);
        let reader = Reader::builder(parser_tool(tool)).columns(names);
        let mut reader = reader.terminator(delimiter.as_str()).build(stdout).map_err(unreadable)?;
        let mut count = 0_u64;
        while let Some(row) = reader.next_row().map_err(unreadable)? {
            count += 1;
            each(&row);
        }

        // sacct can exit 0 after an error, and a wrapper can lose any tool's exit code.
        let reported = Error::failed(tool, &output.stderr.bytes, "");
        if count <= 1 && reported.class().is_some_and(voids_the_output) {
            return Err(reported);
        }
        if count == 0 && !stdout.trim_ascii().is_empty() {
            return Err(Error::unreadable(tool, "it lacks the columns that were asked for"));
        }
        Ok(())
    }
}

/// Reads a time that was printed as seconds since 1970.
pub(crate) fn unix_time(field: Option<&str>) -> Option<SystemTime> {
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(field?.parse().ok()?))
}

fn voids_the_output(class: ErrorClass) -> bool {
    use ErrorClass::{AccountingDisabled, Permission, QueryTooWide};
    class.is_transient() || matches!(class, AccountingDisabled | Permission | QueryTooWide)
}
