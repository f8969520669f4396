//! The thread that dials the gate, since a name lookup or a shared file system may block for long.

use std::path::PathBuf;
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};
use std::{io, thread};

use bootstrap_cred::{Claims, Credential};
use worker_gate::{DialError, Dialer, Link};

use super::error::WorkerError;
use super::message::DriverMessage;
use crate::connection::heartbeat;
use crate::json_file;
use crate::mailbox::Mailbox;
use crate::ticket::Ticket;

const FIRST_PAUSE: Duration = Duration::from_millis(10);

struct Connector {
    dialer: Dialer,
    address: String,
    path: PathBuf,
    /// Kept from the first admission on, since its file may then be deleted.
    spent: Option<Credential>,
    /// A credential that was refused, as text.
    refused: Option<String>,
    grace: Duration,
}

enum DialFailure {
    Temporary(String),
    Permanent(WorkerError),
}

/// Dials until there is a link, and again for each message on the returned channel.
pub(super) fn start(
    ticket: &Ticket,
    node: u32,
    driver: Mailbox<DriverMessage>,
) -> io::Result<Sender<()>> {
    let claims = Claims::new(ticket.allocation.clone(), ticket.epoch, node);
    let mut caller = Connector {
        dialer: Dialer::new(&*ticket.host, ticket.port, ticket.fingerprint),
        address: format!("{:?} port {}", ticket.host, ticket.port),
        path: ticket.credential_folder.join(claims.file_name()),
        spent: None,
        refused: None,
        grace: ticket.grace,
    };
    let (redial, requests) = mpsc::channel();
    thread::Builder::new().name("dial".into()).spawn(move || {
        let mut pause = FIRST_PAUSE;
        loop {
            match caller.attempt() {
                Ok(link) => {
                    driver.post(DriverMessage::Linked(link));
                    let Ok(()) = requests.recv() else { return };
                    pause = FIRST_PAUSE;
                }
                Err(DialFailure::Temporary(why)) => driver.post(DriverMessage::NotLinked(why)),
                Err(DialFailure::Permanent(error)) => {
                    return driver.post(DriverMessage::Failed(error));
                }
            }
            // At random, so that a large gang does not come back all at once.
            thread::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0));
            pause = heartbeat(caller.grace).min(pause * 2);
        }
    })?;
    Ok(redial)
}

impl Connector {
    fn attempt(&mut self) -> Result<Link, DialFailure> {
        let deadline = Instant::now()
            + (self.grace / 3).clamp(Duration::from_secs(2), Duration::from_secs(30));
        let unreachable = |error: DialError| format!("dialling {}: {error}", self.address);
        if let Some(credential) = &self.spent {
            return self.dialer.dial(credential, deadline).map_err(|error| match error {
                DialError::Refused => DialFailure::Permanent(unreachable(error)),
                _ => DialFailure::Temporary(unreachable(error)),
            });
        }
        let credential = Credential::read_from(&self.path).map_err(|error| {
            json_file::refresh_folder_cache(&self.path);
            DialFailure::Temporary(format!("{error}"))
        })?;
        // A refusal is final unless the credential was renewed after we read it.
        if self.refused == Some(credential.to_json()) {
            return Err(DialFailure::Permanent(unreachable(DialError::Refused)));
        }
        let dialled = self.dialer.dial(&credential, deadline);
        match dialled {
            Ok(_) => self.spent = Some(credential),
            Err(DialError::Refused) => self.refused = Some(credential.to_json()),
            Err(_) => {}
        }
        dialled.map_err(|error| DialFailure::Temporary(unreachable(error)))
    }
}
