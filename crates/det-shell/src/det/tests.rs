//! Every capture of real det in `tests/fixtures/det`, replayed by a script in det's place.

use super::ssh_command::{self, Expected, Route, Trust};
use super::*;
use crate::det::list::State;
use serde_json::{Value, json};
use std::fs;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");
const SHELL: &str = "11111111-2222-4333-8444-555555555555";

fn capture(name: &str) -> Value {
    serde_json::from_slice(&fs::read(format!("{FIXTURES}/det/{name}.json")).unwrap()).unwrap()
}

fn stdout(name: &str) -> String {
    capture(name)["stdout"].as_str().unwrap().to_owned()
}

/// A det that answers each subcommand as in the capture that has it.
fn replaying(names: &[&str]) -> (Det, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    for capture in names.iter().map(|name| capture(name)) {
        for part in ["stdout", "stderr", "exit"] {
            let text = capture[part].as_str().map_or(capture[part].to_string(), str::to_owned);
            let file = format!("{}.{part}", capture["argv"][2].as_str().unwrap());
            fs::write(folder.path().join(file), text).unwrap();
        }
    }
    let settings = Settings([("CAPTURES".into(), folder.path().to_str().unwrap().into())].into());
    (Det::new(format!("{FIXTURES}/replay").into(), settings, SHELL.parse().unwrap()), folder)
}

fn route(output: &[u8], master: &str, cache: &str, noverify: bool) -> Result<Route, Error> {
    let (shell, master) = (&SHELL.parse().unwrap(), &master.to_owned().try_into().unwrap());
    ssh_command::read(output, &Expected { shell, master, noverify, cache })
}

fn shown(names: &[&str]) -> Result<Route, Error> {
    let env = &capture(names[0])["env"];
    let (master, cache) = (env["DET_MASTER"].as_str(), env["XDG_CACHE_HOME"].as_str().unwrap());
    let output = replaying(names).0.show_ssh_command(cache, None, &Cancel::new());
    let noverify = env["DET_MASTER_CERT_FILE"] == "noverify";
    route(&output.unwrap().unwrap(), master.unwrap_or("http://127.0.0.1:8080"), cache, noverify)
}

#[test]
fn every_capture_is_read_as_det_meant_it() {
    let cancel = Cancel::new();
    let mut count = 0;
    for file in fs::read_dir(format!("{FIXTURES}/det")).unwrap() {
        let path = file.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        let (det, folder) = replaying(&[name]);
        let kill = || det.kill(Instant::now() + CALL_TIMEOUT);
        let state = || det.find_shell(None, &cancel).map(|row| row.unwrap().snapshot.state);
        let fails = |cause: Option<Cause>, text| assert!(cause.unwrap().contains(text), "{name}");
        let leads = |names: &[&str], trust, cert_name: Option<&str>| {
            let (user, python) = ("worker".to_owned(), "/opt/venv/bin/python3".into());
            let cert_name = cert_name.map(|name| name.to_owned().try_into().unwrap());
            assert_eq!(shown(names).unwrap(), Route { user, python, trust, cert_name }, "{name}");
        };
        match name {
            "kill" | "kill-terminated" => assert_eq!(kill(), Ok(())),
            "kill-403" => fails(kill().err(), "denied permission"),
            "kill-404" => fails(kill().err(), "does not know the shell"),
            "kill-500" => fails(kill().err(), "code 1"),
            "kill-master-down" => fails(kill().err(), "cannot be reached"),
            // These show what det does with `-f`, and with no id. We give the id alone.
            "kill-force-500" | "kill-no-arg" => {
                assert_eq!(kill().is_ok(), name == "kill-force-500");
                let asked = fs::read_to_string(folder.path().join("asked")).unwrap();
                assert_eq!(asked, format!("shell kill {SHELL}\n"));
            }
            "list-500" => fails(state().err(), "code 1"),
            "list-cached-token" => assert_eq!(state(), Ok(State::Queued)),
            "list-first-login" | "list-not-logged-in" => assert_eq!(state(), Ok(State::Running)),
            "show-running-not-ready" => {
                let deadline = Instant::now() + Duration::from_millis(200);
                assert_eq!(det.show_ssh_command("/c", Some(deadline), &cancel), Ok(None));
            }
            "show-terminated" => {
                fails(det.show_ssh_command("/c", None, &cancel).err(), "has ended")
            }
            "show-space" => leads(&[name], Trust::Bundle, None),
            "show-tls" => leads(&[name], Trust::Bundle, Some("mock")),
            "show-tls-noverify" => leads(&[name], Trust::NoVerify, None),
            "v0.26.1-show-bare-master" | "v0.26.1-show-hyphen" => {
                leads(&["v0.26.1-show-bare-master", "v0.26.1-show-hyphen"], Trust::Default, None);
            }
            _ => leads(&[name], Trust::Default, None),
        }
        count += 1;
    }
    assert_eq!(count, 25);
}

