//! What is decided about a request before anything runs.

use std::error::Error as _;
use std::ffi::OsString;
use std::fs;
use std::time::Duration;

use openai4s_cluster::{Cancel, Cluster, Request, Warning, WithheldReason};

use crate::site::{LOCAL, Site, count};

pub(crate) fn sizes_reach_sbatch_and_are_refused_past_the_limits() {
    let site = Site::new();
    let keys = "max_cpus = 8\nmax_memory_mb = 8000\nmax_gpus = 2\nmemory_flag = 'mem-per-cpu'";
    let cluster = site.cluster(keys, &[]);
    let request = site.script(":").cpus(count(8)).memory_mb(count(8000).into()).gpus(2);
    let shown = cluster.runs().describe(&cluster.order(&request).unwrap()).unwrap();
    for option in ["--cpus-per-task=8", "--mem-per-cpu=1000M", "--gpus=2"] {
        assert!(shown.contains(option), "{option}: {shown}");
    }
    for (larger, code) in [
        (request.clone().cpus(count(9)), "too_many_cpus"),
        (request.clone().memory_mb(count(8001).into()), "too_much_memory"),
        (request.gpus(3), "too_many_gpus"),
    ] {
        assert_eq!(cluster.order(&larger).unwrap_err().code(), code);
    }
}

pub(crate) fn a_refused_request_writes_nothing() {
    let site = Site::new();
    let refusal = |keys, request: Request| {
        site.cluster(keys, &[]).submit(&request, &Cancel::new()).unwrap_err()
    };
    let request = || site.script(":");
    for (request, code) in [
        (request().profile("q"), "unknown_profile"),
        (request().mpi("pmi2"), "mpi_needs_slurm"),
        (request().inherit_env("UNSET"), "env_unset"),
        (request().inherit_env_prefix("A-"), "env_invalid_name"),
        (request().env("HF_TOKEN", "x"), "env_secret"),
        (request().pin("missing"), "pin_unreadable"),
    ] {
        assert_eq!(refusal(LOCAL, request).code(), code);
    }
    let error = refusal("env.SLURM_HINT = 'x'", request());
    assert_eq!((error.code(), error.source().is_some()), ("env_slurm_option", true));
    assert_eq!(fs::read_dir(&site.0).unwrap().count(), 0);
}

pub(crate) fn ignored_sbatch_variables_are_named_with_their_keys() {
    let site = Site::new();
    let caller = [
        ("SBATCH_ACCOUNT", "lab"),
        ("SBATCH_OUTPUT", "out"),
        ("SBATCH_QOS", ""),
        ("SBATCH_WCKEY", "w"),
        ("SLURM_CLUSTERS", "north"),
    ];
    let ignored = |keys| -> Vec<_> {
        let warnings = site.cluster(keys, &caller).warnings(&site.script(":")).unwrap();
        let entry = |warning| match warning {
            Warning::SbatchVariableIgnored { name, key, .. } => {
                format!("{name} {}", key.unwrap_or("-"))
            }
            other => panic!("{other:?}"),
        };
        warnings.into_iter().map(entry).collect()
    };
    assert_eq!(
        ignored("account = 'other'"),
        [
            "SBATCH_ACCOUNT account",
            "SBATCH_OUTPUT -",
            "SBATCH_WCKEY extra_sbatch",
            "SLURM_CLUSTERS slurm_cluster"
        ]
    );
    let agreeing = "account = 'lab'\nslurm_cluster = 'north'\nextra_sbatch = ['--wckey=w']";
    assert_eq!(ignored(agreeing), ["SBATCH_OUTPUT -"]);
    assert_eq!(ignored(LOCAL), [""; 0]);
}

pub(crate) fn options_without_effect_are_warned_of() {
    let site = Site::new();
    let cluster = site.cluster("cpu_flag = 'none'\nmemory_flag = 'none'", &[]);
    let codes = |request: &Request| -> Vec<_> {
        cluster.warnings(request).unwrap().iter().map(Warning::code).collect()
    };
    let request = site.script(":").warn_before(Duration::from_secs(60));
    assert_eq!(codes(&request), [""; 0]);
    let request =
        request.cpus(count(1)).memory_mb(count(1).into()).time_limit(Duration::from_secs(60));
    assert_eq!(codes(&request), ["size_not_sent", "size_not_sent", "no_warning_signal"]);
}

pub(crate) fn withheld_variables_are_named_by_reason_without_values() {
    use WithheldReason::{Host, LoadsCode, Secret, Slurm};
    let site = Site::new();
    let names =
        ["DISPLAY", "LD_API_KEY", "LD_PRELOAD", "MAX_TOKENS", "PMIX_MCA_gds", "PMIX_RANK", "RANK"];
    let cluster = site.cluster("", &names.map(|name| (name, "hidden")));
    let withheld = |request: Request| -> Vec<_> {
        let warnings = cluster.warnings(&request).unwrap();
        assert!(!format!("{warnings:?} {request:?} {cluster:?}").contains("hidden"));
        let entry = |warning| match warning {
            Warning::EnvWithheld { names, reason, .. } => (reason, names),
            other => panic!("{other:?}"),
        };
        warnings.into_iter().map(entry).collect()
    };
    let only = |reason, name: &str| (reason, vec![OsString::from(name)]);
    assert_eq!(
        withheld(site.script(":").inherit_all_env()),
        [only(Secret, "LD_API_KEY"), only(Slurm, "PMIX_RANK"), only(Host, "DISPLAY")]
    );
    assert_eq!(
        withheld(site.script(":").inherit_env_prefix("LD_").inherit_env_prefix("DISP")),
        [only(Secret, "LD_API_KEY"), only(LoadsCode, "LD_PRELOAD")]
    );
}

pub(crate) fn a_named_config_file_must_exist() {
    let site = Site::new();
    let named = Cluster::builder(&site.0).config_file(site.0.path().join("cluster.toml"));
    assert_eq!(named.build().unwrap_err().code(), "config_missing");
    let cluster = Cluster::builder(&site.0).build().unwrap();
    assert_eq!(cluster.config().profile(None).unwrap().name(), "local");
}
