//! sbatch, and what may be concluded from its reply.

use bounded_command::{Cancel, Command, Ending, Output};
use slurm_argv::{Invocation, JobRef, JobSpec, Tool};
use slurm_parse::{ErrorClass, Submitted};

use crate::broker::lost;
use crate::error::one_line;
use crate::export::ExportFile;
use crate::{Broker, Error};

/// What came of a submission. No fourth answer can exist, so match all three.
#[derive(Clone, Debug)]
#[must_use]
pub enum Submission {
    /// The job exists.
    Created(JobRef),
    /// No job was made. If the error [is transient](Error::is_transient), submit again later.
    Rejected(Error),
    /// A job may exist, or may still land. Look for its name with [`Broker::find`].
    Unknown(Error),
}

impl Broker {
    /// Submits a job, once.
    pub fn submit(&self, job: &JobSpec, cancel: &Cancel) -> Submission {
        let (file, call, command) = match self.prepare(job, false) {
            Ok(prepared) if !cancel.is_cancelled() => prepared,
            Ok(_) => return Submission::Rejected(Error::Cancelled { tool: Tool::Sbatch }),
            Err(error) => return Submission::Rejected(error),
        };
        let output = self.output(&call, command, cancel);
        drop(file);
        match output {
            Ok(output) => self.conclude(job, &output),
            Err(
                error @ (bounded_command::Error::NotFound { .. }
                | bounded_command::Error::Spawn { .. }),
            ) => Submission::Rejected(lost(Tool::Sbatch, error)),
            Err(error) => Submission::Unknown(lost(Tool::Sbatch, error)),
        }
    }

    /// Asks whether Slurm would accept a job, and returns its estimate of when and where the job
    /// would start, as a sentence. No job is made.
    ///
    /// # Errors
    /// If it would not, or could not be asked.
    pub fn test_only(&self, job: &JobSpec, cancel: &Cancel) -> Result<String, Error> {
        let (_file, call, command) = self.prepare(job, true)?;
        Ok(one_line(&self.finish(&call, command, cancel)?.stderr.bytes))
    }

    fn prepare(
        &self,
        job: &JobSpec,
        test: bool,
    ) -> Result<(ExportFile, Invocation, Command), Error> {
        let sbatch = self.locate(Tool::Sbatch)?;
        let file = ExportFile::new(&job.export_file(&self.env));
        let file = file.map_err(|error| Error::io(Tool::Sbatch, error))?;
        let render = if test { JobSpec::test_only } else { JobSpec::sbatch };
        let call = render(job, &self.env, file.path());
        let command = file.command(&sbatch, &call);
        Ok((file, call, command))
    }

    fn conclude(&self, job: &JobSpec, output: &Output) -> Submission {
        let id = read_id(job, &output.stdout.bytes);
        let Err(error) = self.judge(Tool::Sbatch, output.ending, &output.stderr.bytes) else {
            return id.map_or_else(Submission::Unknown, Submission::Created);
        };
        let spoke_fully = matches!(output.ending, Ending::Exited(_)) && !output.stderr.truncated;
        let refused = error.class().is_some_and(|class| made_no_job(class, &output.stderr.bytes));
        if spoke_fully && refused && id.is_err() {
            Submission::Rejected(error)
        } else {
            Submission::Unknown(error)
        }
    }
}

fn read_id(job: &JobSpec, stdout: &[u8]) -> Result<JobRef, Error> {
    let read = || -> Result<JobRef, Box<dyn std::error::Error>> {
        let reply: Submitted = String::from_utf8_lossy(stdout).parse()?;
        let cluster = reply.cluster().map(str::parse).transpose()?;
        // The name as it was asked, so that ids compare equal to those that a lookup gives.
        Ok(JobRef::new(reply.number())?.on_cluster(job.cluster().cloned().or(cluster)))
    };
    read().map_err(|problem| Error::unreadable(Tool::Sbatch, problem))
}

fn made_no_job(class: ErrorClass, stderr: &[u8]) -> bool {
    let says = |words: &str| memchr::memmem::find(stderr, words.as_bytes()).is_some();
    // Authentication can also fail on the reply. A request that could not be signed was not sent.
    let unsent = says("Munge encode failed") && !says("Munge decode failed");
    // sbatch says this when it cannot read its options, under whatever name it was started.
    let misspelled = says("Try \"sbatch --help\"");
    !class.may_have_acted()
        || class == ErrorClass::Other && misspelled
        || class == ErrorClass::Authentication && unsent
}
