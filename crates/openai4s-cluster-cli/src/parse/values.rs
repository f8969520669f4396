//! The objects that the commands for single values print.

use std::str::FromStr;

use openai4s_cluster::slurm_parse::{
    JobId, Memory, MemoryScope, Submitted, Tres, ValueError, is_nothing,
};

use super::object::{self, Member, Object};

type Printed = Result<Object<'static>, ValueError>;
pub(super) type Read = fn(&str) -> Printed;

fn optional<T: FromStr<Err = ValueError>>(text: &str) -> Result<Option<T>, ValueError> {
    (!is_nothing(text)).then(|| text.parse()).transpose()
}

fn build(fill: impl for<'o> FnOnce(&'o mut Object<'static>) -> &'o mut Object<'static>) -> Printed {
    let mut object = Object::default();
    fill(&mut object);
    Ok(object)
}

pub(super) fn sbatch(text: &str) -> Printed {
    let reply: Submitted = text.parse()?;
    build(|object| object.set("job_id", reply.number().to_string()).set("cluster", reply.cluster()))
}

pub(super) fn job_id(text: &str) -> Printed {
    let id: JobId = text.parse()?;
    let one = id.task().map(|task| Member::Value([task].into()));
    build(|object| {
        object
            .set("job", id.number())
            .set_lazy("tasks", id.task_set().cloned().map(Member::Tasks).or(one))
            .set("max_running", id.task_set().and_then(|tasks| tasks.max_running()))
            .set("het_offset", id.het_offset())
            .set("step", id.step().map(|step| step.to_string()))
    })
}

pub(super) fn state(text: &str) -> Printed {
    let state = if text.is_empty() { Some(text.parse()?) } else { optional(text)? };
    build(|object| object.set_state(state.as_ref()))
}

pub(super) fn hostlist(text: &str) -> Printed {
    let hosts = text.parse()?;
    build(|object| object.set_lazy("hosts", Some(Member::Hosts(hosts))))
}

pub(super) fn duration(text: &str) -> Printed {
    let span = optional(text)?;
    build(|object| object.set("seconds", span.map(object::seconds)))
}

pub(super) fn memory(text: &str) -> Printed {
    let memory: Option<Memory> = optional(text)?;
    let per = memory
        .and_then(Memory::per)
        .map(|per| if per == MemoryScope::Cpu { "cpu" } else { "node" });
    build(|object| object.set("mib", memory.map(object::mib)).set("per", per))
}

pub(super) fn tres(text: &str) -> Printed {
    let tres = Tres::parse(text)?;
    build(|object| {
        object
            .set("cpus", tres.cpus())
            .set("mem_mib", tres.memory().map(object::mib))
            .set("nodes", tres.nodes())
            .set("gpus", tres.gpus())
    })
}
