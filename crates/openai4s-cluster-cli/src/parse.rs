//! `parse`: Slurm's output as JSON Lines.

mod object;
mod rows;
mod values;

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, IsTerminal, Read, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Subcommand};
use openai4s_cluster::slurm_parse::{ErrorClass, ReadError, Reader, Tool};

use crate::failure::Failure;
use crate::global::Global;
use crate::print;

/// The most that is read from standard input for a single value.
const MAX_VALUE: u64 = 16 << 20;

#[derive(Debug, Subcommand)]
pub(crate) enum Parse {
    /// Read sacct's rows
    #[command(after_help = "Example:\n  sacct -P | openai4s-cluster parse sacct | jq .state")]
    Sacct(Rows),
    /// Read squeue's rows
    #[command(
        after_help = "Example:\n  squeue -h -o '%i|%T' | openai4s-cluster parse squeue --columns JobID,State"
    )]
    Squeue(Rows),
    /// Read sinfo's rows
    #[command(after_help = "Example:\n  sinfo -N -o '%N|%T|%G' | openai4s-cluster parse sinfo")]
    Sinfo(Rows),
    /// Read the records of `scontrol show`
    #[command(after_help = "Example:\n  scontrol show job 42 | openai4s-cluster parse scontrol")]
    Scontrol(Rows),
    /// Read sbatch's reply
    #[command(after_help = "Example:\n  openai4s-cluster parse sbatch \"$(sbatch job.sh)\"")]
    Sbatch(Text),
    /// Read a job id
    #[command(after_help = "Example:\n  openai4s-cluster parse job-id '12_[1-9:2%4]'")]
    JobId(Text),
    /// Read a job's state
    #[command(after_help = "Example:\n  openai4s-cluster parse state 'CANCELLED by 1001'")]
    State(Text),
    /// Expand a host list
    #[command(after_help = "Example:\n  openai4s-cluster parse hostlist 'n[01-04],gpu7'")]
    Hostlist(Text),
    /// Read a duration or a time limit
    #[command(after_help = "Example:\n  openai4s-cluster parse duration 1-06:30")]
    Duration(Text),
    /// Read an amount of memory
    #[command(after_help = "Example:\n  openai4s-cluster parse memory 1.50G")]
    Memory(Text),
    /// Read a list of TRES or GRES
    #[command(after_help = "Example:\n  openai4s-cluster parse tres cpu=8,mem=32G,gres/gpu=2")]
    Tres(Text),
}

#[derive(Debug, Args)]
pub(crate) struct Rows {
    /// The columns of input without a header, by the tool's own names
    #[arg(long, value_name = "A,B,...", value_delimiter = ',')]
    columns: Vec<String>,
    /// The text between fields [default: as in the header, else |]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    delimiter: Option<String>,
    /// The file to read [default: standard input]
    file: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub(crate) struct Text {
    /// The text, or - to read it from standard input
    #[arg(allow_negative_numbers = true)]
    value: std::ffi::OsString,
}

impl Parse {
    pub(crate) fn run(self, global: &Global) -> Result<ExitCode, Failure> {
        match self {
            Self::Sacct(rows) => rows.print(Tool::Sacct, global),
            Self::Squeue(rows) => rows.print(Tool::Squeue, global),
            Self::Sinfo(rows) => rows.print(Tool::Sinfo, global),
            Self::Scontrol(rows) => rows.print(Tool::Scontrol, global),
            Self::Sbatch(text) => text.print(values::sbatch),
            Self::JobId(text) => text.print(values::job_id),
            Self::State(text) => text.print(values::state),
            Self::Hostlist(text) => text.print(values::hostlist),
            Self::Duration(text) => text.print(values::duration),
            Self::Memory(text) => text.print(values::memory),
            Self::Tres(text) => text.print(values::tres),
        }
    }
}

impl Text {
    fn print(self, read: values::Read) -> Result<ExitCode, Failure> {
        let mut bytes = self.value.into_encoded_bytes();
        if bytes == b"-" {
            bytes.clear();
            let length = io::stdin().take(MAX_VALUE + 1).read_to_end(&mut bytes);
            if length.map_err(|error| Failure::new("io", ReadError::from(error)))? as u64
                > MAX_VALUE
            {
                return Err(Failure::new(
                    "value_too_large",
                    "the value is longer than the limit of 16 MiB",
                ));
            }
        }
        let text = String::from_utf8_lossy(&bytes);
        let object = read(text.trim_start_matches('\u{feff}').trim());
        let mut output = BufWriter::new(io::stdout().lock());
        let object = object.map_err(|error| Failure::new(error.code(), error))?;
        object.write(&mut output).and_then(|()| output.flush()).map_err(Failure::output)?;
        Ok(ExitCode::SUCCESS)
    }
}

impl Rows {
    fn open(&self) -> Result<Box<dyn Read>, Failure> {
        match self.file.as_ref().filter(|path| path.as_os_str() != "-") {
            Some(path) => match File::open(path) {
                Ok(file) => Ok(Box::new(file)),
                Err(error) => {
                    Err(Failure::new("io", format!("cannot read {}: {error}", path.display())))
                }
            },
            None => {
                if io::stdin().is_terminal() {
                    print::note(
                        "reading standard input; pipe the tool's output in, or name a file",
                    );
                }
                Ok(Box::new(io::stdin()))
            }
        }
    }

    fn print(self, tool: Tool, global: &Global) -> Result<ExitCode, Failure> {
        let output = RefCell::new(BufWriter::with_capacity(64 << 10, io::stdout().lock()));
        let input = FlushFirst { input: self.open()?, output: &output };
        let mut builder = Reader::builder(tool).columns(self.columns).partial_rows(true);
        if let Some(delimiter) = self.delimiter {
            builder = builder.delimiter(delimiter);
        }
        let reader = builder.build(BufReader::with_capacity(64 << 10, input));
        let reader = reader.map_err(|error| Failure::new(error.code(), error).exit(2))?;
        let complete = print_rows(reader, &output, global.json)?;
        output.borrow_mut().flush().map_err(Failure::output)?;
        Ok(if complete { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

/// Prints each row or the reason why not, and returns whether every row was printed.
fn print_rows(
    mut reader: Reader<impl BufRead>,
    output: &RefCell<impl Write>,
    json: bool,
) -> Result<bool, Failure> {
    let mut complete = true;
    loop {
        let failure = match reader.next_row() {
            Ok(None) => return Ok(complete),
            Ok(Some(row)) => match rows::object(&row) {
                Ok(object) => {
                    object.write(&mut *output.borrow_mut()).map_err(Failure::output)?;
                    continue;
                }
                Err(error) => Failure::new(error.code(), format!("line {}: {error}", row.line())),
            },
            // "There is no such job" is an answer, like an empty table.
            Err(error @ ReadError::Reported { class: ErrorClass::UnknownJob, .. }) => {
                print::note(error);
                continue;
            }
            Err(error @ ReadError::NoHeader { .. }) => {
                Failure::new(error.code(), format!("{error} with --columns"))
            }
            Err(error) => Failure::new(error.code(), error),
        };
        output.borrow_mut().flush().map_err(Failure::output)?;
        failure.report(json);
        complete = false;
    }
}

/// Flushes the rows so far before it waits for more input, so that `squeue --iterate` streams.
struct FlushFirst<'a, R, W> {
    input: R,
    output: &'a RefCell<W>,
}

impl<R: Read, W: Write> Read for FlushFirst<'_, R, W> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // What was not written stays in the buffer, so the next write meets the same failure.
        let _ = self.output.borrow_mut().flush();
        self.input.read(buffer)
    }
}
