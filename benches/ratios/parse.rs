//! Reading Slurm's output, against the crates that a Rust program would otherwise use.
//!
//! Both `parse.split` and `parse.typed` read 500,000 generated sacct rows of about 165 bytes from
//! memory, in the one layout that `sacct-parse` knows.
//!
//! - `parse.split` adds a job name to that layout. A name is free text, so we must check for a `|` or
//!   a line break in it. Both sides visit every field of every row. Ours also checks that the text is
//!   UTF-8; the other side is `csv`'s reused `ByteRecord`, with quoting off.
//! - `parse.typed` turns every field into its type, and keeps no row. Ours yields the id, three times
//!   as seconds since 1970, two durations, the state, the counts of CPUs, memory, nodes and GPUs, and
//!   three names as `String`s. The other side is `sacct_parse::parse_row` on each line, whose record owns
//!   its id, its names and a map of resources. Both sum the ids, times, GPUs and so on, which must agree.
//! - `parse.hostlist` parses a list of 10,240 hosts and collects a `String` for each. The other side
//!   is the faster of `hostlist` and `nodeset` in each round.

use std::fmt::Write;
use std::hint::black_box;

use jiff::tz::Offset;
use slurm_parse::{HostList, JobState, Reader, TimeSpan, Tool};

use crate::harness::{Bench, per_operation, scaled};

const ROWS: usize = 500_000;
const COLUMNS: &str =
    "JobIDRaw,Submit,Start,End,ElapsedRaw,AllocTRES,TimelimitRaw,QOS,Partition,State,User";
const HOSTS: &str = "r[01-64]n[001-128],gpu[1-2048]";
const HOST_COUNT: usize = 64 * 128 + 2048;

pub fn run(bench: &Bench) {
    if bench.wants("parse.split") {
        compare_rows(bench, "parse.split", &rows(true), split, split_with_csv);
    }
    if bench.wants("parse.typed") {
        compare_rows(bench, "parse.typed", &rows(false), typed, typed_with_sacct_parse);
    }
    if bench.wants("parse.hostlist") {
        let ours = || HOSTS.parse::<HostList>().unwrap().iter().map(String::from).collect();
        let hostlist = || hostlist::expand(HOSTS).unwrap();
        let nodeset = || HOSTS.parse::<nodeset::NodeSet>().unwrap().iter().collect();
        bench.compare(
            "parse.hostlist",
            21,
            || expand(ours),
            || expand(hostlist).min(expand(nodeset)),
        );
    }
}

fn compare_rows(
    bench: &Bench,
    name: &str,
    text: &str,
    ours: fn(&str) -> u64,
    other: fn(&str) -> u64,
) {
    let expected = other(text);
    let time = |side: fn(&str) -> u64| {
        per_operation(scaled(ROWS), || assert_eq!(side(black_box(text)), expected))
    };
    bench.compare(name, 7, || time(ours), || time(other));
}

fn rows(with_names: bool) -> String {
    let mut random = fastrand::Rng::with_seed(4);
    let states = ["COMPLETED", "COMPLETED", "COMPLETED", "FAILED", "TIMEOUT", "CANCELLED by 1001"];
    let clock = |seconds| Offset::UTC.to_datetime(jiff::Timestamp::from_second(seconds).unwrap());
    let mut text = String::new();
    for job in 10_000_000..10_000_000 + scaled(ROWS) {
        // From March to November, because `sacct-parse` puts January and February a year late.
        let submit = 1_772_323_200 + random.i64(0..23_000_000);
        let (start, elapsed) = (submit + random.i64(0..9000), random.i64(1..170_000));
        let (cpus, nodes) = (1 << random.u32(0..8), random.u32(1..5));
        let gpus =
            if random.bool() { format!("gres/gpu={},", random.u32(1..9)) } else { String::new() };
        let name = if with_names { format!("train run {}|", job % 977) } else { String::new() };
        writeln!(
            text,
            "{job}|{name}{}|{}|{}|{elapsed}|billing={cpus},cpu={cpus},{gpus}mem={}G,node={nodes}|{}|{}|{}|{}|user{}",
            clock(submit),
            clock(start),
            clock(start + elapsed),
            cpus * 4,
            random.u32(10..2880),
            random.choice(["normal", "interactive"]).unwrap(),
            random.choice(["compute", "accel_long", "gpu"]).unwrap(),
            random.choice(states).unwrap(),
            random.u32(0..5000),
        )
        .unwrap();
    }
    text
}

