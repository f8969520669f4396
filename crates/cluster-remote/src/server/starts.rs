//! Answers the calls that take a request.

use std::env;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use openai4s_cluster::portable::{OsText, PortableRequest};
use openai4s_cluster::{Cluster, Output, Request};
use serde_json::Value;

use super::call::ServerCall;
use super::site::Site;
use super::stdin;
use crate::error::Error;
use crate::protocol::exact;
use crate::protocol::message::to_value;
use crate::protocol::method::{ClientRequest, RemoteWarning, Rerun};
use crate::upload::unpack::{UploadFolder, unpack};

/// Twice the largest list of tasks, which leaves room for JSON's quotes and escapes.
const MAX_SWEEP_BYTES: u64 = 2 << 30;

/// Returns the cluster with the login's variables, except for those that the request reads by name
/// or by prefix. Only the client's values count for those.
fn cluster_for(site: &Site, request: &ClientRequest) -> Result<Cluster, Error> {
    let ours = env::vars_os().filter(|(name, _)| !request.options.reads_variable(name));
    let theirs = request.variables.iter().cloned().map(|(name, value)| (name.0, value.0));
    Ok(site.configured()?.with_variables(ours.chain(theirs)))
}

/// Receives the request's sweep, and its snapshot into `uploads`, and calls `act` with a request
/// that this host can carry out.
fn with_request(
    site: &Site,
    request: ClientRequest,
    uploads: &Path,
    call: &ServerCall,
    act: impl FnOnce(&Cluster, Request) -> Result<Value, Error>,
) -> Result<Value, Error> {
    let (cluster, mut options) = (cluster_for(site, &request)?, *request.options);
    if request.sweep_follows {
        let sweep = serde_json::from_reader(BufReader::new(call.input().take(MAX_SWEEP_BYTES)));
        options.sweep = Some(sweep.map_err(|cause| match call.cancel.is_cancelled() {
            true => Error::interrupted(),
            false => Error::io("receive the sweep", cause),
        })?);
    }
    let act = |mut options: PortableRequest| {
        options.input = request.stdin.map(|kind| stdin::receive(kind, call)).transpose()?;
        act(&cluster, options.into())
    };
    let Some(origin) = options.snapshot.clone().map(PathBuf::from) else { return act(options) };
    let upload = UploadFolder::create(uploads)?;
    let unpacked = unpack(call.input(), upload.path());
    if call.cancel.is_cancelled() {
        return Err(Error::interrupted());
    }
    unpacked?;
    upload.redirect(&mut options);
    act(options).map_err(|mut error| {
        // The user knows the files by their own paths.
        if let Error::Cluster { message, .. } = &mut error {
            *message =
                message.replace(&*upload.path().to_string_lossy(), &origin.to_string_lossy());
        }
        error
    })
}

fn uploads(site: &Site) -> PathBuf {
    site.data_folder.join("uploads")
}

pub(super) fn warnings(site: &Site, request: ClientRequest) -> Result<Value, Error> {
    let warnings = cluster_for(site, &request)?.warnings(&(*request.options).into())?;
    let warnings = warnings
        .iter()
        .map(|warning| RemoteWarning { code: warning.code().into(), message: warning.to_string() });
    to_value(Vec::from_iter(warnings))
}

pub(super) fn describe(
    site: &Site,
    request: ClientRequest,
    call: &ServerCall,
) -> Result<Value, Error> {
    // A dry run leaves the data folder alone.
    with_request(site, request, &env::temp_dir(), call, |cluster, request| {
        to_value(cluster.runs().describe(&cluster.order(&request)?)?)
    })
}

pub(super) fn submit(
    site: &Site,
    request: ClientRequest,
    call: &ServerCall,
) -> Result<Value, Error> {
    with_request(site, request, &uploads(site), call, |cluster, request| {
        to_value(cluster.submit(&request, &call.cancel)?)
    })
}

pub(super) fn rerun(site: &Site, rerun: Rerun, call: &ServerCall) -> Result<Value, Error> {
    let variables = rerun.variables.into_iter().map(|(name, value)| (name.0, value.0));
    let cluster = site.configured()?.with_variables(variables);
    let more_secrets = Vec::from_iter(rerun.more_secrets.into_iter().map(|OsText(name)| name));
    let mut order = cluster.rerun_order(&rerun.run, &more_secrets)?.key(rerun.key);
    if !rerun.after.is_empty() {
        order = order.after_all(rerun.after);
    }
    to_value(cluster.runs().submit(&order.build()?, &call.cancel)?)
}

pub(super) fn run(
    site: &Site,
    request: ClientRequest,
    labels: bool,
    call: &ServerCall,
) -> Result<Value, Error> {
    with_request(site, request, &uploads(site), call, |cluster, request| {
        let order = cluster.order(&request)?.kill_on(&call.kill);
        let sender = call.clone();
        let output = Output::from_fn(move |stream, bytes| sender.send_output(stream, bytes));
        let events = |event| call.send_event(exact::event(&event));
        Ok(exact::status(&cluster.runs().run(
            &order,
            output.labels(labels),
            &call.cancel,
            events,
        )?))
    })
}
