//! The calls that submit a run, exactly once however often the link is cut.

use std::ffi::{OsStr, OsString};
use std::sync::Arc;

use openai4s_cluster::portable::{OsText, PortableRequest};
use openai4s_cluster::{Cancel, Key, Request, RunId, SubmitOutcome, Submitted};
use serde_json::json;

use super::call::{Call, Caller, InputSource};
use super::remote::Remote;
use crate::error::Error;
use crate::protocol::message::from_value;
use crate::protocol::method::{ClientRequest, Method, RemoteWarning, Rerun, StdinKind};
use crate::sync::unblock;
use crate::upload::pack::Upload;

/// How [`Remote::rerun`] differs from the earlier run. The default changes nothing.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RerunOptions {
    key: Option<Key>,
    after: Vec<RunId>,
    more_secrets: Vec<OsString>,
}

impl RerunOptions {
    /// Makes the rerun itself safe to repeat: the same key gives the same new run.
    pub fn key(self, key: impl Into<Option<Key>>) -> Self {
        Self { key: key.into(), ..self }
    }

    /// Waits for these runs, if there are any, in place of those that the earlier run waited for.
    pub fn after_all(self, runs: impl IntoIterator<Item = RunId>) -> Self {
        Self { after: runs.into_iter().collect(), ..self }
    }

    /// Passes one more of the caller's variables as a secret, beside those that the run recorded.
    pub fn inherit_secret(mut self, name: impl AsRef<OsStr>) -> Self {
        self.more_secrets.push(name.as_ref().to_owned());
        self
    }
}

/// The key that a submission is repeated with.
pub(super) struct SubmissionKey {
    pub(super) key: Key,
    /// Whether we made it up, so that a run which has it can only be this submission's.
    is_ours: bool,
}

impl SubmissionKey {
    pub(super) fn given_or_new(given: Option<Key>) -> Result<Self, Error> {
        if let Some(key) = given {
            return Ok(Self { key, is_ours: false });
        }
        let mut random = [0; 12];
        getrandom::fill(&mut random).map_err(|cause| Error::io("make a key", cause))?;
        Ok(Self { key: format!("remote-{}", hex::encode(random)).parse()?, is_ours: true })
    }

    /// Makes a call that submits a run with this key.
    pub(super) async fn submit(
        self,
        caller: &mut Caller,
        method: &Method,
        inputs: &[InputSource],
    ) -> Result<Submitted, Error> {
        let mut submitted: Submitted = match caller.call_with(method, inputs, |_| Ok(())).await {
            Ok(answer) => answer.result()?,
            // A pinned file has changed since an earlier try, which made the run.
            Err(Error::Cluster { code, run: Some(run), .. })
                if self.is_ours && code == "key_conflict" =>
            {
                from_value(json!({ "run": run, "outcome": SubmitOutcome::Created }))?
            }
            // A refusal is final. Any other error leaves open what an unanswered call has done.
            Err(error) if caller.was_cut && !is_refusal(&error) => {
                return Err(Error::SubmissionUnknown { key: self.key, cause: error.into() });
            }
            Err(error) => return Err(error),
        };
        if self.is_ours && submitted.outcome == SubmitOutcome::Existing {
            submitted.outcome = SubmitOutcome::Created;
        }
        Ok(submitted)
    }
}

/// Returns `true` for an error that the same call would have met on any earlier connection too.
fn is_refusal(error: &Error) -> bool {
    use openai4s_cluster::ErrorKind::{Conflict, InvalidInput, NotFound};
    matches!(error.kind(), InvalidInput | NotFound | Conflict)
}

impl Remote {
    /// Submits the request as a detached run. A request without a key gets a random one, with
    /// which it is repeated after a cut, so there is never a second run.
    ///
    /// Variables that the request names, and its snapshot, are read on this machine. Its folder,
    /// its other pins and [`inherit_all_env`](Request::inherit_all_env) refer to the host. If the
    /// host cannot be reached again, the call fails with [`Error::SubmissionUnknown`].
    pub fn submit(&self, request: &Request) -> Call<Submitted> {
        let (remote, request, mut caller) =
            (self.clone(), request.clone(), Caller::new(&self.link));
        Call::changing(caller.stop.clone(), async move {
            let (mut request, inputs) = remote.prepare(request, &caller.stop).await?;
            let key = SubmissionKey::given_or_new(request.options.key.take())?;
            request.options.key = Some(key.key.clone());
            key.submit(&mut caller, &Method::Submit { request }, &inputs).await
        })
    }

