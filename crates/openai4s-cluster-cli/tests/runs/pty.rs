//! A real pseudo-terminal, at which a test types as a user would.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Winsize, tcgetattr, tcsetwinsize};
use slurm_lab::eventually;

pub(crate) struct Pty {
    master: File,
    slave: OwnedFd,
    child: Child,
    screen: Arc<Mutex<Vec<u8>>>,
    /// How much of the screen earlier calls of `expect` have passed.
    seen: usize,
    initial_settings: String,
}

impl Pty {
    /// Starts `command` as the leader of a new session, on a terminal of 31 rows and 97 columns.
    pub(crate) fn start(command: &Command) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = File::from(openpt(flags).unwrap());
        unlockpt(&master).unwrap();
        let slave = ioctl_tiocgptpeer(&master, flags).unwrap();
        resize(&master, 31, 97);
        let initial_settings = settings(&slave);
        let stream = || slave.try_clone().unwrap();
        let child = Command::new("setsid")
            .arg("--ctty")
            .arg(command.get_program())
            .args(command.get_args())
            .env_clear()
            .envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))))
            .env("TERM", "vt220")
            .current_dir(command.get_current_dir().unwrap())
            .stdin(stream())
            .stdout(stream())
            .stderr(stream())
            .spawn()
            .unwrap();
        let screen = Arc::<Mutex<Vec<u8>>>::default();
        let (mut reader, shown, mut buffer) =
            (master.try_clone().unwrap(), screen.clone(), [0; 4096]);
        thread::spawn(move || {
            while let Ok(read @ 1..) = reader.read(&mut buffer) {
                shown.lock().unwrap().extend(&buffer[..read]);
            }
        });
        Self { master, slave, child, screen, seen: 0, initial_settings }
    }

    pub(crate) fn send(&mut self, keys: &str) -> &mut Self {
        self.master.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Waits until `text` appears, after whatever was expected before.
    #[track_caller]
    pub(crate) fn expect(&mut self, text: &str) -> &mut Self {
        let deadline = Instant::now() + Duration::from_secs(120);
        loop {
            let screen = String::from_utf8_lossy(&self.screen.lock().unwrap()).into_owned();
            if let Some(at) = screen[self.seen..].find(text) {
                self.seen += at + text.len();
                return self;
            }
            assert!(Instant::now() < deadline, "no {text:?} in {:?}", &screen[self.seen..]);
            thread::sleep(Duration::from_millis(10));
        }
    }

    pub(crate) fn resize(&mut self, rows: u16, columns: u16) -> &mut Self {
        resize(&self.master, rows, columns);
        self
    }

    pub(crate) fn signal(&mut self, signal: Signal) -> &mut Self {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        self
    }

    /// Returns `true` if the terminal has the settings that it started with.
    pub(crate) fn is_restored(&self) -> bool {
        settings(&self.slave) == self.initial_settings
    }

    pub(crate) fn exit_code(&mut self) -> Option<i32> {
        eventually("the program exits", || self.child.try_wait().unwrap()).code()
    }
}

impl Drop for Pty {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

fn resize(master: &File, ws_row: u16, ws_col: u16) {
    tcsetwinsize(master, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
}

fn settings(terminal: &OwnedFd) -> String {
    format!("{:?}", tcgetattr(terminal).unwrap())
}
