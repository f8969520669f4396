//! The calls that start runs.

use std::net::IpAddr;
use std::path::PathBuf;

use bounded_command::Cancel;
use gang_run::Output;

use super::input_lease::InputLease;
use super::runs::Supervisor;
use crate::attached::AttachedRun;
use crate::backend::{Backend, Placement};
use crate::error::Error;
use crate::node::job;
use crate::node::network::Endpoint;
use crate::order::Order;
use crate::reconciler::inbox::Inbox;
use crate::status::{Event, Status, SubmitOutcome, Submitted};
use crate::store::program;

impl Supervisor {
    /// Starts a detached run, which needs no process on this host to go on, and returns its id.
    ///
    /// If the order has a [key](crate::OrderBuilder::key) that already has a run, this returns that
    /// run. If the scheduler gives no answer, the run is still recorded, and the outcome is
    /// [`Unknown`](crate::SubmitOutcome::Unknown).
    ///
    /// # Errors
    /// Fails if the order is refused, by us or by the scheduler. Returns [`Error::Interrupted`] if
    /// `cancel` is cancelled before the scheduler has been asked. Neither uses up the key.
    pub fn submit(&self, order: &Order, cancel: &Cancel) -> Result<Submitted, Error> {
        let span = tracing::info_span!("submit", run = tracing::field::Empty).entered();
        let engine = self.engine();
        if order.input.is_some() {
            let problem =
                "only an attached run can have standard input or a terminal; run it attached";
            return Err(Error::invalid(problem));
        }
        self.backend_for(order)?;
        let owner = order.spec.key.as_ref().map(|key| engine.journal.key_owner(key));
        // A repeat needs nothing of the other runs, which may have been pruned since.
        if owner.transpose()?.flatten().is_none() {
            order.spec.parents().try_for_each(|parent| engine.journal.load(parent).map(drop))?;
        }
        // The run exists whatever this meets, and the next reconciliation meets it again.
        let reconcile = |run: &_| drop(self.status(run, cancel));
        let submitted = match self.repeated_submission(order, cancel)? {
            Some(existing) => existing,
            None => self.with_snapshot(
                order,
                cancel,
                |order| engine.submit(order, &self.stage_program(order)?, cancel, &reconcile),
                |submitted| submitted.outcome != SubmitOutcome::Existing,
            )?,
        };
        span.record("run", tracing::field::display(&submitted.run));
        Ok(submitted)
    }

    /// Runs the order attached to this process, and returns once its jobs have been seen to end.
    ///
    /// The ranks' output goes to `output`. Cancelling `cancel` ends the run. `events` is called on
    /// this thread, and the run is not ended or retried until it returns. To end the run from that
    /// callback, cancel the token.
    ///
    /// ```standalone_crate
    /// use run_supervisor::gang_run::{Output, Plan};
    /// use run_supervisor::{Cancel, Order, Placement, Supervisor};
    /// # fn main() -> Result<std::process::ExitCode, Box<dyn std::error::Error>> {
    /// # if let Some(code) = run_supervisor::worker_entry() { return Ok(code); }
    /// # let folder = tempfile::tempdir()?;
    /// # let runs = Supervisor::builder(folder.path().join("s"), folder.path().join("w")).build()?;
    ///
    /// let plan = Plan::builder(["/bin/sh", "-c", "exit 3"]).build()?;
    /// let order = Order::builder("demo", Placement::local(), plan).build()?;
    /// let output = Output::new(std::io::stdout(), std::io::stderr());
    /// let status = runs.run(&order, output, &Cancel::new(), |event| println!("{event:?}"))?;
    /// assert_eq!(status.exit_code, Some(3));
    /// # Ok(std::process::ExitCode::SUCCESS) }
    /// ```
    ///
    /// # Errors
    /// Fails if the run could not be submitted. Returns [`Error::NotReleased`] if the scheduler
    /// gave no answer for 30 s, or showed a job still ending ten minutes after its grace. A run
    /// whose command fails is not an error.
    pub fn run(
        &self,
        order: &Order,
        output: Output,
        cancel: &Cancel,
        mut events: impl FnMut(Event),
    ) -> Result<Status, Error> {
        let _input = InputLease::take(order.input.as_ref())?;
        let (endpoint, program) = self.prepare_attached(order)?;
        let register = |order: &Order| self.engine().register_attached(order, &program);
        let locked = self.with_snapshot(order, cancel, register, |_| true)?;
        let record = locked.record.clone();
        let controller = AttachedRun {
            driver: &self.driver,
            inbox: Inbox::own(&self.driver, locked)?,
            record: &record,
            endpoint,
            input: order.input.clone(),
            output,
            credential_lifetime: self.credential_lifetime,
            interrupt: cancel,
            kill: &order.kill,
            events: &mut events,
            latest: record.status().into(),
            is_cancelled: false,
        };
        controller.run()
    }

