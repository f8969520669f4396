use crate::{EVERY_KEY, LATER_KEYS, PYTHON, parse};
use cluster_profile::{Backend, Config, CpuFlag, GpuFlag, MemoryFlag, Profile};
use std::num::NonZeroU32;
use std::path::Path;
use std::time::Duration;

fn seconds(seconds: u64) -> Option<Duration> {
    Some(Duration::from_secs(seconds))
}

#[test]
fn every_key_is_read() {
    let config = parse(EVERY_KEY);
    assert_eq!((config.name(), config.job_name_prefix()), ("north", "vision"));
    assert_eq!(config.work_dir(), Some(Path::new("/scratch/vision")));
    assert_eq!(config.listen().unwrap().ports(), 7000..=7100);
    assert_eq!(config.advertise(), Some("login1.cluster"));
    assert_eq!(config.poll_interval(), Duration::from_millis(2500));
    assert_eq!([config.gang_timeout(), config.controller_grace()].map(|d| d.as_secs()), [600, 60]);
    assert_eq!(config.allow_env(), ["LD_LIBRARY_PATH"]);

    let p = config.profile(None).unwrap();
    assert_eq!((p.name(), p.description(), p.backend()), ("train", "Training.", Backend::Slurm));
    assert_eq!(
        [p.partition(), p.qos(), p.account(), p.constraint(), p.reservation(), p.slurm_cluster()],
        [
            "big-queue,spare-queue",
            "long-qos",
            "grant-account",
            "ib&(a100|h100)",
            "deadline",
            "north"
        ]
        .map(Some)
    );
    assert!(p.exclusive());
    assert_eq!((p.cpus().get(), p.memory_mb().get(), p.memory_mb_per_cpu().get()), (3, 1000, 334));
    assert_eq!((p.memory_flag(), p.gpu_flag()), (MemoryFlag::MemPerCpu, GpuFlag::Gres));
    assert_eq!(
        format!("{} {} {}", p.backend(), p.memory_flag(), p.gpu_flag()),
        "slurm mem-per-cpu gres"
    );
    assert_eq!((p.gpus(), p.gpu_type()), (4, Some("a100")));
    assert_eq!((p.nodes().get(), p.max_nodes().get()), (2, 8));
    assert_eq!([p.walltime(), p.max_walltime(), p.warn_before()], [7200, 86_400, 120].map(seconds));
    assert_eq!(p.setup(), ["module load cuda", "if true; then\n  . venv/bin/activate\nfi"]);
    assert_eq!(p.extra_sbatch(), ["--mail-type=END"]);

    let laptop = config.profile("laptop").unwrap();
    assert_eq!((laptop.backend(), laptop.account()), (Backend::Local, Some("lab-account")));
}

#[test]
fn every_later_key_is_read_and_inherited() {
    let config = parse(LATER_KEYS);
    assert_eq!(config.tool_env(), ["SLURM_CONF_SERVER"]);
    for p in config.profiles() {
        assert_eq!(limits(p), (64, 65_536, 4));
        assert_eq!(
            (p.cpu_flag(), p.extra_srun()),
            (CpuFlag::None, &["--cpu-bind=none".into()][..])
        );
        assert_eq!([p.comment(), p.mpi(), p.interface()], ["project 7", "pmix", "ib0"].map(Some));
        assert_eq!(Vec::from_iter(p.env().values()), [" WARN ", "4"]);
        assert_eq!((p.grace(), p.unschedulable_after()), (seconds(90), None));
        assert_eq!(p.worker_program(), Some(Path::new("/opt/arm/openai4s-cluster")));
    }
}

fn limits(p: &Profile) -> (u32, u64, u32) {
    (p.max_cpus().unwrap().get(), p.max_memory_mb().unwrap().get(), p.max_gpus().unwrap())
}

