//! An accepted `cluster.toml` means what the `toml` crate's own values say, whatever its line ends.
//! A profile takes each key from the nearest profile that it extends.
//! A refusal names a line of the file, and is safe to print.
#![no_main]

use std::collections::BTreeSet;
use std::iter::successors;

use cluster_profile::Config;
use libfuzzer_sys::fuzz_target;

fuzz_target!(|text: &str| {
    let unix = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    let config = match Config::parse(text, "f") {
        Ok(config) => config,
        Err(error) => {
            let line = error.location().unwrap().line;
            assert!((1..=unix.split('\n').count()).contains(&line));
            assert!(!error.to_string().contains(char::is_control), "{error:?}");
            return;
        }
    };
    let windows = format!("\u{feff}{}", unix.replace('\n', "\r\n"));
    assert_eq!(Config::parse(&windows, "f").unwrap(), config);

    let table: toml::Table = unix.parse().unwrap();
    let written = table.get("profiles").map(|profiles| profiles.as_table().unwrap());
    assert_eq!(config.profiles().len(), written.map_or(0, toml::Table::len));
    for (profile, public) in config.profiles().iter().zip(config.public().profiles) {
        let tables = written.unwrap();
        let parent = |table: &&toml::Value| Some(&tables[table.get("extends")?.as_str()?.trim()]);
        let chain: Vec<_> = successors(Some(&tables[profile.name()]), parent).collect();
        let nearest = |key: &str| chain.iter().find_map(|table| table.get(key));
        let number = |key, default| nearest(key).map_or(default, |n| n.as_integer().unwrap());
        let text = |key| nearest(key).map(|text| text.as_str().unwrap().trim());
        assert_eq!(number("cpus", 1), public.cpus.into());
        assert_eq!(number("gpus", 0), public.gpus.into());
        assert_eq!(number("nodes", 1), public.nodes.into());
        assert_eq!(number("memory_mb", 4096), public.memory_mb as i64);
        assert_eq!(number("walltime_s", 3600), public.walltime_s as i64);
        assert_eq!([text("partition"), text("qos")], [profile.partition(), profile.qos()]);
        let variables = chain.iter().filter_map(|table| table.get("env")?.as_table());
        let names = BTreeSet::from_iter(variables.flat_map(toml::Table::keys));
        assert!(profile.env().keys().eq(names));
        assert_eq!(config.profile(Some(profile.name())), Ok(profile));
        assert!(profile.resolve_nodes(None).is_ok());
        assert!(profile.resolve_walltime(profile.walltime()).is_ok());
    }
});
