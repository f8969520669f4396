//! Parsers for the values of options.

use std::num::NonZeroU32;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use openai4s_cluster::{Phase, Procs};

pub(super) use super::units::{duration, mebibytes};

pub(super) fn phases() -> impl TypedValueParser<Value = Phase> {
    use Phase::{Active, Cancelled, Completed, Failed, Lost, Pending, Releasing, Submitting};
    let phases = [Submitting, Pending, Active, Releasing, Completed, Failed, Cancelled, Lost];
    PossibleValuesParser::new(phases.map(Phase::as_str))
        .try_map(|name| serde_json::from_value::<Phase>(name.into()))
}

pub(super) fn count(text: &str) -> Result<NonZeroU32, &'static str> {
    text.parse().map_err(|_| "give a whole number from 1")
}

pub(super) fn procs(text: &str) -> Result<Procs, &'static str> {
    if text == "gpu" {
        return Ok(Procs::PerGpu);
    }
    text.parse().map(Procs::Count).map_err(|_| "give a number from 1, or `gpu`")
}
