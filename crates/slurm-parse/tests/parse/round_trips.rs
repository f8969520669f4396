//! What Slurm can print is printed back as it was.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use proptest::prelude::*;
use slurm_parse::{
    Exit, HostList, JobId, Memory, NodeState, State, Submitted, TimeSpan, Timestamp, Tres,
};

use crate::support::seeded;

fn again<T: FromStr<Err: Debug> + Display>(text: &str) -> String {
    text.parse::<T>().unwrap().to_string()
}

const TASKS: &str = "_\\[([0-9]|1[0-4]-2[0-9](:[2-9])?)(,3[0-9]{2}){0,3}(%[1-9])?\\]";
const STEP: &str = "(\\.(batch|extern|interactive|TBD|[0-9](\\+[0-9])?))?";

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn job_ids(text in &*format!("[1-9][0-9]{{0,7}}([_+][1-9]?[0-9]|{TASKS})?{STEP}")) {
        prop_assert_eq!(again::<JobId>(&text), text);
    }

    #[test]
    fn states(text in "(RUNNING|FAILED|NEW_[A-Z]{2}|STOPPED)(,COMPLETING|,NEW_FLAG){0,2}|CANCELLED by [1-9][0-9]{0,8}") {
        prop_assert_eq!(again::<State>(&text), text);
    }

    #[test]
    fn node_states(text in "(IDLE|MIXED|DOWN)(\\+DRAIN|\\+CLOUD){0,2}") {
        prop_assert_eq!(again::<NodeState>(&text), text);
    }

    #[test]
    fn exits(code: u8, signal in 0..128) {
        let text = format!("{code}:{signal}");
        prop_assert_eq!(again::<Exit>(&text), text);
    }

    #[test]
    fn durations(text in "([1-9][0-9]{0,3}-)?[01][0-9]:[0-5][0-9]:[0-5][0-9]|[0-5][0-9]:[0-5][0-9]\\.[0-9]{2}[1-9]|UNLIMITED|INVALID|Partition_Limit") {
        prop_assert_eq!(again::<TimeSpan>(&text), text);
    }

    #[test]
    fn times(text in "20[0-9]{2}-0[1-9]-1[0-9]T[01][0-9]:[0-5][0-9]:[0-5][0-9]|1[0-9]{9}|Tomorr 1[0-9]:00") {
        prop_assert_eq!(again::<Timestamp>(&text), text);
    }

    #[test]
    fn memory(text in "[1-9][0-9]?[13579](\\.50)?[KMGT][nc]?") {
        prop_assert_eq!(again::<Memory>(&text), text);
    }

    #[test]
    fn memory_with_any_fraction(text in "[0-9]{1,4}\\.[0-9]{1,3}[KMGT]") {
        prop_assert_eq!(again::<Memory>(&text).parse::<Memory>(), text.parse());
    }

    #[test]
    fn resources(cpus: u32, gpus: u8, mib: u32) {
        let text = format!("billing=1,cpu={cpus},gres/gpu={gpus},mem={mib}M");
        let tres = Tres::parse(&text).unwrap();
        prop_assert_eq!((tres.cpus(), tres.get("gpu"), tres.get("mem")), (Some(cpus.into()), Some(gpus.into()), Some(u64::from(mib) << 20)));
        prop_assert_eq!(&tres.to_string(), &text);
    }

    #[test]
    fn replies(text in "[1-9][0-9]{0,7}(;[a-z]{1,8})?") {
        prop_assert_eq!(again::<Submitted>(&text), text);
    }

    #[test]
    fn hosts(hosts in prop::collection::vec("(n|r1c|gpu-)0?[0189]{0,2}", 0..20)) {
        let text = HostList::compress(&hosts).unwrap().to_string();
        prop_assert_eq!(text.parse::<HostList>().unwrap().iter().collect::<Vec<_>>(), hosts);
        prop_assert_eq!(again::<HostList>(&text), text);
    }
}