fn reader<'a>(text: &'a str, columns: &str) -> Reader<&'a [u8]> {
    Reader::builder(Tool::Sacct).columns(columns.split(',')).build(text.as_bytes()).unwrap()
}

fn split(text: &str) -> u64 {
    let (mut reader, mut sum) = (reader(text, &COLUMNS.replacen(',', ",JobName,", 1)), 0);
    while let Some(row) = reader.next_row().unwrap() {
        sum += row.fields().map(|field| 1 + black_box(field.text()).len() as u64).sum::<u64>();
    }
    sum
}

fn split_with_csv(text: &str) -> u64 {
    let mut builder = csv::ReaderBuilder::new();
    let mut reader =
        builder.delimiter(b'|').quoting(false).has_headers(false).from_reader(text.as_bytes());
    let (mut record, mut sum) = (csv::ByteRecord::new(), 0);
    while reader.read_byte_record(&mut record).unwrap() {
        sum += record.iter().map(|field| 1 + black_box(field).len() as u64).sum::<u64>();
    }
    sum
}

fn typed(text: &str) -> u64 {
    let seconds = |span: Option<TimeSpan>| span.unwrap().duration().unwrap().as_secs();
    let (mut reader, mut sum) = (reader(text, COLUMNS), 0);
    while let Some(row) = reader.next_row().unwrap() {
        let tres = row.tres().unwrap().unwrap();
        // Keeps the compiler from leaving out the counts that are not summed.
        black_box((tres.cpus(), tres.memory(), tres.nodes()));
        let names = [row.qos(), row.partition(), row.user()].map(|it| it.unwrap().to_owned());
        sum += u64::from(row.job_id().unwrap().unwrap().number())
            + row.submit().unwrap().unwrap().unix_at(0).unwrap() as u64
            + row.start().unwrap().unwrap().unix_at(0).unwrap() as u64
            + row.end().unwrap().unwrap().unix_at(0).unwrap() as u64
            + seconds(row.elapsed().unwrap())
            + seconds(row.time_limit().unwrap())
            + tres.gpus().unwrap_or(0)
            + u64::from(row.state().unwrap().unwrap().base() == Some(&JobState::Cancelled))
            + black_box(names).iter().map(String::len).sum::<usize>() as u64;
    }
    sum
}

fn typed_with_sacct_parse(text: &str) -> u64 {
    let sum = |line| {
        let row = sacct_parse::parse_row(line, 0).unwrap();
        let sacct_parse::Limit::Minutes(minutes) = row.timelimit else { panic!("{line}") };
        row.job_id.parse::<u64>().unwrap()
            + (row.submit + row.start + row.end) as u64
            + row.elapsed_seconds
            + u64::from(minutes) * 60
            + row.gpu_count()
            + u64::from(row.state == sacct_parse::State::Cancelled)
            + (row.qos.len() + row.partition.len() + row.user.len()) as u64
    };
    text.lines().map(sum).sum()
}

fn expand(side: impl Fn() -> Vec<String>) -> f64 {
    const REPEATS: usize = 10;
    per_operation(REPEATS * HOST_COUNT, || {
        for _ in 0..REPEATS {
            let hosts = black_box(side());
            assert_eq!(hosts.len(), HOST_COUNT);
            assert_eq!(hosts.iter().map(String::len).sum::<usize>(), 70_573);
        }
    })
}
