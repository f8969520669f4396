//! The object that is printed for a row.

use openai4s_cluster::slurm_parse::{Exit, Field, Property, Row, ValueError};
use serde_json::Value;

use super::object::{self, Member, Object};

pub(super) fn object<'a>(row: &Row<'a>) -> Result<Object<'a>, ValueError> {
    let mut object = Object::default();
    if row.has(Property::JobId) {
        let id = row.job_id()?;
        object
            .set("job_id", id.as_ref().map(|id| id.without_step().to_string()))
            .set("step", id.and_then(|id| id.step()).map(|step| step.to_string()))
            .set_some("raw_id", row.raw_id().ok().flatten().map(|id| id.to_string()));
    }
    if row.has(Property::State) {
        object.set_state(row.state()?.as_ref());
    }
    if row.has(Property::NodeState) {
        let state = row.node_state()?;
        object
            .set("state", state.as_ref().map(|state| state.name()))
            .set("flags", state.iter().flat_map(|state| state.flags()).collect::<Value>());
    }
    let exit = row.exit()?;
    let plain: [(_, _, Value); 10] = [
        (Property::Exit, "exit_code", exit.map(Exit::code).into()),
        (Property::Exit, "signal", exit.map(Exit::signal).into()),
        (Property::Name, "name", row.name().into()),
        (Property::Comment, "comment", row.comment().into()),
        (Property::Reason, "reason", row.reason().map(|reason| reason.as_str()).into()),
        (Property::Submit, "submit", row.submit()?.map(object::time).into()),
        (Property::Start, "start", row.start()?.map(object::time).into()),
        (Property::End, "end", row.end()?.map(object::time).into()),
        (Property::Elapsed, "elapsed_s", row.elapsed()?.map(object::seconds).into()),
        (Property::TimeLimit, "time_limit_s", row.time_limit()?.map(object::seconds).into()),
    ];
    for (property, key, value) in plain {
        object.set_some(key, row.has(property).then_some(value));
    }
    if row.has(Property::Nodes) {
        object.set_lazy("nodes", row.nodes()?.map(Member::Hosts));
    }
    let ambiguous = row.fields().filter(Field::is_ambiguous);
    let ambiguous: Vec<_> = ambiguous.map(|field| field.name()).collect();
    let cut: Vec<_> = row.fields().filter(Field::is_cut).map(|field| field.name()).collect();
    match row.gpus() {
        // A table cuts nearly every list of resources. `truncated` says so, and the row is still of use.
        Err(ValueError::Truncated { .. }) if !cut.is_empty() => {}
        gpus => _ = object.set_some("gpus", row.has(Property::Gpus).then_some(gpus?)),
    }

    object
        .set_some("cpus", row.cpus())
        .set_some("mem_mib", row.memory().map(object::mib))
        .set_some("user", row.user())
        .set_some("account", row.account())
        .set_some("partition", row.partition())
        .set_some("default", row.is_default_partition().then_some(true))
        .set_some("qos", row.qos())
        .set_some("cluster", row.cluster())
        .set_some("truncated", (!cut.is_empty()).then_some(cut))
        .set_some("ambiguous", (!ambiguous.is_empty()).then_some(ambiguous))
        .set_lazy("fields", Some(Member::Fields(*row)));
    Ok(object)
}
