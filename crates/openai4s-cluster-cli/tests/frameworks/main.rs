//! Real frameworks on real Slurm, started by the commands of `docs/recipes.md`.
#![cfg(test)]

mod cluster;

use std::fs;
use std::os::unix::fs::symlink;

use cluster::{Cluster, installed, isolated};

const RECIPES: &str = include_str!("../../docs/recipes.md");
const PYTORCH: &str = include_str!("../../docs/pytorch.md");
const FOUR_RANKS: &str = "openai4s-cluster run --nodes 2 --procs-per-node 2 --no-label";

/// The first code block in this language below a heading of the page.
fn block<'a>(page: &'a str, heading: &str, language: &str) -> Option<&'a str> {
    let (_, rest) = page.split_once(&format!("\n## {heading}\n")).unwrap();
    let section = rest.split("\n## ").next()?;
    Some(section.split_once(&format!("```{language}\n"))?.1.split_once("```")?.0)
}

/// Saves the recipe's program, runs its command, and expects its output.
#[track_caller]
fn follow_recipe(cluster: &Cluster, heading: &str) {
    let block_in = |language| block(RECIPES, heading, language);
    cluster.write("sum.py", block(PYTORCH, "Run a script", "python").unwrap());
    if let Some(program) = block_in("python").or(block_in("c")) {
        // Its first line is a comment with the file's name.
        cluster.write(program.split_whitespace().nth(1).unwrap(), program);
    }
    cluster.configure(block_in("toml").unwrap_or_default());
    let expected = Vec::from_iter(block_in("text").unwrap().lines());
    assert_eq!(cluster.lines(block_in("sh").unwrap()), expected);
}

#[test]
#[ignore = "needs root, Slurm and .ci/install-frameworks"]
fn pytorch_forms_one_group() {
    isolated("", |cluster| follow_recipe(cluster, "PyTorch"));
}

#[test]
#[ignore = "needs root, Slurm and .ci/install-frameworks"]
fn a_rank_can_start_torchrun_and_a_rank_without_it_has_the_same_variables() {
    isolated("", |cluster| {
        follow_recipe(cluster, "torchrun");
        let print = "echo $RANK $WORLD_SIZE $LOCAL_RANK $LOCAL_WORLD_SIZE $GROUP_RANK \
            $GROUP_WORLD_SIZE $ROLE_NAME $ROLE_RANK $ROLE_WORLD_SIZE $TORCHELASTIC_RESTART_COUNT \
            $TORCHELASTIC_MAX_RESTARTS $TORCH_NCCL_ASYNC_ERROR_HANDLING $OMP_NUM_THREADS";
        cluster.write("print.sh", print);
        let torchrun = block(RECIPES, "torchrun", "sh").unwrap();
        let theirs = cluster.lines(&torchrun.replace("sum.py", "--no-python sh print.sh"));
        assert_eq!(theirs.len(), 4);
        assert_eq!(cluster.lines(&format!("{FOUR_RANKS} -- sh print.sh")), theirs);
    });
}

#[test]
#[ignore = "needs root, Slurm and .ci/install-frameworks"]
fn lightning_gives_each_rank_its_own_samples_and_its_detectors_agree() {
    let check = "
from lightning.fabric.plugins.environments import SLURMEnvironment, TorchElasticEnvironment
seen = set()
for launcher in SLURMEnvironment(), TorchElasticEnvironment():
    assert launcher.detect()
    launcher.validate_settings(num_devices=2, num_nodes=2)
    place = launcher.global_rank(), launcher.local_rank(), launcher.node_rank()
    seen.add((place, launcher.world_size(), launcher.main_address, launcher.main_port))
assert len(seen) == 1, seen
";
    isolated("", |cluster| {
        // Both in one run, because importing Lightning takes most of the time.
        let block_in = |language| block(RECIPES, "Lightning", language).unwrap();
        cluster.write("fit.py", &[block_in("python"), check].concat());
        assert_eq!(cluster.lines(block_in("sh")), Vec::from_iter(block_in("text").lines()));
    });
}

#[test]
#[ignore = "needs root, Slurm and .ci/install-frameworks"]
fn accelerate_gathers_from_every_rank() {
    isolated("", |cluster| follow_recipe(cluster, "accelerate"));
}

#[test]
#[ignore = "needs root, Slurm and .ci/install-frameworks"]
fn jax_initializes_without_arguments() {
    isolated("", |cluster| follow_recipe(cluster, "JAX"));
}

#[test]
#[ignore = "needs root, Slurm and .ci/install-frameworks"]
fn mpich_is_one_world_only_when_asked_and_its_abort_is_a_ranks_failure() {
    isolated("MpiDefault=pmi2", |cluster| {
        follow_recipe(cluster, "MPI");
        let ours = cluster.lines(&format!("{FOUR_RANKS} --mpi pmi2 -- ./sum"));
        assert_eq!(ours, cluster.lines("srun -N2 --ntasks-per-node=2 ./sum"));
        let alone = cluster.lines(&format!("{FOUR_RANKS} -- ./sum"));
        assert_eq!(alone, ["rank 0 of 1: the sum is 1"; 4]);

        let abort = "if (rank == 3) MPI_Abort(MPI_COMM_WORLD, 7); int share";
        cluster.write("abort.c", &block(RECIPES, "MPI", "c").unwrap().replace("int share", abort));
        let output =
            cluster.output(&format!("mpicc -o abort abort.c; {FOUR_RANKS} --mpi pmi2 -- ./abort"));
        assert_eq!(output.status.code(), Some(7), "{output:?}");
        assert!(String::from_utf8_lossy(&output.stderr).contains("MPI_Abort"), "{output:?}");
    });
}

#[test]
#[ignore = "needs root, Slurm and .ci/install-frameworks"]
fn setup_activates_a_conda_environment() {
    isolated("", |cluster| {
        cluster.path.retain(|folder| !folder.join("python").exists() || folder.starts_with("/usr"));
        fs::create_dir(cluster.home.path().join("envs")).unwrap();
        symlink(installed("torch"), cluster.home.path().join("envs/train")).unwrap();
        follow_recipe(cluster, "A module or conda environment");
    });
}
