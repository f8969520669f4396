//! The Python program that runs on the node, and the arguments that start it.

pub(crate) const PROGRAM: &str = include_str!("program.py");

/// Makes Python read [`PROGRAM`] from its input, whatever its locale and its variables.
pub(super) fn python_arguments() -> [String; 5] {
    let loader = format!("import sys; exec(sys.stdin.buffer.read({}))", PROGRAM.len());
    ["-I", "-X", "utf8", "-c", &loader].map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::PROGRAM;

    /// Starts 40 shells, each the child of the last, and prints the order in which they get SIGTERM.
    const NESTED_SHELLS: &str = r#"
import os, subprocess, sys
node = {"__name__": "node"}
exec(sys.argv[1], node)
script = 'echo $$; /bin/true; /bin/true; /bin/true; [ $1 = 40 ] && exec sleep 600; sh -c "$0" "$0" $(($1 + 1)); :'
top = subprocess.Popen(["sh", "-c", script, script, "1"], stdout=subprocess.PIPE, start_new_session=True)
depths = {int(top.stdout.readline()): depth for depth in range(40)}
kill = os.kill
def noting_kill(pid, number):
    if pid in depths:
        print(depths.pop(pid))
    kill(pid, number)
os.kill = noting_kill
node["end_descendants"](top.pid, 5)
"#;

    #[test]
    #[ignore = "needs python3"]
    fn a_script_is_signalled_before_its_children() {
        let output = Command::new("python3").args(["-c", NESTED_SHELLS, PROGRAM]).output().unwrap();
        let in_order: String = (0..40).map(|depth| format!("{depth}\n")).collect();
        assert_eq!(String::from_utf8_lossy(&output.stdout), in_order, "{output:?}");
    }
}
