//! Joins a request, its profile and the caller's variables into the supervisor's order.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{self, PathBuf};

use cluster_profile::{Backend, Config};
use gang_run::{Pin, Plan, PlanBuilder};
use run_supervisor::{Local, Order};
use slurm_argv::EnvPolicy;
use slurm_backend::Slurm;

use crate::{Error, Request};

pub(crate) type Variables = BTreeMap<OsString, OsString>;

/// With `LC_*`, all that a rank gets of the caller's variables without being asked.
const INHERITED: [&str; 10] = [
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "SHELL",
    "TZ",
    "LANG",
    "LANGUAGE",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
];
const RESERVED: [&str; 8] = [
    "RANK",
    "WORLD_SIZE",
    "LOCAL_RANK",
    "LOCAL_WORLD_SIZE",
    "NODE_RANK",
    "MASTER_ADDR",
    "MASTER_PORT",
    "OPENAI4S_EPOCH",
];

pub(crate) fn order(
    request: &Request,
    config: &Config,
    caller: &Variables,
    slurm: &Slurm,
) -> Result<Order, Error> {
    let profile = config.profile(request.profile.as_deref())?;
    let (nodes, time) =
        (profile.resolve_nodes(request.nodes)?, profile.resolve_walltime(request.time)?);
    let (named, secrets) = named_variables(request, config, caller)?;
    let pins = request.pins.iter().map(|(path, digest)| match digest {
        Some(digest) => Pin::expect(path, digest),
        None => Pin::take(path),
    });
    let (pins, folder) = (pins.collect::<Result<Vec<_>, _>>()?, folder(request)?);
    let plan = || {
        let plan = Plan::builder(request.command.clone(), folder.clone()).pins(pins.clone());
        request.procs.into_iter().fold(plan, PlanBuilder::procs_per_node)
    };

    let placement = match profile.backend() {
        Backend::Local => Local::placement(),
        _ => slurm.placement(config, profile).map_err(run_supervisor::Error::from)?,
    };
    let inherited =
        caller.iter().filter(|(name, _)| is_inherited(name)).map(|(k, v)| (k.clone(), v.clone()));
    let whole =
        plan().env(inherited.chain(named.clone()).collect()).setup(profile.setup().to_vec());
    let listen = config.listen();
    let mut order = Order::builder(profile.name(), placement, whole.build()?)
        .nodes(nodes.get())
        .time_limit(time)
        .warn_before(profile.warn_before())
        .gang_timeout(config.gang_timeout())
        .controller_grace(config.controller_grace())
        .retries(request.retries)
        .secrets(secrets)
        .listen(listen.and_then(|it| it.host()), listen.map_or(0..=0, |it| it.ports()))
        .advertise(config.advertise())
        .after(request.after.clone());
    if let Some(key) = &request.key {
        // Only what was asked for: a repeat from another shell, with another PATH, is the same.
        let secrets: Vec<_> = request.secrets.iter().map(|name| name.to_string_lossy()).collect();
        let asked = plan().env(named).build()?;
        order = order.key(
            key.clone(),
            &(profile.name(), nodes, time, asked, secrets, request.retries, &request.after),
        );
    }
    Ok(order.build()?)
}

fn is_inherited(name: &OsStr) -> bool {
    INHERITED.iter().any(|known| name == *known)
        || LOCALE.iter().any(|kind| name.as_bytes().strip_prefix(b"LC_") == Some(kind.as_bytes()))
}

/// Named one by one, because ssh forwards `LC_*` and people hide other things there.
const LOCALE: [&str; 13] = [
    "ALL",
    "ADDRESS",
    "COLLATE",
    "CTYPE",
    "IDENTIFICATION",
    "MEASUREMENT",
    "MESSAGES",
    "MONETARY",
    "NAME",
    "NUMERIC",
    "PAPER",
    "TELEPHONE",
    "TIME",
];

fn folder(request: &Request) -> Result<PathBuf, Error> {
    let folder = path::absolute(&request.folder).ok().filter(|folder| folder.is_dir());
    folder
        .map(|folder| folder.components().collect())
        .ok_or_else(|| Error::NoFolder(request.folder.clone()))
}

/// The variables that the request names: the plain ones, and the secrets.
fn named_variables(
    request: &Request,
    config: &Config,
    caller: &Variables,
) -> Result<(Variables, Variables), Error> {
    let policy = EnvPolicy::allowing(config.allow_env());
    let entry = |name: &OsString, given: Option<&OsString>| {
        let shown = || name.to_string_lossy().into_owned();
        if RESERVED.iter().any(|reserved| name == *reserved) {
            return Err(Error::EnvReserved(shown()));
        }
        let value = given.or_else(|| caller.get(name)).ok_or_else(|| Error::EnvUnset(shown()))?;
        Ok((name.clone(), value.clone()))
    };
    let plain = request.env.iter().map(|(name, value)| {
        policy.check(name).map_err(Error::from).and_then(|()| entry(name, value.as_ref()))
    });
    let secret = request.secrets.iter().map(|name| {
        policy.check_secret(name).map_err(Error::from).and_then(|()| entry(name, None))
    });
    Ok((plain.collect::<Result<_, _>>()?, secret.collect::<Result<_, _>>()?))
}
