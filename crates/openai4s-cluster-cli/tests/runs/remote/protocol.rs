//! `serve --stdio`, as a client in another language would speak to it.

use std::io::Write;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::site::{Ran, Site};

const HELLO: &str = "{\"type\": \"hello\", \"protocol\": 1}\n";

fn serve(site: &Site, input: impl AsRef<[u8]>) -> Ran {
    let mut server = site.command("--json serve --stdio").stdin(Stdio::piped()).spawn().unwrap();
    // The server may stop reading early.
    let _ = server.stdin.take().unwrap().write_all(input.as_ref());
    server.wait_with_output().unwrap().into()
}

fn answer(ran: &Ran, id: u64) -> Value {
    ran.json().into_iter().rfind(|message| message["id"] == id).unwrap()
}

#[test]
fn the_manuals_exchange_submits_a_run() {
    let manual = std::fs::read_to_string("docs/remote.md").unwrap();
    let sent: String =
        manual.lines().filter_map(|line| Some(format!("{}\n", line.strip_prefix("→ ")?))).collect();
    let site = Site::here();
    let ran = serve(&site, sent).exits(0);
    assert_eq!(
        ran.json()[0],
        json!({"type": "hello", "protocol": 1, "version": env!("CARGO_PKG_VERSION")})
    );
    let run = answer(&ran, 1)["result"]["run"].as_str().unwrap().to_owned();
    assert_eq!(site.call(&format!("logs --follow {run}")).exits(0).stdout, "hi\n");
}

#[test]
fn an_unknown_method_or_option_fails_only_its_own_call() {
    let call =
        |id: u64, call: Value| format!("{}\r\n", json!({"type": "call", "id": id, "call": call}));
    let calls = [
        call(1, json!({"method": "reboot"})),
        call(
            2,
            json!({"method": "submit", "request": {"options": {"command": ["true"], "new": 1}}}),
        ),
        call(3, json!({"method": "list"})),
    ];
    let ran = serve(&Site::here(), format!("{HELLO}\n{}", calls.concat())).exits(0);
    assert_eq!(answer(&ran, 1)["error"]["error"], "unsupported_call");
    assert_eq!(answer(&ran, 2)["error"]["error"], "unsupported_call");
    assert_eq!(answer(&ran, 3)["type"], "result");
}

#[test]
fn a_bad_line_ends_the_connection_with_its_reason() {
    let site = Site::here();
    for (input, code) in [
        ("{\"type\": \"hello\", \"protocol\": 2}\n".to_owned(), "version_mismatch"),
        ("{\"type\": \"ping\"}\n".to_owned(), "protocol"),
        (format!("{HELLO}status\n"), "protocol"),
        (format!("{HELLO}{}\n", "[".repeat(100_000)), "protocol"),
        (format!("{HELLO}{}", " ".repeat(9 << 20)), "message_too_large"),
    ] {
        let ran = serve(&site, input);
        assert_eq!(ran.json().last().unwrap()["error"]["error"], code);
        ran.fails(1, code);
    }
}

#[test]
fn an_upload_that_never_ends_submits_nothing_and_gets_no_answer() {
    let site = Site::here();
    let options = json!({"command": ["true"], "snapshot": "/code"});
    let call = json!({"type": "call", "id": 1, "call": {"method": "submit", "request": {"options": options}}});
    let ran = serve(&site, format!("{HELLO}{call}\n")).exits(0);
    assert!(ran.json().iter().all(|message| message["id"].is_null()), "{}", ran.stdout);
    assert!(site.statuses().is_empty());
    assert_eq!(std::fs::read_dir(site.path("data/uploads")).unwrap().count(), 0);
}