#[test]
fn limits_default_to_the_profiles_own_values() {
    let config = parse("[profiles.p]\ncpus = 3\ngpus = 2");
    let p = config.profile(None).unwrap();
    assert_eq!(limits(p), (3, 4096, 2));
    assert_eq!((p.grace(), p.unschedulable_after(), p.mpi()), (None, seconds(600), None));
}

#[test]
fn a_run_is_sized_up_to_each_limit_and_a_refusal_names_the_key() {
    let config = parse(LATER_KEYS);
    let p = || config.profile("base").unwrap().clone();
    let count = |count| NonZeroU32::new(count).unwrap();
    let most = p()
        .with_cpus(count(64))
        .and_then(|p| p.with_memory_mb(count(65_536).into())?.with_gpus(4))
        .unwrap();
    assert_eq!((most.cpus().get(), most.memory_mb_per_cpu().get(), most.gpus()), (64, 1024, 4));
    for (refused, key) in [
        (p().with_cpus(count(65)), "`max_cpus`"),
        (p().with_memory_mb(count(65_537).into()), "`max_memory_mb`"),
        (p().with_gpus(5), "`max_gpus`"),
    ] {
        assert!(refused.unwrap_err().to_string().contains(key), "{key}");
    }
    assert_eq!(p().with_mpi("pmi2").unwrap().mpi(), Some("pmi2"));
    assert_eq!(p().with_mpi("none").unwrap().mpi(), None);
    assert_eq!(p().with_mpi("--pty").unwrap_err().code(), "invalid_mpi");
}

#[test]
fn the_sites_settings_can_be_read_despite_a_mistake_in_a_profile() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let text = "[cluster]\ntool_env = 'A'\ndefault_profile = 'p'\n[profiles.p]\ncpus = 0";
    std::fs::write(&file, text).unwrap();
    assert_eq!(Config::load(&file).unwrap_err().code(), "config_invalid_value");
    let config = Config::load_without_profiles(&file).unwrap().unwrap();
    assert_eq!((config.tool_env(), config.profiles()), (&["A".to_owned()][..], &[][..]));
}

#[test]
fn defaults_are_those_of_the_python_module() {
    let config = parse("[profiles.only]");
    assert_eq!((config.name(), config.job_name_prefix()), ("", "openai4s"));
    let intervals = [config.poll_interval(), config.gang_timeout(), config.controller_grace()];
    assert_eq!(intervals.map(|d| d.as_secs()), [10, 300, 120]);
    let p = config.profile(None).unwrap();
    assert_eq!((p.cpus().get(), p.memory_mb().get(), p.gpus(), p.nodes().get()), (1, 4096, 0, 1));
    assert_eq!(
        (p.walltime(), p.max_walltime(), p.max_nodes()),
        (seconds(3600), seconds(3600), p.nodes())
    );
    assert_eq!(
        (p.backend(), p.memory_flag(), p.gpu_flag()),
        (Backend::Slurm, MemoryFlag::Mem, GpuFlag::Gpus)
    );
    assert_eq!((p.partition(), p.qos(), p.account()), (None, None, None));
}

#[test]
fn byte_order_mark_and_line_ends_change_nothing() {
    for text in [PYTHON, EVERY_KEY] {
        for end in ["\r\n", "\r"] {
            assert_eq!(parse(&format!("\u{feff}{}", text.replace('\n', end))), parse(text));
        }
    }
}

#[test]
fn any_toml_spelling_is_read_in_the_files_order() {
    let config = parse(
        "[profiles]\nz.cpus = 0x10\n'gpu.big' = { partition = ' g\\u ' }\nz.gpus = +1_0\n[profiles.a]",
    );
    let names: Vec<_> = config.profiles().iter().map(Profile::name).collect();
    assert_eq!(names, ["z", "gpu.big", "a"]);
    assert_eq!((config.profiles()[0].cpus().get(), config.profiles()[0].gpus()), (16, 10));
    assert_eq!(config.profiles()[1].partition(), Some("g\\u"));
}

