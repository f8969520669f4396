//! Batched lookups: the queue first, then accounting for what the queue has forgotten.

pub(crate) mod columns;
mod types;

pub(crate) mod merge;

use std::collections::{BTreeMap, HashMap};
use std::panic::resume_unwind;
use std::thread::JoinHandle;
use std::time::Duration;

use bounded_command::Cancel;
use columns::{ACCOUNTING, COMMENT, ID, NAME, OWNER, QUEUE, last_three};
use merge::{JobRow, MatchedRows};
use slurm_argv::{
    AccountingQuery, ClusterName, Columns, JobName, JobRef, QueueQuery, SpecError, Tool,
};
use slurm_parse::{ErrorClass, Row};
pub use types::{Found, Job, Status, Wanted};

use crate::broker::Broker;
use crate::error::Error;
use crate::rows::Table;

/// Twice the difference between clocks at which munge refuses to authenticate.
const CLOCK_MARGIN: Duration = Duration::from_secs(600);
const IDS_PER_CALL: usize = 10_000;

type ClusterChoice<'a> = Option<&'a ClusterName>;

impl Broker {
    /// Finds the jobs of each submission, and returns one status for each, in order.
    ///
    /// It runs one squeue for each cluster, and one sacct only if the queue lacks a job.
    ///
    /// ```
    /// use slurm_broker::{Broker, Cancel, Status, Wanted};
    /// use std::time::SystemTime;
    ///
    /// let wanted = Wanted::new("hello-7f3a9c".parse()?, SystemTime::now());
    /// // If squeue cannot be run, the job is unknown. It is never reported as absent.
    /// let statuses = Broker::new([("PATH", "/nowhere")]).find([&wanted], &Cancel::new());
    /// assert!(matches!(statuses[..], [Status::Unknown(_)]));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[must_use]
    pub fn find<'a>(
        &self,
        wanted: impl IntoIterator<Item = &'a Wanted>,
        cancel: &Cancel,
    ) -> Vec<Status> {
        by_cluster(wanted, Wanted::target_cluster, |cluster, wanted| {
            self.find_on(cluster, wanted, None, cancel)
        })
    }

    /// Looks up jobs, array tasks or components by id, and returns one status for each, in order.
    /// Slurm reuses ids after a reset, so prefer [`find`](Self::find).
    #[must_use]
    pub fn status<'a>(
        &self,
        jobs: impl IntoIterator<Item = &'a JobRef>,
        cancel: &Cancel,
    ) -> Vec<Status> {
        by_cluster(jobs, JobRef::cluster, |cluster, jobs| self.status_on(cluster, jobs, cancel))
    }

    /// `queue` is a call to squeue on `cluster` that has already been started, if there is one.
    pub(crate) fn find_on(
        &self,
        cluster: ClusterChoice,
        wanted: &[&Wanted],
        queue: Option<JoinHandle<Result<Table, Error>>>,
        cancel: &Cancel,
    ) -> Result<Vec<Status>, Error> {
        let matcher = Matcher::new(wanted);
        let by_comment = index(wanted.iter().map(|w| w.comment.as_deref()));
        let mut searches: Vec<MatchedRows> =
            wanted.iter().map(|_| MatchedRows::default()).collect();

        let names = matcher.name_filter().filter(|_| by_comment.is_empty());
        let queue = match queue {
            Some(thread) => thread.join().unwrap_or_else(|panic| resume_unwind(panic)),
            None => self.queue(cluster, names, cancel),
        };
        queue?.for_each_row(self.filter_own_rows(|row| {
            let matches = matcher.matches(row);
            for at in matches.clone() {
                searches[at].add(Tool::Squeue, JobRow::read(Tool::Squeue, row));
            }
            let commented = row.get_index(COMMENT).and_then(|comment| by_comment.get(comment));
            let is_new = |at: &&usize| !matches.clone().any(|matched| matched == **at);
            for &at in commented.into_iter().flatten().filter(is_new) {
                let is_known =
                    |seen: &JobRow| wanted[at].known.iter().any(|job| seen.describes(job));
                if let Some(seen) = JobRow::read(Tool::Squeue, row).ok().filter(is_known) {
                    searches[at].add(Tool::Squeue, Ok(seen));
                }
            }
        }))?;

        let open = wanted.iter().zip(&mut searches).filter(|(w, s)| s.needs_accounting(&w.known));
        self.find_recorded(cluster, open.map(|(w, s)| (*w, s)).collect(), cancel);
        Ok(searches.into_iter().map(|search| search.into_status(cluster, None)).collect())
    }

    fn find_recorded(
        &self,
        cluster: ClusterChoice,
        mut open: Vec<(&Wanted, &mut MatchedRows)>,
        cancel: &Cancel,
    ) {
        let Some(since) = open.iter().map(|(wanted, _)| wanted.since).min() else { return };
        let window = since.elapsed().unwrap_or_default().saturating_add(CLOCK_MARGIN);
        let wanted: Vec<&Wanted> = open.iter().map(|(wanted, _)| *wanted).collect();
        let matcher = Matcher::new(&wanted);
        let mut take = |row: &Row<'_>| {
            for at in matcher.matches(row) {
                open[at].1.add(Tool::Sacct, JobRow::read(Tool::Sacct, row));
            }
        };
        let recent = |columns| {
            let query = AccountingQuery::recent(columns, window).cluster(cluster.cloned());
            Ok(query.names(matcher.name_filter()))
        };
        let Err(error) = self.accounting_rows(recent, cancel, &mut take) else { return };

        // A site's limit on the period does not apply to a question by ids.
        let by_id = (error.class() == Some(ErrorClass::QueryTooWide)).then(|| {
            let known = wanted.iter().flat_map(|w| &w.known);
            let known: Vec<JobRef> =
                known.map(|job| job.clone().on_cluster(cluster.cloned())).collect();
            self.recorded_by_id(&known, cancel, &mut take)
        });
        for (wanted, search) in open {
            match &by_id {
                Some(Ok(())) if !wanted.known.is_empty() => {}
                Some(Err(error)) => search.accounting_error = Some(error.clone()),
                _ => search.accounting_error = Some(error.clone()),
            }
        }
    }

    fn status_on(
        &self,
        cluster: ClusterChoice,
        jobs: &[&JobRef],
        cancel: &Cancel,
    ) -> Result<Vec<Status>, Error> {
        let mut searches: Vec<MatchedRows> = jobs.iter().map(|_| MatchedRows::default()).collect();
        let take =
            |tool, row: &Row<'_>, open: &HashMap<u32, Vec<usize>>, searches: &mut [MatchedRows]| {
                let id = row.get_index(ID).unwrap_or_default();
                let number = id.split(['_', '+']).next().and_then(|number| number.parse().ok());
                for &at in number.and_then(|number| open.get(&number)).into_iter().flatten() {
                    let seen = JobRow::read(tool, row);
                    if seen.as_ref().map_or(true, |seen| seen.describes(jobs[at])) {
                        searches[at].add(tool, seen);
                    }
                }
            };
        let all = index(jobs.iter().map(|job| Some(job.number())));
        let queued = |row: &Row<'_>| take(Tool::Squeue, row, &all, &mut searches);
        self.queue(cluster, [], cancel)?.for_each_row(self.filter_own_rows(queued))?;

        let needs_accounting = |at: usize| searches[at].needs_accounting(&[]);
        let open = index((0..jobs.len()).map(|at| needs_accounting(at).then(|| jobs[at].number())));
        let ids: Vec<JobRef> = open.values().map(|ats| jobs[ats[0]].clone()).collect();
        let recorded = |row: &Row<'_>| take(Tool::Sacct, row, &open, &mut searches);
        if let Err(error) = self.recorded_by_id(&ids, cancel, recorded) {
            open.values()
                .flatten()
                .for_each(|&at| searches[at].accounting_error = Some(error.clone()));
        }
        Ok(searches
            .into_iter()
            .zip(jobs)
            .map(|(s, job)| s.into_status(cluster, Some(job)))
            .collect())
    }

    pub(crate) fn queue<'a>(
        &self,
        cluster: ClusterChoice,
        names: impl IntoIterator<Item = &'a JobName>,
        cancel: &Cancel,
    ) -> Result<Table, Error> {
        let query = |columns| {
            let query = QueueQuery::new(columns).cluster(cluster.cloned()).names(names);
            Ok(query.sorted_by_id().squeue(&self.env))
        };
        self.table((Tool::Squeue, &QUEUE), query, cancel)
    }

    fn recorded_by_id(
        &self,
        jobs: &[JobRef],
        cancel: &Cancel,
        mut each: impl FnMut(&Row<'_>),
    ) -> Result<(), Error> {
        jobs.chunks(IDS_PER_CALL).try_for_each(|jobs| {
            self.accounting_rows(|columns| AccountingQuery::jobs(columns, jobs), cancel, &mut each)
        })
    }

    pub(crate) fn accounting_rows(
        &self,
        query: impl FnOnce(Columns) -> Result<AccountingQuery, SpecError>,
        cancel: &Cancel,
        each: impl FnMut(&Row<'_>),
    ) -> Result<(), Error> {
        let render = |columns| Ok(query(columns)?.uid(self.uid).sacct(&self.env));
        self.table((Tool::Sacct, &ACCOUNTING), render, cancel)?
            .for_each_row(self.filter_own_rows(each))
    }

    /// Drops the header, and any row of another user's that the tool's own filter let through.
    fn filter_own_rows<F: FnMut(&Row<'_>)>(&self, mut each: F) -> impl FnMut(&Row<'_>) + use<F> {
        // Some releases print a uid past 2^31 as a negative number.
        let spellings = [self.uid.to_string(), self.uid.cast_signed().to_string()];
        move |row| {
            if row.get_index(OWNER).is_some_and(|owner| spellings.iter().any(|uid| uid == owner)) {
                each(row);
            }
        }
    }
}

/// Finds the questions that a row answers, by the job's name or its working directory.
struct Matcher<'a> {
    wanted: &'a [&'a Wanted],
    by_name: HashMap<&'a str, Vec<usize>>,
    by_directory: HashMap<&'a str, Vec<usize>>,
}

