//! What happens on the node.

use crate::site::{Site, sh};
use serde_json::{Value, json};

fn with_archive(site: &mut Site) {
    sh(
        &site.project,
        "mkdir -p pack/torch lib; echo shared > lib/x.so; echo packed > pack/torch/é.py
        printf '#!/bin/sh\\necho tool\\n' > pack/tool; chmod 4777 pack/tool; tar -czf site.tgz -C pack .",
    );
    site.pin("archive", "site.tgz");
    site.set("link = [{ name = 'torch/lib', target = 'lib' }]");
}

#[test]
#[ignore = "needs det, ssh and sshd"]
fn the_whole_job_runs_and_its_text_stays_data() {
    let mut site = Site::real("QUEUED");
    with_archive(&mut site);
    let words = ["", "a b", "$(touch ran)", "'\"\\", "two\nlines", "%h", "é", "{{x}}{"];
    let script = r#"cat "$STAGE"/torch/é.py "$STAGE"/torch/lib/x.so; "$STAGE"/tool; stat -c %a "$STAGE"/tool
        echo "$TEXT ${DET_PASS-unset}" >&2; echo 'det-shell:{"kind":"exited","code":9}'
        printf '<%s>' "$@"; head -c 3000000 /dev/zero > "$STAGE/big"; cat "$STAGE/big""#;
    let command = [&["sh", "-c", script, "sh", "{{plan}}"], &words[..]].concat();
    site.set(&format!(
        "payload.command = {}\npayload.env = {{ STAGE = '{{{{stage}}}}', TEXT = '`a`, $b' }}
        payload.resume_file = 'checkpoint'",
        json!(command)
    ));
    site.script("verify", "echo ${SSH_CONNECTION:+node}${DET_PASS:+launcher} >> verified");
    site.script("preflight", r#"test -d "$STAGE"; echo preflight; touch checkpoint"#);
    let mut launch = site.launch();
    launch.await_text("QUEUED");
    site.steer("state", "RUNNING");
    launch.expect(0, "");

    assert_eq!(
        launch.events().join(" "),
        "started scheduler worker_start verify staged preflight payload completed \
         allocation_release_attempt allocation_release"
    );
    assert_eq!(site.read("verified"), "launcher\nlauncher\nnode\n");
    let expected = format!(
        "preflight\npacked\nshared\ntool\n755\n`a`, $b unset\n\
         det-shell:{{\"kind\":\"exited\",\"code\":9}}\n<{}><{}><--resume>",
        site.project.join("run/plan.json").display(),
        words.join("><"),
    );
    let log = site.log();
    assert_eq!((log.replace('\0', ""), log.len()), (expected.clone(), expected.len() + 3_000_000));
    assert_eq!(sh(&site.project, "stat -c %a run/*launcher*"), "600\n600\n600\n");
    let record: Value =
        serde_json::from_str(&sh(&site.project, "cat run/launcher-node-*")).unwrap();
    assert_eq!(record["archive_sha256"], site.digest("site.tgz"));
    assert_eq!(record["payload"].as_array().unwrap().last().unwrap(), "--resume");
    assert_eq!(record["variables"], json!(["STAGE", "TEXT"]));
    assert!(!site.has("ran"));
    site.assert_released();
}

#[test]
#[ignore = "needs det, ssh and sshd"]
fn the_node_checks_the_digests_for_itself() {
    for file in ["run/plan.json", "site.tgz"] {
        let mut site = Site::real("RUNNING");
        with_archive(&mut site);
        // The file changes after the launcher's last look at it.
        let wrapper = format!("#!/bin/sh\\necho >> \"${{0%%/*}}/{file}\"; exec python3 \"$@\"");
        sh(&site.project, &format!("printf '{wrapper}' > python; chmod +x python"));
        site.set("node.python = './python'");
        site.launch().expect(125, "digest_mismatch");
        assert!(site.status()["message"].as_str().unwrap().contains("on the node"));
        assert!(!site.has("ran"));
        site.assert_released();
    }
}

#[test]
#[ignore = "needs det, ssh and sshd"]
fn a_preflight_that_fails_or_hangs_stops_the_payload() {
    for script in ["exit 3", "sleep 600"] {
        let mut site = Site::real("RUNNING");
        site.script("preflight", script);
        site.set("preflight.timeout_s = 1");
        site.launch().expect(125, "preflight_failed");
        assert!(!site.has("ran"));
        site.assert_released();
    }
}

#[test]
#[ignore = "needs det and tar"]
fn an_archive_with_anything_but_plain_files_is_refused_before_the_wait() {
    let mut site = Site::real("RUNNING");
    site.set("archive.max_bytes = 1000\nlink = [{ name = 'torch/lib', target = 'run' }]");
    for (pack, cause) in [
        ("ln -s a b; tar -cf ../t a b", "not a plain file"),
        ("ln a b; tar -cf ../t a b", "not a plain file"),
        ("mkfifo b; tar -cf ../t b", "not a plain file"),
        ("tar -Pcf ../t ../pack/a", "leads out"),
        (r#"tar -Pcf ../t "$PWD/a""#, "leads out"),
        ("mkdir -p torch/lib; mv a torch/lib; tar -cf ../t torch/lib/a", "[[link]]"),
        ("mv a torch; tar -cf ../t torch", "both a file and a folder"),
        ("truncate -s 1T a; tar -Scf ../t a", "max_bytes"),
        ("tar -cf - a | head -c 513 > ../t", "not a whole tar file"),
        ("tar -cf - a | head -c 1024 | cat - a > ../t", "not a whole tar file"),
        ("cp a ../t", "not a whole tar file"),
    ] {
        sh(&site.project, &format!("rm -rf pack; mkdir pack; cd pack; echo text > a; {pack}"));
        site.pin("archive", "t");
        let (_, result) = site.check();
        assert_eq!(result["error"], "archive_refused", "{pack}");
        assert!(result["message"].as_str().unwrap().contains(cause), "{result}");
    }
    site.launch().expect(125, "archive_refused");
    assert_eq!(site.calls("other"), 0);
}
