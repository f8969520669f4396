use slurm_argv::{EnvPolicy, Environment, StepSpec, ToolEnv};

use crate::*;

fn verdict(name: &str) -> &'static str {
    EnvPolicy::default().check(name).map_or_else(|refusal| refusal.code(), |()| "allow")
}

#[test]
fn the_listed_names_get_their_verdicts_for_their_reasons() {
    let rows: Vec<_> = include_str!("fixtures/env-names.tsv").lines().skip(1).collect();
    assert_eq!(rows.len(), 39);
    for row in rows {
        let [name, _, why] = row.split('\t').collect::<Vec<_>>().try_into().unwrap();
        let expected = match why.split(';').next().unwrap() {
            "secret" => "env_secret",
            "loads code" => "env_loads_code",
            "an option to Slurm" => "env_slurm_option",
            _ => "allow",
        };
        assert_eq!(verdict(name), expected, "{name}");
    }
}

#[test]
fn the_rules_reach_names_that_are_on_no_list() {
    let secrets = "WANDB_API_KEY ANTHROPIC_AUTH_TOKEN AWS_SESSION_TOKEN HUGGING_FACE_HUB_TOKEN \
        SSHPASS SMTP_PASS REDIS_URL MONGODB_URI SENTRY_DSN GITLAB_PAT_2 TOKEN1 API_TOKENS KEY \
        stripeKey AZURE_STORAGE_CONNECTION_STRING SLACK_WEBHOOK_URL GPG_PASSPHRASE DBPWD \
        CLIENT_SECRET NPM_AUTH DATA_API_KEY TRAIN_HF_TOKEN PATH_TOKEN GITHUBPAT ACCESSKEYID";
    let code = "ld_preload LD_DEBUG DYLD_LIBRARY_PATH PYTHONHOME R_PROFILE_USER R_ENVIRON RUBYOPT \
        JAVA_TOOL_OPTIONS GIT_ASKPASS BASH_FUNC_x GCONV_PATH";
    let options = "SLURM_CONF SLURM_JWT SQUEUE_STATES SCANCEL_NAME SALLOC_ACCOUNT SLURMD_DEBUG \
        _SLURM_SPANK_OPTION_x";
    let harmless = "PATH PWD OLDPWD HOME MAX_NEW_TOKENS NUM_TOKENS PAD_TOKEN_ID TOKENIZER_NAME \
        TOKENS_PER_BATCH HF_HUB_DISABLE_IMPLICIT_TOKEN API_KEY_FILE SECRETS_DIR PUBLIC_KEY \
        NCCL_IB_PKEY GIT_AUTHOR_NAME PATIENCE PATCH_SIZE BYPASS_CACHE NUM_PASSES WANDB_BASE_URL \
        MASTER_ADDR CONDA_DEFAULT_ENV VIRTUAL_ENV WORLD_SIZE BUILD_DIR LDFLAGS SLURMISH _ KEYWORDS";
    let groups = [
        (secrets, "env_secret"),
        (code, "env_loads_code"),
        (options, "env_slurm_option"),
        (harmless, "allow"),
    ];
    for (names, expected) in groups {
        for name in names.split(' ') {
            assert_eq!(verdict(name), expected, "{name}");
        }
    }
    for name in ["", "1A", "A B", "A=b", "A,ALL", "É", "A\n", &"A".repeat(256)] {
        assert_eq!(verdict(name), "env_invalid_name", "{name:?}");
    }
}

#[test]
fn an_exception_is_for_one_exact_name() {
    let policy = EnvPolicy::allowing(["LD_LIBRARY_PATH", "bad name"]);
    policy.check("LD_LIBRARY_PATH").unwrap();
    for name in ["ld_library_path", "LD_PRELOAD", "bad name"] {
        policy.check(name).unwrap_err();
    }
}

#[test]
fn a_secret_may_be_passed_as_one_but_code_and_options_may_not() {
    let policy = EnvPolicy::default();
    policy.check_secret("HF_TOKEN").unwrap();
    for name in ["LD_PRELOAD", "LD_TOKEN", "SLURM_JWT", "1"] {
        policy.check_secret(name).unwrap_err();
    }
}

#[test]
fn no_value_shows_in_a_refusal_a_command_line_or_debug() {
    let mut env = Environment::new();
    for (name, value) in [("HF_TOKEN", "hunter2"), ("A=hunter2", ""), ("A", "hunter2\0")] {
        let refusal = env.set(name, value).unwrap_err();
        assert!(!format!("{refusal} {refusal:?}").contains("hunter2"));
    }
    env.set("MODE", "hunter2").unwrap();
    let spec = job().environment(env.clone()).build().unwrap();
    let step = StepSpec::builder(id("1"), ["true"]).environment(env).build().unwrap();
    let tools = tools().with("SLURM_JWT", "hunter2");
    let (sbatch, srun) = (spec.sbatch(&tools, "/env"), step.srun(&tools, None));
    assert!(
        !format!("{spec:?} {step:?} {tools:?} {sbatch} {sbatch:?} {srun} {srun:?}")
            .contains("hunter2")
    );
}

#[test]
fn the_size_limit_counts_a_replaced_value_once() {
    let (mut env, value) = (Environment::new(), "x".repeat(131_069));
    (0..20).for_each(|_| env.set("A", &value).unwrap());
    env.set("AB", &value).unwrap_err();
    "BCDEFGH".chars().for_each(|name| env.set(name.to_string(), &value).unwrap());
    assert_eq!(env.set("I", &value).unwrap_err().code(), "env_invalid_value");
}

#[test]
fn the_export_file_has_the_jobs_variables_and_what_srun_needs() {
    let caller = ToolEnv::new([("PATH", "/a"), ("SLURM_CONF", "/c"), ("HOME", "/h")]);
    assert_eq!(
        job().build().unwrap().export_file(&caller),
        b"PATH=/a\0SLURM_CONF=/c\0SLURM_JOB_NAME=job\0"
    );
    let mut env = Environment::new();
    env.set("PATH", "/b").unwrap();
    let elsewhere = job().environment(env).cluster("beta".parse::<ClusterName>().unwrap());
    assert_eq!(elsewhere.build().unwrap().export_file(&caller), b"PATH=/b\0SLURM_JOB_NAME=job\0");
}

#[test]
fn a_variable_that_would_be_lost_or_steer_srun_is_refused() {
    let with = |name| {
        let mut env = Environment::with_policy(EnvPolicy::allowing([name]));
        env.set(name, "1").map(|()| env).unwrap()
    };
    assert_eq!(job().environment(with("DISPLAY")).build().unwrap_err().code(), "env_dropped");
    let step = StepSpec::builder(id("1"), ["true"]).environment(with("SLURM_CLUSTERS"));
    assert_eq!(step.build().unwrap_err().code(), "env_slurm_option");
}
