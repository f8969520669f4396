//! The end of a connection that runs on the cluster.

mod call;
mod scheduler;
pub(crate) mod site;

mod queries;
mod stdin;

mod starts;

pub(crate) mod serve;
