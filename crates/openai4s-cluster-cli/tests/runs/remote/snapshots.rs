//! `--snapshot` from another host.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;

use super::laptop::Laptop;
use crate::site::{Run, Site};

#[test]
#[ignore = "needs ssh and sshd"]
fn an_upload_makes_the_copy_that_a_local_snapshot_makes() {
    let site = Site::here();
    // Neither may filter an upload, which lies in the data folder.
    site.write(".git/HEAD", "");
    site.write(".gitignore", "*\n");
    let laptop = Laptop::of(&site);
    let long_name = format!("code/{0}/{0}", "long".repeat(50));
    for name in ["code/sub/a b", "code/.hidden", "code/out/old", "code/.git/HEAD", &long_name] {
        laptop.write(name, name);
    }
    laptop.write("code/.gitignore", "out/\n");
    laptop.write("code/large", Vec::from_iter((0..3_000_000_u32).map(|n| (n % 251) as u8)));
    laptop.write_script("code/tool", "true");
    fs::write(laptop.path("code").join(OsStr::from_bytes(b"\xff\n")), "").unwrap();
    fs::create_dir(laptop.path("code/empty")).unwrap();
    symlink("../tool", laptop.path("code/sub/relative")).unwrap();
    symlink(laptop.path("code/tool"), laptop.path("code/sub/absolute")).unwrap();
    symlink("/only/on/the/cluster", laptop.path("code/data")).unwrap();

    let list = r#"basename "$PWD"; cd ..; top=$(pwd -P); find . -printf '%p %y %m\n' | sort
        find . -type f -printf '%p %Ts\n' -exec cksum {} + | sort
        for link in sub/relative sub/absolute data; do realpath -m --relative-base="$top" $link; done"#;
    let words = "run --snapshot .. --pin ../tool -- sh -c";
    let in_ignored_folder = |mut command: std::process::Command| {
        command.arg(list).current_dir(laptop.path("code/out")).ran().exits(0).stdout
    };
    let uploaded = in_ignored_folder(laptop.command(words));
    assert_eq!(uploaded, in_ignored_folder(site.command(words)));
    assert!(uploaded.contains("./sub/a b f") && !uploaded.contains("old"), "{uploaded}");
    assert_eq!(fs::read_dir(site.path("data/uploads")).unwrap().count(), 0);
}

#[test]
#[ignore = "needs ssh and sshd"]
fn a_key_stands_for_the_clients_folder() {
    let site = Site::here();
    let laptop = Laptop::of(&site);
    laptop.write("code/file", "first");
    laptop.write("code/pinned", "");
    laptop.write("other/file", "");
    let submit = |options: &str| laptop.call(&format!("submit --json {options} -- cat file"));
    let keyed = "--key k --snapshot code --pin code/pinned";
    let first = submit(keyed).exits(0).json().remove(0);
    laptop.write("code/file", "second");
    let repeat = submit(keyed).exits(0).json().remove(0);
    assert_eq!((&repeat["run"], repeat["outcome"].as_str()), (&first["run"], Some("existing")));
    assert_eq!(laptop.call("logs --follow k").stdout, "first");
    submit("--key k --snapshot other").fails(1, "key_conflict");
    submit("--snapshot missing").fails(1, "invalid_request");
    submit("--snapshot code --chdir other").fails(1, "invalid_request");

    let described = submit("--dry-run --snapshot code").exits(0).stdout;
    assert!(described.contains(laptop.path("code").to_str().unwrap()), "{described}");
    assert!(!described.contains("upload"), "{described}");
}
