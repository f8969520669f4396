/// The Slurm command that printed a text. The same column name or message can mean different things
/// in two commands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Tool {
    /// `sacct`, or slurmrestd's `/slurmdb` replies.
    Sacct,
    /// `sbatch`.
    Sbatch,
    /// `scancel`.
    Scancel,
    /// `scontrol`.
    Scontrol,
    /// `sinfo`.
    Sinfo,
    /// `squeue`, or slurmrestd's `/slurm` replies.
    Squeue,
    /// `srun`.
    Srun,
}
