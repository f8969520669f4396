//! Slurm's values. Whatever is read prints as a text that reads as the same value, a host list
//! survives expanding and compressing, and an error text means "gone" only if it says so.
#![no_main]

use std::fmt::{Debug, Display};
use std::str::FromStr;

use libfuzzer_sys::fuzz_target;
use slurm_parse::{
    ErrorClass, Exit, HostList, JobId, Memory, NodeState, Reason, State, Stderr, Submitted,
    TaskSet, TimeSpan, Timestamp, Tool, Tres, is_nothing,
};

fn round_trip<T: FromStr + Display + Debug + PartialEq>(text: &str) -> Option<T> {
    let value: T = text.parse().ok()?;
    assert_eq!(value.to_string().parse().ok().as_ref(), Some(&value), "printed as {value}");
    Some(value)
}

fuzz_target!(|text: &str| {
    round_trip::<Exit>(text);
    round_trip::<JobId>(text);
    round_trip::<Memory>(text);
    round_trip::<NodeState>(text);
    round_trip::<State>(text);
    round_trip::<Submitted>(text);
    round_trip::<TimeSpan>(text);
    round_trip::<Timestamp>(text);
    if let Some(tasks) = round_trip::<TaskSet>(text).filter(|tasks| tasks.count() < 500) {
        assert_eq!(tasks.iter().filter(|&task| tasks.contains(task)).count() as u64, tasks.count());
    }
    if let Some(list) = round_trip::<HostList>(text).filter(|list| list.len() < 500) {
        let hosts: Vec<_> = list.iter().collect();
        if !hosts.iter().any(|host| is_nothing(host) || host.ends_with("...")) {
            let short = round_trip::<HostList>(&HostList::compress(&hosts).unwrap().to_string());
            assert_eq!(short.unwrap().iter().collect::<Vec<_>>(), hosts);
        }
    }
    if let Ok(tres) = Tres::parse(text) {
        assert_eq!(Tres::parse(&tres.to_string()), Ok(tres));
        // An unusual entry takes the list off the fast path.
        let longer = format!("{tres},license/x=1");
        if let Ok(slow) = Tres::parse(&longer) {
            let counts = |tres: Tres<'_>| (tres.cpus(), tres.memory(), tres.nodes(), tres.gpus());
            assert_eq!(counts(slow), counts(tres));
        }
        assert!(tres.gpus().is_none() || text.to_ascii_lowercase().contains("gpu"));
    }
    if ErrorClass::of(Tool::Squeue, text) == ErrorClass::UnknownJob {
        assert!(text.to_ascii_lowercase().contains("invalid job id specified"));
    }
    let stderr = Stderr::new(text);
    if stderr.proves_no_job() {
        assert!(ErrorClass::of(Tool::Sbatch, text) != ErrorClass::TimedOut);
    }
    assert!(!stderr.reports_cancelled_step(7) || text.contains("STEP 7."));
    // Whatever a job has printed before them, Slurm's notices are found.
    let log = format!("{text}\nsrun: error: Job prolog failed\n*** STEP 7.0 ON n1 CANCELLED AT 1");
    assert!(
        Stderr::new(&log).reports_failed_prolog() && Stderr::new(&log).reports_cancelled_step(7)
    );
    if let Some(reason) = Reason::new(text) {
        assert!(reason.code().is_none_or(|code| reason.as_str().starts_with(code)));
        assert!(!reason.needs_change() || reason.code().is_some());
    }
});