    /// Makes the checks that [`run`](Self::run) makes before it submits, and returns the host that
    /// workers would dial. It creates the state folder and the work folder if they are missing.
    ///
    /// # Errors
    /// Fails if the order is refused, if a folder cannot be written or has no hard links, or if
    /// the nodes could not reach the gate.
    pub fn check(&self, order: &Order) -> Result<String, Error> {
        self.list_snapshot(order, &Cancel::new())?;
        Ok(self.prepare_attached(order)?.0.dial)
    }

    /// Returns the address on which this process can be reached from the nodes of `placement`, and
    /// the host that they should dial. `listen` and `advertise` override the choice, as
    /// [`listen`](crate::OrderBuilder::listen) and [`advertise`](crate::OrderBuilder::advertise) do.
    ///
    /// # Errors
    /// Fails if the scheduler cannot say where its nodes are, or if they could not reach us.
    pub fn listen_address(
        &self,
        placement: &Placement,
        listen: Option<&str>,
        advertise: Option<&str>,
    ) -> Result<(IpAddr, String), Error> {
        Endpoint::addresses(self.engine().backend(placement)?, placement, listen, advertise)
    }

    /// Returns the gate's address and the staged program.
    fn prepare_attached(&self, order: &Order) -> Result<(Endpoint, PathBuf), Error> {
        if order.spec.key.is_some() || order.spec.after.is_some() {
            let problem = "only a detached run can have a key or wait for another; submit it";
            return Err(Error::invalid(problem));
        }
        if order.sweep.is_some() {
            return Err(Error::invalid("a sweep is always detached; submit it"));
        }
        let engine = self.engine();
        if engine.is_fake {
            return Err(Error::invalid(
                "a fake scheduler takes only detached runs; submit the run",
            ));
        }
        let endpoint = Endpoint::of_controller(order, self.backend_for(order)?)?;
        let program = self.stage_program(order)?;
        engine.journal.create_folders()?;
        // This comes before the authority, which would create a secret that nothing can use.
        engine.system.check_hard_links(&engine.state_folder)?;
        engine.system.check_hard_links(&engine.work_folder)?;
        engine.authority()?;
        Ok((endpoint, program))
    }

    /// Refuses whatever can be refused before anything is written.
    fn backend_for(&self, order: &Order) -> Result<&dyn Backend, Error> {
        self.describe_job(order)?;
        if order.sweep.is_some() && self.engine().is_fake {
            return Err(Error::invalid(
                "a fake scheduler runs no tasks; use a local profile for a sweep",
            ));
        }
        let backend = self.engine().backend(&order.spec.placement)?;
        backend.check_installed()?;
        let has_worker = self.program.is_some() || order.program.is_some() || job::has_entry();
        if !has_worker && !self.engine().is_fake {
            return Err(Error::NoWorkerEntry);
        }
        Ok(backend)
    }

    fn stage_program(&self, order: &Order) -> Result<PathBuf, Error> {
        if self.engine().is_fake {
            return Ok(program::staged_path(&self.engine().work_folder, "fake"));
        }
        let named = order.program.as_deref().or(self.program.as_deref());
        program::stage(named.unwrap_or(program::OWN.as_ref()), &self.engine().work_folder)
    }
}
