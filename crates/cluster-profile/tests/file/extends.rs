use crate::parse;
use cluster_profile::Config;

fn refusal(text: &str) -> String {
    let error = Config::parse(text, "site.toml").unwrap_err();
    assert_eq!(error.code(), "config_invalid_value");
    error.to_string()
}

#[test]
fn the_nearest_profile_of_a_chain_decides_each_key_and_each_variable() {
    let config = parse(
        "[profiles]
        c = { extends = 'b', qos = 'c', setup = [], mpi = 'none', env.C = 'c' }
        a = { qos = 'a', partition = 'a', account = 'a', setup = 'a', mpi = 'pmi2', env = { A = 'a', B = 'a' } }
        b = { extends = 'a', partition = 'b', env.B = 'b' }",
    );
    let c = config.profile("c").unwrap();
    assert_eq!(
        [c.account(), c.partition(), c.qos(), c.mpi()],
        [Some("a"), Some("b"), Some("c"), None]
    );
    assert_eq!(Vec::from_iter(c.env().values()), ["a", "b", "c"]);
    assert_eq!(c.setup(), [""; 0]);
}

#[test]
fn an_inherited_limit_gives_way_to_a_raised_value_and_only_a_written_one_is_inherited() {
    let config = parse(
        "[profiles]
        base = { cpus = 4, max_cpus = 16, gpus = 4 }
        large = { extends = 'base', cpus = 32 }
        small = { extends = 'large', cpus = 2, gpus = 1 }",
    );
    let limits = |name| config.profile(name).map(|p| (p.max_cpus().unwrap().get(), p.max_gpus()));
    assert_eq!([limits("large"), limits("small")], [Ok((32, Some(4))), Ok((16, Some(1)))]);
}

#[test]
fn a_contradiction_with_an_inherited_key_is_reported_in_the_profile_that_makes_it() {
    let base = "[profiles.a]\ncpus = 4\nwarn_before_s = 600\n[profiles.b]\nextends = 'a'\n";
    assert!(
        refusal(&format!("{base}max_cpus = 2")).starts_with("site.toml:6: profiles.b.max_cpus")
    );
    assert!(
        refusal(&format!("{base}walltime_s = 60")).starts_with("site.toml:5: profiles.b.extends")
    );
}

#[test]
fn cycles_unknown_names_and_endless_chains_are_explained() {
    let cycle = refusal("[profiles]\nx.extends = 'a'\na.extends = 'b'\nb.extends = 'a'");
    assert!(cycle.contains("cycle: `a` extends `b` extends `a`;"), "{cycle}");
    assert!(refusal("[profiles]\nbase = {}\na.extends = 'bsae'").contains("did you mean `base`?"));
    let chain = |length| {
        let links = (1..length).map(|i| format!("p{i}.extends = 'p{}'\n", i - 1));
        format!("[profiles]\np0.cpus = 2\n{}", String::from_iter(links))
    };
    assert_eq!(parse(&chain(32)).profile("p31").unwrap().cpus().get(), 2);
    assert!(refusal(&chain(33)).contains("more than 32"));
}
