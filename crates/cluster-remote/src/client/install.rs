//! Copies a build of the program to the host, on the connection that then serves the client.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::diagnosis::{CANNOT_RUN_BUILD, CANNOT_WRITE_BUILD};
use super::ssh::quote_program;
use crate::error::Error;

/// Comes before the output of `uname -sm`.
const PLATFORM_MARK: &str = "openai4s-platform: ";
/// The values of an ELF header's `e_machine`, and what `uname -m` calls them.
const MACHINES: [(u16, &str); 5] =
    [(62, "x86_64"), (183, "aarch64"), (21, "ppc64le"), (243, "riscv64"), (22, "s390x")];

/// Returns the command that names the host's platform, reads a size and that many bytes, and puts
/// them in place of the program if they are complete and can run. It then starts the server.
pub(super) fn install_command(program: &str) -> Result<String, Error> {
    let path =
        if program.contains('/') { program.to_owned() } else { format!("~/.local/bin/{program}") };
    let script = format!(
        "echo \"{PLATFORM_MARK}$(uname -sm)\"; read -r size || exit; t=\"$0.part$$\"; \
         fail() {{ rm -f \"$t\"; exit \"$1\"; }}; \
         mkdir -p \"$(dirname \"$0\")\" && head -c \"$size\" >\"$t\" && chmod 755 \"$t\" \
         || fail {CANNOT_WRITE_BUILD}; [ \"$(wc -c <\"$t\")\" -eq \"$size\" ] || fail 1; \
         \"$t\" --version >/dev/null </dev/null || fail {CANNOT_RUN_BUILD}; \
         mv -f \"$t\" \"$0\" || fail {CANNOT_WRITE_BUILD}; exec \"$0\" serve --stdio"
    );
    Ok(format!("sh -c '{script}' {}", quote_program(&path)?))
}

/// Returns the platform, such as `Linux x86_64`, if this line of output names it.
pub(super) fn platform_in(line: &[u8]) -> Option<String> {
    Some(String::from_utf8_lossy(line).split_once(PLATFORM_MARK)?.1.trim().to_owned())
}

/// A local file that holds a build of the program.
pub(super) struct Build {
    file: File,
    size: u64,
    /// The ELF header's `e_machine`, or `None` if the file is not a Linux program.
    machine: Option<u16>,
}

impl Build {
    pub(super) fn open(path: &Path) -> Result<Self, Error> {
        let open = || -> io::Result<Self> {
            let (file, mut header) = (File::open(path)?, [0; 20]);
            let is_elf = file.read_at(&mut header, 0)? == 20 && header.starts_with(b"\x7fELF");
            let is_big_endian = header[5] == 2;
            let read = if is_big_endian { u16::from_be_bytes } else { u16::from_le_bytes };
            let machine = is_elf.then(|| read([header[18], header[19]]));
            Ok(Self { size: file.metadata()?.len(), file, machine })
        };
        open().map_err(|cause| Error::io(format_args!("read {}", path.display()), cause))
    }

    /// Refuses a build that is known not to run on `platform`, before it is sent.
    pub(super) fn check(&self, host: &str, platform: &str) -> Result<(), Error> {
        let known = MACHINES.iter().find(|(number, _)| Some(*number) == self.machine);
        let cause = match known {
            _ if self.machine.is_none() => "it is not a program for Linux".to_owned(),
            Some((_, cpu)) if platform != format!("Linux {cpu}") => {
                format!("it is for Linux {cpu}")
            }
            _ => return Ok(()),
        };
        let cause = format!("{cause}, and the host is {platform}");
        Err(Error::NoSuitableBuild { host: host.to_owned(), cause })
    }

    pub(super) fn send(self, sink: &mut impl Write) -> io::Result<()> {
        writeln!(sink, "{}", self.size)?;
        if io::copy(&mut self.file.take(self.size), sink)? < self.size {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(())
    }
}
