//! A `Request` from JSON, as a service takes it from its users. One that becomes an order is within
//! its profile's limits, and sets no variable that loads code or steers Slurm. No secret's value and
//! no variable of the service appears in an order or an error.
#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use openai4s_cluster::{Cluster, Config, Request};
use openai4s_cluster_fuzz::json;
use serde_json::Value;

const SECRET: &str = "\u{1f511}secret";
const CONFIG: &str = r#"
cluster.default_profile = "gpu"
[profiles.gpu]
max_cpus = 8
max_memory_mb = 8192
max_gpus = 2
max_nodes = 4
max_walltime_s = 7200
env.HF_HOME = "/cache"
[profiles.here]
extends = "gpu"
backend = "local"
"#;
const LIMITS: [(&str, u64); 7] = [
    ("cpus", 8),
    ("memory_mb", 8192),
    ("gpus", 2),
    ("nodes", 4),
    ("time_limit_s", 7200),
    ("resumes", 1000),
    ("restarts", 1000),
];

/// Making an order writes no file and runs no tool, so the folder need not stay.
static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    let variables = [("SLURM_CONF", "/dev/null"), ("SERVICE_TOKEN", SECRET), ("OTHER", SECRET)];
    let config = Config::parse(CONFIG, "cluster.toml").unwrap();
    Cluster::builder(&folder).config(config).variables(variables).build().unwrap()
});

fuzz_mutator!(|data: &mut [u8], size: usize, max: usize, seed: u32| {
    json::mutate(data, size, max, seed)
});

fuzz_target!(|data: &[u8]| {
    let _ = serde_json::from_slice::<Request>(data);
    let Ok(mut fields @ Value::Object(_)) = serde_json::from_slice(data) else { return };
    match fields.get_mut("secrets") {
        Some(Value::String(text)) => text.push_str(SECRET),
        Some(Value::Object(secrets)) => {
            for value in secrets.values_mut() {
                *value =
                    value.as_str().map_or([SECRET].into(), |it| (it.to_owned() + SECRET).into());
            }
        }
        _ => {}
    }
    let hides_secrets = |text: String| assert!(!text.contains(SECRET), "{text}");
    let request: Request = match serde_json::from_str(&fields.to_string()) {
        Ok(request) => request,
        Err(error) => return hides_secrets(error.to_string()),
    };
    // A pin without a digest would read whichever file of this machine it names.
    if fields["pins"].as_array().into_iter().flatten().any(|pin| !pin["sha256"].is_string()) {
        return;
    }
    match CLUSTER.order(&request) {
        Ok(order) => hides_secrets(format!("{request:?} {order:?}")),
        Err(error) => return hides_secrets(format!("{error} {error:?}")),
    }
    assert!(CLUSTER.warnings(&request).is_ok());
    for (key, limit) in LIMITS {
        assert!(fields[key].as_u64().is_none_or(|asked| asked <= limit), "{key}");
    }
    for name in ["env", "secrets"].iter().filter_map(|key| fields[key].as_object()).flatten() {
        assert!(!name.0.starts_with("SBATCH_") && !["LD_PRELOAD", "BASH_ENV"].contains(&&**name.0));
    }
});
