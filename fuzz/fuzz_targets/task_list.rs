//! The lists of a sweep's tasks: one that is accepted survives JSON, the way its lines end makes no
//! difference, and a line reaches its command unchanged.
#![no_main]

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use libfuzzer_sys::fuzz_target;
use task_sweep::{Sweep, TaskList};

fuzz_target!(|data: &[u8]| {
    let lines = TaskList::read_lines(data).ok();
    let with_crlf = Vec::from_iter(data.split(|byte| *byte == b'\n')).join(&b"\r\n\r\n"[..]);
    assert_eq!(TaskList::read_lines(&with_crlf[..]).ok(), lines);

    let array = TaskList::array(&String::from_utf8_lossy(data)).ok();
    let lists = [lines, array, serde_json::from_slice(data).ok()];
    for list in lists.into_iter().flatten().filter(|list| list.count() < 10_000) {
        let json = serde_json::to_vec(&list).unwrap();
        assert_eq!(serde_json::from_slice::<TaskList>(&json).unwrap(), list);
    }

    let text = OsStr::from_bytes(data);
    if let Ok(list) = TaskList::lines([text]) {
        let command = Sweep::new(list).first_command(&["{}".into(), text.into()]);
        assert_eq!((command.len(), &*command[0]), (2, text));
    }
});
