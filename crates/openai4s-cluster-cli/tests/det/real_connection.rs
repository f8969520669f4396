//! Whom the launcher trusts on the way to the node.

use crate::site::{Site, sh};

#[test]
#[ignore = "needs det, ssh and sshd"]
fn a_host_with_another_key_gets_nothing() {
    let site = Site::real("RUNNING");
    sh(site.master.path(), "rm host; ssh-keygen -q -t rsa -b 2048 -N '' -f host");
    site.launch().expect(125, "host_key_mismatch");
    assert!(!site.has("ran"));
    site.assert_released();
}

#[test]
#[ignore = "needs det, ssh and sshd"]
fn only_dets_own_interpreter_may_be_the_proxy() {
    let mut site = Site::real("RUNNING");
    site.set("tools.python = '/usr/bin/python3'");
    site.launch().expect(125, "ssh_command_refused");
    assert_eq!(site.calls("tunnel"), 0);
    site.assert_released();
}

#[test]
#[ignore = "needs det, ssh, sshd and openssl"]
fn tls_works_with_a_pinned_certificate_and_only_the_configured_master_is_used() {
    let mut site = Site::real_with_tls();
    site.set("master.allow_http = false\nlimits.outage_timeout_s = 0.1");
    site.launch().expect(125, "det_failed");
    assert!(site.status()["message"].as_str().unwrap().contains("certificate"));

    site.set("master.cert_file = '../tls.pem'\nmaster.cert_name = 'master.test'");
    let other = Site::real("RUNNING");
    let url = sh(&other.project, "sed -n 's/^master.url = .//p' launch.toml");
    let mut run = site.run();
    run.env("DET_MASTER", url.trim_end_matches(['\'', '\n']))
        .env("DET_MASTER_CERT_FILE", "noverify");
    site.launch_with(&mut run).expect(0, "");
    assert!(site.has("ran") && other.calls("other") == 0);
    site.assert_released();
}

#[test]
#[ignore = "needs det, ssh, sshd and openssl"]
fn noverify_works_when_it_is_asked_for() {
    let mut site = Site::real_with_tls();
    site.set("master.noverify = true");
    site.launch().expect(0, "");
    assert!(site.has("ran"));
}

#[test]
#[ignore = "needs det, ssh and sshd"]
fn a_node_without_python_is_reported_at_once() {
    let mut site = Site::real("RUNNING");
    site.set("node.python = 'no such $(touch ran)'");
    site.launch().expect(125, "connect_failed");
    assert!(site.calls("tunnel") == 1 && site.log().contains("no such $(touch ran)"));
    site.assert_released();
}
