//! A loopback port that gives each connection a real sshd, through a relay that can cut the link.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread;

use crate::site::Site;

/// How many bytes a connection carries to the host, and from it, before it is cut.
pub(super) type Budgets = [usize; 2];

#[derive(Default)]
struct State {
    connections: Vec<TcpStream>,
    accepted: usize,
    next_budgets: Option<Box<dyn FnMut() -> Budgets + Send>>,
    /// Whether new connections are closed at once.
    is_down: bool,
    /// The first so many connections lose all their bytes, and are never closed.
    silenced: usize,
    is_stopped: bool,
}

pub(super) struct Sshd {
    port: u16,
    state: Arc<Mutex<State>>,
    /// The client's configuration, which calls the host `login`.
    pub(super) client_config: PathBuf,
}

impl Sshd {
    /// Starts a server whose logins have the site's folder as their home, and its variables.
    pub(super) fn start(site: &Site, keys: &Path) -> Self {
        assert!(Path::new("/usr/sbin/sshd").exists(), "install OpenSSH's server");
        if rustix::process::geteuid().is_root() {
            fs::create_dir_all("/run/sshd").unwrap();
        }
        fs::create_dir_all(keys).unwrap();
        for key in ["host", "user"] {
            let mut keygen = Command::new("ssh-keygen");
            keygen.args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(keys.join(key));
            assert!(keygen.status().unwrap().success());
        }
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (port, folder) = (listener.local_addr().unwrap().port(), keys.display());
        let variables = site.variables().into_iter();
        let variables: String =
            variables.map(|it| format!(" {}={}", it.0, it.1.display())).collect();
        let write = |name: &str, text: String| fs::write(keys.join(name), text).unwrap();
        write("banner", "Authorised users only.\n".into());
        write(
            "sshd_config",
            format!(
                "HostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\nStrictModes no
                UsePAM yes\nPasswordAuthentication no\nKbdInteractiveAuthentication no
                PermitUserRC no\nBanner {folder}/banner\nSetEnv{variables}\n"
            ),
        );
        let host_key = fs::read_to_string(keys.join("host.pub")).unwrap();
        write("known_hosts", format!("[127.0.0.1]:{port} {host_key}"));
        // People set the last two for interactive logins, and they must do no harm.
        write(
            "config",
            format!(
                "Host *\nHostName 127.0.0.1\nPort {port}\nIdentityFile {folder}/user
                IdentitiesOnly yes\nIdentityAgent none\nUserKnownHostsFile {folder}/known_hosts
                BatchMode yes\nKexAlgorithms curve25519-sha256\nRequestTTY force\nRemoteCommand tmux\n"
            ),
        );
        let this = Self { port, state: Arc::default(), client_config: keys.join("config") };
        let (state, keys) = (this.state.clone(), keys.to_owned());
        thread::spawn(move || {
            let is_running = |_: &_| !state.lock().unwrap().is_stopped;
            for client in listener.incoming().flatten().take_while(is_running) {
                serve(client, &keys, &state);
            }
        });
        this
    }

    /// Makes each later login need a code as well as its key. PAM gives the code to `checker`.
    pub(super) fn require_code(&self, checker: &Path) {
        let keys = self.client_config.parent().unwrap();
        let settings = fs::read_to_string(keys.join("sshd_config")).unwrap();
        // The first value of a setting counts.
        let methods = "KbdInteractiveAuthentication yes\nPermitRootLogin yes
            AuthenticationMethods publickey,keyboard-interactive\n";
        fs::write(keys.join("sshd_config"), [methods, &settings].concat()).unwrap();
        let rules = format!(
            "auth requisite pam_exec.so quiet expose_authtok {}\nauth required pam_permit.so
            account required pam_permit.so\nsession required pam_permit.so\n",
            checker.display()
        );
        fs::create_dir(keys.join("pam.d")).unwrap();
        fs::write(keys.join("pam.d/sshd"), rules).unwrap();
    }

    pub(super) fn accepted(&self) -> usize {
        self.state.lock().unwrap().accepted
    }

    pub(super) fn cut_after(&self, next_budgets: impl FnMut() -> Budgets + Send + 'static) {
        self.state.lock().unwrap().next_budgets = Some(Box::new(next_budgets));
    }

    pub(super) fn cut_now(&self) {
        for connection in self.state.lock().unwrap().connections.drain(..) {
            let _ = connection.shutdown(Shutdown::Both);
        }
    }

    pub(super) fn set_down(&self, is_down: bool) {
        self.state.lock().unwrap().is_down = is_down;
    }

    /// Makes the open connections lose all bytes, as when a laptop leaves its network.
    pub(super) fn silence(&self) {
        let mut state = self.state.lock().unwrap();
        state.silenced = state.accepted;
    }
}

impl Drop for Sshd {
    fn drop(&mut self) {
        self.state.lock().unwrap().is_stopped = true;
        self.cut_now();
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

fn serve(client: TcpStream, keys: &Path, shared: &Arc<Mutex<State>>) {
    let mut state = shared.lock().unwrap();
    state.accepted += 1;
    if state.is_down {
        return;
    }
    client.set_nodelay(true).unwrap();
    state.connections.retain(|connection| connection.peer_addr().is_ok());
    state.connections.push(client.try_clone().unwrap());
    let (number, budgets) =
        (state.accepted, state.next_budgets.as_mut().map_or([usize::MAX; 2], |next| next()));
    let (ours, theirs) = UnixStream::pair().unwrap();
    let log = File::options().create(true).append(true).open(keys.join("sshd.log")).unwrap();
    let mut sshd = Command::new("/usr/sbin/sshd");
    if keys.join("pam.d").exists() {
        sshd = Command::new("unshare");
        let script = r#"mount --bind "$0" /etc/pam.d && exec /usr/sbin/sshd "$@""#;
        sshd.args(["--mount", "sh", "-c", script]).arg(keys.join("pam.d"));
    }
    let mut sshd = sshd
        .args(["-i", "-e", "-f"])
        .arg(keys.join("sshd_config"))
        .stdin(OwnedFd::from(theirs.try_clone().unwrap()))
        .stdout(OwnedFd::from(theirs))
        .stderr(log)
        .spawn()
        .unwrap();
    let shared = shared.clone();
    thread::spawn(move || {
        let is_silenced = || number <= shared.lock().unwrap().silenced;
        let relay = |mut from: Box<dyn Read + '_>, mut to: Box<dyn Write + '_>| {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(count @ 1..) = from.read(&mut buffer)
                && (is_silenced() || to.write_all(&buffer[..count]).is_ok())
            {}
            if !is_silenced() {
                let _ = (client.shutdown(Shutdown::Both), ours.shutdown(Shutdown::Both));
            }
        };
        thread::scope(|scope| {
            scope.spawn(|| relay(Box::new((&client).take(budgets[0] as u64)), Box::new(&ours)));
            relay(Box::new((&ours).take(budgets[1] as u64)), Box::new(&client));
        });
        sshd.wait().unwrap();
    });
}
