//! The Python program that runs on the node, and the arguments that start it.

pub(crate) const PROGRAM: &str = include_str!("program.py");

/// Makes Python read [`PROGRAM`] from its input, whatever its locale and its variables.
pub(super) fn python_arguments() -> [String; 5] {
    let loader = format!("import sys; exec(sys.stdin.buffer.read({}))", PROGRAM.len());
    ["-I", "-X", "utf8", "-c", &loader].map(str::to_owned)
}
