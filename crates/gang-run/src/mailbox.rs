//! A queue into a poll loop.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};

use mio::{Registry, Token, Waker};

pub(crate) struct Mailbox<T> {
    sender: Sender<T>,
    waker: Arc<Waker>,
}

impl<T> Mailbox<T> {
    pub(crate) fn new(registry: &Registry, token: Token) -> io::Result<(Self, Receiver<T>)> {
        let (sender, receiver) = mpsc::channel();
        Ok((Self { sender, waker: Arc::new(Waker::new(registry, token)?) }, receiver))
    }

    /// Does nothing once the loop has ended.
    pub(crate) fn post(&self, message: T) {
        if self.sender.send(message).is_ok() {
            self.wake();
        }
    }

    /// Makes the loop take a turn.
    pub(crate) fn wake(&self) {
        let _ = self.waker.wake();
    }
}

impl<T> Clone for Mailbox<T> {
    fn clone(&self) -> Self {
        Self { sender: self.sender.clone(), waker: self.waker.clone() }
    }
}
