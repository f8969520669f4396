//! What a `cluster.toml` means, and what is refused.
#![cfg(test)]

mod extends;
mod meaning;
mod refusals;

use cluster_profile::Config;

const PYTHON: &str = include_str!("fixtures/python.toml");
const EVERY_KEY: &str = include_str!("fixtures/every-key-0.1.toml");
const LATER_KEYS: &str = include_str!("fixtures/later-keys.toml");

fn parse(text: &str) -> Config {
    Config::parse(text, "site.toml").unwrap()
}