#[test]
fn listen_takes_addresses_names_and_ranges() {
    for (text, host, ports) in [
        ("127.0.0.1:0", Some("127.0.0.1"), 0..=0),
        ("login-1:7000", Some("login-1"), 7000..=7000),
        ("[fd00::5]:1-65535", Some("fd00::5"), 1..=65535),
        ("fd00::5", Some("fd00::5"), 0..=0),
        (":7000-7010", None, 7000..=7010),
    ] {
        let config = parse(&format!("cluster.listen = '{text}'"));
        let listen = config.listen().unwrap();
        assert_eq!((listen.host(), listen.ports()), (host, ports));
    }
}

#[test]
fn requests_stay_within_the_profile() {
    let config = parse(EVERY_KEY);
    let p = config.profile(None).unwrap();
    assert_eq!(p.resolve_nodes(None).unwrap().get(), 2);
    assert_eq!(p.resolve_nodes(NonZeroU32::new(8)).unwrap().get(), 8);
    assert_eq!(p.resolve_nodes(NonZeroU32::new(9)).unwrap_err().code(), "too_many_nodes");
    assert_eq!(p.resolve_walltime(None), Ok(seconds(7200)));
    assert_eq!(p.resolve_walltime(seconds(86_400)), Ok(seconds(86_400)));
    assert_eq!(p.resolve_walltime(seconds(86_401)).unwrap_err().code(), "time_too_long");
    assert_eq!(p.resolve_walltime(Duration::ZERO).unwrap_err().code(), "zero_time");
}

#[test]
fn built_in_profile_is_local_and_has_no_time_limit() {
    let config = Config::local();
    let p = config.profile(None).unwrap();
    assert_eq!((p.backend(), p.max_nodes().get()), (Backend::Local, 256));
    assert_eq!(p.resolve_walltime(None), Ok(None));
    assert_eq!(p.resolve_walltime(seconds(1 << 30)), Ok(seconds(1 << 30)));
    assert_eq!(config.public(), parse("").public());
    assert_eq!(config.profile(Some("gpu")).unwrap_err().code(), "unknown_profile");
}

#[cfg(feature = "serde")]
#[test]
fn public_view_has_the_python_modules_shape_and_no_scheduler_names() {
    let json = |text| serde_json::to_string(&parse(text).public()).unwrap();
    assert!(json(PYTHON).starts_with(concat!(
        r#"{"cluster":"lab-cluster","configured":true,"profiles":[{"name":"cpu-interactive","#,
        r#""description":"A few cores for an afternoon.","cpus":4,"memory_mb":8192,"gpus":0,"#,
        r#""walltime_s":14400,"nodes":1},{"name":"gpu-interactive","#
    )));
    assert_eq!(json(""), r#"{"cluster":"","configured":false,"profiles":[]}"#);
    for private in ["queue", "qos", "account"] {
        assert!(!json(EVERY_KEY).contains(private));
    }
}

#[test]
fn loading_anchors_the_work_folder() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(Config::FILE_NAME);
    let home = std::env::home_dir().unwrap();
    for (written, meant) in
        [("work", folder.path().join("work")), ("~/w", home.join("w")), ("/w", "/w".into())]
    {
        std::fs::write(&path, format!("cluster.work_dir = '{written}'")).unwrap();
        assert_eq!(Config::load(&path).unwrap().unwrap().work_dir(), Some(&*meant));
    }
}

#[test]
fn the_manuals_example_loads_and_its_tables_have_every_key() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/manual.md");
    let manual = std::fs::read_to_string(path).unwrap();
    let (example, tables) = manual.split_once("```toml").unwrap().1.split_once("```").unwrap();
    assert_eq!(parse(example).profile(None).unwrap().name(), "train");
    for (key, _) in
        EVERY_KEY.lines().chain(LATER_KEYS.lines()).filter_map(|line| line.split_once(" = "))
    {
        assert!(tables.contains(&format!(" `{key}`")), "{key}");
    }
}
