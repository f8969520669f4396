//! No text in any field adds an option, a directive or a command. A real shell is the judge.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::process::Command;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use slurm_argv::{Environment, ExtraOptions, GpuFlag, Gpus, Launcher, StepSpec, Word};

use crate::*;

const PIECES: &[&str] = &[
    "'",
    "\"",
    "\\",
    "\n",
    "\r",
    " ",
    ":",
    ",",
    "=",
    ";",
    "%j",
    "-",
    "--",
    "--wait",
    "-J",
    "H",
    "a",
    "job",
    "mail-user",
    "$(echo x)",
    "`",
    "*",
    "\n#SBATCH --array=0-3\n",
    "ALL",
    "é",
];

fn text() -> impl Strategy<Value = OsString> {
    let piece = prop_oneof![
        8 => prop::sample::select(PIECES).prop_map(|piece| piece.as_bytes().to_vec()),
        1 => (1..=255_u8).prop_map(|byte| vec![byte]),
    ];
    prop::collection::vec(piece, 0..5).prop_map(|pieces| OsString::from_vec(pieces.concat()))
}

fn words() -> impl Strategy<Value = Vec<OsString>> {
    prop::collection::vec(text(), 1..6)
}

fn config(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() }
}

fn echo(words: &[OsString]) -> Vec<OsString> {
    ["printf", r"%s\0"].map(OsString::from).into_iter().chain(words.to_vec()).collect()
}

fn assert_echoes(argv: &[OsString], words: &[OsString]) {
    let printed = Command::new(&argv[0]).args(&argv[1..]).output().unwrap().stdout;
    let expected: Vec<u8> =
        words.iter().flat_map(|word| [word.as_bytes(), b"\0"].concat()).collect();
    assert_eq!(printed, expected);
}

/// The command that srun would run. It may hold no lone colon, at which srun would split it.
fn after_srun(args: &[OsString]) -> &[OsString] {
    assert!(!args.contains(&":".into()));
    &args[args.iter().position(|arg| arg == "--").unwrap() + 1..]
}

fn option_names(call: &Invocation) -> Vec<&[u8]> {
    call.args()
        .iter()
        .map(|arg| arg.as_bytes().split(|byte| *byte == b'=').next().unwrap())
        .collect()
}

fn with_text_in(field: usize, text: &OsStr) -> Option<JobSpec> {
    let path = || [OsStr::new("/"), text].into_iter().collect::<OsString>();
    let script = || Script::command(["true"]).unwrap();
    let job = match (field, text.to_str()) {
        (0, _) => job().chdir(path()),
        (1, _) => job().stdout(path()),
        (2, _) => job().stderr(path()),
        (3, text) => job().comment(text?),
        (4, text) => job().partition(text?),
        (5, text) => job().qos(text?),
        (6, text) => job().account(text?),
        (7, text) => job().constraint(text?),
        (8, text) => job().reservation(text?),
        (9, text) => job().cluster(text?.parse::<ClusterName>().ok()?),
        (10, text) => job().gpus(Gpus::new(GpuFlag::Gres, count(1)).model(text?)),
        (11, text) => job().extra(ExtraOptions::parse(["--mail-user", text?]).ok()?),
        (_, text) => JobSpec::builder(text?.parse().ok()?, script()),
    };
    job.build().ok()
}

proptest! {
    #![proptest_config(config(2000))]

    #[test]
    fn a_fields_text_adds_no_option_and_no_directive(field in 0..13_usize, text in text()) {
        let Some(spec) = with_text_in(field, &text) else { return Ok(()) };
        let plain = with_text_in(field, "x".as_ref()).unwrap().sbatch(&tools(), "/env");
        let call = spec.sbatch(&tools(), "/env");
        prop_assert_eq!(option_names(&call), option_names(&plain));
        prop_assert!(Script::new(call.stdin()).is_ok());
        prop_assert!(!call.to_string().contains(char::is_control));
    }

    #[test]
    fn a_value_adds_no_variable(value in text()) {
        let mut env = Environment::new();
        env.set("A", &value).unwrap();
        let spec = job().environment(env).build().unwrap();
        let rest = job().build().unwrap().export_file(&tools());
        prop_assert_eq!(spec.export_file(&tools()), [b"A=", value.as_bytes(), b"\0", &rest].concat());
        prop_assert_eq!(spec.sbatch(&tools(), "/env"), sbatch(job()));
    }

    #[test]
    fn extra_words_are_whole_options_that_repeat_none_of_ours(words in words()) {
        let words = words.iter().take(2).map(|word| format!("-{}", word.display()));
        let Ok(extra) = ExtraOptions::parse(words) else { return Ok(()) };
        let (plain, call) = (sbatch(job()), sbatch(job().extra(extra)));
        let ours = option_names(&plain);
        for name in option_names(&call).into_iter().skip(ours.len()) {
            prop_assert!(name.starts_with(b"--") && !ours.iter().any(|own| own.starts_with(name)));
        }
    }
}

proptest! {
    #![proptest_config(config(100))]

    #[test]
    fn a_scripts_words_and_folder_add_no_command(words in words(), folder in text()) {
        let parent = tempfile::tempdir().unwrap();
        let folder = parent.path().join([OsStr::new("x"), &folder].into_iter().collect::<OsString>());
        std::fs::create_dir_all(&folder).unwrap();
        let job = JobSpec::builder("job".parse().unwrap(), Script::command(echo(&words)).unwrap());
        let script = OsString::from_vec(sbatch(job.chdir(folder)).stdin().to_vec());
        assert_echoes(&["sh".into(), "-c".into(), script], &words);
    }

    #[test]
    fn a_steps_words_add_no_command(mut words in words(), colon: bool) {
        words.extend(colon.then(|| ":".into()));
        let step = StepSpec::builder(id("1"), echo(&words)).chdir("/").build().unwrap();
        assert_echoes(after_srun(step.srun(&tools(), None).args()), &words);
        let launched = Launcher::new(count(2)).words(echo(&words)).into_iter();
        let literal = |word| if let Word::Literal(text) = word { text } else { unreachable!() };
        assert_echoes(after_srun(&launched.map(literal).collect::<Vec<_>>()), &words);
    }
}