impl<'a> Matcher<'a> {
    fn new(wanted: &'a [&'a Wanted]) -> Self {
        let by_name = index(wanted.iter().map(|w| Some(w.name.as_str())));
        let by_directory = index(wanted.iter().map(|w| w.directory_name.as_deref()));
        Self { wanted, by_name, by_directory }
    }

    /// The names by which Slurm may filter its answer. There are none if a job may have any name.
    fn name_filter(&self) -> impl Iterator<Item = &JobName> {
        self.wanted.iter().map(|w| &w.name).filter(|_| self.by_directory.is_empty())
    }

    fn matches<'r>(&'r self, row: &Row<'r>) -> impl Iterator<Item = usize> + Clone + use<'r, 'a> {
        let name = row.get_index(NAME).unwrap_or_default();
        let [.., directory] = last_three(row);
        let directory = directory.rsplit('/').next().unwrap_or_default();
        let renamed = self.by_directory.get(directory).into_iter().flatten();
        let renamed = renamed.filter(move |&&at| self.wanted[at].name.as_str() != name);
        self.by_name.get(name).into_iter().flatten().chain(renamed).copied()
    }
}

/// The positions at which each key stands.
fn index<K: Eq + std::hash::Hash>(keys: impl Iterator<Item = Option<K>>) -> HashMap<K, Vec<usize>> {
    let mut positions = HashMap::<K, Vec<usize>>::with_capacity(keys.size_hint().0);
    for (at, key) in keys.enumerate() {
        if let Some(key) = key {
            positions.entry(key).or_default().push(at);
        }
    }
    positions
}

/// Asks each cluster its own questions, and puts the answers back in the questions' order.
pub(crate) fn by_cluster<'a, Q: 'a>(
    questions: impl IntoIterator<Item = &'a Q>,
    target_cluster: impl Fn(&Q) -> ClusterChoice,
    mut ask: impl FnMut(ClusterChoice, &[&Q]) -> Result<Vec<Status>, Error>,
) -> Vec<Status> {
    let mut groups = BTreeMap::<ClusterChoice, (Vec<usize>, Vec<&Q>)>::new();
    for (at, question) in questions.into_iter().enumerate() {
        let (positions, group) = groups.entry(target_cluster(question)).or_default();
        positions.push(at);
        group.push(question);
    }
    let (mut answers, is_one_cluster) = (Vec::new(), groups.len() == 1);
    for (cluster, (positions, group)) in groups {
        let statuses =
            ask(cluster, &group).unwrap_or_else(|e| vec![Status::Unknown(e); group.len()]);
        if is_one_cluster {
            return statuses;
        }
        answers.extend(positions.into_iter().zip(statuses));
    }
    answers.sort_by_key(|(at, _)| *at);
    answers.into_iter().map(|(_, status)| status).collect()
}
