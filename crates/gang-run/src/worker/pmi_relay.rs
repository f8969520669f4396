//! Relays a rank's PMI connection, and catches `MPI_Abort` on the way.
//!
//! Slurm answers an abort by killing the whole step with `SIGKILL`. That would lose the rank's exit
//! code and its last output, and would look like a lost node.

use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::thread;

/// Starts to relay to `server`, and returns the socket for the rank. When the rank aborts, the
/// relay calls `on_abort` with its exit code, and does not tell the server.
pub(super) fn start(
    server: UnixStream,
    on_abort: impl FnOnce(u8) + Send + 'static,
) -> io::Result<UnixStream> {
    let (for_rank, rank) = UnixStream::pair()?;
    let (mut from_server, mut to_rank) = (server.try_clone()?, rank.try_clone()?);
    thread::Builder::new().name("pmi-replies".into()).spawn(move || {
        let _ = io::copy(&mut from_server, &mut to_rank);
        to_rank.shutdown(Shutdown::Write)
    })?;
    thread::Builder::new().name("pmi-requests".into()).spawn(move || {
        if let Ok(Some(exit_code)) = forward_until_abort(&rank, &server) {
            on_abort(exit_code);
        }
    })?;
    Ok(for_rank)
}

/// A client sends one request and waits for the reply, so each request begins a read.
fn forward_until_abort(mut rank: &UnixStream, mut server: &UnixStream) -> io::Result<Option<u8>> {
    let mut buffer = [0; 16 << 10];
    loop {
        let request = match rank.read(&mut buffer) {
            Ok(0) => return Ok(None),
            Ok(length) => &buffer[..length],
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            Err(error) => return Err(error),
        };
        if let Some(exit_code) = abort_code(request) {
            return Ok(Some(exit_code));
        }
        server.write_all(request)?;
    }
}

/// Reads PMI-1's `cmd=abort exitcode=N`, or PMI-2's `LENGTH cmd=abort;...`, which has no code. The
/// result is never 0, since the other ranks cannot finish after an abort.
pub(super) fn abort_code(request: &[u8]) -> Option<u8> {
    let text = String::from_utf8_lossy(request);
    let text = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == ' ');
    let mut fields = text.split([' ', ';', '\n']);
    (fields.next()? == "cmd=abort").then_some(())?;
    let code = fields.find_map(|field| field.strip_prefix("exitcode=")?.parse::<i64>().ok());
    Some(code.map_or(1, |code| (code as u8).max(1)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_abort_has_an_exit_code_and_it_is_never_0() {
        for (request, code) in [
            ("cmd=abort exitcode=7 message=no\n", Some(7)),
            ("cmd=abort exitcode=256\n", Some(1)),
            ("30    cmd=abort;isworld=TRUE;msg=no;", Some(1)),
            ("cmd=put kvsname=1.0 key=a value=cmd=abort\n", None),
        ] {
            assert_eq!(abort_code(request.as_bytes()), code, "{request}");
        }
    }
}