#[test]
fn an_ssh_command_that_departs_from_dets_form_is_refused() {
    let honest = stdout("show-tls");
    let read =
        |text: &str| route(text.as_bytes(), "https://127.0.0.1:8443", "/home/alice/cache", false);
    assert!(
        read(&(honest.replace("\nssh", "\n\x1b[32mssh").trim_end().to_owned() + "\x1b[0m\n"))
            .is_ok()
    );
    for (from, to) in [
        (" -tt", " -tt -o LocalCommand=x"),
        (" -tt", " -tt\nssh x"),
        ("127.0.0.1:8443", "127.0.0.1:8444"),
        ("https://", "http://"),
        ("https://", "https://user@"),
        ("determined.cli.tunnel", "other"),
        ("=/opt/venv/bin/", "="),
        ("%h", "%h --auth"),
        (r#"\"mock\""#, r#"\"$(x)\""#),
        ("/cert_bundle", "/../cert_bundle"),
        ("/key", "/../key"),
        ("worker@1", "worker@2"),
        ("worker@", "-oX@"),
        ("worker@", "@"),
        ("ssh -o \"", "ssh -o "),
    ] {
        assert_eq!(
            read(&honest.replace(from, to)).unwrap_err().code(),
            "ssh_command_refused",
            "{to}"
        );
    }
    assert_eq!(read(&stdout("show-tls-noverify")).unwrap_err().code(), "tls_not_verified");
    let spaced = read(&honest.replace("/opt/venv", "/my venv")).unwrap();
    assert_eq!(spaced.python.to_str(), Some("/my venv/bin/python3"));
}

#[test]
fn only_allowlisted_fields_of_the_named_shell_are_kept() {
    let id = SHELL.parse().unwrap();
    let find = |rows: Value| list::find(rows.to_string().as_bytes(), &id);
    let mut row = serde_json::from_str::<Value>(&stdout("list-first-login")).unwrap()[0].take();
    row["publicKey"] = "ssh-ed25519 AAAA comment\n* ssh-rsa BBBB\n".into();
    let found = find(json!([7, { "id": "other", "state": [] }, row])).unwrap().unwrap();
    assert_eq!(found.host_key.as_ref().unwrap().as_str(), "ssh-ed25519 AAAA");
    assert!(row.to_string().contains("PRIVATE") && !format!("{found:?}").contains("PRIVATE"));
    assert_eq!(find(json!([{ "id": "other" }])), Ok(None));
    assert!(find(json!([row, row])).is_err() && find(row.clone()).is_err());
    for (name, state) in [("STATE_WAITING", State::Waiting), ("READY", State::Unspecified)] {
        row["state"] = name.into();
        assert_eq!(find(json!([row])).unwrap().unwrap().snapshot.state, state);
    }
}

#[test]
fn a_shell_id_is_a_whole_uuid() {
    let id = "ABCDEF11-2222-4333-8444-555555555555";
    assert_eq!(id.parse::<ShellId>().unwrap().as_str(), id.to_lowercase());
    for text in ["", "11111111", "--force", &format!("{SHELL}\n"), &SHELL.replace('1', "g")] {
        assert_eq!(text.parse::<ShellId>().unwrap_err().code(), "invalid_shell_id");
    }
}
