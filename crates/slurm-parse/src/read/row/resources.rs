//! The getters of a row's resources, each of which can stand in several columns.

use super::Row;
use crate::read::kind::Kind;
use crate::value::{Memory, Tres, ValueError, count, number};

const TRES: [Kind; 2] = [Kind::AllocTres, Kind::ReqTres];

#[allow(clippy::missing_errors_doc, reason = "they all fail alike, as the type's page says")]
impl<'a> Row<'a> {
    fn list(&self, kind: Kind) -> Result<Option<Tres<'a>>, ValueError> {
        let read = |text| {
            if self.is_cut(kind) { Err(ValueError::truncated(text)) } else { Tres::parse(text) }
        };
        self.value(kind).map(read).transpose()
    }

    /// The resources that the job was allocated or, until it starts, that it requests.
    #[inline]
    pub fn tres(&self) -> Result<Option<Tres<'a>>, ValueError> {
        let whole = self.cell(Kind::AllocTres).filter(|_| self.cells.cut.is_empty());
        Ok(match whole.and_then(Tres::from_usual) {
            None => self.any_tres()?,
            tres => tres,
        })
    }

    fn any_tres(self) -> Result<Option<Tres<'a>>, ValueError> {
        // What the job asked for cannot stand in for an allocation that may be there.
        let mut known = TRES.into_iter().take_while(|&kind| !self.is_ambiguous(kind));
        known.find_map(|kind| self.list(kind).transpose()).transpose()
    }

    /// A job's GPUs on all its nodes, or the GPUs on each of sinfo's nodes. `None` means that there
    /// are none only if the row [has](Row::has) [`Property::Gpus`](crate::Property::Gpus).
    pub fn gpus(&self) -> Result<Option<u64>, ValueError> {
        let gpus = |kind| Ok::<_, ValueError>(self.list(kind)?.and_then(|tres| tres.gpus()));
        // A site that does not account for GPUs leaves them out of TRES.
        if let Some(total) = self.tres()?.and_then(|tres| tres.gpus()) {
            return Ok(Some(total));
        }
        if let Some(total) = gpus(Kind::JobTres)?.or(gpus(Kind::Gres)?) {
            return Ok(Some(total));
        }
        if let Some(each) = gpus(Kind::NodeTres)? {
            return Ok(self.node_count().and_then(|nodes| each.checked_mul(nodes)));
        }
        // These have had other spellings, which must not cost the row.
        let if_valid = |kind| gpus(kind).ok().flatten();
        let by_task =
            || if_valid(Kind::TaskTres)?.checked_mul(count(self.uncut(Kind::TaskCount).ok()??)?);
        // Releases differ on whether a request counts for each node or for all.
        let asked =
            || if_valid(Kind::ReqGres).filter(|&gpus| gpus > 0 && self.node_count() == Some(1));
        Ok(if_valid(Kind::AllocGres).or_else(by_task).or_else(asked))
    }

    /// Whether the row tells how many GPUs there are, or that there are none.
    pub(super) fn can_count_gpus(&self) -> bool {
        let kinds = &self.columns.kinds;
        if self
            .cells
            .ambiguous
            .iter()
            .any(|&index| kinds.get(index).is_some_and(|kind| kind.is_tres()))
        {
            return false;
        }
        if self.names_gpus() {
            return self.gpus() != Ok(None);
        }
        let has = |kind| self.columns.has(kind);
        // A job can ask for GPUs in any of these ways, and each column shows only its own.
        let requests = [Kind::JobTres, Kind::NodeTres, Kind::SocketTres, Kind::TaskTres];
        // sacct's `AllocTRES` is empty until the job starts, whatever it asks for.
        TRES.into_iter().any(|kind| self.value(kind).is_some())
            || has(Kind::Gres)
            || has(Kind::ReqGres)
            || requests.into_iter().all(has)
    }

    fn names_gpus(&self) -> bool {
        let lists =
            self.columns.kinds.iter().zip(&self.cells.spans).filter(|(kind, _)| kind.is_tres());
        let mut words = lists.flat_map(|(_, span)| span.of(self.text).split([',', ':', '/', '=']));
        words.any(|word| word.eq_ignore_ascii_case("gpu"))
    }

    /// The number of nodes, if the row gives it exactly.
    pub fn node_count(&self) -> Option<u64> {
        let counted = self.uncut(Kind::NodeCount).ok().flatten();
        let counted = counted.and_then(|text| match text.split_once('-') {
            Some((least, most)) => number(least).filter(|_| least == most),
            None => count(text),
        });
        let listed = || Some(self.nodes().ok()??.len() as u64);
        counted.or_else(|| self.tres().ok()??.nodes()).or_else(listed)
    }

    /// A job's CPUs on all its nodes, or the CPUs on each of sinfo's nodes, if the row gives them
    /// exactly.
    pub fn cpus(&self) -> Option<u64> {
        let cells = self.columns.kinds.iter().zip(&self.cells.spans).enumerate();
        let counts = cells
            .filter(|(index, (kind, _))| **kind == Kind::Cpus && !self.cells.full.contains(index));
        let mut counts = counts.map(|(_, (_, span))| span.of(self.text).trim_ascii());
        // sinfo's allocated, idle, other and total are sums over the row's nodes.
        let of_one =
            |text: &str| number(text.split('/').nth(3)?).filter(|_| self.node_count() == Some(1));
        let counted = counts.clone().find_map(count).or_else(|| counts.find_map(of_one));
        counted.or_else(|| self.tres().ok()??.cpus())
    }

    /// A job's memory on all its nodes, or the memory of each of sinfo's nodes if they all have the
    /// same.
    pub fn memory(&self) -> Option<Memory> {
        self.parsed(Kind::Memory).ok().flatten().or_else(|| self.tres().ok()??.memory())
    }
}
