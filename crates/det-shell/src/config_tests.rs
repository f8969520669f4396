use crate::config::Config;
use crate::config::ConfigError;
use crate::config::values::MasterUrl;
use crate::node::job::NodeJob;
use std::path::Path;

const RELEASED: &str = include_str!("../tests/fixtures/launch-0.1.toml");

fn parse(text: &str) -> Result<Config, ConfigError> {
    Config::parse(text, "/lab/launch.toml")
}

#[test]
fn the_example_loads_and_shows_true_defaults() {
    let example = parse(Config::EXAMPLE).unwrap().settings;
    let is_key = |line: &&str| line.split(' ').nth(1) == Some("=");
    let lines = Config::EXAMPLE.lines().map(|l| l.strip_prefix("# ").filter(is_key).unwrap_or(l));
    let spelt_out = parse(&lines.collect::<Vec<_>>().join("\n")).unwrap().settings;
    assert!(spelt_out.tools.python.is_some());
    assert_eq!((spelt_out.limits, spelt_out.archive), (example.limits, example.archive));
    assert_eq!((spelt_out.verify, spelt_out.preflight), (example.verify, example.preflight));
}

#[test]
fn a_file_of_the_first_release_keeps_its_meaning() {
    let config = parse(&format!("\u{feff}{}", RELEASED.replace('\n', "\r\n"))).unwrap();
    assert_eq!(config.output_dir(), Path::new("/lab/project/runs"));
    let job = NodeJob::new(&config);
    assert_eq!(
        job.payload_command(true),
        ["/lab/project/bin/train", "{/lab/project/runs/plan.json}", "{{other}}", "--continue"]
    );
    assert_eq!(job.payload.env["PYTHONPATH"], job.stage().to_str().unwrap());
    assert_eq!(job.preflight.as_ref().unwrap().env["TOKEN"], "hunter2");
    assert_eq!(job.links["torch/lib"], Path::new("/shared/torch"));
    assert_eq!(job.pinned().count(), 3);
    assert!(!format!("{config:?}").contains("hunter2"));
}

#[test]
fn an_error_gives_the_file_the_line_and_the_key() {
    for (from, to, key) in [
        ("pool =", "pol =", "shell.pol"),
        ("[shell]", "[shells]", "shells"),
        ("workspace_id = 7", "workspace_id = \"lab\"", "shell.workspace_id"),
        ("\"compute\"", "compute", "shell.pool"),
        ("https://", "http://", "master.url"),
        ("https://", "https://me:hunter2@", "master.url"),
        ("\"master.crt\"", "\"noverify\"", "master.cert_file"),
        ("budget_s = 60", "budget_s = 28801", "limits.budget_s"),
        ("budget_s = 60", "budget_s = nan", "limits.budget_s"),
        ("poll_interval_s = 1.5", "poll_interval_s = 31", "limits.poll_interval_s"),
        ("\"aaaa", "\"aaa", "plan.sha256"),
        ("\"cccc", "\"gggg", "pin.0.sha256"),
        ("\"./torch//lib\"", "\"../lib\"", "link.0.name"),
        ("\"nvidia\"", "\"torch/lib/x\"", "link.1.name"),
        ("[\"true\"]", "[]", "preflight.command"),
        ("[\"true\"]", "\"true\"", "preflight.command"),
        ("[\"check\"]", "[\"{{stage}}/check\"]", "verify.command"),
        ("TOKEN =", "\"A=B\" =", "payload.env.A=B"),
        ("\"hunter2\"", "\"hunter2\\u0000\"", "payload.env.TOKEN"),
    ] {
        let line = RELEASED[..RELEASED.find(from).unwrap()].split('\n').count();
        let error = parse(&RELEASED.replacen(from, to, 1)).unwrap_err();
        let at = error.location().unwrap();
        assert_eq!((at.line, at.key.as_deref()), (line, Some(key)));
        let error = error.to_string();
        assert!(error.starts_with(&format!("/lab/launch.toml:{line}: {key}: ")), "{error}");
        assert!(!error.contains("hunter2"));
    }
    let missing = parse(&RELEASED.replace("workspace_id = 7", "")).unwrap_err().to_string();
    assert!(missing.ends_with(": shell: missing key `workspace_id`"), "{missing}");
    assert_eq!(parse("").unwrap_err().to_string(), "/lab/launch.toml:1: missing key `master`");
}

#[test]
fn line_ends_change_nothing_and_pasted_characters_are_named() {
    let settings = |text: &str| parse(text).unwrap().settings;
    assert_eq!(settings(&RELEASED.replace('\n', "\r")), settings(RELEASED));
    for (pasted, remedy) in
        [("\u{201c}compute\u{201d}", "straight quotes"), ("\u{a0}'compute'", "invisible character")]
    {
        let error = parse(&RELEASED.replace("\"compute\"", pasted)).unwrap_err().to_string();
        assert!(error.contains("shell.pool: not valid TOML") && error.ends_with(remedy), "{error}");
    }
}

#[test]
fn a_masters_address_is_completed_as_det_completes_it() {
    for (written, meant) in [
        ("host", "http://host:8080"),
        ("host:1", "http://host:1"),
        ("http://Host/", "http://host:80"),
        ("https://host/a/b/", "https://host:443/a/b"),
    ] {
        assert_eq!(&*MasterUrl::try_from(written.to_owned()).unwrap(), meant);
    }
}

#[test]
fn the_manuals_example_loads() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/manual.md");
    let manual = std::fs::read_to_string(path).unwrap();
    let example = manual.split_once("```toml").unwrap().1.split_once("```").unwrap().0;
    assert_eq!(parse(example).unwrap().output_dir(), Path::new("/lab/runs/first"));
}
