//! Properties of the private readers, for the fuzz targets. Each panics if it does not hold.
#![allow(clippy::unwrap_used, missing_docs)]

use crate::config::Config;
use crate::det::list;
use crate::det::ssh_command::{self, Expected, Trust};
use crate::node::message::Message;
use crate::node::{job::NodeJob, ssh};
use crate::shell_id::ShellId;
use serde_json::Value;
use std::path::Component;
use std::time::Duration;

fn shell() -> ShellId {
    "11111111-2222-4333-8444-555555555555".parse().unwrap()
}

/// What is read of a list does not depend on any field outside the allowlist.
pub fn list(reply: &[u8]) {
    let found = list::find(reply, &shell());
    let Ok(mut rows) = serde_json::from_slice::<Vec<Value>>(reply) else {
        return assert!(found.is_err());
    };
    let allowed = ["id", "state", "username", "resourcePool", "workspaceId", "publicKey"];
    for row in rows.iter_mut().filter_map(Value::as_object_mut) {
        row.retain(|key, _| allowed.contains(&key.as_str()));
    }
    assert_eq!(found, list::find(&serde_json::to_vec(&rows).unwrap(), &shell()));
    if let Some(key) = found.ok().flatten().and_then(|row| row.host_key) {
        assert_eq!(key.as_str().split(char::is_whitespace).count(), 2);
    }
}

/// An accepted command verifies TLS, and adds nothing but one word to our ssh configuration.
pub fn ssh_command(output: &[u8]) {
    let (shell, master) = (&shell(), &"https://127.0.0.1:8443".to_owned().try_into().unwrap());
    let expected = Expected { shell, master, noverify: false, cache: "/home/alice/cache" };
    let Ok(mut route) = ssh_command::read(output, &expected) else { return };
    assert!(route.trust != Trust::NoVerify && route.python.is_absolute());
    let words = |route: &_| shlex::split(&ssh::configuration(shell, route, Duration::MAX)).unwrap();
    let mut actual = words(&route);
    assert_eq!(actual[1], std::mem::replace(&mut route.user, "x".to_owned()));
    actual[1] = "x".to_owned();
    assert_eq!(actual, words(&route));
}

/// Words that are quoted by Windows's rules, as det quotes them, come back unchanged.
pub fn quoting(words: &[&str]) {
    let quote = |word: &&str| {
        let mut quoted = String::from('"');
        for piece in word.split_inclusive('"') {
            let body = piece.strip_suffix('"').unwrap_or(piece);
            quoted += body;
            quoted += &body[body.trim_end_matches('\\').len()..];
            quoted += if body == piece { "" } else { "\\\"" };
        }
        quoted + "\""
    };
    let line = words.iter().map(quote).collect::<Vec<_>>().join(" ");
    assert_eq!(ssh_command::split(&line).unwrap(), words);
}

/// An exit code is read only from a line that reports that code.
pub fn message(line: &[u8]) {
    if let Some(Message::Exited { code }) = Message::read(line) {
        let text = String::from_utf8_lossy(line);
        let json: Value = serde_json::from_str(text.split_once("det-shell:").unwrap().1).unwrap();
        assert!(json["code"] == code || json[1] == code);
    }
}

/// An accepted configuration can be sent to a node, keeps its links inside, and is within its cap.
pub fn config(config: &Config) {
    let (job, settings) = (NodeJob::new(config), &config.settings);
    assert!(!serde_json::to_string(&job).unwrap().contains('\n'));
    assert!(
        job.pinned().all(|(path, sum)| path.is_absolute() && hex::decode(sum).unwrap().len() == 32)
    );
    assert_eq!(job.links.len(), settings.link.len());
    for path in job.links.keys().map(std::path::Path::new) {
        assert!(path.components().all(|part| matches!(part, Component::Normal(_))));
    }
    assert!(!job.payload_command(true).concat().contains('\0'));
    assert!(settings.limits.budget_s <= settings.limits.max_budget_s);
    assert!(settings.master.allow_http || settings.master.url.starts_with("https://"));
}
