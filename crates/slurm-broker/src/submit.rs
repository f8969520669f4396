//! sbatch, and what may be concluded from its reply.

use std::fs::File;
use std::io::Read;

use bounded_command::{Cancel, Ending, Output};
use slurm_argv::{Invocation, JobRef, JobSpec, Sbatch, Tool};
use slurm_parse::{Stderr, Submitted};

use crate::broker::{Broker, command_error};
use crate::error::{Error, one_line};

/// The result of a submission. No other result is possible, so match all three.
#[derive(Clone, Debug)]
#[must_use]
pub enum Submission {
    /// The job exists.
    Created(JobRef),
    /// No job was created. If the error [is transient](Error::is_transient), submit again later.
    Rejected(Error),
    /// A job may have been created, or may still appear. Look for it with [`Broker::find`].
    Unknown(Error),
}

impl Broker {
    /// Submits a job with one call to sbatch. It never retries.
    ///
    /// ```
    /// use slurm_broker::slurm_argv::{JobSpec, Script};
    /// use slurm_broker::{Broker, Cancel, Submission};
    ///
    /// let job = JobSpec::builder("hello-7f3a9c".parse()?, Script::command(["hostname"])?).build()?;
    /// // There is no sbatch on this PATH, so it is certain that no job exists.
    /// let broker = Broker::new([("PATH", "/nowhere")]);
    /// assert!(matches!(broker.submit(&job, &Cancel::new()), Submission::Rejected(_)));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn submit(&self, job: &JobSpec, cancel: &Cancel) -> Submission {
        let call = self.sbatch_invocation(job);
        let command = match self.command(&call) {
            Ok(command) if !cancel.is_cancelled() => command,
            Ok(_) => return Submission::Rejected(Error::Cancelled { tool: Tool::Sbatch }),
            Err(error) => return Submission::Rejected(error),
        };
        match self.output(&call, command, cancel) {
            Ok(output) => self.read_reply(job, &output),
            Err(
                error @ (bounded_command::Error::NotFound { .. }
                | bounded_command::Error::Spawn { .. }),
            ) => Submission::Rejected(command_error(Tool::Sbatch, error)),
            Err(error) => Submission::Unknown(command_error(Tool::Sbatch, error)),
        }
    }

    /// Asks whether Slurm would accept a job, without creating it. Returns Slurm's estimate of when
    /// and where the job would start, as a sentence.
    ///
    /// # Errors
    /// If Slurm would refuse the job, or could not be asked.
    pub fn test_only(&self, job: &JobSpec, cancel: &Cancel) -> Result<String, Error> {
        let call = self.sbatch(job).test_only(true).invocation(&self.env);
        Ok(one_line(&self.run(&call, cancel)?.stderr.bytes))
    }

    /// Returns the call that [`submit`](Self::submit) would make, without running anything.
    pub fn sbatch_invocation(&self, job: &JobSpec) -> Invocation {
        self.sbatch(job).invocation(&self.env)
    }

    fn sbatch<'a>(&self, job: &'a JobSpec) -> Sbatch<'a> {
        let mut start = [0; 2];
        let file = self.locate(Tool::Sbatch).ok().and_then(|path| File::open(path).ok());
        let is_read = file.is_some_and(|mut file| file.read_exact(&mut start).is_ok());
        Sbatch::new(job).through_script(is_read && start == *b"#!")
    }

    fn read_reply(&self, job: &JobSpec, output: &Output) -> Submission {
        let id = read_id(job, &output.stdout.bytes);
        let Err(error) = self.check_ending(Tool::Sbatch, output.ending, &output.stderr.bytes)
        else {
            return id.map_or_else(Submission::Unknown, Submission::Created);
        };
        let is_stderr_complete =
            matches!(output.ending, Ending::Exited(_)) && !output.stderr.truncated;
        let refused = Stderr::new(&output.stderr.bytes).proves_no_job();
        if is_stderr_complete && refused && id.is_err() {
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
