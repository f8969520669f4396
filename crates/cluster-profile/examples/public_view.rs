//! Prints the public view of a `cluster.toml` as JSON: `public_view PATH`.

use cluster_profile::Config;
use std::error::Error;
use std::io::{Write, stdout};

fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args_os().nth(1).unwrap_or(Config::FILE_NAME.into());
    let config = Config::load(path).map_err(|error| error.to_string())?;
    let view = config.unwrap_or_else(Config::local).public();
    Ok(writeln!(stdout(), "{}", serde_json::to_string(&view)?)?)
}
