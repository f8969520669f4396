use std::io::{self, BufReader, Read};

use slurm_parse::{HostList, JobId};

use crate::support::{each, rows, sacct, shown};

#[test]
fn an_io_error_keeps_its_cause() {
    let error = slurm_parse::ReadError::from(std::io::Error::from(std::io::ErrorKind::BrokenPipe));
    let cause = std::error::Error::source(&error).and_then(|cause| cause.downcast_ref());
    assert_eq!(cause.map(std::io::Error::kind), Some(std::io::ErrorKind::BrokenPipe));
}

#[test]
fn large_lists_are_ordinary() {
    let hosts: Vec<_> = (0..20_000).map(|n| format!("rack{n}-node")).collect();
    let tasks: Vec<_> = (0..100_000).map(|n| (n * 3).to_string()).collect();
    let text = format!("JobID|NodeList\n7_[{}]|{}\n", tasks.join(","), hosts.join(","));
    let sizes = each(sacct(), text.as_bytes(), |row| {
        let tasks = row.job_id().unwrap().unwrap().task_set().unwrap().count();
        format!("{tasks} {}", row.nodes().unwrap().unwrap().iter().count())
    });
    assert_eq!(sizes, ["100000 20000"]);
}

#[test]
fn huge_lists_are_refused_without_being_expanded() {
    for list in [
        "n[1-99999999999]",
        "a[1-9999]b[1-9999]c[1-9999]d[1-9999]e[1-9999]",
        "a[1-1048576],b",
        &"n".repeat(256),
    ] {
        assert_eq!(list.parse::<HostList>().unwrap_err().code(), "value_too_large");
    }
    assert_eq!("a[1-1048576]".parse::<HostList>().unwrap().len(), 1 << 20);
    assert_eq!("7_[0-4294967295]".parse::<JobId>().unwrap_err().code(), "value_too_large");
}

#[test]
fn an_endless_row_is_refused_before_much_of_it_is_read() {
    let mut input = b"JobID|JobName\n1|".chain(io::repeat(b'x')).take(u64::MAX);
    let mut reader = sacct().build(BufReader::new(&mut input)).unwrap();
    assert_eq!(reader.next_row().unwrap_err().code(), "row_too_long");
    assert!(u64::MAX - input.limit() < 3 << 20);
}

#[test]
fn the_rows_around_an_overlong_one_are_read() {
    let text = format!("JobID|JobName\n1|a\n2|{}\n3|c\n", "x".repeat(5 << 20));
    assert_eq!(rows(sacct(), text), ["1·a", "row_too_long at 3", "3·c"]);
}

#[test]
fn a_row_with_too_many_possible_readings_is_refused() {
    let text = format!(
        "JobID|JobName|Comment|WorkDir|State\n1{}FAILED\n2|a|b|c|FAILED\n",
        "|".repeat(20_000)
    );
    assert_eq!(
        each(sacct(), text.as_bytes(), |row| shown(row.job_id())),
        ["ambiguous_row at 2", "2"]
    );
}

#[test]
fn a_failed_input_is_not_an_early_end() {
    struct Failing;
    impl Read for Failing {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::ErrorKind::BrokenPipe.into())
        }
    }
    let input = BufReader::new(b"JobID|State\n1|FAILED\n2|FAI".chain(Failing));
    assert_eq!(each(sacct(), input, |row| shown(row.job_id())), ["1", "io at 0"]);
}
