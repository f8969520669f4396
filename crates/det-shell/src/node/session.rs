//! One ssh process, with a thread for each of its pipes, so that neither can hold up a release.

use super::message::Message;
use rustix::process::{Pid, Signal, kill_process_group};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

const MAX_LINE_LEN: u64 = 64 << 10;

pub(super) struct Session {
    child: Child,
    requests: Option<Sender<Vec<u8>>>,
    /// Disconnected once ssh has closed its output.
    pub(super) messages: Receiver<Message>,
}

impl Session {
    /// Starts ssh and sends the program. All output but the node's reports goes to `log`.
    pub(super) fn start(ssh: &mut Command, log: &File, heartbeat: Duration) -> io::Result<Self> {
        let other_output = log.try_clone()?;
        // ssh gets its own process group, so that Ctrl-C does not close the connection before the
        // node has cleaned up.
        ssh.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log.try_clone()?).process_group(0);
        let mut child = ssh.spawn()?;
        let pipes = child.stdin.take().zip(child.stdout.take());
        let (requests, to_send) = mpsc::channel();
        let (sender, messages) = mpsc::sync_channel(16);
        let session = Self { child, requests: Some(requests), messages };
        let (stdin, stdout) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
        thread::Builder::new().spawn(move || write_requests(stdin, &to_send, heartbeat))?;
        thread::Builder::new().spawn(move || read_messages(stdout, &sender, other_output))?;
        Ok(session)
    }

    pub(super) fn send(&self, request: Vec<u8>) {
        // If the connection is closed, `messages` will report that.
        let _ = self.requests.as_ref().map(|requests| requests.send(request));
    }

    /// Tells the node to stop, and waits up to `timeout` for it to clean up and send its last
    /// output. Returns ssh's exit code, if ssh exited by itself.
    pub(super) fn close(mut self, timeout: Duration) -> Option<i32> {
        self.requests = None;
        let deadline = Instant::now() + timeout;
        while Instant::now() < deadline {
            self.messages.try_iter().for_each(drop);
            if let Some(status) = self.child.try_wait().ok()? {
                return status.code();
            }
            thread::sleep(Duration::from_millis(10));
        }
        None
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // Once ssh is reaped its number may be another's. It ends its tunnel itself as it exits.
        if let Ok(None) = self.child.try_wait() {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            let _ = self.child.wait();
        }
    }
}

fn write_requests(
    mut stdin: ChildStdin,
    requests: &Receiver<Vec<u8>>,
    heartbeat: Duration,
) -> io::Result<()> {
    stdin.write_all(super::program::PROGRAM.as_bytes())?;
    let Ok(request) = requests.recv() else { return Ok(()) };
    stdin.write_all(&request)?;
    while requests.recv_timeout(heartbeat) == Err(RecvTimeoutError::Timeout) {
        stdin.write_all(b"\n")?;
    }
    Ok(())
}

fn read_messages(
    stdout: ChildStdout,
    sender: &SyncSender<Message>,
    mut other_output: File,
) -> io::Result<()> {
    let (mut stdout, mut line) = (BufReader::new(stdout), Vec::new());
    while (&mut stdout).take(MAX_LINE_LEN).read_until(b'\n', &mut line)? > 0 {
        match Message::read(&line) {
            Some(message) => sender.send(message).map_err(io::Error::other)?,
            // A full disk must not cost us the result.
            None => drop(other_output.write_all(&line)),
        }
        line.clear();
    }
    Ok(())
}
