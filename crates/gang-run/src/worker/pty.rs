//! A pseudo-terminal on the node.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Weak;
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};
use rustix::process::{Signal, kill_process_group};
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};
use rustix::termios::{
    InputModes, LocalModes, OptionalActions, SpecialCodeIndex, Winsize, tcgetattr, tcgetpgrp,
    tcsetattr, tcsetwinsize,
};

use super::warning::ProcessInfo;
use crate::terminal::{Terminal, WindowSize};

const END_OF_INPUT_INTERVAL: Duration = Duration::from_millis(50);

pub(super) struct PseudoTerminal {
    /// It does not block.
    pub(super) master: File,
    /// Keeping it open keeps the terminal's settings and its unread input.
    pub(super) slave: OwnedFd,
    pub(super) term: Option<String>,
}

impl PseudoTerminal {
    pub(super) fn open(terminal: Terminal) -> io::Result<Self> {
        let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
        unlockpt(&master)?;
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let slave = rustix::fs::open(ptsname(&master, Vec::new())?, flags, Mode::empty())?;
        rustix::io::ioctl_fionbio(&master, true)?;
        let mut settings = tcgetattr(&slave)?;
        // Or Backspace would erase only one byte of a character.
        settings.input_modes |= InputModes::IUTF8;
        tcsetattr(&slave, OptionalActions::Now, &settings)?;
        let this = Self { master: master.into(), slave, term: terminal.term };
        this.resize(terminal.size).map(|()| this)
    }

    pub(super) fn resize(&self, size: WindowSize) -> io::Result<()> {
        let size = Winsize { ws_row: size.rows, ws_col: size.columns, ws_xpixel: 0, ws_ypixel: 0 };
        Ok(tcsetwinsize(&self.master, size)?)
    }

    /// Sends `SIGHUP` to an interactive shell that waits at its prompt, where it ignores `SIGTERM`.
    /// A shell that runs a command is left alone, or it would cut that command's grace short.
    pub(super) fn hang_up_idle_shell(&self) -> Option<()> {
        let group = tcgetpgrp(&self.master).ok()?;
        let leader = ProcessInfo::read(group.as_raw_pid() as u32)?;
        leader.is_interactive_shell.then(|| kill_process_group(group, Signal::HUP).ok())?
    }

    /// Types Ctrl-D for as long as the terminal exists.
    ///
    /// A terminal has no lasting end of input: each Ctrl-D ends one read. So it is typed whenever
    /// there is nothing left to read. A program that reads single keys gets it only once.
    pub(super) fn repeat_end_of_input(terminal: &Weak<Self>) -> io::Result<()> {
        let mut was_typed_as_key = false;
        while let Some(this) = terminal.upgrade() {
            let settings = tcgetattr(&this.slave)?;
            let reads_keys = !settings.local_modes.contains(LocalModes::ICANON);
            was_typed_as_key &= reads_keys;
            let mut unread = [PollFd::new(&this.slave, PollFlags::IN)];
            if !was_typed_as_key && poll(&mut unread, Some(&Timespec::default())) == Ok(0) {
                let key = settings.special_codes[SpecialCodeIndex::VEOF];
                was_typed_as_key = rustix::io::write(&this.master, &[key]).is_ok() && reads_keys;
            }
            drop(this);
            thread::sleep(END_OF_INPUT_INTERVAL);
        }
        Ok(())
    }
}
