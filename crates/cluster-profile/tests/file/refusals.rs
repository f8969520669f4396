use crate::{PYTHON, parse};
use cluster_profile::{Config, ConfigError};

fn refusal(text: &str) -> ConfigError {
    Config::parse(text, "site.toml").expect_err(text)
}

#[test]
fn bad_values_are_refused_with_file_line_and_key() {
    let cluster = [
        "job_name_prefix = 'my lab'",
        "job_name_prefix = ''",
        "name = 3",
        "default_profile = 'none'",
        "work_dir = '~alice/w'",
        "listen = '7000'",
        "listen = 7000",
        "listen = 'host:70000'",
        "listen = 'host:9-8'",
        "listen = 'host:0-8'",
        "listen = '10.0.5:80'",
        "listen = 'fd00::5:7000-7001'",
        "advertise = 'host:80'",
        "advertise = '0.0.0.0'",
        "poll_interval_s = 0",
        "gang_timeout_s = nan",
        "controller_grace_s = inf",
        "allow_env = ['A=1']",
        "tool_env = ['SLURM_*']",
    ];
    let profile = [
        "cpus = 12345678901234567890123",
        "cpus = 0",
        "cpus = true",
        "cpus = 4.0",
        "gpus = -1",
        "memory_mb = '8G'",
        "walltime_s = 04:00:00",
        "walltime_s = 9999999999",
        r#"partition = "a\nb""#,
        r#"partition = "gpu\u200b""#,
        "partition = ' '",
        r#"qos = "a\u0000""#,
        r#"description = "\u001b[2J""#,
        "backend = 'pbs'",
        "memory_flag = 'mem_per_cpu'",
        "gpu_type = 'gpu:a100'",
        "slurm_cluster = 'a,b'",
        "exclusive = 'yes'",
        "max_walltime_s = 60",
        "warn_before_s = 3601",
        "max_memory_mb = 100",
        "cpu_flag = 'cpus'",
        "grace_s = -1",
        "mpi = 'pmi2 pmix'",
        "interface = '10.0.0.0/8'",
        "env = ['A=1']",
        "extends = 'q'",
        "extends = 'p'",
        "setup = [1]",
        r#"extra_sbatch = ["--a\n--b"]"#,
    ];
    for (table, lines) in [("cluster", &cluster[..]), ("profiles.p", &profile[..])] {
        for line in lines {
            let error = refusal(&format!("# a comment\r\n[{table}]\r\n{line}\r\n"));
            let key = line.split(' ').next().unwrap();
            assert_eq!(error.code(), "config_invalid_value", "{error}");
            assert!(
                error.to_string().starts_with(&format!("site.toml:3: {table}.{key}: ")),
                "{error}"
            );
        }
    }
}

#[test]
fn sections_must_be_tables_and_profiles_must_have_names() {
    for text in ["cluster = 0", "profiles = []", "[[profiles]]", "profiles.a = 1", "[profiles.' ']"]
    {
        assert_eq!(refusal(text).code(), "config_invalid_value", "{text}");
    }
}

#[test]
fn unknown_key_is_answered_with_the_nearest() {
    for (text, hint) in [
        ("[profile.a]", "`profiles`?"),
        ("profiles.a.memory = 1", "`memory_mb`?"),
        ("profiles.a.time = 1", "`walltime_s`?"),
        ("profiles.a.QOS = 'x'", "`qos`?"),
        ("profiles.a.max-nodes = 1", "`max_nodes`?"),
        ("cluster.partition = 'x'", "under [profiles.NAME]"),
        ("default_profile = 'x'", "under [cluster]"),
        ("[profiles.gpu.big]", "[profiles.\"gpu.big\"]"),
        ("cluster.zzz = 1", "`allow_env`"),
    ] {
        let error = refusal(text);
        assert_eq!(error.code(), "config_unknown_key");
        assert!(error.to_string().ends_with(hint), "{error}");
    }
}

#[test]
fn syntax_errors_give_line_and_key() {
    for text in
        ["[cluster]\nname = lab", "[cluster]\nname = \u{201c}a\u{201d}", "name = 1\nname = 2"]
    {
        let error = refusal(text);
        let at = error.location().unwrap();
        assert_eq!((error.code(), at.line, at.key.as_deref()), ("config_syntax", 2, Some("name")));
    }
    assert_eq!(refusal(&format!("a = {}", "[".repeat(50_000))).code(), "config_syntax");
}

#[test]
fn profile_must_exist_and_be_chosen() {
    let config = parse(PYTHON);
    let unknown = config.profile(Some("gpu-bacth")).unwrap_err();
    assert_eq!(unknown.code(), "unknown_profile");
    assert!(unknown.to_string().contains("did you mean `gpu-batch`?"));
    assert_eq!(config.profile(None).unwrap_err().code(), "profile_required");
    assert_eq!(parse("").profile(None).unwrap_err().code(), "profile_required");
}

#[test]
fn only_a_missing_file_is_absent() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    let code = |name| Config::load(path(name)).unwrap_err().code();
    assert!(Config::load(path("no/cluster.toml")).unwrap().is_none());
    std::os::unix::fs::symlink("unmounted", path("link")).unwrap();
    assert_eq!([code("."), code("link"), code("link/cluster.toml")], ["config_unreadable"; 3]);
    let error = Config::load(path(".")).unwrap_err();
    assert!(error.to_string().contains("os error") && std::error::Error::source(&error).is_some());
    std::fs::write(path("latin1"), b"\n# caf\xe9").unwrap();
    assert_eq!(Config::load(path("latin1")).unwrap_err().location().unwrap().line, 2);
    std::fs::write(path("large"), vec![b'#'; (4 << 20) + 1]).unwrap();
    assert_eq!(code("large"), "config_too_large");
}