    /// Submits the request of an earlier run as a new run, exactly once. The values of its secrets
    /// are read again from this machine's variables.
    pub fn rerun(&self, run: &RunId, options: RerunOptions) -> Call<Submitted> {
        let (remote, run, mut caller) = (self.clone(), run.clone(), Caller::new(&self.link));
        Call::changing(caller.stop.clone(), async move {
            let recorded: Vec<OsText> =
                caller.call(&Method::SecretNames { run: run.clone() }).await?.result()?;
            let more_secrets = Vec::from_iter(options.more_secrets.into_iter().map(OsText));
            let value = |name: &OsText| Some((name.clone(), OsText::new(remote.variable(name)?)));
            let variables = recorded.iter().chain(&more_secrets).filter_map(value).collect();
            let (key, after) = (SubmissionKey::given_or_new(options.key)?, options.after);
            let rerun = Rerun { run, key: Some(key.key.clone()), after, more_secrets, variables };
            key.submit(&mut caller, &Method::Rerun(rerun), &[]).await
        })
    }

    /// Returns what the user of this request should be told before it runs, such as the names of
    /// withheld variables. It fails if the request does not fit its profile.
    pub fn warnings(&self, request: &Request) -> Call<Vec<RemoteWarning>> {
        let request =
            self.with_variables(PortableRequest { sweep: None, ..request.clone().into() });
        let from_login = request.options.inherit_all_env.then(|| RemoteWarning {
            code: "env_from_login".to_owned(),
            message: format!(
                "the run inherits the environment of your login on {}, and not this machine's",
                self.host()
            ),
        });
        let warnings = self.read(Method::Warnings { request }, |answer| answer.result::<Vec<_>>());
        Call::reading(async { Ok(from_login.into_iter().chain(warnings.await?).collect()) })
    }

    /// Returns a description, for people, of what would be executed for the request.
    pub fn describe(&self, request: &Request) -> Call<String> {
        let (remote, request, mut caller) =
            (self.clone(), request.clone(), Caller::new(&self.link));
        Call::reading(async move {
            let (request, inputs) = remote.prepare(request, &caller.stop).await?;
            caller.call_with(&Method::Describe { request }, &inputs, |_| Ok(())).await?.result()
        })
    }

    /// Reads what the request takes from this machine. The snapshot's files are only listed.
    pub(super) async fn prepare(
        &self,
        request: Request,
        stop: &Cancel,
    ) -> Result<(ClientRequest, Vec<InputSource>), Error> {
        let mut options = PortableRequest::from(request);
        let mut inputs = Vec::<InputSource>::new();
        let sweep_follows = options.sweep.is_some();
        if let Some(sweep) = options.sweep.take() {
            let failed = |cause| Error::io("send the sweep", cause);
            inputs.push(Arc::new(move |sink| serde_json::to_writer(sink, &sweep).map_err(failed)));
        }
        if options.snapshot.is_some() {
            let (excluded, stop) = (self.local_data_folders(), stop.clone());
            let list = move || Ok((Upload::list(&mut options, &excluded, &stop)?, options));
            let upload;
            (upload, options) = unblock(list).await?;
            if let Some(upload) = upload {
                inputs.push(Arc::new(move |sink| upload.write_to(sink)));
            }
        }
        Ok((ClientRequest { sweep_follows, ..self.with_variables(options) }, inputs))
    }

    fn with_variables(&self, options: PortableRequest) -> ClientRequest {
        let read = self.link.settings.variables.iter().filter(|it| options.reads_variable(it.0));
        let variables = read.map(|(name, value)| (OsText::new(name), OsText::new(value))).collect();
        let stdin = options.input.as_ref().map(StdinKind::of);
        ClientRequest { options: options.into(), sweep_follows: false, variables, stdin }
    }
}
