//! Makes one connection: starts ssh, installs the program if asked to, and shakes hands.

use std::path::Path;
use std::process::ChildStdin;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use openai4s_cluster::portable::OsText;

use super::connection::Connection;
use super::install::{Build, install_command, platform_in};
use super::settings::Settings;
use super::ssh::{SshProcess, serve_command};
use crate::error::Error;
use crate::limits::PROTOCOL_VERSION;
use crate::protocol::lines::decode_amid_noise;
use crate::protocol::message::{ToClient, ToServer};
use crate::sync::spawn;
use crate::transport::{LineReader, Outbox, ReadEnd};

/// This leaves a person time to answer a second factor.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(180);
const INSTALL_TIMEOUT: Duration = Duration::from_secs(3600);

struct Login<'a> {
    ssh: SshProcess,
    reader: LineReader,
    deadline: Instant,
    is_unwanted: &'a dyn Fn() -> bool,
}

/// Connects to the host, and gives up as soon as `is_unwanted` returns `true`.
pub(super) fn log_in(
    settings: &Arc<Settings>,
    install: Option<&Path>,
    is_unwanted: &dyn Fn() -> bool,
) -> Result<Connection, Error> {
    let build = install.map(Build::open).transpose()?;
    let command = if build.is_some() { install_command } else { serve_command };
    let (ssh, stdin, stdout) = SshProcess::start(settings, &command(&settings.program)?)?;
    let deadline = Instant::now() + LOGIN_TIMEOUT;
    let mut login = Login { ssh, reader: LineReader::new(stdout), deadline, is_unwanted };
    let host = settings.host.clone();
    match login.shake_hands(settings, stdin, build) {
        Ok((outbox, config_error)) => {
            Connection::new(login.ssh, login.reader, outbox, settings.silence_timeout, config_error)
        }
        Err(ReadEnd::Closed) => Err(login.ssh.failure()),
        Err(ReadEnd::Failed(error)) => Err(error),
        Err(ReadEnd::Stopped) if is_unwanted() => Err(Error::interrupted()),
        Err(ReadEnd::Silent | ReadEnd::Stopped) => {
            let cause = "the login did not start the program in time, as happens when a prompt is \
                         not answered or a login script waits for input";
            Err(Error::Unreachable { host, cause: cause.into() })
        }
    }
}

impl Login<'_> {
    /// Returns the way to send messages, and the error in the host's `cluster.toml` if it has one.
    fn shake_hands(
        &mut self,
        settings: &Settings,
        stdin: ChildStdin,
        build: Option<Build>,
    ) -> Result<(Outbox, Option<Error>), ReadEnd> {
        // Nothing is sent before the host has spoken, because a login script might read it.
        let (stdin, (protocol, version)) = match build {
            Some(build) => self.install(&settings.host, build, stdin)?,
            None => (stdin, self.find(hello_in)?),
        };
        self.ssh.mark_logged_in();
        if protocol != PROTOCOL_VERSION {
            let found = format!("is release {version} with protocol {protocol}");
            let host = settings.host.clone();
            return Err(ReadEnd::Failed(Error::VersionMismatch { host, found }));
        }
        let outbox = Outbox::new(stdin).map_err(ReadEnd::Failed)?;
        let data_dir = settings.data_folder.as_ref().map(OsText::new);
        let config = settings.config_file.as_ref().map(OsText::new);
        outbox.send(&ToServer::Hello { protocol, data_dir, config }).map_err(ReadEnd::Failed)?;
        self.deadline = Instant::now() + settings.silence_timeout;
        let ready = self.find(|line| match decode_amid_noise(line) {
            Ok(Some(ToClient::Ready { config_error })) => Some(Ok(config_error.map(Error::from))),
            Ok(Some(ToClient::Fatal { error })) => Some(Err(ReadEnd::Failed(error.into()))),
            _ => None,
        })?;
        Ok((outbox, ready?))
    }

    fn install(
        &mut self,
        host: &str,
        build: Build,
        mut stdin: ChildStdin,
    ) -> Result<(ChildStdin, (u32, String)), ReadEnd> {
        build.check(host, &self.find(platform_in)?).map_err(ReadEnd::Failed)?;
        // On a thread of its own, a write to a stalled link cannot keep this one from giving up.
        let (sender, sent) = mpsc::channel();
        let send = move || drop(build.send(&mut stdin).map(|()| sender.send(stdin)));
        spawn("remote-install", send).map_err(ReadEnd::Failed)?;
        self.deadline = Instant::now() + INSTALL_TIMEOUT;
        let hello = self.find(hello_in)?;
        Ok((sent.recv().map_err(|_| ReadEnd::Closed)?, hello))
    }

    /// Reads lines until `recognize` accepts one. The others are noise from the login.
    fn find<T>(&mut self, recognize: impl Fn(&[u8]) -> Option<T>) -> Result<T, ReadEnd> {
        let should_stop = || (self.is_unwanted)() || Instant::now() > self.deadline;
        loop {
            let line = self.reader.next(Duration::MAX, &should_stop)?;
            match recognize(&line) {
                Some(found) => return Ok(found),
                None => self.ssh.keep_noise(&line),
            }
        }
    }
}

/// Returns the protocol and the release, if the line is the server's hello.
fn hello_in(line: &[u8]) -> Option<(u32, String)> {
    match decode_amid_noise(line) {
        Ok(Some(ToClient::Hello { protocol, version })) => Some((protocol, version)),
        _ => None,
    }
}
